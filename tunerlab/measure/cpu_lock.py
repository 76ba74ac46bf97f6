"""The queue that gives one session at a time the whole CPU, across processes."""

import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tunerlab.measure.claims import Claim, ThreadClaim
from tunerlab.measure.process import CancelledError
from tunerlab.pytorch.threads import end_idle_threads

_POLL_S = 0.02
_NOTICE_S, _WARNING_S = 1.0, 10.0  # of waiting


class CpuLockWarning(RuntimeWarning):
    """The wait for the CPU is long, or the CPU has been taken from a suspended process."""


class _Warned(threading.local):
    """The suspended claims that a thread has warned of, so that it does not in every round."""

    claims: frozenset[str] = frozenset()


_warned = _Warned()


@contextmanager
def locked(
    cancelled: Callable[[], bool] = lambda: False,
    notify: Callable[[str | None], None] = lambda notice: None,
) -> Iterator[None]:
    """Wait for the CPU, first come first served. A suspended process is passed over until it runs.

    `notify` receives a sentence that says who is waited for or passed over, or None if nobody is.
    Raises `CancelledError` if `cancelled()` turns true during the wait.
    """
    claim = ThreadClaim()
    with claim.published():
        suspended = _wait(claim, cancelled, notify)
        notices = {other.name: _passed_over_notice(other) for other in suspended}
        notify(" ".join(dict.fromkeys(notices.values())) or None)
        unreported = [notices[name] for name in notices if name not in _warned.claims]
        _warned.claims = frozenset(notices)
        for notice in dict.fromkeys(unreported):
            warnings.warn(notice, CpuLockWarning, stacklevel=3)
        try:
            yield
        finally:
            end_idle_threads()


def _wait(
    claim: ThreadClaim, cancelled: Callable[[], bool], notify: Callable[[str | None], None]
) -> list[Claim]:
    """Return once the claim holds the CPU, with the suspended claims that it has passed over."""

    def ahead() -> list[Claim]:
        return [other for other in claim.others() if other.is_holding or other.name < claim.name]

    began, notice_due_s, has_warned = time.monotonic(), _NOTICE_S, False
    while True:
        if not (running := [other for other in ahead() if not other.suspension]):
            # Mark first and then look again: of two that come at once, one must see the other.
            claim.set_holding(True)
            others = ahead()
            if not (running := [other for other in others if not other.suspension]):
                return others
            claim.set_holding(False)
        if (waited_s := time.monotonic() - began) > notice_due_s:
            notice_due_s = waited_s + _NOTICE_S
            holder = max(running, key=lambda other: other.is_holding)
            notice = f"Waited {waited_s:.0f} s for the CPU, which is in use by {holder.owner}."
            notify(notice)
            if waited_s > _WARNING_S and not has_warned:
                warnings.warn(notice, CpuLockWarning, stacklevel=4)
                has_warned = True
        time.sleep(_POLL_S)
        if cancelled():
            raise CancelledError


def _passed_over_notice(claim: Claim) -> str:
    return (
        f"Going ahead of {claim.owner}, which is {claim.suspension} with a claim on the CPU. "
        "The two take turns again when it resumes."
    )
