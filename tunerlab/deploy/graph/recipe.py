"""What every tuned model can do, whether it was compiled here or loaded from a file."""

import os
from typing import Any

from torch import nn

from tunerlab.runtime.graph.executable import GraphExecutable


class GraphRecipe:
    """Only a subclass has a module to build from. Exporting imports the compiler."""

    def rebuild(self, module: nn.Module, previous: Any) -> GraphExecutable:
        raise ValueError("a loaded model has no module")

    def export_library(
        self, executable: GraphExecutable, module: Any, path: str | os.PathLike[str]
    ) -> None:
        from tunerlab.deploy.graph.exporting import export_model

        export_model(executable, path)
