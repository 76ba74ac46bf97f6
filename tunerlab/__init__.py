"""TunerLab: tune tensor programs with TVM, and leave with faster PyTorch code."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tunerlab import catalogue, datasets, ops
    from tunerlab.bundles.writing import bundle
    from tunerlab.deploy.loading import load
    from tunerlab.devices.cluster import Cluster
    from tunerlab.devices.cpu import CPU
    from tunerlab.devices.cuda import CUDA
    from tunerlab.devices.opencl import OpenCL
    from tunerlab.devices.replay import Replay
    from tunerlab.devices.rpc import RPC
    from tunerlab.experiments.comparison import compare
    from tunerlab.experiments.evaluation import evaluate
    from tunerlab.experiments.methods import Method
    from tunerlab.features.candidates import Candidates, Trials
    from tunerlab.frontend.templates import template
    from tunerlab.history.history import History
    from tunerlab.history.networks import Network
    from tunerlab.history.reading import read_logs
    from tunerlab.history.task import Task
    from tunerlab.runtime.applied import Applied
    from tunerlab.runtime.compiled import Compiled
    from tunerlab.runtime.reporting import coverage
    from tunerlab.search.state import Search
    from tunerlab.tuning.api import open, start, tune  # noqa: A004
    from tunerlab.tuning.race import Race, race
    from tunerlab.tuning.session import Session

__all__ = [
    "CPU", "CUDA", "RPC", "Applied", "Candidates", "Cluster", "Compiled", "History", "Method",
    "Network", "OpenCL", "Race", "Replay", "Search", "Session", "Task", "Trials", "bundle",
    "catalogue", "compare", "coverage", "datasets", "evaluate", "load", "open", "ops", "race",
    "read_logs", "start", "template", "tune",
]  # fmt: skip

# Names are imported on first use: PyTorch takes seconds, and the workers never need it.
_HOMES = {
    "CPU": "devices.cpu",
    "CUDA": "devices.cuda",
    "RPC": "devices.rpc",
    "Applied": "runtime.applied",
    "Candidates": "features.candidates",
    "Cluster": "devices.cluster",
    "Compiled": "runtime.compiled",
    "History": "history.history",
    "Method": "experiments.methods",
    "Network": "history.networks",
    "OpenCL": "devices.opencl",
    "Race": "tuning.race",
    "Replay": "devices.replay",
    "Search": "search.state",
    "Session": "tuning.session",
    "Task": "history.task",
    "Trials": "features.candidates",
    "bundle": "bundles.writing",
    "compare": "experiments.comparison",
    "coverage": "runtime.reporting",
    "evaluate": "experiments.evaluation",
    "load": "deploy.loading",
    "open": "tuning.api",
    "race": "tuning.race",
    "read_logs": "history.reading",
    "start": "tuning.api",
    "template": "frontend.templates",
    "tune": "tuning.api",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("tunerlab")
    if name in _HOMES:
        return getattr(import_module(f"tunerlab.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"tunerlab.{name}")
    raise AttributeError(f"module 'tunerlab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
