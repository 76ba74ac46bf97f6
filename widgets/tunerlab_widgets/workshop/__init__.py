"""Helpers for the notebooks: budgets, exercises' checks, timings, data, and a class's survey."""

from tunerlab.inspection.schedules import loops
from tunerlab_widgets.workshop.classroom import SURVEY, SURVEYED, pooled, survey
from tunerlab_widgets.workshop.marking import check, mark
from tunerlab_widgets.workshop.settings import devices_data, seconds
from tunerlab_widgets.workshop.timings import Ladder, in_turns

__all__ = [
    "SURVEY",
    "SURVEYED",
    "Ladder",
    "check",
    "devices_data",
    "in_turns",
    "loops",
    "mark",
    "pooled",
    "seconds",
    "survey",
]
