"""What one task's results are worth to another. All but `curves` fit models, for some seconds."""

from typing import Any

import numpy as np

import tunerlab as tl
from tunerlab.inspection import transfer
from tunerlab_widgets.figures import palette, style
from tunerlab_widgets.figures.style import Data, Figure

_AMONG = {
    "whole": ", in a subspace that was measured whole",
    "uniform": ", among random configs",
    "searched": ", among configs that a search chose",
}
_PRUNED_SHARES = (0.5, 0.75, 0.9)


@Figure
def curves(comparison: Any) -> Data:
    """From `tl.compare`: each method's median quality by trial, between its quartiles over seeds.

    Several tasks are averaged. Of one network it shows the latency, once every task has a trial.
    """
    quantiles = ["low", "median", "high"]
    table = comparison.curves().groupby(["method", "trial"], sort=False)[quantiles].mean()
    is_network = "layer" in comparison and comparison.groupby(["task", "device"]).ngroups == 1
    origin = " and ".join(sorted(set(comparison["origin"]))).capitalize()
    samples = set(comparison.get("sample", ()))
    among = _AMONG.get(samples.pop(), "") if len(samples) == 1 else ""
    x_axis = style.axis(f"{origin} trials{among}")
    caption = _what_a_band_is(comparison)
    if not is_network:
        doublings = range(int(comparison["trial"].max()).bit_length())
        x_axis |= {"type": "log", "tickvals": [2**i for i in doublings]}
        y_axis = style.axis("Share of the best known speed")
        return style.figure(_bands(table), x_axis, y_axis, caption, height=360, showlegend=True)
    best_ms = 1e3 * (comparison["best_s"] * comparison["quality"]).max()
    traces = _bands(best_ms / table[table["low"] > 0])
    ends = [comparison["trial"].min(), comparison["trial"].max()]
    traces.append(style.line("the best in the replay", ends, [best_ms] * 2, style.GREY, width=1))
    y_axis = style.axis("The network's latency (ms)", type="log")
    return style.figure(traces, x_axis, y_axis, caption, height=360, showlegend=True)


def _what_a_band_is(comparison: Any) -> str:
    seeds, tasks = comparison["seed"].nunique(), comparison.groupby(["task", "device"]).ngroups
    mean = f" Each is a mean over {tasks} tasks." if tasks > 1 else ""
    if seeds == 1:
        return f"A line is one seed's run, so there is no band of quartiles.{mean}"
    return (
        f"A line is the median of {seeds} seeds, and its band lies between their quartiles.{mean}"
    )


def _bands(table: Any) -> list[Data]:
    bands, lines = [], []
    looks = palette.METHODS.looks(table.index.unique("method"))
    for series, (method, rows) in enumerate(table.groupby("method", sort=False)):
        x, median = rows.index.get_level_values("trial").to_numpy(), rows["median"].to_numpy()
        colour, dash, _ = looks[method]
        band = {"x": np.r_[x, x[::-1]], "y": np.r_[rows["high"], rows["low"][::-1]], "mode": "none"}
        band |= {"fill": "toself", "fillcolor": colour, "opacity": 0.18, "hoverinfo": "skip"}
        line = style.line(style.escape(method), x, median, colour, dash=dash, width=2.5)
        group = {"legendgroup": series}
        bands.append(band | {"showlegend": False} | group)
        lines.append(line | group)
    return bands + lines  # so that no band tints a line


@Figure
def transfer_matrix(history: Any, target: tl.Task | None = None) -> Data:
    """Pairwise accuracy on each task after learning from one other, with no trial of its own.

    The tasks are the target's operator on each device or, if there is one device, its relatives.
    """
    tasks, accuracy, left_out, unlike = transfer.accuracy_matrix(history, target)
    is_across_devices = tasks[0].operator == tasks[1].operator
    labels = [task.device if is_across_devices else _label(task) for task in tasks]
    return style.matrix(
        accuracy,
        labels,
        columns="Target",
        rows="Source",
        caption=style.sentences(
            [
                "A cell is pairwise accuracy: the share of the target's pairs of configs that a "
                "model of the source puts in the right order. 0.5 is a guess.",
                style.thinning(len(tasks), len(tasks) + left_out, "related tasks"),
                f"Left out, for having other knobs: {style.counted(unlike, 'device')}."
                if unlike
                else "",
            ]
        ),
        zmin=0.5,
        zmax=1,
    )


def _label(task: tl.Task) -> str:
    """Return a task's name. A layer of the catalogue has its short name in place of its family."""
    for name, operator in tl.catalogue.NAMED.items():
        if task.operator == operator:
            return task.name.replace(operator.family, f"{name}:", 1)
    return task.name


@Figure
def pruning(history: Any, target: tl.Task) -> Data:
    """Pairwise accuracy on the target as more of the history is pruned, by strata and uniformly."""
    by_method = transfer.pruned_accuracy(history, target, _PRUNED_SHARES)
    percents = [0, *(100 * share for share in _PRUNED_SHARES)]
    traces = [
        style.line(method, percents, by_method[method], look.colour, dash=look.dash)
        | {"mode": "lines+markers"}
        for method, look in palette.METHODS.looks(by_method).items()
    ]
    return style.figure(traces, style.axis("Pruned (%)"), style.axis("Pairwise accuracy"))


@Figure
def moses_weights(history: Any, target: tl.Task) -> Data:
    """Which weights between its hidden layers Moses keeps, after 32 trials of the target."""
    mask = transfer.moses_masks(history, target)[1]
    # The units that keep the most weights come first.
    rows, columns = (np.argsort(-mask.mean(axis=axis), kind="stable") for axis in (1, 0))
    decays, kept = style.RAMP[0], style.RAMP[-1]
    shares = [f"{1 - mask.mean():.0%} decay", f"{mask.mean():.0%} are kept"]
    legend = style.colour_bar("") | {"tickvals": [0.25, 0.75], "ticktext": shares}
    trace = {
        "type": "heatmap",
        "z": mask[rows][:, columns].astype(int),
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, decays], [0.5, decays], [0.5, kept], [1, kept]],
        "colorbar": legend,
        "hoverinfo": "skip",
    }
    x_axis, y_axis = style.axis("From a unit of layer 1"), style.axis("To a unit of layer 2")
    return style.figure([trace], x_axis, y_axis)
