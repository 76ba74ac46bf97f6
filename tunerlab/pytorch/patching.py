"""Give one module another `forward`, which none of its copies or pickles has."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

_NAMES = ("forward", "__getstate__")


class Patch:
    """Set on `module` until it is undone. `original` is the `forward` that it hides."""

    def __init__(self, module: nn.Module, forward: Callable[..., Any]) -> None:
        self.module, self.original = module, module.forward
        self.hidden = {name: vars(module)[name] for name in _NAMES if name in vars(module)}
        replacement: Any = partial(forward)
        replacement.__wrapped__ = self.original  # for those who read its signature
        replacement.patch = self
        self._attributes = dict(zip(_NAMES, (replacement, self._state), strict=True))
        vars(module).update(self._attributes)

    def _state(self) -> dict[str, Any]:
        return self.without(type(self.module).__getstate__(self.module))

    def without(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """Return a module's attributes as they would be with no patch."""
        ours = [name for name, value in self._attributes.items() if attributes.get(name) is value]
        kept = {name: value for name, value in attributes.items() if name not in ours}
        return kept | {name: self.hidden[name] for name in ours if name in self.hidden}

    def undo(self) -> None:
        attributes = vars(self.module)
        plain = self.without(attributes)
        for name in _NAMES:
            if name in plain:
                attributes[name] = plain[name]
            else:
                attributes.pop(name, None)


def patch_of(module: nn.Module) -> Patch | None:
    patch = getattr(vars(module).get("forward"), "patch", None)
    return patch if isinstance(patch, Patch) else None


def plain_attributes(module: nn.Module) -> dict[str, Any]:
    patch = patch_of(module)
    return patch.without(vars(module)) if patch else vars(module)
