"""Predictions against measurements. No prediction is by a model that had seen its trial."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tunerlab import inspection
from tunerlab.inspection import EmptyError, Run
from tunerlab.inspection.predictions import Predictions
from tunerlab_widgets.figures import palette, style
from tunerlab_widgets.figures.style import Data, Figure

_PLOT_HEIGHT, _PLOT_GAP = 210, 60  # pixels, for each of several models
_REFITTED = (
    "These trials keep no predictions, so they are those of gaussian_process, fitted again and "
    "again to the trials before each stretch."
)


@Figure
def predictions(source: Any, up_to: int | None = None, selected: np.ndarray | None = None) -> Data:
    """Each trial's predicted score against its speed, with a plot for each cost model.

    `up_to` is the last round to draw, counted from 0, and that one is picked out. Where the trials
    keep no predictions, a model is fitted to the earlier ones.
    """
    run = style.first_run(source)
    found = inspection.predictions.of(run)
    last_round = int(found.rounds[found.positions].max()) if up_to is None else up_to
    by_model = {
        name: shown
        for name, positions in found.by_model().items()
        if len(shown := positions[found.rounds[positions] <= last_round])
    }
    if not by_model:
        raise EmptyError(f"No trial had a prediction by round {last_round + 1}.")

    traces, axes, named = [], {}, set()
    for number, (model, positions) in enumerate(by_model.items()):
        suffix = str(number + 1) if number else ""
        for trace in _scores_of_one_model(run, found, positions, last_round, selected):
            legend = {"legendgroup": trace["name"], "showlegend": trace["name"] not in named}
            traces.append(trace | legend | {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"})
            named.add(trace["name"])
        x_title = f"Score predicted by {style.escape(model)}"
        y_title = f"{style.origin(run)} speed ({run.speed_unit})"
        domain = _domain(number, len(by_model))
        axes[f"xaxis{suffix}"] = style.axis(x_title, anchor=f"y{suffix}")
        axes[f"yaxis{suffix}"] = style.axis(y_title, anchor=f"x{suffix}", domain=domain)

    sentences = [_REFITTED if found.are_refitted else ""]
    if len(by_model) > 1:
        sentences.append("Each cost model has a scale of its own.")
    candidates = np.isfinite(run.latency_s) & (found.rounds <= last_round)
    sentences.append(
        style.thinning(sum(len(t["x"]) for t in traces), int(candidates.sum()), "successes")
    )
    height = 340 if len(by_model) == 1 else 20 + (_PLOT_HEIGHT + _PLOT_GAP) * len(by_model)
    x_axis, y_axis = axes.pop("xaxis"), axes.pop("yaxis")
    caption = style.sentences(sentences)
    return style.figure(traces, x_axis, y_axis, caption, height=height, showlegend=True, **axes)


def _domain(number: int, count: int) -> list[float]:
    """Return the heights between which one of several stacked plots lies."""
    pitch = _PLOT_HEIGHT + _PLOT_GAP
    bottom, total = (count - 1 - number) * pitch, count * pitch - _PLOT_GAP
    return [bottom / total, (bottom + _PLOT_HEIGHT) / total]


def _scores_of_one_model(
    run: Run, found: Predictions, positions: np.ndarray, last_round: int, selected: Any
) -> list[Data]:
    """Return the traces of some trials. A wild score is drawn at the edge, and is marked so."""
    scores = np.full(len(run), np.nan)
    scores[positions] = found.scores[positions]
    x, y = np.clip(scores, *_usual_range(scores[positions])), run.speed(run.latency_s)
    is_wild = np.isfinite(scores) & (x != scores)
    is_latest = (found.rounds == last_round) & (not found.are_refitted)
    latest = {"color": style.ORANGE, "symbol": "diamond", "size": 10, "opacity": 1}
    earlier_name = "Trials" if found.are_refitted else "Earlier rounds"
    traces = []
    for name, mask, marker in (
        (earlier_name, ~is_latest & ~is_wild, {"color": style.SKY}),
        (f"Round {last_round + 1}", is_latest & ~is_wild, latest),
    ):
        if len(drawn := style.visible(np.where(mask, x, np.nan), y)):
            traces.append(style.points(run, name, drawn, x, y, selected, **marker))
    if len(wild := style.visible(np.where(is_wild, x, np.nan), y)):
        symbols = np.where(scores[wild] > x[wild], "triangle-right", "triangle-left").tolist()
        marker = {"color": style.RED, "symbol": symbols, "size": 11, "opacity": 1}
        trace = style.points(run, "Off the scale", wild, x, y, selected, **marker)
        pairs = zip(trace["text"], scores[wild], strict=True)
        traces.append(trace | {"text": [f"{text}<br>Score: {s:,.6g}" for text, s in pairs]})
    return traces


def _usual_range(scores: np.ndarray) -> tuple[float, float]:
    """Return limits a little beyond all the scores, but for those that are far from the rest."""
    low, high = np.quantile(scores, 0.1, method="higher"), np.quantile(scores, 0.9, method="lower")
    reach = 3 * max(high - low, abs(low + high) / 4)
    usual = scores[(low - reach <= scores) & (scores <= high + reach)]
    if len(scores) < 3 or not reach:
        usual = scores
    margin = 0.1 * (np.ptp(usual) or abs(high))
    return usual.min() - margin, usual.max() + margin


def _scores_by_trial(lines: list[Data], title: str, caption: str, lowest: float = 0) -> Data:
    traces = [line | {"mode": "lines+markers"} for line in lines]
    y_axis = style.axis(title, range=[lowest, 1.03])
    return style.figure(traces, style.axis("Trial"), y_axis, caption, showlegend=True)


@Figure
def accuracy(source: Any) -> Data:
    """Pairwise accuracy and top-k scores within each round, or each few small rounds.

    A line marks each change of cost model.
    """
    run = style.first_run(source)
    pairwise, top_1, top_3 = inspection.predictions.accuracy(run)
    lines = [
        style.line(*pairwise, style.BLUE, width=3),
        style.line(*top_1, style.ORANGE, dash="dash"),
        style.line(*top_3, style.GREEN, dash="dot"),
    ]
    models = inspection.predictions.of(run).models
    changes = (np.flatnonzero(models[1:] != models[:-1]) + 1).tolist()
    caption = (
        "Pairwise accuracy is the share of pairs that were put in the right order. Top k is the "
        "best speed among the k highest scores, over the batch's best."
    )
    for first in changes:
        caption += f" From trial {first + 1:,} the model is {models[first]}."
    data = _scores_by_trial(lines, "Score within the batch", caption)
    data["layout"]["shapes"] = [style.vertical_line(first + 0.5) for first in changes]
    return data


@Figure
def models(source: Any, names: Sequence[Any] = ("corrected", "boosted_trees")) -> Data:
    """Each cost model's pairwise accuracy on a stretch of trials, fitted to those before it."""
    curves = inspection.predictions.refitted_accuracy(style.first_run(source), list(names))
    seen = [curve.name for curve in curves]
    labels = [
        f"{name} {seen[:i].count(name) + 1}" if name in seen[:i] else name
        for i, name in enumerate(seen)
    ]
    lines = [
        style.line(style.escape(label), curve.ends, curve.scores, look.colour, dash=look.dash)
        for curve, (label, look) in zip(curves, palette.METHODS.looks(labels).items(), strict=True)
    ]
    lowest = np.nanmin([0.5, *(score for curve in curves for score in curve.scores)])
    return _scores_by_trial(lines, "Pairwise accuracy (0.5 is a guess)", "", lowest - 0.03)
