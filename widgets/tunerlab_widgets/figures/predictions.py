"""Predictions against measurements. Each prediction was made before its measurement."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tunerlab.inspection.predictions import predicted_trials, recorded_accuracy, refitted_accuracy
from tunerlab_widgets.figures import style
from tunerlab_widgets.figures.style import Data, Figure


@Figure
def predictions(source: Any, up_to: int | None = None, selected: np.ndarray | None = None) -> Data:
    """Each trial's predicted score against its speed, with the round `up_to` picked out."""
    run = style.first_run(source)
    positions = predicted_trials(run)
    last_round = run.rounds[positions].max() if up_to is None else up_to
    x, y = run.predicted, run.speed(run.latency_s)
    earlier = style.visible(np.where(run.rounds < last_round, x, np.nan), y)
    latest = positions[run.rounds[positions] == last_round][: style.MAX_POINTS]
    marker = {"color": style.ORANGE, "symbol": "diamond", "size": 10, "opacity": 1}
    traces = [
        style.points(run, "Earlier rounds", earlier, x, y, selected, color=style.SKY),
        style.points(run, f"Round {last_round}", latest, x, y, selected, **marker),
    ]
    y_axis = style.axis(f"{style.origin(run)} speed ({run.speed_unit})")
    return style.figure(traces, style.axis("Predicted score"), y_axis, height=340, showlegend=True)


def _scores_by_trial(lines: list[Data], title: str, lowest: float = 0) -> Data:
    traces = [line | {"mode": "lines+markers"} for line in lines]
    y_axis = style.axis(title, range=[lowest, 1.03])
    return style.figure(traces, style.axis("Trial"), y_axis, showlegend=True)


@Figure
def accuracy(source: Any) -> Data:
    """Pairwise accuracy and top-k scores within each round, or each few small rounds."""
    pairwise, top_1, top_3 = recorded_accuracy(style.first_run(source))
    lines = [
        style.line(*pairwise, style.BLUE, width=3),
        style.line(*top_1, style.ORANGE, dash="dash"),
        style.line(*top_3, style.GREEN, dash="dot"),
    ]
    return _scores_by_trial(lines, "Score within the batch")


@Figure
def models(source: Any, names: Sequence[Any] = ("corrected", "boosted_trees")) -> Data:
    """Each cost model's pairwise accuracy on a stretch of trials, fitted to those before it."""
    curves = refitted_accuracy(style.first_run(source), list(names)[: len(style.SERIES)])
    lines = [
        style.line(style.escape(curve.name), curve.ends, curve.scores, colour)
        for curve, colour in zip(curves, style.SERIES, strict=False)
    ]
    lowest = np.nanmin([0.5, *(score for curve in curves for score in curve.scores)])
    return _scores_by_trial(lines, "Pairwise accuracy (0.5 is a guess)", lowest - 0.03)
