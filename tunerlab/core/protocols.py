"""`isinstance` for the optional members of users' plug-ins."""

from typing import Protocol


class DuckTyped(type(Protocol)):  # type: ignore[misc]
    """A metaclass for protocols that looks members up as a caller would.

    A plain protocol ignores `__getattr__`, and so would not see the members of a plug-in that
    wraps another.
    """

    def __instancecheck__(cls, instance: object) -> bool:
        members = (*vars(cls), *cls.__annotations__)
        return all(hasattr(instance, name) for name in members if not name.startswith("_"))
