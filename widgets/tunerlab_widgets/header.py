"""The top of a dashboard: its title, its statistics, and the controls that every tab has."""

import time
from functools import partial
from typing import Any, NamedTuple

from tunerlab.inspection import Follower, Run
from tunerlab_widgets.figures.style import duration
from tunerlab_widgets.page import Block, Page
from tunerlab_widgets.state import State

Head = dict[str, Any]  # with any of: task, device, state, progress, statistics, note
Statistic = tuple[str, ...]  # a label, a value, and perhaps a hint
_MAX_IN_MENU = 24
_GAIN_HINT = (
    "How much faster as many trials again should make it. "
    "This is an estimate, from how the results have improved so far."
)


class _Totals(NamedTuple):
    seconds: float
    trials: int


def choose_run(state: State, page: Page) -> None:
    """Add the menu of runs or, if they are too many for one, a way to leaf through them."""
    if (count := len(state.runs)) < 2:
        return
    block = page.block("run", top=True)
    if count <= _MAX_IN_MENU:
        labels = [f"{number}. {run.label}" for number, run in enumerate(state.runs, 1)]
        if (chosen := block.entered("Run")) in labels:
            state.choose_run(labels.index(chosen))
        block.reset("Run")
        block.select("Run", labels, labels[state.position])
    else:
        if isinstance(number := block.entered("Run"), int):
            state.choose_run(min(max(number, 1), count) - 1)
        block.reset("Run")
        block.number("Run", state.position + 1, 1, count)
        block.note(f"of {count:,}. The Runs tab lists them.")


def describe(state: State, page: Page, tab: str) -> Head:
    """Put the shared controls on the page, and return the text that stands above them."""
    if state.session and state.session.active:
        state.playback.leave()  # so that it never says that nothing is being measured
    is_of_whole = tab in ("Model", "Result")
    _controls(state, page, offers_playback=not is_of_whole)
    run = state.run
    if state.race and tab in ("Progress", "Runs", "Result"):
        head = _race_head(state.race)
    elif is_of_whole and run.is_of_model:
        return _model_head(state.session.root)
    elif follower := state.follower:
        head = _following_head(run, follower)
    else:
        head = _session_head(run, run.session) if run.session else _recording_head(run)
    if state.playback.is_on:
        head |= {"state": "replay", "progress": len(run) / len(state.full_run)}
        head["note"] = "A recording is being played. Nothing is being measured."
    device = run.task.device
    if run.is_replay:
        device += ", replayed from a recording"
    return {"task": f"{run.title}: {run.task.name}".removeprefix(": "), "device": device} | head


def waiting(followers: list[Follower]) -> Head:
    """Return the head of a dashboard whose logs have no trial yet."""
    notes = (note for each in followers for note in (each.status, *each.problems))
    return {"task": "Waiting for the first trial", "state": "following", "note": " ".join(notes)}


def _controls(state: State, page: Page, offers_playback: bool) -> None:
    if not offers_playback:
        state.playback.leave()
    steered = state.race or (state.session and state.session.root)
    if steered and not state.playback.is_on:
        _session_controls(steered, state.session.budget, page.block("steer", top=True))
    if offers_playback and len(state.full_run) and not (steered and steered.active):
        state.playback.controls(state.full_run, page.block("playback", top=True))
    if state.has_form:
        refusal = "Stop this one first." if steered and steered.state == "running" else ""
        show_form = partial(setattr, state, "shows_form", True)
        block = page.block("form", top=True)
        block.button("New session", show_form, refusal)
        if variable := state.results.variables.get(id(steered)):
            block.note(f"In this notebook it is the variable {variable}.")
    if (selected := state.selection.mask(state.run)) is not None:
        block = page.block("selection", top=True)
        block.button("Clear selection", state.selection.clear)
        block.note(f"{selected.sum():,} of {len(selected):,} trials are selected.")


def _session_controls(steered: Any, budget: Any, block: Block) -> None:
    """`steered` is a session or a race."""
    state = steered.state
    running = "It is running." if state == "running" else ""
    spent = (
        "It has finished. Add budget to go on."
        if state != "paused" and steered.progress >= 1
        else ""
    )
    block.button("Pause", partial(steered.pause, wait=False), "" if running else f"It has {state}.")
    block.button("Resume", steered.resume, running or spent)
    hint = "Measure one batch of configs, and pause."
    block.button(
        "Step", partial(steered.step, wait=False), running and "Pause it first.", hint=hint
    )
    ended = "" if steered.active else f"It has {state}."
    hint = "End the search, and time the finalists again to name the winner."
    block.button("Stop", partial(steered.stop, wait=False), ended, hint=hint)
    amount = block.amount("More", 10)
    unit = block.select("Unit", ["seconds", "trials"], "seconds" if budget.seconds else "trials")
    refusal = ""
    if amount is None or amount <= 0 or (unit == "trials" and amount % 1):
        refusal = f"More must be a {'whole ' if unit == 'trials' else ''}number above 0."
        block.note(refusal)
    block.button("Add budget", partial(steered.resume, **{unit: amount}), refusal)


def _session_head(run: Run, session: Any) -> Head:
    summary = session.summary()
    note = _why_it_ended(summary)
    if not len(run) and summary.state == "running":
        note = "Starting the compiler. The first trials take a few seconds."
    elif (summary.config or {}).get("algorithm") == "winograd":
        note += " Winograd does fewer multiplications than are counted, so it can pass the peak."
    statistics = _best(run, "Best so far")
    # A model's budget is shared, so one task has no total of its own.
    statistics.append(_trials(run, None if session.task_name else _totals(session).trials))
    return _with_progress(session, statistics, note)


def _race_head(race: Any) -> Head:
    rows = race.rows()
    leader, has_result = rows[0], bool(rows[0]["latency_s"])
    statistics: list[Statistic] = [
        ("Leading" if race.active else "Winner", leader["label"] if has_result else "-"),
        ("Its best", duration(leader["latency_s"]) if has_result else "-"),
        ("Trials in all", _out_of(sum(row["trials"] for row in rows), None)),
    ]
    head = {"state": race.state, "progress": race.progress, "statistics": statistics}
    failed = (f"{label} failed: {s.reason}." for label, s in race.items() if s.state == "failed")
    note = "They take turns on the device." if race.state == "running" else ""
    if race.state == "running" and not any(session.active for session in race.values()):
        note = "Their winners are being timed again, in turns."
    title = f"A race of {len(race)} on {race[leader['label']].workload.name}"
    return head | {"task": title, "note": " ".join([note, *failed]).strip()}


def _model_head(session: Any) -> Head:
    summary = session.summary()
    tuned_tasks, all_tasks, _ = summary.tasks
    statistics: list[Statistic] = [
        ("Tasks tuned", _out_of(tuned_tasks, all_tasks)),
        ("Against PyTorch", _factor(summary.speedup)),
        ("Trials", _out_of(sum(summary.statuses.values()), _totals(session).trials)),
    ]
    head = _with_progress(session, statistics, _why_it_ended(summary))
    return {"task": summary.task, "device": summary.device} | head


def _recording_head(run: Run, best_label: str = "Best, as recorded") -> Head:
    statistics = [*_best(run, best_label), _trials(run, None)]
    if len(run) and run.has_times:
        statistics.append(("Seconds", _out_of(run.elapsed_s[-1], None)))
    return {"state": "recorded", "progress": 1, "statistics": statistics}


def _following_head(run: Run, follower: Follower) -> Head:
    """It has no progress, as a log does not give its tuner's budget."""
    statistics = _recording_head(run, "Best so far")["statistics"]
    if follower.written_at is not None:
        statistics.append(_last_written(follower.written_at))
    note = " ".join([follower.status, *follower.problems])
    return {"state": "following", "statistics": statistics, "note": note}


def _last_written(written_at: float) -> Statistic:
    """Give the time and not the age, which would go stale while a cell keeps the kernel busy."""
    written = time.localtime(written_at)
    is_today = written[:3] == time.localtime()[:3]
    value = time.strftime("%H:%M:%S" if is_today else "%d %b %Y", written)
    return f"Last written ({written.tm_zone})", value


def _with_progress(session: Any, statistics: list[Statistic], note: str) -> Head:
    progress, elapsed_s = session.progress, session.clock.elapsed_s
    time_left = "-"
    if progress:
        time_left = f"{elapsed_s * (1 - progress) / progress:,.0f} s"
    gain = session.expected_gain
    times: list[Statistic] = [
        ("Seconds", _out_of(elapsed_s, _totals(session).seconds)),
        ("Time left", time_left),
        ("Expected gain", "-" if gain is None else f"{gain:.1%}", _GAIN_HINT),
    ]
    if session.budget.min_gain or not session.active:
        del times[1]
    if session.budget.min_gain and session.active:
        note += f" It ends once the expected gain is under {session.budget.min_gain:.0%}."
    if session.is_stopping:
        note = "Stopping. The finalists are being timed again, to name the winner."
    return {
        "state": "stopping" if session.is_stopping else session.state,
        "progress": progress,
        "statistics": statistics + times,
        "note": note.strip(),
    }


def _totals(session: Any) -> _Totals:
    """Return what progress is shown against: the budget's limits, or else what was added to it."""
    budget = session.budget
    min_seconds, min_trials = budget.minimums
    limit_s = 0 if budget.min_gain else budget.seconds
    return _Totals(max(limit_s or 0, min_seconds), max(budget.trials or 0, min_trials))


def _why_it_ended(summary: Any) -> str:
    return f"{summary.state.capitalize()}: {summary.reason}." if summary.reason else ""


def _best(run: Run, label: str) -> list[Statistic]:
    """Return the best's latency and its gain, which every view takes from the run."""
    label = "Best, timed again" if run.decider and not run.is_replay else label
    statistics: list[Statistic] = [(label, "-" if run.best is None else duration(run.best_s))]
    speedup = run.baseline_s / run.best_s if run.baseline_s and run.best is not None else None
    if speedup or run.is_live:
        statistics.append((f"Against {run.task.operator.baseline_name}", _factor(speedup)))
    return statistics


def _trials(run: Run, total: int | None) -> Statistic:
    failed = run.failure_count
    return f"Trials ({failed:,} failed)" if failed else "Trials", _out_of(len(run), total)


def _factor(speedup: float | None) -> str:
    return f"{speedup:.2f}\N{MULTIPLICATION SIGN}" if speedup else "-"


def _out_of(used: float, total: float | None) -> str:
    return f"{used:,.0f} of {total:,.0f}" if total else f"{used:,.0f}"
