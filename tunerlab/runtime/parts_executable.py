"""What `compile()` gives a model that cannot be traced whole: kernels in a copy's submodules."""

import os
from collections.abc import Mapping
from typing import Any

from torch import nn

from tunerlab.runtime import reporting
from tunerlab.runtime.applied import Applied, Tuned
from tunerlab.runtime.executable import Executable, without_autocast
from tunerlab.runtime.reporting import WHOLE, CoverageRow


class PartsExecutable(Executable):
    """`reason` says why the model has no graph of its own. Each part follows its own weights."""

    def __init__(self, tuned: Mapping[str, Tuned], reason: str) -> None:
        self._tuned, self._reason, self.fallbacks = tuned, reason, reporting.Fallbacks()
        self.report = (
            f"runs {len(tuned)} submodules in kernels and the rest in PyTorch, as {reason}"
        )

    def attach(self, module: nn.Module) -> None:
        self._applied = Applied(module, self._tuned)

    def __reduce__(self) -> tuple[Any, ...]:
        return PartsExecutable, (self._applied.tuned, self._reason)

    @property
    def name(self) -> str:
        return type(self._applied.module).__name__

    @property
    def coverage(self) -> list[CoverageRow]:
        return [CoverageRow(WHOLE, "pytorch", self._reason), *self._applied.rows]

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        reporting.record([CoverageRow(WHOLE, "pytorch", self._reason)])
        return without_autocast("cpu", self._applied.module, *args, **keywords)

    def save(self, path: str | os.PathLike[str], module: nn.Module | None) -> None:
        raise ValueError(
            f"it {self.report}. So no file can hold it; keep the session with path=, and later "
            "call tl.open(path, model).apply()"
        )
