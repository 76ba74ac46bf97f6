"""A whole model: where its time goes, where the budget went, and what came of it."""

from typing import Any

import numpy as np

from tunerlab.inspection import EmptyError
from tunerlab.inspection.whole_model import WholeModel
from tunerlab_widgets.figures import style
from tunerlab_widgets.figures.style import Data, Figure

_MAX_LAYERS = 20
_MAX_NAME = 44  # characters
_MAX_BANDS = len(style.SERIES)
_POINTS_A_BAND = 200


def _profile(source: Any) -> dict[str, Any]:
    if not (profile := WholeModel.of(source).profile):
        raise EmptyError("The whole model is timed when it is compiled.")
    return profile


def _shortened(layer: str) -> str:
    """Drop the start of a long name, up to a dot if there is one."""
    if len(layer) <= _MAX_NAME:
        return layer
    end = layer[-_MAX_NAME:]
    return "\N{HORIZONTAL ELLIPSIS}" + (end.partition(".")[2] or end)


@Figure
def layers(source: Any) -> Data:
    """The time of the slowest layers in PyTorch and in the compiled model, in the model's order."""
    rows = _profile(source)["layers"]
    times_ms = np.array([[row["before_s"], row["after_s"]] for row in rows]) * 1e3
    shown = np.sort(np.argsort(-times_ms.max(axis=1))[:_MAX_LAYERS])
    caption = ""
    if len(others_ms := np.delete(times_ms, shown, axis=0)):
        before, after = others_ms.sum(axis=0)
        caption = (
            f"These are the {len(shown)} slowest of {len(rows):,} layers. The others take "
            f"{before:.3g} ms in PyTorch, and {after:.3g} ms in TunerLab."
        )

    def bars(name: str, values_ms: np.ndarray, colour: str) -> Data:
        return {
            "type": "bar",
            "orientation": "h",
            "name": name,
            "x": values_ms,
            "y": list(range(len(shown))),
            "marker": {"color": colour},
            "hovertext": [style.escape(rows[i]["kernel"] or "left to PyTorch") for i in shown],
            "hovertemplate": "%{x:.3g} ms<br>%{hovertext}<extra>%{fullData.name}</extra>",
        }

    traces = [
        bars("PyTorch", times_ms[shown, 0], style.ORANGE),
        bars("TunerLab", times_ms[shown, 1], style.BLUE),
    ]
    titles = [WholeModel.of(source).layer_title(rows[i]["layer"]) for i in shown]
    labels = [style.escape(_shortened(title)) for title in titles]
    y_axis = style.categories(labels, autorange="reversed", showgrid=False)
    hints = [title if len(title) > _MAX_NAME else "" for title in titles]
    layout = {"height": 110 + 24 * len(shown), "meta": {"hints": {"y": hints}}}
    return style.figure(traces, style.axis("Measured time (ms)"), y_axis, caption, **layout)


@Figure
def budget(source: Any) -> Data:
    """The seconds that each task's trials have taken, as the session went on."""
    model = WholeModel.of(source)
    names, (elapsed_s, cost_s) = model.task_names, model.trial_costs()
    spent_s, dearest_first = cost_s.cumsum(axis=1), np.argsort(-cost_s.sum(axis=1))
    named_bands = len(names) if len(names) <= _MAX_BANDS else _MAX_BANDS - 1
    bands = [(f"Task {i + 1}", names[i], spent_s[i]) for i in sorted(dearest_first[:named_bands])]
    if len(others := dearest_first[named_bands:]):
        bands.append((f"{len(others)} other tasks", "", spent_s[others].sum(axis=0)))
    shown = np.unique(np.linspace(0, len(elapsed_s) - 1, _POINTS_A_BAND).astype(int))
    traces = []
    for (label, name, band_s), colour in zip(bands, style.SERIES, strict=False):
        trace = style.line(label, elapsed_s[shown], band_s[shown], colour, width=1)
        hover = f"%{{y:.3g}} s<extra>{style.escape(name)}</extra>"
        traces.append(trace | {"stackgroup": "all", "hovertemplate": hover})
    figure = style.figure(traces, style.axis("Seconds"), style.axis("Seconds of trials, stacked"))
    figure["layout"]["legend"]["traceorder"] = "normal"
    return figure


@Figure
def end_to_end(source: Any) -> Data:
    """The latency of the model and of the compiled model on the example, timed interleaved."""
    profile = _profile(source)
    latencies_s = [profile["baseline_s"], profile["latency_s"]]
    title = f"Measured latency (ms), after {profile['trials']:,} trials"
    if not profile.get("is_steady", True):
        title += ". The machine was busy: time it again"
    return style.bars(
        ["PyTorch", "TunerLab"],
        np.multiply(latencies_s, 1e3),
        title,
        text=list(map(style.duration, latencies_s)),
        textposition="auto",
        marker={"color": [style.ORANGE, style.BLUE]},
    )
