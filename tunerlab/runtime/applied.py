"""`session.apply()`: kernels inside the user's own module, which stays what it was."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, runtime_checkable

import torch
from torch import nn

from tunerlab.pytorch import forking, snapshot, torch_private
from tunerlab.pytorch.isolation import isolated
from tunerlab.pytorch.modules import cause_of
from tunerlab.pytorch.patching import Patch, patch_of
from tunerlab.pytorch.weight_watch import ModuleWatch, move_out_of_files
from tunerlab.runtime import reporting
from tunerlab.runtime.compiled import Recipe
from tunerlab.runtime.executable import FALLBACK_REPORT, Executable
from tunerlab.runtime.reporting import WHOLE, CoverageRow

if TYPE_CHECKING:
    import pandas as pd

_MAX_SPELLINGS = 8  # of a call, that are traced to see whether they are the example's
_IN_TRAINING = "it is in training mode"
_MAX_REASONS = 5  # in a report


class Tuned(NamedTuple):
    """What takes the place of one module's `forward`."""

    executable: Executable
    recipe: Recipe


@runtime_checkable
class Respeller(Protocol):
    """A recipe that can tell whether a call's options, such as `return_dict=True`, matter."""

    def respelled(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Return a key for the call's options, and its tensors among the example's; or None."""

    def is_same_call(self, module: nn.Module, args: Any, keywords: Any) -> bool: ...


@dataclass
class _State:
    """`tuned` is None where the kernels do not suit the module as `watch` saw it."""

    watch: ModuleWatch
    tuned: Executable | None
    reason: str = ""  # why there is none; empty if they are yet to be built again


class _Forward:
    """Runs one module's kernels, or else its own `forward`."""

    def __init__(self, path: str, module: nn.Module, tuned: Tuned) -> None:
        self.path, self.module, self.recipe = path, module, tuned.recipe
        self.executable, self.is_training = tuned.executable, module.training
        self.calls, self.fallbacks = 0, reporting.Fallbacks()
        self._spellings: dict[Any, bool] = {}
        self._lock = threading.Lock()
        self.patch = Patch(module, self)

    def start(self) -> None:
        """Call this once every patch is in place, or each would be taken for a change."""
        self._state = _State(ModuleWatch(self.module), self.executable)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self.patch.original(*args, **keywords)
        if forking.current.stand_in:
            return forking.on_stand_in(self, *args, **keywords)
        try:
            if not (reason := self._why_not(*args, *keywords.values())):
                our_args, our_keywords = self._admitted(args, keywords)
                state = self._refreshed()
                if state.tuned:
                    result = state.tuned(*our_args, **our_keywords)
                    self.calls += 1
                    return result
                reason = state.reason or "the module had just changed"
        except Exception as error:  # the module's own `forward` answers, or raises its own error
            reason = str(error).partition(". Tune again")[0] or cause_of(error)
        self.fallbacks.note(self.path or WHOLE, reason)
        return self.patch.original(*args, **keywords)

    @property
    def why_unsuited(self) -> str:
        """Why no kernels suit the module as it is now; empty if some do."""
        if self.module.training and not self.is_training:
            return _IN_TRAINING
        self._refreshed()  # which notices a change
        return self._refreshed().reason

    def _why_not(self, *arguments: Any) -> str:
        if self.module.training and not self.is_training:
            return _IN_TRAINING
        if torch.overrides.has_torch_function(arguments):
            return "a tensor's subclass, or a mode, must see each operator"
        if torch.is_grad_enabled() and self._state.watch.wants_gradients():
            return "its parameters require grad; call it under torch.no_grad()"
        if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            return "it is called under autocast"
        return "PyTorch is tracing or transforming the call" if torch_private.is_recording() else ""

    def _admitted(self, args: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Return the call as the kernels take it. Raise if they cannot."""
        try:
            self.executable.admit(args, keywords)
        except (TypeError, ValueError):
            found = isinstance(self.recipe, Respeller) and self.recipe.respelled(args, keywords)
            if not found:
                raise
            key, respelled = found
            if key not in self._spellings and len(self._spellings) < _MAX_SPELLINGS:
                self.executable.admit((), respelled)
                self._spellings[key] = self.recipe.is_same_call(self.module, args, keywords)  # type: ignore[attr-defined]
            if not self._spellings.get(key):
                raise
            return (), respelled
        return args, keywords

    def _refreshed(self) -> _State:
        """After a change the kernels are built again, once a second call finds no further one."""
        state = self._state
        has_changed = state.watch.has_changed()
        if has_changed or not (state.tuned or state.reason):
            with self._lock:
                if self._state is state and has_changed:
                    self._state, self._spellings = _State(ModuleWatch(self.module), None), {}
                elif self._state is state:
                    self._state = self._rebuilt(state.watch)
        return self._state

    def _rebuilt(self, watch: ModuleWatch) -> _State:
        try:
            with isolated():
                private = private_copy(self.module)
                executable = self.recipe.rebuild(private, self.executable)
                executable.attach(private)
        except Exception as error:
            return _State(watch, None, f"it is no longer what was tuned ({cause_of(error)})")
        if not executable.replaces_module:
            return _State(watch, None, f"it now {executable.report}")
        self.executable = executable
        return _State(watch, executable)


def private_copy(module: nn.Module) -> nn.Module:
    """Return a copy that computes the module's `forward`. Its own hooks run around the kernels."""
    copy = snapshot.freeze(snapshot.copy_of(module))
    for hooks in torch_private.forward_hook_tables(copy):
        hooks.clear()
    return copy


class Applied:
    """The handle that `session.apply()` returns. As a context, it is undone at the end."""

    def __init__(self, module: nn.Module, tuned: Mapping[str, Tuned], note: str = "") -> None:
        """`tuned` is keyed by the paths of submodules. It replaces what was applied before."""
        for patch in filter(None, map(patch_of, module.modules())):
            patch.undo()
        if tuned:
            move_out_of_files(module)
        self.module, self._note, self.is_undone = module, note, False
        self._forwards = [
            _Forward(path, module.get_submodule(path), t) for path, t in tuned.items()
        ]
        for forward in self._forwards:
            forward.start()

    def undo(self) -> None:
        """Give the module its own `forward` again."""
        for forward in self._forwards:
            forward.patch.undo()
        self.is_undone = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    @property
    def report(self) -> str:
        """What runs in kernels, and how many calls they have taken and have left to PyTorch."""
        whole = [forward for forward in self._forwards if not forward.path]
        parts = [forward for forward in self._forwards if forward.path]
        lines = ["It has been undone"] if self.is_undone else []
        lines += filter(None, [self._note])
        if whole:
            reason = whole[0].why_unsuited
            lines.append(f"It {FALLBACK_REPORT}{reason}" if reason else whole[0].executable.report)
            lines += _counts("the model", whole)
        if parts:
            count = sum(not forward.why_unsuited for forward in parts)
            lines.append(f"{count} of its submodules have kernels of their own")
            lines += _counts("those", parts)
        return "\n".join(lines)

    @property
    def tuned(self) -> dict[str, Tuned]:
        """What is up to date with the module's weights, by path."""
        return {f.path: Tuned(f.executable, f.recipe) for f in self._forwards if not f.why_unsuited}

    @property
    def rows(self) -> list[CoverageRow]:
        rows = []
        for forward in self._forwards:
            if reason := forward.why_unsuited:
                rows.append(CoverageRow(forward.path or WHOLE, "pytorch", reason))
                continue
            for row in (*forward.executable.coverage, *forward.executable.fallbacks.steps):
                rows.append(row._replace(layer=f"{forward.path}.{row.layer}".strip(".")))
        return rows + [row for forward in self._forwards for row in forward.fallbacks.steps]

    @property
    def coverage(self) -> pd.DataFrame:
        """As that of a tuned function, with the calls that were left to PyTorch last."""
        return reporting.table(self.rows)

    def __repr__(self) -> str:
        return f"<applied to {type(self.module).__name__}: {self.report}>"


def _counts(subject: str, forwards: Sequence[_Forward]) -> list[str]:
    reasons = reporting.by_reason(forward.fallbacks for forward in forwards)
    taken = sum(forward.calls for forward in forwards)
    lines = [f"Calls of {subject} so far: {taken} in kernels, {reasons.total()} in PyTorch"]
    return lines + [f"  {count}: {reason}" for reason, count in reasons.most_common(_MAX_REASONS)]
