"""The Predictions tab: how well the cost model did, and how others would have done."""

from tunerlab.inspection import EmptyError, Run, predictions
from tunerlab_widgets import figures
from tunerlab_widgets.figures import style
from tunerlab_widgets.jobs import Body, Pace
from tunerlab_widgets.page import Page, table, trial_link
from tunerlab_widgets.state import State

_MODELS = {  # and the features that each is offered for
    "corrected": "cost",
    "gaussian_process": "knobs",
    "boosted_trees": "knobs",
    "mlp": "knobs",
    "attention": "knobs",
    "analytic": "cost",
    "tree_gru": "plan",
}
_DEFAULT_MODELS = ("analytic", "gaussian_process", "boosted_trees")


def tab(state: State, page: Page) -> None:
    run, block = state.run, page.block("predictions", "Predicted against measured")
    up_to, are_recorded = None, predictions.are_recorded(run)
    if are_recorded and (rounds := int(run.rounds.max()) + 1) > 1:
        if block.entered("Round") == rounds:
            block.reset("Round")  # at its end, the slider follows the session
        hint = "A round is one batch of trials, which the model scored before they were measured."
        up_to = block.number("Round", rounds, 1, rounds, slider=True, hint=hint) - 1
    pace: Pace = "now" if are_recorded else "soon"  # a model has to be fitted
    block.show(figures.predictions.data, run, up_to, state.selection.mask(run), pace=pace)

    block = page.block("accuracy", "Accuracy over time")
    block.show(figures.accuracy.data, run, pace="soon")
    block = page.block("misses", "Worst misses")
    block.note("The trials whose rank in their batch was most wrongly predicted, by speed.")
    block.show(_misses, run, pace=pace)

    block = page.block("models", "Models side by side")
    offered = [name for name, group in _MODELS.items() if group in run.space.offers]
    hint = "Each is fitted to the trials before a stretch, and scored on that stretch."
    names = block.checkboxes("Models", offered, _DEFAULT_MODELS, hint=hint)
    block.show(figures.models.data, run, names, pace="soon")


def _misses(run: Run) -> Body:
    if not (misses := predictions.worst_misses(style.first_run(run))):
        raise EmptyError("Every batch was predicted in its true order.")
    rows = [
        [
            trial_link(miss.position),
            f"{miss.predicted_rank} of {miss.batch_size}",
            f"{miss.true_rank} of {miss.batch_size}",
            style.duration(run.latency_s[miss.position]),
        ]
        for miss in misses
    ]
    head = ["Trial", "Predicted rank", "True rank", "Latency"]
    return table(head, rows)
