"""The Model tab: a whole model's tasks and their weights, its layers, and its latency."""

from functools import partial
from typing import Any

from tunerlab.inspection import EmptyError, Run
from tunerlab.inspection.whole_model import WholeModel
from tunerlab_widgets import figures
from tunerlab_widgets.figures import style
from tunerlab_widgets.jobs import Body
from tunerlab_widgets.page import Block, Cell, Page, table
from tunerlab_widgets.state import State
from tunerlab_widgets.tabs import result

_NAMED_LAYERS = 3  # of a task; the others are in its hint


def tab(state: State, page: Page) -> None:
    run = state.full_run
    if not run.is_of_model:
        page.block("budget", wide=True).show(figures.budget.data, run)  # it raises, with the reason
        return
    session = state.session.root
    page.block("budget", "Where the budget went").show(figures.budget.data, session)

    block = page.block("end to end", "End to end")
    if run.is_live:
        result.compile_button(state, session, block, "Compile and time")
    block.show(figures.end_to_end.data, session)

    block = page.block("tasks", "Tasks", wide=True)
    # A dashboard that was given one task has no run of the others.
    positions = {r.task.name: i for i, r in enumerate(state.runs) if _is_of(r, session)}
    if session.workload.tasks:
        _weight_controls(
            state, block, [positions.get(name) for name in WholeModel(session).task_names]
        )
    block.show(_tasks, session, positions, state.position, pace="live")

    page.block("places", "What runs where", wide=True).show(_places, session)
    page.block("layers", "Time by layer", wide=True).show(figures.layers.data, session)


def _is_of(run: Run, session: Any) -> bool:
    return run.session is not None and run.session.root is session


def _weight_controls(state: State, block: Block, positions: list[int | None]) -> None:
    """The Task field is the chosen run, which the other tabs show."""
    if isinstance(number := block.entered("Task"), int):
        wanted = positions[min(max(number, 1), len(positions)) - 1]
        state.choose_run(state.position if wanted is None else wanted)
    block.reset("Task")
    block.number("Task", positions.index(state.position) + 1, 1, len(positions))
    hint = "A task's claim on the budget, against 1 for the others. With 0 it is left alone."
    weight = block.number("Weight", 2, 0, 100, "any", hint=hint)
    session, task = state.session.root, state.session.task_name
    block.button("Set weight", partial(session.weigh, {task: weight}))
    block.button("Only this task", partial(session.weigh, {"*": 0, task: 1}))
    is_weighed = set(WholeModel(session).task_weights.values()) - {1}
    refusal = "" if is_weighed else "They are all alike."
    block.button("All alike", partial(session.weigh, {"*": 1}), refusal)


def _tasks(session: Any, positions: dict[str, int], chosen: int) -> Body:
    model = WholeModel(session)
    if not (tasks := model.task_rows()):
        raise EmptyError("This model has no dense layer, convolution or product to tune.")
    rows = []
    for number, task in enumerate(tasks, 1):
        count, best, total = task["count"], "-", "-"
        if latency_s := task["latency_s"]:
            best, total = style.duration(latency_s), style.duration(count * latency_s)
        opens = (
            {"ask": "run", "run": positions[name]} if (name := task["task"]) in positions else None
        )
        link = Cell(f"{number}. {name}", opens)
        layers = _layers(list(map(model.layer_title, task["layers"])))
        rows.append([link, layers, f"{task['weight']:g}", task["trials"], best, total])
    head = ["Task", "Layers", "Weight", "Trials", "Best", "All its layers"]
    return table(head, rows, [positions.get(task["task"]) == chosen for task in tasks])


def _places(session: Any) -> Body:
    model = WholeModel(session)
    if reason := model.untraced_reason:
        raise EmptyError(f"The tasks' layers run in kernels, and the rest in PyTorch, as {reason}.")
    if not (places := model.profile.get("places")):
        raise EmptyError("Each step is placed and timed when the model is compiled.")
    total_s = sum(place["latency_s"] for place in places)
    rows = [
        [
            "TVM" if place["runs_in"] == "tvm" else "PyTorch",
            place["what"][:1].upper() + place["what"][1:],
            _layers(list(dict.fromkeys(map(model.layer_title, place["layers"])))),
            len(place["layers"]),
            style.duration(place["latency_s"]),
            f"{place['latency_s'] / total_s:.1%}",
        ]
        for place in sorted(places, key=lambda place: -place["latency_s"])
    ]
    return table(["Runs in", "What, or why", "Layers", "Steps", "Measured", "Share"], rows)


def _layers(titles: list[str]) -> Cell:
    if len(titles) <= _NAMED_LAYERS:
        return Cell(", ".join(titles))
    return Cell(f"{titles[0]} and {len(titles) - 1} more", hint=", ".join(titles))
