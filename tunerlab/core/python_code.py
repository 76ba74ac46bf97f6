"""Write calls as Python."""

from keyword import iskeyword
from typing import Any


class Expression(str):
    """An argument that is already code, and so is written without quotes."""

    def __repr__(self) -> str:
        return str(self)


def format_call(function: str, /, *args: Any, **keywords: Any) -> str:
    if all(name.isidentifier() and not iskeyword(name) for name in keywords):
        named = [f"{name}={value!r}" for name, value in keywords.items()]
    else:  # the knobs of other tools' logs may have any name
        named = [f"**{keywords!r}"]
    return f"{function}({', '.join([*map(repr, args), *named])})"
