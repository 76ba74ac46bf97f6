"""Play a recording, so that its trials appear as they once did, at any speed."""

import time

import numpy as np

from tunerlab.inspection import Run
from tunerlab_widgets.page import Block

_DEFAULT_DURATION_S = 20


def _times_s(run: Run) -> np.ndarray:
    """Return when each trial appears. A log with no times plays a trial a second."""
    return run.elapsed_s if run.has_times else np.arange(1.0, len(run) + 1)


class Playback:
    """While it `is_on`, the views show only the trials up to its clock, even if that is held."""

    def __init__(self) -> None:
        self.is_on = self.is_playing = False
        self._clock_s, self._speed, self._last_tick = 0.0, 1.0, 0.0
        self._shown: Run | None = None

    def so_far(self, run: Run) -> Run:
        """Return the part of a run that has been played; all of it if playback is off."""
        if not self.is_on:
            return run
        count = int(np.searchsorted(_times_s(run), self._clock_s, "right"))
        if self._shown is None or self._shown.prefix_of is not run or len(self._shown) != count:
            self._shown = run.first(count)
        return self._shown

    def controls(self, run: Run, block: Block) -> None:
        """Add the controls. The clock advances only here, so that one page shows one moment."""
        times_s = _times_s(run)
        end_s = times_s[-1]
        self._advance(end_s)
        refusal = "It is playing." if self.is_playing else ""
        block.button("Play recording", lambda: self._play(end_s), refusal)
        default_speed = float(f"{max(end_s / _DEFAULT_DURATION_S, 1):.1g}")
        if not self.is_on:
            self._speed = default_speed
            return
        block.button("Hold", self._hold, "" if self.is_playing else "It is not playing.")
        self._speed = block.number("Speed", default_speed, 0.01, 1e6, "any")
        if isinstance(position := block.entered("Position"), int):
            self._clock_s = float(np.r_[0, times_s][np.clip(position, 0, len(run))])
            block.reset("Position")
        block.number("Position", len(self.so_far(run)), 0, len(run), slider=True)
        block.button("Leave replay", self.leave)

    def _advance(self, end_s: float) -> None:
        now = time.monotonic()
        if self.is_playing:
            self._clock_s = min(self._clock_s + (now - self._last_tick) * self._speed, end_s)
            self.is_playing = bool(self._clock_s < end_s)
        self._last_tick = now

    def _play(self, end_s: float) -> None:
        if not self.is_on or self._clock_s >= end_s:
            self._clock_s = 0.0
        self.is_on = self.is_playing = True
        self._last_tick = time.monotonic()

    def _hold(self) -> None:
        self.is_playing = False

    def leave(self) -> None:
        self.is_on = self.is_playing = False
