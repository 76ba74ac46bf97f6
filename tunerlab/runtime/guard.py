"""The check after each call of a Winograd kernel, which says whether its rounding was harmless."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunerlab.core import arrays
from tunerlab.core.sizes import Range, Sizes
from tunerlab.runtime.code import Code

REASON = "the input has values too far apart for Winograd's rounding, or some that are not finite"


@dataclass(frozen=True, eq=False)
class Guard:
    """The kernel that does the check, and its constants.

    `gains` has an entry for each code of a `KernelSet`, which is None unless it uses Winograd.
    """

    code: Code
    gains: Sequence[np.ndarray | None]

    @property
    def verdict_length(self) -> int:
        """The numbers that the kernel writes: 1 if the result stands, and then its scratch."""
        return 1 + self.code.threads

    def bind(
        self, position: int, ranges: Sequence[Range], sizes: Sizes
    ) -> Callable[..., bool] | None:
        """Return `is_trusted(x, y)` for the code at `position`, or None if it needs no check."""
        if (gains := self.gains[position]) is None:
            return None
        kernel, upload = self.code.kernel, self.code.upload
        gains_argument, extents = upload(gains), [sizes[r] for r in ranges]
        verdict_length = self.verdict_length
        per_thread = threading.local()  # several threads may call at once

        def is_trusted(x: Any, y: Any) -> bool:
            try:
                verdict, verdict_argument = per_thread.verdict
            except AttributeError:
                verdict = arrays.allocate(verdict_length, gains.dtype)
                verdict_argument = upload(verdict)
                per_thread.verdict = verdict, verdict_argument
            kernel(x, y, gains_argument, verdict_argument, *extents)
            return verdict.item(0) == 1

        return is_trusted
