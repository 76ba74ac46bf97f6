"""Each view as a function that returns a Plotly figure.

The first argument is a session, a history, a recorded task, the path of logs, or a list of these.
"""

from tunerlab_widgets.figures.hardware import latencies, portability, roofline, same_configs
from tunerlab_widgets.figures.model import budget, end_to_end, layers
from tunerlab_widgets.figures.predictions import accuracy, models, predictions
from tunerlab_widgets.figures.progress import failures, phases, progress
from tunerlab_widgets.figures.shapes import (
    funnel,
    funnel_speeds,
    lengths,
    padding,
    patchwork,
    scores,
)
from tunerlab_widgets.figures.space import heat_map, importance, parallel_coordinates, search_map
from tunerlab_widgets.figures.transfer import curves, moses_weights, pruning, transfer_matrix
from tunerlab_widgets.figures.trial import account, tiling

__all__ = [
    "account", "accuracy", "budget", "curves", "end_to_end", "failures", "funnel", "funnel_speeds",
    "heat_map", "importance", "latencies", "layers", "lengths", "models", "moses_weights",
    "padding", "parallel_coordinates", "patchwork", "phases", "portability", "predictions",
    "progress", "pruning", "roofline", "same_configs", "scores", "search_map", "tiling",
    "transfer_matrix",
]  # fmt: skip
