"""The form that starts a session or a race."""

import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import tunerlab as tl
from tunerlab.inspection import launch, scripts
from tunerlab.inspection.scripts import format_call
from tunerlab_widgets.page import Block, Page
from tunerlab_widgets.results import publish
from tunerlab_widgets.state import State

_ONE, _RACE = "one search", "a race"
_TYPED = "a shape or a file of your own"
_RANDOM_INPUT = "random numbers of a shape"
_MAX_ELEMENTS = 1 << 28


class _Argument(NamedTuple):
    """An argument of `tl.start`, and the Python that gives it."""

    value: Any
    code: str


type _Arguments = Callable[[], dict[str, _Argument]]  # called at the press, as it may raise


def form(state: State, page: Page) -> None:
    workload = _workload(page.block("launch what", "Workload", wide=True))
    device = _device(page.block("launch where", "Device", wide=True))
    block = page.block("launch how", "Search", wide=True)
    is_race = block.select("Run", [_ONE, _RACE]) == _RACE
    options = _race_options(block) if is_race else _search_options(block)
    block = page.block("launch", "Budget", wide=True)
    options |= _budget(block, is_race)
    # The app's kernel ends with its page, so there every session is stored.
    folder = state.remembered.setdefault("folder", _new_folder()) if launch.is_app() else ""
    if path := block.text("Store in", "a folder, such as runs/first", folder):
        options["path"] = path

    def start() -> None:
        arguments = workload() | device()
        values = {name: argument.value for name, argument in arguments.items()}
        started: Any = (tl.race if is_race else tl.start)(**values, **options)
        codes = {name: argument.code for name, argument in arguments.items()}
        searches = options["methods"] if is_race else {"": options}
        for label, session in started.items() if is_race else [("", started)]:
            history = {"history": "False"} if "history" in searches[label] else {}
            scripts.set_call_site(session, **codes, **history)
        variable = publish(started, "race" if is_race else "session")
        state.results.variables[id(started)] = variable
        state.remembered.pop("folder", None)
        state.show(started)

    block = page.block("start", wide=True)
    block.button("Start", start, primary=True)
    if state.runs:
        block.button("Back", partial(setattr, state, "shows_form", False))

    block = page.block("open", "Or look into earlier runs", wide=True)
    stored = block.text("Path", "a session's folder, or another tuner's log")
    block.button("Open", partial(state.show, stored), "" if stored else "Type a path first.")


def _new_folder() -> str:
    return time.strftime("runs/%Y-%m-%d-%H%M%S")


def _workload(block: Block) -> _Arguments:
    found = launch.workloads_in_notebook()
    variables = {
        f"{name}: {_kind_of(value)} in this notebook": name for name, value in found.items()
    }
    names = {f"{name}: {operator.name}": name for name, operator in tl.catalogue.NAMED.items()}
    hint = "C1 to C12 are the convolutions of ResNet-18. The notebook's own variables come first."
    label = block.select("Tune", [*variables, *names, _TYPED], list(names)[1], hint)
    if label in names:
        return partial(_typed, names[label])
    if label == _TYPED:
        hint = "A call of dense, batch_matmul or conv2d, or a file from torch.export.save."
        return partial(_typed, block.text("Which", "dense(128, 768, 768), or model.pt2", hint=hint))
    workload = _Argument(found[variables[label]], variables[label])
    if not hasattr(workload.value, "forward"):
        return partial(dict, workload=workload)
    inputs = _inputs(block)
    return lambda: {"workload": workload, "example_inputs": inputs()}


def _kind_of(value: Any) -> str:
    return type(value).__name__ if hasattr(value, "forward") else getattr(value, "name", "PrimFunc")


def _typed(text: str) -> dict[str, _Argument]:
    if text.lower().endswith(".pt2"):
        return {"workload": _Argument(text, repr(text))}
    return {"workload": _Argument(*launch.parse_operator(text))}


def _inputs(block: Block) -> Callable[[], _Argument]:
    """Offer the notebook's tensors as a module's example inputs, the newest first."""
    found = dict(reversed(launch.inputs_in_notebook().items()))
    labels = {f"{name}: {_shapes_of(value)}": name for name, value in found.items()}
    label = block.select("Called with", [*labels, _RANDOM_INPUT])
    if label in labels:
        return partial(_Argument, found[labels[label]], labels[label])
    return partial(_random_input, block.text("Shape", "1, 3, 224, 224"))


def _shapes_of(value: Any) -> str:
    tensors = value.values() if isinstance(value, Mapping) else value
    tensors = [value] if hasattr(value, "shape") else tensors
    return ", ".join("x".join(map(str, tensor.shape)) for tensor in tensors)


def _random_input(text: str) -> _Argument:
    import torch

    sizes = text.strip("()[] ").lower().replace("x", " ").replace(",", " ").split()
    if not (sizes and all(size.isdecimal() and int(size) for size in sizes)):
        raise ValueError(f"Shape {text!r}: expected whole numbers, such as 1, 3, 224, 224")
    if math.prod(shape := list(map(int, sizes))) > _MAX_ELEMENTS:
        raise ValueError(f"Shape {text!r} is over the limit of {_MAX_ELEMENTS:,} elements")
    example = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return _Argument(example, f"torch.randn({shape})")


def _device(block: Block) -> _Arguments:
    gpus = {f"{name}: {model}": name for name, model in launch.gpus().items()}
    if gpus and (label := block.select("Tune on", ["this CPU", *gpus])) in gpus:
        return partial(dict, device=_Argument(gpus[label], repr(gpus[label])))
    max_threads, isas = launch.cpu_options()
    isa = block.select("Instructions", isas, hint="This CPU's vector instructions, widest first.")
    options = {"threads": block.number("Threads", max_threads, 1, max_threads), "isa": isa}
    return lambda: {"device": _Argument(tl.CPU(**options), format_call("tl.CPU", **options))}


def _search_options(block: Block) -> dict[str, Any]:
    """Return those arguments of `tl.start` that differ from its defaults."""
    strategies, cost_models = launch.strategies(), launch.cost_models()
    options: dict[str, Any] = {}
    hint = "How the next programs to measure are chosen."
    if (strategy := block.select("Strategy", strategies, hint=hint)) != strategies[0]:
        options["strategy"] = strategy
    hint = "What predicts a program's speed, so that only promising ones are measured."
    cost_model = block.select("Cost model", ["its default", *cost_models], hint=hint)
    if cost_model in cost_models:
        options["cost_model"] = cost_model
    hint = "The prior is what the cost model has learned from the recordings that ship."
    if block.select("History", ["the bundled prior", "none"], hint=hint) == "none":
        options["history"] = False
    return options


def _race_options(block: Block) -> dict[str, Any]:
    usual = launch.default_race()
    strategies = {name: {"strategy": name} for name in launch.strategies()}
    models = {f"{name} model": {"cost_model": name} for name in launch.cost_models()}
    methods = {label: usual[label] for label in block.checkboxes("Entrants", [*usual], [*usual])}
    for title, offered in (("More strategies", strategies), ("More cost models", models)):
        methods |= {label: offered[label] for label in block.checkboxes(title, [*offered], [])}
    return {"methods": methods}


def _budget(block: Block, is_race: bool) -> dict[str, Any]:
    seconds = block.amount("Seconds", None, "no limit")
    trials = block.amount("Trials", None, "no limit")
    if seconds is None and trials is None:
        until_flat = "With neither, it ends once more time is expected to gain less than 1%."
        block.note("With neither, each entrant gets 48 trials." if is_race else until_flat)
    return {"seconds": seconds, "trials": trials}
