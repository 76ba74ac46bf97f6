"""The Result tab: compile the winner, see its check and its gain, and take it away."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tunerlab.inspection import EmptyError, launch
from tunerlab.inspection.scripts import format_call
from tunerlab.inspection.whole_model import WholeModel
from tunerlab_widgets.jobs import Body
from tunerlab_widgets.page import Block, Page, table
from tunerlab_widgets.results import Result, publish
from tunerlab_widgets.state import State


def tab(state: State, page: Page) -> None:
    block = page.block("result", "The tuned function", wide=True)
    if not state.full_run.is_live:
        block.show(_refuse, "Only a session that measures on a real device has a function to give.")
        return
    session = state.session.root
    if state.race and (winner := state.race.winner):
        session = state.race[winner]
    weights = ""
    if getattr(session.workload, "lacks_weights", False):
        hint = "This operator is only a shape. Without a file, it gets seeded noise as its weights."
        weights = block.text("Weights", "a .safetensors file, if you have one", hint=hint)
    compile_button(state, session, block, "Compile", weights)
    if (result := state.results.by_session.get(session)) is None:
        block.show(_refuse, "Press Compile to build the winner, check it and time it.")
        return
    if (newer := len(session.journal.contents.trials) - result.trials) > 0:
        block.note(
            f"It was compiled before the latest {newer:,} trials. Compile again to use them."
        )
    block.show(_facts, replace(result, function=None), session.label)
    _saving(state, session, result, page.block("save", "Keep it", wide=True))


def _refuse(reason: str) -> None:
    raise EmptyError(reason)


def compile_button(state: State, session: Any, block: Block, label: str, weights: str = "") -> None:
    def compile_() -> None:
        function = session.compile(**launch.read_weights(weights) if weights else {})
        earlier = state.results.by_session.get(session)
        variable = publish(function, "fast", earlier and earlier.function)
        trials = len(session.journal.contents.trials)
        state.results.by_session.pop(session, None)  # so that the latest is last
        state.results.by_session[session] = Result(function, variable, function.report, trials)
        if weights:
            state.script.add_act(session, "from safetensors.torch import load_file")
        tensors = f"**load_file({str(Path(weights).expanduser().resolve())!r})" if weights else ""
        state.script.add_act(session, f"fast = session.compile({tensors})")

    refusal = ""
    if session.workload.is_model and not WholeModel(session).can_compile:
        refusal = "A model is not stored with its session. Open it with tl.open(path, model)."
    elif (state.race or session).state == "running":
        refusal = "Wait for the search to end, or pause or stop it."
    block.button(label, compile_, refusal, primary=True)
    if refusal:
        block.note(refusal)


def _facts(result: Result, entrant: str) -> Body:
    rows = [["What runs", f"{result.report[:1].upper()}{result.report[1:]}."]]
    if entrant:
        rows.append(["Found by", entrant])
    if result.variable:
        rows.append(["In this notebook", f"The variable {result.variable}. Call it with tensors."])
    if result.saved_to:
        loading = format_call("tl.load", str(result.saved_to))
        rows.append(["Saved", f"To use it in another program: fast = {loading}"])
    return table([], rows)


def _saving(state: State, session: Any, result: Result, block: Block) -> None:
    name = block.text("File", "a file's name", "tuned.tunerlab")
    path = Path(name).expanduser().absolute()

    def save() -> None:
        result.function.save(path)
        state.results.by_session[session] = replace(result, saved_to=path)
        state.script.add_act(session, format_call("fast.save", name))

    exists = bool(name) and path.exists()
    refusal = "" if name else "Give the file a name."
    if exists and path == result.saved_to:
        refusal = "It is saved there."
    elif exists:
        refusal = f"{path} exists. Choose another name, or press Replace."
        block.note(refusal)
    block.button("Save", save, refusal)
    if exists and path.is_file() and path != result.saved_to:
        block.button("Replace", save)
    download = partial(state.results.offer_download, result.function, path.name)
    hint = "Save it on the computer that this page is open on."
    block.button("Download", download, "" if name else refusal, hint=hint)
