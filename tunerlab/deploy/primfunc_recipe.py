"""What a tuned `PrimFunc` needs of the compiler. `tl.load` imports this module, so that waits."""

import os
from dataclasses import dataclass

from torch import nn

from tunerlab.runtime.primfunc_executable import PrimFuncExecutable


@dataclass(frozen=True)
class PrimFuncRecipe:
    def rebuild(self, module: nn.Module, previous: PrimFuncExecutable) -> PrimFuncExecutable:
        return previous  # it has no weights

    def export_library(
        self, executable: PrimFuncExecutable, module: None, path: str | os.PathLike[str]
    ) -> None:
        from tunerlab.deploy.exporting import export_primfunc

        export_primfunc(executable, path)
