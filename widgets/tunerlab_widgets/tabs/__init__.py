"""The tabs. Each is a function that reads the dashboard's `State`, and adds blocks to a `Page`."""

from collections.abc import Callable

from tunerlab_widgets.page import Page
from tunerlab_widgets.state import State
from tunerlab_widgets.tabs import (
    hardware,
    model,
    predictions,
    progress,
    result,
    runs,
    shapes,
    space,
    steering,
    transfer,
    trial,
)

TABS: dict[str, Callable[[State, Page], None]] = {
    "Model": model.tab,
    "Progress": progress.tab,
    "Runs": runs.tab,
    "Shapes": shapes.tab,
    "Search space": space.tab,
    "Predictions": predictions.tab,
    "Transfer": transfer.tab,
    "Hardware": hardware.tab,
    "Trial": trial.tab,
    "Steer": steering.tab,
    "Result": result.tab,
}
