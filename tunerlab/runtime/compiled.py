"""The tuned function that `compile()` and `tl.load` return, for a layer and for a model alike."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, Self, runtime_checkable

import torch
from torch import nn

from tunerlab.pytorch import forking, torch_private
from tunerlab.pytorch.isolation import isolated
from tunerlab.pytorch.modules import LeftToPyTorchError, cause_of
from tunerlab.pytorch.weight_watch import ModuleWatch
from tunerlab.runtime import reporting
from tunerlab.runtime.executable import (
    FALLBACK_REPORT,
    Executable,
    OtherPathError,
    without_autocast,
)
from tunerlab.runtime.frozen_module import FrozenModule
from tunerlab.runtime.reporting import WHOLE, CoverageRow

if TYPE_CHECKING:
    import pandas as pd


class NoCounterpartError(LeftToPyTorchError, RuntimeError):
    """A model that holds a function with no module cannot be traced, though it runs."""


class Recipe(Protocol):
    """How to build a function's executable again, once its module has changed."""

    def rebuild(self, module: nn.Module, previous: Any) -> Executable:
        """Return the executable for the module as it is now. `previous` is the last one, if kept.

        Raises `ValueError` or `LeftToPyTorchError` if the kernels no longer suit the module.
        """


@runtime_checkable
class Exporter(Protocol):
    """A recipe that can also link its function into a shared library."""

    def export_library(self, executable: Any, module: Any, path: str | os.PathLike[str]) -> None:
        """Write the library. `module` is what the executable was built from, if there is one."""


class Compiled(FrozenModule):
    """A tuned function. Call it like the module that was tuned, from any thread.

    It holds a private copy of that module. When the copy's weights change, the kernels are built
    again, and a call that the kernels cannot take goes to the copy. `report` and `coverage` say
    what runs, and where.
    """

    def __init__(
        self, module: nn.Module | None, executable: Executable | str, recipe: Recipe | None = None
    ) -> None:
        """It takes `module` over. In place of an `executable`, give the reason why there is none.

        A `PrimFunc` and a model from a file have no module.
        """
        super().__init__(module)
        self._recipe, self._fallbacks = recipe, reporting.Fallbacks()
        self._executable = None if isinstance(executable, str) else executable
        self._reason = executable if isinstance(executable, str) else ""  # why the module runs
        self._has_replaced_module = self._replaces_module  # and may again, once a change is undone
        self._attach()

    def _attach(self) -> None:
        if self.executable and self._original is not None:
            self.executable.attach(self._original)

    @property
    def executable(self) -> Executable | None:
        """What a call runs, or None if that is the module itself."""
        return None if self._reason else self._executable

    @property
    def recipe(self) -> Recipe | None:
        return self._recipe

    @property
    def _replaces_module(self) -> bool:
        return bool(self.executable and self.executable.replaces_module)

    def forward(self, /, *args: Any, **keywords: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(Compiled.forward)(self, *args, **keywords)
        if torch_private.is_recording():
            return self._module_for("PyTorch is tracing or transforming the call")(
                *args, **keywords
            )
        if forking.current.stand_in:
            return forking.on_stand_in(self.forward, *args, **keywords)
        if self._watch and self._has_replaced_module:
            if torch.is_grad_enabled() and self._replaces_module and self._watch.wants_gradients():
                return self._module_for("its parameters require grad")(*args, **keywords)
            self._refresh()
        executable, module = self._executable, self._original
        if self._reason or executable is None:
            reporting.record(self._rows)
            return module(*args, **keywords)  # type: ignore[misc]
        try:
            if module is None or executable.replaces_module:
                return executable(*args, **keywords)
            executable.admit(args, keywords)
            reporting.record(executable.coverage)
        except OtherPathError as error:
            if module is None:
                raise OtherPathError(
                    f"{error}, and a saved function has no model to fall back on; tune it again "
                    "with such an example"
                ) from None
            self._fallbacks.note(WHOLE, str(error))
        return without_autocast("cpu", module, *args, **keywords)

    def _module_for(self, reason: str) -> nn.Module:
        """Count a call that the kernels cannot take, and return the module that takes it."""
        if self._original is None:
            raise NoCounterpartError(
                f"{reason}, and a loaded model or a PrimFunc has only its kernels"
            )
        self._fallbacks.note(WHOLE, reason)
        return self._original

    @property
    def report(self) -> str:
        """What runs, and where."""
        self._refresh()
        return self._report

    @property
    def _report(self) -> str:
        return self.executable.report if self.executable else FALLBACK_REPORT + self._reason

    @property
    def coverage(self) -> pd.DataFrame:
        """A row for each step: its `layer`, whether it `runs_in` "tvm" or "pytorch", the `reason`
        for the latter, and its `latency_s`. Calls that the kernels could not take come last."""
        self._refresh()
        return reporting.table([*self._rows, *self._fallbacks.steps])

    @property
    def _rows(self) -> list[CoverageRow]:
        if self.executable is None:
            return [CoverageRow(WHOLE, "pytorch", self._reason)]
        return [*self.executable.coverage, *self.executable.fallbacks.steps]

    def __repr__(self) -> str:
        name = self._executable.name if self._executable else type(self._original).__name__
        return f"<compiled {name}: {self._report}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the code and the weights to one file, for `tl.load`."""
        self._refresh()
        if self.executable is None:
            raise ValueError(f"it {self._report}. So there is nothing to save; use torch.save")
        self.executable.save(path, self._original)

    def export_library(self, path: str | os.PathLike[str]) -> None:
        """Write it, with its weights, as a library for TVM's runtime.

        Call it as `tvm.runtime.load_module(path)["main"](*inputs, *outputs)`. A `PrimFunc` keeps
        its own signature. This needs a C compiler, and a model with no step left to PyTorch.
        """
        self._refresh()
        if self.executable is None:
            raise ValueError(f"it {self._report}. So there is no kernel to export; use torch.save")
        if not isinstance(self._recipe, Exporter):
            raise ValueError(f"it {self._report}. So it needs PyTorch, and cannot be a library")
        self._recipe.export_library(self.executable, self._original, path)

    def untuned(self) -> nn.Module | None:
        """Return the copy that computes the same in PyTorch, unless a hook changes the call."""
        return None if torch_private.has_forward_hooks(self) else self._original

    def _refresh(self) -> None:
        """Build the kernels again if the module has changed."""
        if self._watch and self._watch.has_changed():
            with isolated():
                if self._watch.has_changed():  # or another thread was first
                    self._rebuild(self._watch.module)
                    self._watch = ModuleWatch(self._watch.module)

    def _rebuild(self, module: nn.Module) -> None:
        if self._recipe is None:
            return
        try:
            executable = self._recipe.rebuild(module, self._executable)
            executable.attach(module)
        except (LeftToPyTorchError, ValueError) as error:
            self._fall_back(str(error) or cause_of(error))
        except Exception as error:  # as a model's example raises, once the model has another dtype
            self._fall_back(f"it no longer runs what it was tuned for ({cause_of(error)})")
        else:
            self._executable, self._reason = executable, ""
            self._has_replaced_module |= self._replaces_module

    def _fall_back(self, reason: str) -> None:
        """Run the module itself from now on, and free the kernels."""
        self._executable, self._reason = None, reason

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """`to()`, `double()` and the like call this."""
        if self._original is None:
            probe = torch.zeros(1, dtype=torch.float32, device="cpu")
            if (fn(probe).dtype, fn(probe).device) != (probe.dtype, probe.device):
                raise TypeError("this function has only its kernels, and cannot be converted")
            return self
        self._start_watching()
        replaced_module = self._replaces_module
        torch_private.convert_tensors(self._original, fn)
        self._refresh()
        if replaced_module and not self._replaces_module:
            warnings.warn(f"the tuned function now {self._report}", stacklevel=3)
        return self

    def _packed_state(self) -> dict[str, torch.Tensor]:
        """Return the `state_dict` of a function with no module: copies of its packed weights."""
        state = {}

        def store(key: str, tensor: torch.Tensor) -> torch.Tensor:
            state[key] = tensor.clone(memory_format=torch.contiguous_format)
            return tensor

        assert self._executable is not None
        self._executable.map_packed(store)
        return state

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        self._start_watching()
        if self._original is None:
            destination.update({prefix + key: x for key, x in self._packed_state().items()})
        else:
            torch_private.save_local_state(self._original, destination, prefix, keep_vars)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        self._start_watching()
        torch_private.run_load_state_pre_hooks(self, *arguments)
        if self._original is None:
            self._load_packed_state(*arguments)
        else:
            torch_private.load_local_state(self._original, *arguments)

    def _load_packed_state(self, *arguments: Any) -> None:
        checkpoint, prefix, _, _, missing, unexpected, errors = arguments
        ours = self._packed_state()
        state = {k.removeprefix(prefix): x for k, x in checkpoint.items() if k.startswith(prefix)}
        missing += [prefix + key for key in ours if key not in state]
        unexpected += [prefix + key for key in state if key not in ours]
        fitting = {key for key in ours if key in state and state[key].shape == ours[key].shape}
        if state and fitting != ours.keys():
            errors.append(
                "a loaded model has its weights packed for its kernels, and takes only the whole "
                "of its own state_dict; compile the session again with the other weights"
            )
        elif state and self._executable:
            self._executable = self._executable.map_packed(
                lambda key, _: ours[key].copy_(state[key].detach())
            )

    def __getstate__(self) -> dict[str, Any]:
        self._refresh()
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._attach()
