"""Strategies and cost models by name, or as the user's objects.

To add one, write its class in a new file and give it a line in its table. The command line and
the widgets list these tables, and tests/search/test_search.py runs its contract over every entry.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tunerlab.search.interface import HasDefaultCostModel

if TYPE_CHECKING:
    from tunerlab.cost_models.interface import CostModel
    from tunerlab.search.state import Strategy


def _factory(entry_point: str, **options: Any) -> Callable[[], Any]:
    """Return a function that imports "module:Class" and makes one with these options.

    The import waits, as some modules load PyTorch and `tunerlab --help` needs only the names.
    """
    module, name = entry_point.split(":")
    return lambda: getattr(import_module(module), name)(**options)


STRATEGIES: dict[str, Callable[[], Strategy]] = {
    "guided": _factory("tunerlab.search.guided:Guided"),
    "autotvm": _factory("tunerlab.search.annealing:Annealing"),
    "genetic": _factory("tunerlab.search.baselines:Genetic"),
    "random": _factory("tunerlab.search.baselines:Random"),
    "grid": _factory("tunerlab.search.baselines:Grid"),
    "moses": _factory("tunerlab.search.controller:Controlled"),
    "ftuner": _factory("tunerlab.search.ftuner:FTuner"),
    "ftuner_unmeasured": _factory("tunerlab.search.ftuner:FTuner", measure=0),
}

COST_MODELS: dict[str, Callable[[], CostModel]] = {
    "corrected": _factory("tunerlab.cost_models.corrected:Corrected"),
    "gaussian_process": _factory("tunerlab.cost_models.corrected:Corrected", analytic=False),
    "analytic": _factory("tunerlab.cost_models.analytic:Analytic"),
    "boosted_trees": _factory("tunerlab.cost_models.trees:BoostedTrees"),
    "boosted_trees_regression": _factory(
        "tunerlab.cost_models.trees:BoostedTrees", loss="regression"
    ),
    "tree_gru": _factory("tunerlab.cost_models.networks:TreeGRU"),
    "mlp": _factory("tunerlab.cost_models.networks:MLP"),
    "mlp_frozen": _factory("tunerlab.cost_models.networks:MLP", frozen=True),
    "attention": _factory("tunerlab.cost_models.networks:Attention"),
    "moses": _factory("tunerlab.cost_models.moses:Moses"),
}


_TABLES: dict[str, Mapping[str, Any]] = {"strategy": STRATEGIES, "cost_model": COST_MODELS}


def is_built_in(kind: str, name: object) -> bool:
    """Return whether `strategy=` or `cost_model=`, as `kind` says, takes this very name."""
    return isinstance(name, str) and name in _TABLES[kind]


def name_of(plug_in: Any) -> str:
    """Return the name that a plug-in was chosen by, or else that of its class or function."""
    if isinstance(plug_in, str):
        return plug_in.lower()
    stated = getattr(plug_in, "__dict__", {}).get("_chosen_as") or getattr(plug_in, "__name__", "")
    return str(stated or type(plug_in).__name__)


def plug_ins(
    strategy: Any, cost_model: Any, default: str = "corrected"
) -> tuple[Strategy, CostModel]:
    """Resolve `strategy=` and `cost_model=`.

    A strategy of None is "guided". A model of None is the strategy's default, or else `default`.
    """
    strategy = strategy_for("guided" if strategy is None else strategy)
    if cost_model is None:
        cost_model = strategy.cost_model if isinstance(strategy, HasDefaultCostModel) else default
    return strategy, cost_model_for(cost_model)


def strategy_for(choice: Any) -> Strategy:
    """Return the strategy for a name, a class, a function that makes one, or an instance."""
    return _resolve("strategy", choice, STRATEGIES, ("ask",))


def cost_model_for(choice: Any) -> CostModel:
    """Return the cost model for a name, a class, a function that makes one, or an instance."""
    return _resolve("cost_model", choice, COST_MODELS, ("fit", "predict"))


def _resolve(
    argument: str, choice: Any, named: Mapping[str, Callable[[], Any]], methods: tuple[str, ...]
) -> Any:
    if isinstance(choice, str) and choice.lower() in named:
        plug_in = named[choice.lower()]()
        plug_in._chosen_as = choice.lower()
    elif isinstance(choice, type) or (callable(choice) and not hasattr(choice, methods[0])):
        plug_in = choice()
    else:
        plug_in = choice
    if not all(callable(getattr(plug_in, method, None)) for method in methods):
        raise ValueError(
            f"{argument}={choice!r}: expected one of {', '.join(named)}, "
            f"or an object with {' and '.join(methods)}"
        )
    return plug_in
