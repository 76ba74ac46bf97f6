"""A session as Python: its start, and each act of steering after as many trials as it came."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tunerlab.core.call_site import CallSite
from tunerlab.core.python_code import Expression, format_call
from tunerlab.frontend import parsing, workloads
from tunerlab.history.journal import Journal
from tunerlab.history.records import Contents, Record
from tunerlab.search import registry
from tunerlab.targets.cpus import CpuTarget

IMPORT = "import tunerlab as tl"
_REPEATED_ARGUMENTS = ("workload", "example_inputs", "dynamic_shapes", "device", "history")


class Act(NamedTuple):
    """A statement, and how many events and trials its session had by then."""

    events: int
    trials: int
    statement: str

    @classmethod
    def now(cls, journal: Journal, statement: str) -> "Act":
        contents = journal.contents
        return cls(len(contents.events), len(contents.trials_on(contents.device)), statement)


def statements(
    journal: Journal, site: CallSite | None, variable: str, other_acts: Sequence[Act] = ()
) -> list[str]:
    """Return the statements that repeat a session in a new process, under the name `variable`."""
    contents = journal.contents
    acts = [*_acts(contents, variable), *other_acts]
    last = Act.now(journal, "")
    script, done = _start(contents, journal.folder, site, variable, last.trials), 0
    for act in (*sorted(acts, key=lambda act: act.events), last):
        if act.trials > done:
            script.append(f"{variable}.step(until={act.trials})")
        if act.statement:
            script.append(act.statement)
        done = max(done, act.trials)
    return script


def _start(
    contents: Contents, folder: Path | None, site: CallSite | None, variable: str, trials: int
) -> list[str]:
    """It has no `path`, with which it would reattach to the session and not repeat it."""
    asked: Record = next((event["asked"] for event in contents.events if "asked" in event), {})
    options: dict[str, Any] = {}
    if site:
        options = {k: Expression(v) for k, v in site.arguments.items() if k in _REPEATED_ARGUMENTS}
        preamble = []
    else:
        preamble = _from_journal(contents, folder, asked, options)
    for kind in ("strategy", "cost_model"):
        if registry.is_built_in(kind, name := asked.get(kind)):
            options[kind] = name
        elif site and kind in site.arguments:
            options[kind] = Expression(site.arguments[kind])
        elif name:
            preamble.append(f"# The {kind} was your own {name!r}. Pass it to tl.start.")
    if site:
        preamble += site.definitions(v for v in options.values() if isinstance(v, Expression))
    positional = [options.pop(name) for name in _REPEATED_ARGUMENTS[:2] if name in options]
    options |= {"trials": max(trials, 1), "seed": contents.header.get("seed"), "paused": True}
    call = format_call("tl.start", *positional, **options)
    return [IMPORT, *(line for line in preamble if line != IMPORT), f"{variable} = {call}"]


def _from_journal(
    contents: Contents, folder: Path | None, asked: Record, options: dict[str, Any]
) -> list[str]:
    """Fill in `options` without the user's own text. Return the statements that they need."""
    preamble, described = [], contents.header["workload"]
    hardware = contents.devices.get(contents.device)
    workload = workloads.from_description(described)
    operator_code = None if workload.is_model else parsing.code_of(next(iter(workload.tasks), None))
    if folder:
        preamble.append(f"stored = tl.open({str(folder)!r})")
        options |= {"workload": Expression("stored.workload")}
    elif operator_code:
        options["workload"] = Expression(operator_code)
    else:
        preamble += ["from tunerlab.inspection import launch", f"described = {described!r}"]
        options["workload"] = Expression("launch.workload_from(described)")
    if folder:
        options["device"] = Expression("stored.device")
    elif isinstance(hardware, CpuTarget):
        options["device"] = Expression(format_call("tl.CPU", hardware.threads, hardware.isa))
    elif hardware:
        options["device"] = hardware.api
    elif contents.is_replay:
        preamble.append("# It was a replay. Pass its tl.Replay to tl.start as device=.")
    if (history := asked.get("history")) is True:
        preamble.append("# It learned from a history that is not stored. Pass that to tl.start.")
    elif history is not None:
        options["history"] = history
    return preamble


def _acts(contents: Contents, variable: str) -> Iterator[Act]:
    """Pauses and budgets are left out, as the counts of trials say what came of them."""
    for number, event in enumerate(contents.events[:], 1):
        device, count = event["after"]
        if device != contents.device:  # of what happened there, only the steering lasts
            count = 0
        target = f"{variable}.task({event['task']!r})" if event.get("task") else variable
        match event["name"]:
            case "restrict":
                yield Act(number, count, format_call(f"{target}.restrict", **event["knobs"]))
            case "configure":
                yield Act(number, count, _configuring(event, target))
            case "weigh":
                yield Act(number, count, format_call(f"{variable}.weigh", event["weights"]))
            case "hand" if count:
                config = contents.trials_on(device)[count - 1].config
                yield Act(number, count - 1, format_call(f"{target}.measure", config))
            case "sweep" if count:
                yield Act(number, count, f"{target}.sweep()")
            case "end" if count:
                yield Act(number, count, f"{variable}.stop()")


def _configuring(event: Record, target: str) -> str:
    changed = event.get("changed", ("strategy", "cost_model", "exploration"))
    changes = {kind: event[kind] for kind in changed if kind in event}
    custom = [k for k in changes if k != "exploration" and not registry.is_built_in(k, changes[k])]
    remark = "".join(f"  # and {kind}= your own {changes.pop(kind)!r}" for kind in custom)
    return format_call(f"{target}.configure", **changes) + remark
