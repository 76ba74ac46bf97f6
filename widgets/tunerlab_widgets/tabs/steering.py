"""The Steer tab: change how a session searches, and try a config by hand."""

from typing import Any

import numpy as np

from tunerlab.inspection import EmptyError, Run, knobs, launch
from tunerlab_widgets.figures import style
from tunerlab_widgets.jobs import Body
from tunerlab_widgets.page import Block, Page, table, trial_link
from tunerlab_widgets.state import State

_UNCHANGED = "as it is"
_MAX_USER_TRIALS = 8  # in the table of scores


def tab(state: State, page: Page) -> None:
    _search_controls(state, page.block("search", "Change the search", wide=True))
    _try_by_hand(state, page)


def _search_controls(state: State, block: Block) -> None:
    plug_ins = state.session.plug_ins
    chosen = {
        "strategy": block.select("Strategy", [_UNCHANGED, *launch.strategies()]),
        "cost_model": block.select("Cost model", [_UNCHANGED, *launch.cost_models()]),
    }
    changes: dict[str, Any] = {key: name for key, name in chosen.items() if name != _UNCHANGED}
    exploration = plug_ins.get("exploration", 0)
    if (share := block.number("Exploration", exploration, 0, 1, 0.01, slider=True)) != exploration:
        changes["exploration"] = share

    def apply() -> None:
        state.session.configure(**changes)
        for label in ("Strategy", "Cost model", "Exploration"):
            block.reset(label)

    block.button("Apply", apply, "" if changes else "Choose something to change first.")
    note = f"Now: {plug_ins['strategy']} with {plug_ins['cost_model']}"
    if "exploration" in plug_ins:
        note += f", and {exploration:.0%} of its picks at random"
    block.note(f"{note}.")


def _try_by_hand(state: State, page: Page) -> None:
    run, block = state.full_run, page.block("hand", "You against the tuner", wide=True)
    if run.best is None:
        block.show(style.first_run, run)  # it raises, with the reason
        return
    # The menus follow the best trial, and stay where they are once one has been touched.
    is_touched = any(block.entered(knob) is not None for knob in run.space.knobs)
    if not is_touched or "starting config" not in state.remembered:
        state.remembered["starting config"] = run.records[run.best].config
    session = state.session
    config = _knob_menus(block, run, state.remembered["starting config"])

    def measure() -> None:
        if (trial := session.measure(config)) in run.records:
            number = run.records.index(trial) + 1
            raise ValueError(f"That config has been tried, as trial {number}. Change a knob.")

    def reset() -> None:
        for knob in run.space.knobs:
            block.reset(knob)

    block.button("Measure", measure, primary=True)
    block.button("Back to the best", reset, "" if is_touched else "The knobs are the best trial's.")
    page.block("forecast", "Prediction").show(_prediction, run, session, config, pace="soon")
    page.block("score", "Score").show(_scores, run)


def _knob_menus(block: Block, run: Run, defaults: dict[str, Any]) -> dict[str, Any]:
    """Add a menu for each knob that has a choice, and return their values."""
    config = {}
    for knob, values in run.space.knobs.items():
        if len(values) > 1:
            labels = list(map(style.knob_value, values))
            label = block.select(
                knob, labels, style.knob_value(defaults.get(knob)), knobs.describe(run.space, knob)
            )
            config[knob] = values[labels.index(label)]
    return config


def _prediction(run: Run, session: Any, config: dict[str, Any]) -> Body:
    try:
        resolved = session.nearest(config)
    except ValueError as error:
        raise EmptyError(str(error)) from None
    score, best_score = session.predict([resolved, run.records[run.best or 0].config])
    rows = [
        ["Your config's score", f"{score:.3g}"],
        ["The best trial's score", f"{best_score:.3g}"],
    ]
    changed = [
        f"{knob} = {value}" for knob, value in resolved.items() if config.get(knob, value) != value
    ]
    if changed:
        rows.append(["It stands for", ", ".join(changed)])
    if tried := next((trial for trial in run.records if trial.config == resolved), None):
        rows.append([f"Already {tried.origin}", style.outcome(tried)])
    return table(["Higher is faster", ""], rows)


def _scores(run: Run) -> Body:
    """Tabulate the tuner's best trial, and then the user's latest ones."""
    if not run.by_hand:
        raise EmptyError("Set the knobs, and press Measure.")
    tuner_latency_s = np.nan_to_num(run.latency_s, nan=np.inf)
    tuner_latency_s[run.by_hand] = np.inf
    tuners_best = int(tuner_latency_s.argmin()) if run.best in run.by_hand else run.best or 0
    entries = [("The tuner's best", tuners_best)]
    entries += [("Yours", position) for position in reversed(run.by_hand[-_MAX_USER_TRIALS:])]
    rows = [[trial_link(i), whose, style.outcome(run.records[i])] for whose, i in entries]
    if (hidden := len(run.by_hand) - _MAX_USER_TRIALS) > 0:
        rows.append([f"and {hidden} earlier ones of yours", "", ""])
    return table(["", "", "As first timed"], rows, [i == run.best for _, i in entries])
