"""Keep timings out of the moments when a dashboard is drawn, as its browser may share the CPU.

The state here is the whole process's, since any dashboard disturbs every session.
"""

import time
from collections.abc import Callable
from pathlib import Path
from weakref import WeakKeyDictionary

_MAX_WAIT_S = 1.5
_MARGIN_S = 0.05  # on either side of the moment when a request is expected
_PRESSURE = Path("/proc/pressure/cpu")
_MAX_STALLED, _RETAKES = 0.25, 2  # the share of a timing in which something waited for a core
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


def _stalled_s(now: float) -> float:
    """Return how long tasks have waited for a core since the machine started.

    It is 0 unless Linux says, and a dashboard is open: a browser does more than it announces.
    """
    if now > max(_expected_at.copy().values(), default=0) + _MAX_WAIT_S:
        return 0.0
    try:
        return int(_PRESSURE.read_text().split()[4].removeprefix("total=")) / 1e6
    except OSError:
        return 0.0


def undisturbed[T](timer: Callable[[], T]) -> T:
    """Call `timer` once the CPU is quiet, and again if it was brief and was disturbed."""
    deadline, retakes = time.monotonic() + _MAX_WAIT_S, _RETAKES
    while True:
        while (began := time.monotonic()) < deadline and not _is_quiet(began):
            time.sleep(0.005)
        stalled_before_s = _stalled_s(began)
        result, ended = timer(), time.monotonic()
        stalled_s = stalled_before_s and _stalled_s(began) - stalled_before_s
        if ended > min(deadline, began + _BRIEF_S):
            return result
        if _last_disturbed_at < began:
            if not retakes or stalled_s <= _MAX_STALLED * (ended - began):
                return result
            retakes -= 1
