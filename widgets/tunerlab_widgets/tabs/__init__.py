"""The tabs. Each is a function that puts its controls and panels on a page."""

from tunerlab_widgets.tabs import analysis, model, shapes, space, steering, transfer

TABS = {
    "Model": model.model,
    "Progress": analysis.progress,
    "Shapes": shapes.shapes,
    "Search space": space.space,
    "Predictions": analysis.predictions,
    "Transfer": transfer.transfer,
    "Hardware": analysis.hardware,
    "Trial": analysis.trial,
    "Steer": steering.steering,
}
