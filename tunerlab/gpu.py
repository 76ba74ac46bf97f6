"""What a GPU is made of, as far as schedules and cost models care."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tunerlab import specs
from tunerlab.hardware import Hardware
from tunerlab.sizes import Size, ceil_div
from tunerlab.specs import Specs


@dataclass(frozen=True)
class Gpu:
    """`cores` are multiprocessors, or compute units. OpenCL tells nothing of a core's registers
    and threads, so there the defaults stand."""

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
        known = specs.of(self.name)
        return Specs(
            self.name, known.family, self.cores, 0, 0, known.l1_bytes, self.l2_bytes, 0,
            self.core_shared_bytes, self.block_threads, self.warp,
            known.peak_gflops, known.bandwidth_gbs,
        )  # fmt: skip

    def lanes(self, dtype: str) -> int:
        """A core's multiply-adds in a cycle, without its tensor cores."""
        return (128 if self.capability > 80 else 64) // (2 if dtype == "float64" else 1)

    def thread_registers(self, threads: Size) -> Size:
        """The most that a thread can have, in a block of so many."""
        return np.minimum(self.core_registers // (ceil_div(threads, self.warp) * self.warp), 255)

    def resident(self, threads: Size, registers: Size, shared_bytes: Size) -> Size:
        """The blocks that a core holds at once."""
        threads = ceil_div(threads, self.warp) * self.warp
        by_threads = np.minimum(self.core_threads // threads, 16)
        by_registers = self.core_registers // (threads * ceil_div(registers, 8) * 8)
        by_memory = self.core_shared_bytes // shared_bytes
        return np.maximum(np.minimum(np.minimum(by_threads, by_registers), by_memory), 1)


def stored_hardware(fields: dict[str, Any]) -> Hardware | Gpu:
    """Reverse `dataclasses.asdict`, for either kind."""
    return (Gpu if "api" in fields else Hardware)(**fields)


def _nvidia(model: str, capability: int, cores: int, threads: int, kib: int, mib: int) -> Gpu:
    sizes = {"core_threads": threads, "core_shared_bytes": kib << 10, "l2_bytes": mib << 20}
    return Gpu(f"NVIDIA {model}", "cuda", cores, capability, **sizes)


PUBLISHED = {
    "t4": _nvidia("T4", 75, 40, 1024, 64, 4),
    "a100": _nvidia("A100", 80, 108, 2048, 164, 40),
    "rtx3080": _nvidia("RTX 3080", 86, 68, 1536, 100, 5),
    "l4": _nvidia("L4", 89, 58, 1536, 100, 48),
    "h100": _nvidia("H100", 90, 132, 2048, 228, 50),
}
"""To choose candidates for a GPU that is not at hand."""
