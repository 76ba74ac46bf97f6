"""The top of a dashboard: its title, its statistics, and the controls that every tab has."""

import time
from functools import partial
from typing import Any, NamedTuple

from tunerlab.inspection import Follower, Run
from tunerlab_widgets.figures.style import duration
from tunerlab_widgets.page import Page
from tunerlab_widgets.state import State

Head = dict[str, Any]  # with any of: task, device, state, progress, statistics, note
Statistic = tuple[str, str]  # a label and a value


class _Totals(NamedTuple):
    seconds: float
    trials: int


def describe(state: State, page: Page, tab: str) -> Head:
    """Put the shared controls on the page, and return the text that stands above them."""
    if tab == "Model" and state.full_run.is_of_model:
        _session_controls(state, page)
        return _model_head(state.session.root)
    _run_controls(state, page)
    run = state.run
    head = _session_head(run, run.session) if run.session else _recording_head(run)
    if follower := state.follower:
        head = _following_head(run, follower)
    if state.playback.is_on:
        head |= {"state": "replay", "progress": len(run) / len(state.full_run)}
        head["note"] = "A recording is being played. Nothing is being measured."
    device = run.task.device
    if run.is_replay:
        device += ", replayed from a recording"
    return {"task": run.task.name, "device": device} | head


def waiting(followers: list[Follower]) -> Head:
    """Return the head of a dashboard whose logs have no trial yet."""
    notes = (note for each in followers for note in (each.status, *each.problems))
    return {"task": "Waiting for the first trial", "state": "following", "note": " ".join(notes)}


def _run_controls(state: State, page: Page) -> None:
    if len(labels := state.run_labels) > 1:
        state.choose_run(labels.index(page.block("run", top=True).select("Run", labels)))
    session = state.session
    if session and not state.playback.is_on:
        _session_controls(state, page)
    if len(state.full_run) and not (session and session.active):
        state.playback.controls(state.full_run, page.block("playback", top=True))
    if (selected := state.selection.mask(state.run)) is not None:
        block = page.block("selection", top=True)
        block.button("Clear selection", state.selection.clear)
        block.note(f"{selected.sum():,} of {len(selected):,} trials are selected.")


def _session_controls(state: State, page: Page) -> None:
    session, block = state.session, page.block("steer", top=True)
    is_running = session.state == "running"
    is_spent = not session.active and session.progress >= 1
    block.button("Pause", partial(state.call, "pause", wait=False), is_running)
    block.button("Resume", partial(state.call, "resume"), not (is_running or is_spent))
    block.button("Step", partial(state.call, "step", wait=False), not is_running)
    block.button("Stop", partial(state.call, "stop", wait=False), session.active)
    amount = block.number("More", 10, 1, 1e6)
    default_unit = "seconds" if session.budget.seconds else "trials"
    unit = block.select("Unit", ["seconds", "trials"], default_unit)
    block.button("Add budget", partial(state.call, "resume", **{unit: amount}))


def _session_head(run: Run, session: Any) -> Head:
    summary = session.summary()
    note = _why_it_ended(summary)
    if not len(run) and summary.state == "running":
        note = "Starting the compiler. The first trials take a few seconds."
    elif (summary.config or {}).get("algorithm") == "winograd":
        note += " Winograd does fewer multiplications than are counted, so it can pass the peak."
    best_label = "Best, timed again" if summary.raced and not run.is_replay else "Best so far"
    statistics = [(best_label, duration(summary.latency_s) if summary.latency_s else "-")]
    if summary.speedup or run.is_live:
        statistics.append(_speedup(run, summary.speedup))
    # A model's budget is shared, so one task has no total of its own.
    statistics.append(_trials(run, None if session.task_name else _totals(session).trials))
    return _with_progress(session, statistics, note)


def _model_head(session: Any) -> Head:
    summary = session.summary()
    tuned_tasks, all_tasks, _ = summary.tasks
    statistics = [
        ("Tasks tuned", _out_of(tuned_tasks, all_tasks)),
        ("Compiled, against PyTorch", _factor(summary.speedup)),
        ("Trials", _out_of(sum(summary.statuses.values()), _totals(session).trials)),
    ]
    head = _with_progress(session, statistics, _why_it_ended(summary))
    return {"task": summary.task, "device": summary.device} | head


def _recording_head(run: Run, best_label: str = "Best, as recorded") -> Head:
    has_best = run.best_s > 0
    statistics = [(best_label, duration(run.best_s) if has_best else "-")]
    if has_best and run.baseline_s:
        statistics.append(_speedup(run, run.baseline_s / run.best_s))
    statistics.append(_trials(run, None))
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
    if progress and session.active:
        time_left = f"{elapsed_s * (1 - progress) / progress:,.0f} s"
    times = [("Seconds", _out_of(elapsed_s, _totals(session).seconds)), ("Time left", time_left)]
    return {
        "state": session.state,
        "progress": progress,
        "statistics": statistics + times,
        "note": note.strip(),
    }


def _totals(session: Any) -> _Totals:
    """Return what progress is shown against: the budget's limits, or else what was added to it."""
    budget = session.budget
    min_seconds, min_trials = budget.minimums
    return _Totals(max(budget.seconds or 0, min_seconds), max(budget.trials or 0, min_trials))


def _why_it_ended(summary: Any) -> str:
    return f"{summary.state.capitalize()}: {summary.reason}." if summary.reason else ""


def _trials(run: Run, total: int | None) -> Statistic:
    failed = run.failure_count
    return f"Trials ({failed:,} failed)" if failed else "Trials", _out_of(len(run), total)


def _speedup(run: Run, speedup: float | None) -> Statistic:
    return f"Against {run.task.operator.baseline_name}", _factor(speedup)


def _factor(speedup: float | None) -> str:
    return f"{speedup:.2f}\N{MULTIPLICATION SIGN}" if speedup else "-"


def _out_of(used: float, total: float | None) -> str:
    return f"{used:,.0f} of {total:,.0f}" if total else f"{used:,.0f}"
