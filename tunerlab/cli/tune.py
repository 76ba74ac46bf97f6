"""`tunerlab tune`: tune an operator or a model, or give a stored session more budget."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tunerlab as tl
from tunerlab.core.budget import Budget
from tunerlab.frontend import parsing
from tunerlab.operators.builtin import Builtin
from tunerlab.search.registry import COST_MODELS, STRATEGIES

if TYPE_CHECKING:
    from tunerlab.measure.interface import Device
    from tunerlab.runtime.layer_weights import Weights


def tune(
    workload: Annotated[
        str,
        typer.Argument(
            help="A name in the catalogue, such as C2; "
            "a call of tl.ops, such as 'dense(128, 768, 768)'; "
            "a model from torch.export.save, which is a program and must be trusted; "
            "or the folder of a stored session, to give it more budget."
        ),
    ],
    seconds: Annotated[
        float | None, typer.Option(help="The budget. With none, it ends when little is to gain.")
    ] = None,
    trials: Annotated[int | None, typer.Option(help="The budget in trials.")] = None,
    device: Annotated[
        str | None, typer.Option(help="cuda, cuda:1, opencl or rpc://host:port; or else this CPU.")
    ] = None,
    threads: Annotated[int | None, typer.Option(help="Use fewer cores.")] = None,
    isa: Annotated[str | None, typer.Option(help="avx512, avx2, sse or neon.")] = None,
    strategy: Annotated[str | None, typer.Option(help=f"One of {', '.join(STRATEGIES)}.")] = None,
    cost_model: Annotated[
        str | None, typer.Option(help=f"One of {', '.join(COST_MODELS)}.")
    ] = None,
    history: Annotated[
        list[str] | None,
        typer.Option(
            help="In place of the bundled prior: logs to learn from, "
            "a file from `tunerlab prior`, or 'none'."
        ),
    ] = None,
    path: Annotated[Path | None, typer.Option(help="Store the session in this folder.")] = None,
    seed: Annotated[int | None, typer.Option(help="For the search's random choices.")] = None,
    weights: Annotated[
        Path | None, typer.Option(help="A safetensors file of weight and bias.")
    ] = None,
    save: Annotated[Path | None, typer.Option(help="Write the result here, for tl.load.")] = None,
) -> None:
    """Tune an operator or a model, and print the result."""
    is_model = workload.lower().endswith((".pt2", ".onnx", ".ort"))  # ONNX is refused, with advice
    is_stored = not is_model and os.path.exists(workload) and not parsing.catalogue_name(workload)
    operator = None if is_stored or is_model else parsing.parse_operator(workload)[0]
    if save and save.is_dir():
        raise ValueError(f"--save {save} is a folder; name a file")
    # These load PyTorch, so they wait until the mistakes that are quick to find are ruled out.
    from tunerlab.frontend import stored_tensors
    from tunerlab.tuning.progress_bar import watch

    tensors = stored_tensors.read(weights) if weights else None
    if tensors is not None and is_model:
        raise ValueError("--weights is for an operator; an exported model has its own")
    if operator is not None:
        _check_weights(operator, tensors, path, save)
    options: dict[str, Any] = {
        "device": _device(device, threads, isa),
        "strategy": strategy,
        "cost_model": cost_model,
        "history": _history(history),
    }
    if is_stored:
        Budget.of(seconds, trials)  # refuses a bad budget before any weights are stored
        session = tl.open(workload, **options)
    else:
        session = tl.start(
            operator or workload, seconds=seconds, trials=trials, path=path, seed=seed, **options
        )
    if tensors is not None:
        session.keep_weights(tensors)
    if is_stored and (seconds or trials or session.progress < 1):
        session.resume(seconds=seconds, trials=trials)
    watch(session)

    compiled = session.compile() if save or is_model else None
    print(session)
    if compiled is None:
        if "ok" not in session.summary().statuses:
            raise typer.Exit(1)
    elif save:
        compiled.save(save)
        print(f"Saved to {save}: {compiled.report}.")
    else:
        print(f"Not saved, as there is no --save: {compiled.report}.")


def _check_weights(
    operator: Builtin, tensors: "Weights | None", path: Path | None, save: Path | None
) -> None:
    """Refuse weights that do not fit, and a --save that would replace real weights with noise."""
    from tunerlab.frontend.stored_tensors import WEIGHTS_NAME
    from tunerlab.runtime.archive import require_no_real_weights
    from tunerlab.runtime.layer_weights import weights_for

    if tensors is not None:
        weights_for(operator, tensors)
    elif save and operator.weight_shapes and not (path and (path / WEIGHTS_NAME).exists()):
        require_no_real_weights(save)


def _device(name: str | None, threads: int | None, isa: str | None) -> "Device | str | None":
    """Return `device=` for --device, --threads and --isa."""
    from tunerlab.devices import naming

    if name and name.lower().startswith("rpc://"):
        return tl.RPC(*naming.address(name), isa=isa, threads=threads)
    if threads is None and not isa:
        return name
    if name not in (None, "cpu"):
        raise ValueError(f"--threads and --isa are for CPUs, not for {name}")
    return tl.CPU(threads, isa)


def _history(paths: list[str] | None) -> list[str] | str | bool | None:
    """Return `history=` for the --history options."""
    from tunerlab.cost_models.prior import is_prior_file

    if not paths:
        return None
    if paths == ["none"]:
        return False
    if len(paths) == 1:
        return paths[0]
    if prior := next(filter(is_prior_file, paths), None):
        raise ValueError(
            f"--history {prior} is a prior, which cannot be combined with other history; pass it "
            "alone, or train one on all the logs with `tunerlab prior`"
        )
    return paths
