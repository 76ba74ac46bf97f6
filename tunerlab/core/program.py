"""A config's code in a form that can be sent to a device, and that needs no TVM there."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tunerlab.core import sizes
from tunerlab.core.sizes import Size, Sizes


class Launch(NamedTuple):
    """One call of a GPU kernel, or of a CPU's shared library.

    Until `Program.bound` fills them in, `arguments` are positions in a list of the inputs, the
    output, the constants, the scratch buffers and the sizes of the ranges.
    """

    code: Any
    arguments: Sequence[Any]
    blocks: Size = 1
    threads: int = 1
    shared_bytes: int = 0  # that a GPU kernel is given at its launch, beyond what it declares
    more_blocks: tuple[int, int] = (1, 1)  # along y and z
    more_threads: tuple[int, int] = (1, 1)


@dataclass(frozen=True)
class Program:
    """The launches that compute an operator, in order."""

    launches: Sequence[Launch]
    scratch: Sequence[tuple[Size, str]]  # the length and dtype of each buffer between the launches
    # The positions of a TVM function's outputs, which it may also read. A plan only writes its one.
    updated: Sequence[int] = ()

    def map(self, change: Callable[[Any], Any]) -> "Program":
        """Return the program with `change(code)` as each launch's code, to compile or load it."""
        return replace(self, launches=[x._replace(code=change(x.code)) for x in self.launches])

    def at(self, sample: Sizes) -> "Program":
        """Return the program for one shape, with its blocks and its scratch lengths as numbers."""
        launches = [x._replace(blocks=int(sizes.evaluate(x.blocks, sample))) for x in self.launches]
        scratch = [sizes.fixed(buffer, sample) for buffer in self.scratch]
        return replace(self, launches=launches, scratch=scratch)

    def bound(self, values: Sequence[Any]) -> list[Launch]:
        """Return the launches, with each argument's position replaced by that item of `values`."""
        return [x._replace(arguments=[values[i] for i in x.arguments]) for x in self.launches]

    def to_json(self) -> str:
        """Serialise a program whose code is text."""
        launches = [sizes.to_json(launch) for launch in self.launches]
        scratch = [sizes.to_json(buffer) for buffer in self.scratch]
        return json.dumps([launches, scratch, self.updated])

    @classmethod
    def from_json(cls, text: str) -> "Program":
        launches, *rest = sizes.from_json(json.loads(text))
        return cls([Launch(*fields) for fields in launches], *rest)
