"""Widgets and figures for TunerLab."""

from tunerlab_widgets import figures
from tunerlab_widgets.dashboard import (
    Dashboard,
    Hardware,
    Model,
    Predictions,
    Progress,
    Result,
    Runs,
    SearchSpace,
    Shapes,
    Transfer,
    Trial,
)
from tunerlab_widgets.report import report

__all__ = [
    "Dashboard", "Hardware", "Model", "Predictions", "Progress", "Result", "Runs", "SearchSpace",
    "Shapes", "Transfer", "Trial", "figures", "report",
]  # fmt: skip
