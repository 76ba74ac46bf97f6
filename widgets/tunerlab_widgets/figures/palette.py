"""The look of each method and each device, which is the same in every figure of a process."""

import threading
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from tunerlab_widgets.figures import style

_DASHES = ("solid", "dash", "dot", "dashdot")


class Look(NamedTuple):
    colour: str
    dash: str
    symbol: str


class Palette:
    """Gives a name a look when it is first drawn, and keeps it.

    There are more names than colours, so a new name gets a colour that its figure does not have
    yet, if one is left. Names that share a colour differ in their dashes and symbols.
    """

    def __init__(self, **reserved: str) -> None:
        """`reserved` has the colours of names that are known beforehand."""
        self._numbers = {name: style.SERIES.index(colour) for name, colour in reserved.items()}
        self._lock = threading.Lock()

    def looks(self, names: Iterable[str]) -> dict[str, Look]:
        """Return the look of each of one figure's names."""
        names, colours = list(names), len(style.SERIES)
        with self._lock:
            for name in names:
                if name not in self._numbers:
                    taken = set(self._numbers.values())
                    in_figure = {self._numbers[n] % colours for n in names if n in self._numbers}
                    avoided = in_figure if len(in_figure) < colours else set()
                    free = (n for n in count() if n not in taken and n % colours not in avoided)
                    self._numbers[name] = next(free)
            return {name: _look(self._numbers[name]) for name in names}


def _look(number: int) -> Look:
    turn, colour = divmod(number, len(style.SERIES))
    dash, symbol = (kinds[(colour + turn) % len(kinds)] for kinds in (_DASHES, style.SYMBOLS))
    return Look(style.SERIES[colour], dash, symbol)


METHODS = Palette(random=style.GREY)
DEVICES = Palette()
