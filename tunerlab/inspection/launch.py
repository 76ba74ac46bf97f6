"""What a form may offer in order to start a session, or to change its search."""

import os
import sys
from collections.abc import Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tunerlab.core.call_site import notebook
from tunerlab.devices import naming
from tunerlab.frontend import parsing
from tunerlab.operators.base import Operator
from tunerlab.operators.builtin import Builtin
from tunerlab.search import registry
from tunerlab.targets import cpus

_MAX_INPUTS = 16


class CpuOptions(NamedTuple):
    """The values that `tl.CPU(threads, isa)` may take on this machine."""

    max_threads: int
    isas: list[str]


def strategies() -> list[str]:
    """Return the names that `strategy=` takes, the default first."""
    return list(registry.STRATEGIES)


def cost_models() -> list[str]:
    """Return the names that `cost_model=` takes."""
    return list(registry.COST_MODELS)


def cpu_options() -> CpuOptions:
    return CpuOptions(cpus.usable_cores(), cpus.supported_isas())


@cache
def gpus() -> dict[str, str]:
    """Return the model of each usable GPU, by its name for `device=`."""
    return {name: model for name, model, is_usable in naming.gpus() if is_usable}


def parse_operator(text: str) -> tuple[Builtin, str]:
    """Return the operator for text such as "C2" or "dense(8, 8, 8)", and Python that makes it.

    The text is never run.
    """
    return parsing.parse_operator(text)


def default_race() -> dict[str, dict[str, Any]]:
    """Return the methods that `tl.race` has if it is given none."""
    from tunerlab.tuning import race  # which imports PyTorch

    return race.DEFAULT_METHODS


def workload_from(description: dict[str, Any]) -> Any:
    """Return the workload that a journal's header describes. It has no weights, and no module."""
    from tunerlab.frontend import workloads  # which imports PyTorch

    return workloads.from_description(description)


def read_weights(path: str) -> Any:
    """Return the `weight` and `bias` in a safetensors file."""
    from tunerlab.frontend import stored_tensors  # which imports PyTorch

    return stored_tensors.read(Path(path).expanduser())


def is_app() -> bool:
    """Return whether this kernel serves a page of Voilà's, and ends when that is closed."""
    return "VOILA_KERNEL_ID" in os.environ or "VOILA_REQUEST_URL" in os.environ


def variables() -> dict[str, Any]:
    """Return the notebook's own namespace, or an empty one if the user has no notebook."""
    return shell.user_ns if (shell := notebook()) and not is_app() else {}


def _public_variables() -> dict[str, Any]:
    return {name: value for name, value in list(variables().items()) if not name.startswith("_")}


def workloads_in_notebook() -> dict[str, Any]:
    """Return the notebook's modules, exported programs, templates, operators and `PrimFunc`s."""
    kinds: list[type] = [Operator]
    if torch := sys.modules.get("torch"):
        kinds += [torch.nn.Module, torch.export.ExportedProgram]
    if tirx := sys.modules.get("tvm.tirx"):
        kinds.append(tirx.PrimFunc)
    results = sys.modules.get("tunerlab.runtime.compiled")
    return {
        name: value
        for name, value in _public_variables().items()
        if issubclass(type(value), tuple(kinds))
        and not (results and isinstance(value, results.Compiled))
    }


def inputs_in_notebook() -> dict[str, Any]:
    """Return the notebook's tensors, and its tuples, lists and mappings of tensors."""
    if (torch := sys.modules.get("torch")) is None:
        return {}

    def is_input(value: Any) -> bool:
        if issubclass(type(value), Mapping):
            value = list(islice(value.values(), _MAX_INPUTS + 1))
        items = value if issubclass(type(value), list | tuple) else [value]
        return 0 < len(items) <= _MAX_INPUTS and all(type(x) is torch.Tensor for x in items)

    return {name: value for name, value in _public_variables().items() if is_input(value)}
