"""TVM's target for a CPU or a GPU."""

from tunerlab.runtime.tvm_import import tvm
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget


def tvm_target(hardware: CpuTarget | GpuTarget, opt_level: int = 3) -> tvm.target.Target:
    """A CPU's target is its instruction set, so that the code runs on any CPU that has it."""
    if isinstance(hardware, GpuTarget):
        return _gpu_target(hardware)
    options = {"kind": "llvm", "mcpu": hardware.instructions.llvm_cpu, "opt-level": opt_level}
    if hardware.triple:
        options["mtriple"] = hardware.triple
    return tvm.target.Target(options | {"num-cores": hardware.threads})


def _gpu_target(gpu: GpuTarget) -> tvm.target.Target:
    options: dict[str, object] = {
        "kind": gpu.api,
        "max_threads_per_block": gpu.block_threads,
        "max_num_threads": gpu.block_threads,
        "max_shared_memory_per_block": gpu.block_shared_bytes,
    }
    if gpu.api == "cuda":
        options["arch"] = f"sm_{gpu.capability}"
    return tvm.target.Target(options, host="llvm")
