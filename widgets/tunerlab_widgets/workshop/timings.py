"""Bar charts of functions and schedules that were timed in turns."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from tunerlab.inspection import schedules, turns
from tunerlab_widgets.figures import style

if TYPE_CHECKING:
    import plotly.graph_objects as go

_HEADROOM = 1.12  # of the axis over the longest bar, for the number at its end


class Ladder(schedules.MatmulSchedules):
    """Schedules of `a @ b`: each is checked when it is added, and all are timed for a figure."""

    def figure(self) -> go.Figure:
        return _bars(self.gflops(), "Measured GFLOP/s (longer is faster)")


def in_turns(functions: Mapping[str, Callable[..., Any]], *inputs: Any) -> go.Figure:
    """Time some functions on the same inputs, in turns, and draw a bar for each."""
    latencies_s = turns.latencies_s(functions, *inputs)
    milliseconds = {name: 1e3 * latency_s for name, latency_s in latencies_s.items()}
    return _bars(milliseconds, "Measured ms a call (shorter is faster)")


def _bars(values: Mapping[str, float], title: str) -> go.Figure:
    figure = style.Figure(style.bars)(
        list(map(style.escape, values)),
        list(values.values()),
        title,
        text=[f"{value:.3g}" for value in values.values()],
        textposition="outside",
        cliponaxis=False,
    )
    return figure.update_xaxes(range=[0, _HEADROOM * max(values.values())])
