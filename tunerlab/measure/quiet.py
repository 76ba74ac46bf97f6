"""Keep timings out of the moments when a dashboard is drawn, as its browser may share the CPU.

The state here is the whole process's, since any dashboard disturbs every session.
"""

import time
from collections.abc import Callable
from weakref import WeakKeyDictionary

_MAX_WAIT_S = 1.5
_MARGIN_S = 0.05  # on either side of the moment when a request is expected
_BRIEF_S = 0.2  # a longer timing is little harmed, and would seldom fit between two redraws

# These hold readings of `time.monotonic`.
_busy_until: WeakKeyDictionary[object, float] = WeakKeyDictionary()
_expected_at: WeakKeyDictionary[object, float] = WeakKeyDictionary()
_last_disturbed_at = 0.0


def disturb(source: object, seconds: float) -> None:
    """Announce that `source` uses the CPU for `seconds` from now, whatever it announced before."""
    global _last_disturbed_at
    _last_disturbed_at = time.monotonic()
    _busy_until[source] = _last_disturbed_at + seconds


def expect(source: object, seconds: float) -> None:
    """Announce a request in `seconds`. It keeps a browser and a server busy before it arrives."""
    _expected_at[source] = time.monotonic() + seconds


def _is_quiet(now: float) -> bool:
    is_request_due = any(abs(now - moment) < _MARGIN_S for moment in _expected_at.copy().values())
    return not is_request_due and now >= max(_busy_until.copy().values(), default=0)


def undisturbed[T](timer: Callable[[], T]) -> T:
    """Call `timer` once the CPU is quiet, and again if it was brief and was disturbed."""
    deadline = time.monotonic() + _MAX_WAIT_S
    while True:
        while (began := time.monotonic()) < deadline and not _is_quiet(began):
            time.sleep(0.005)
        result = timer()
        if _last_disturbed_at < began or time.monotonic() > min(deadline, began + _BRIEF_S):
            return result
