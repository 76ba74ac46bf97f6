"""The description of a GPU that schedules and cost models use."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tunerlab.core.sizes import Size, ceil_div
from tunerlab.targets import specs
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.specs import PublishedDevice, Specs

VECTOR_BYTES = 16  # of a thread's widest load or store
WARPGROUP_CAPABILITY = 90  # no later GPU has this one's tensor-core instruction

# From cudaOccMaxBlocksPerMultiprocessor in CUDA 13.0's cuda_occupancy.h: by major version, and
# the compute capabilities that differ from theirs.
_BLOCKS_BY_MAJOR = {3: 16, 5: 32, 6: 32, 7: 32, 8: 16, 9: 32, 10: 32, 11: 32, 12: 24}
_BLOCKS_BY_CAPABILITY = {75: 16, 80: 32, 89: 24, 101: 24, 110: 24}
_FEWEST_BLOCKS = 16
_RESERVED_BYTES = 1024  # of shared memory for each block, from sm_80 on


@dataclass(frozen=True)
class GpuTarget:
    """A GPU's resources. Its `cores` are CUDA's multiprocessors, or OpenCL's compute units.

    OpenCL does not report a core's registers and threads, so those keep their defaults.
    """

    model: str
    api: Literal["cuda", "opencl"]
    cores: int
    capability: int = 0  # CUDA's compute capability: 90 for sm_90
    warp: int = 32
    block_threads: int = 1024
    block_shared_bytes: int = 48 << 10
    core_threads: int = 2048
    core_shared_bytes: int = 64 << 10
    core_registers: int = 1 << 16
    l2_bytes: int = 4 << 20

    @property
    def name(self) -> str:
        return f"{self.model} ({self.api})"

    @property
    def specs(self) -> Specs:
        """Its own figures, with the published ones for what a driver does not report."""
        published = specs.of(self.name)
        if published.cores != self.cores:  # a variant, or a partition, under the same name
            published = Specs(self.name, published.family)
        return Specs(
            self.name,
            published.family,
            cores=self.cores,
            l1_bytes=published.l1_bytes,
            l2_bytes=self.l2_bytes,
            shared_bytes=self.core_shared_bytes,
            block_threads=self.block_threads,
            warp=self.warp,
            peak_gflops=published.peak_gflops,
            bandwidth_gbs=published.bandwidth_gbs,
        )

    @property
    def core_blocks(self) -> int:
        """The limit on a core's resident blocks. Where it is not known, the lowest of CUDA's."""
        by_major = _BLOCKS_BY_MAJOR.get(self.capability // 10, _FEWEST_BLOCKS)
        return _BLOCKS_BY_CAPABILITY.get(self.capability, by_major)

    @property
    def most_shared_bytes(self) -> int:
        """What a block gets if it asks at its launch, from sm_80 on."""
        return self.core_shared_bytes - _RESERVED_BYTES

    def lanes(self, dtype: str) -> int:
        """Return the multiply-adds that a core does in a cycle, without its tensor cores."""
        return (128 if self.capability > 80 else 64) // (2 if dtype == "float64" else 1)

    def thread_registers(self, threads: Size) -> Size:
        """Return the most registers that a thread can have, in a block of so many threads."""
        return np.minimum(self.core_registers // (ceil_div(threads, self.warp) * self.warp), 255)

    def resident_blocks(self, threads: Size, registers: Size, shared_bytes: Size) -> Size:
        """Return how many blocks a core runs at once; on CUDA, as cuda_occupancy.h counts them."""
        warps = ceil_div(threads, self.warp)
        by_threads = np.minimum(self.core_threads // (warps * self.warp), self.core_blocks)
        partitions = 1  # of the register file: a warp's registers all lie in one
        if self.api == "cuda":
            partitions = 2 if self.capability == 60 else 4
            granule, reserved = (128, _RESERVED_BYTES) if self.capability >= 80 else (256, 0)
            shared_bytes = ceil_div(shared_bytes + reserved, granule) * granule
        warp_registers = self.warp * ceil_div(registers, 8) * 8
        by_registers = self.core_registers // partitions // warp_registers * partitions // warps
        by_memory = self.core_shared_bytes // shared_bytes
        return np.maximum(np.minimum(np.minimum(by_threads, by_registers), by_memory), 1)


def stored_hardware(fields: dict[str, Any]) -> CpuTarget | GpuTarget:
    """Reverse `dataclasses.asdict`, for a CPU or a GPU."""
    return (GpuTarget if "api" in fields else CpuTarget)(**fields)


def _cuda_target(device: PublishedDevice) -> GpuTarget:
    return GpuTarget(
        device.specs.name,
        "cuda",
        device.specs.cores,
        device.capability,
        core_threads=device.core_threads,
        core_shared_bytes=device.specs.shared_bytes,
        l2_bytes=device.specs.l2_bytes,
    )


PUBLISHED = {device.target: _cuda_target(device) for device in specs.DEVICES if device.target}
"""The rows of `specs.DEVICES` that candidates can be built for without the GPU at hand."""
