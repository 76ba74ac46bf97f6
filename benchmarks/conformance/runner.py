"""Run one case through `tl.tune` or `torch.compile`, and give its outcome."""

import copy
import traceback
import warnings
from pathlib import Path

import torch

import tunerlab as tl
from benchmarks.conformance import networks, samples
from benchmarks.conformance.cases import SkippedError
from benchmarks.conformance.comparison import Reference, mismatch
from benchmarks.conformance.observation import (
    fresh,
    inputs_and_state,
    observe,
    random_state,
    snapshot,
)
from benchmarks.conformance.results import FAILURES

LEFT_WHOLE, REJECTED = "there is no kernel", "the kernels do not match the model"


def _first_line(error):
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0][:300]


def _unwrapped(error):
    """Dynamo wraps what a backend raises."""
    return getattr(error, "inner_exception", error)


def _is_refusal(error):
    """Whether the library raised this on purpose, and did not just stumble on a value."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = Path(frame.filename).is_relative_to(Path(tl.__file__).parent)
    return isinstance(error, ValueError | TypeError) and is_ours and frame.line.startswith("raise")


def _raised(error):
    error = _unwrapped(error)
    if _is_refusal(error):
        return {"outcome": "refused", "reason": _first_line(error)}
    trace = "".join(traceback.format_exception(error, limit=-6))[-2000:]
    return {"outcome": "crashed", "reason": _first_line(error), "traceback": trace}


def _without_kernels(error):
    """Return the record for either error that `fallback=False` may raise, or None."""
    error = _unwrapped(error)
    if isinstance(error, RuntimeError) and str(error).startswith(LEFT_WHOLE):
        return {"outcome": "right", "reason": _first_line(error), "left_whole": True}
    if isinstance(error, RuntimeError) and str(error).startswith(REJECTED):
        return {"outcome": "rejected", "reason": _first_line(error)}
    return None


def judge(reference, observations, allow_refusals=False):
    """Return the record of the first fault, else of a refusal that is allowed, else {}."""
    record = {}
    for number, (call, actual) in enumerate(zip(reference.calls, observations, strict=True)):
        if actual.error is None:
            if difference := reference.difference(number, actual):
                return {"outcome": "wrong", "reason": f"on {call.label}, {difference}"}
            continue
        record = _raised(actual.error)
        if record["outcome"] == "crashed":
            return record | {"reason": f"on {call.label}, {record['reason']}"}
        if not (allow_refusals and call.may_refuse):
            return {"outcome": "wrong", "reason": f"on {call.label}, refused: {record['reason']}"}
    return record


def _coverage(table, behind_layer):
    """Count the steps. A subject is in our kernels if one of its steps is."""
    layers = [str(layer) for layer in table.layer[table.runs_in == "tvm"]]
    # Dynamo's graphs may have lost the modules' paths, and then the node is named "linear".
    has_front = behind_layer and any("front" in name or "linear" in name for name in layers)
    return {
        "steps": len(table),
        "tvm_steps": len(layers),
        "front_in_tvm": has_front,
        "subject_in_tvm": len(layers) > (1 if has_front else 0),
    }


def _through_tune(case, problem, reference, options):
    model, example, record = copy.deepcopy(problem.model), fresh(problem.calls[0]), {}
    values, state = snapshot(inputs_and_state(example, model)), random_state()
    inputs = example.kwargs or example.args
    session = tl.tune(model, inputs, dynamic_shapes=problem.dynamic_shapes, **options)
    try:
        fast = session.compile(fallback=False)
    except RuntimeError as error:
        if not (record := _without_kernels(error)):
            raise
        fast = session.compile()
    if random_state() != state:
        return {"outcome": "wrong", "reason": "tuning changed the random state"}
    for name, value in inputs_and_state(example, model).items():
        if difference := mismatch(value, values.get(name)):
            return {"outcome": "wrong", "reason": f"tuning changed {name}: {difference}"}
    record |= judge(reference, observe(fast, model, reference.calls), allow_refusals=True)
    by_parts = "submodules in kernels" in fast.report
    return record | _coverage(fast.coverage, case.behind_layer) | {"by_parts": by_parts}


def _compile_and_observe(problem, reference, **keywords):
    torch.compiler.reset()
    model = copy.deepcopy(problem.model)
    compiled = torch.compile(model, **keywords)
    return compiled, observe(compiled, model, reference.calls)


def _through_compile(case, problem, reference, options):
    compiled, observations = _compile_and_observe(
        problem, reference, backend="tunerlab", options=options | {"fallback": False}
    )
    record = next(filter(None, (_without_kernels(seen.error) for seen in observations)), {})
    if record:
        compiled, observations = _compile_and_observe(
            problem, reference, backend="tunerlab", options=options
        )
    if observations[0].error:
        return _raised(observations[0].error)
    record |= judge(reference, observations)
    example = fresh(problem.calls[0])
    table = tl.coverage(compiled, *example.args, **example.kwargs)
    return record | _coverage(table, case.behind_layer)


def _control(case, problem, reference):
    """Repeat the case without our library. A fault that remains is PyTorch's."""
    if case.interface == "torch.compile":
        return judge(reference, _compile_and_observe(problem, reference, backend="eager")[1])
    model = copy.deepcopy(problem.model)
    return judge(reference, observe(model, model, reference.calls))


def check(case, problem):
    reference = Reference(problem)
    device = tl.CPU(threads=torch.get_num_threads())
    options = {"strategy": "ftuner_unmeasured", "history": False, "device": device, "seed": 0}
    through = _through_tune if case.interface == "tl.tune" else _through_compile
    try:
        record = {"outcome": "right"} | through(case, problem, reference, options | problem.options)
    except Exception as error:
        record = _raised(error)
    if record["outcome"] in FAILURES and (fault := _control(case, problem, reference)):
        raise SkippedError(f"PyTorch alone fails too: {fault['reason']}")
    return record


def run(case):
    """Return the case's record, which has at least an `outcome`."""
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        try:
            problem = (networks if case.suite == "networks" else samples).problem(case)
            return check(case, problem) | {"model": problem.description}
        except SkippedError as error:
            return {"outcome": "skipped", "reason": str(error)}
