"""The same work on different devices."""

from collections import Counter
from typing import Any

import numpy as np

from tunerlab.inspection import EmptyError, Run, runs, transfer
from tunerlab_widgets.figures import style
from tunerlab_widgets.figures.style import Data, Figure

_MAX_WORKLOADS = 40
_MAX_DEVICES = len(style.SERIES)  # where each has a colour
_MAX_ROWS, _MAX_CONFIGS = 100, 48  # of `same_configs`


def _by_device(source: Any) -> dict[str, list[Run]]:
    """Group the runs that have a successful trial."""
    devices: dict[str, list[Run]] = {}
    for run in runs(source):
        if run.best is not None:
            devices.setdefault(run.task.device, []).append(run)
    if not devices:
        raise EmptyError("No trial has succeeded yet.")
    return dict(list(devices.items())[:_MAX_DEVICES])


def _runs_of_first_operator(source: Any) -> list[Run]:
    all_runs = runs(source)
    operator = style.first_run(all_runs).task.operator
    return [run for run in all_runs if run.task.operator == operator and run.best is not None]


def _best_trials(series: int, device: str, device_runs: list[Run], x: Any, y: Any) -> Data:
    """Return a trace with a point for each run, which opens its best trial when it is clicked."""
    return {
        "name": style.wrapped(device, 40, 1),
        "legendgroup": series,
        "mode": "markers",
        "x": x,
        "y": y,
        "customdata": [[run.label, run.best] for run in device_runs],
        "text": [
            f"{style.wrapped(run.label, 60)}<br>{style.duration(run.best_s)}" for run in device_runs
        ],
        "hovertemplate": "%{text}<extra></extra>",
        "marker": {"color": style.SERIES[series], "symbol": style.SYMBOLS[series], "size": 9},
    }


@Figure
def latencies(source: Any) -> Data:
    """The best latency of each workload on each device; of many, the 40 on the most devices."""
    devices = _by_device(source)
    counts = Counter(run.task.name for device_runs in devices.values() for run in device_runs)
    names = [name for name, _ in counts.most_common(_MAX_WORKLOADS)]
    traces = []
    for series, (device, device_runs) in enumerate(devices.items()):
        shown = [run for run in device_runs if run.task.name in names]
        x, y = [run.best_s * 1e3 for run in shown], [names.index(run.task.name) for run in shown]
        traces.append(_best_trials(series, device, shown, x, y))
    x_axis = style.axis("Best latency (ms)", log=True)
    y_axis = style.categories([style.escape(name[:60]) for name in names], autorange="reversed")
    return style.figure(traces, x_axis, y_axis, height=130 + 20 * len(names), showlegend=True)


@Figure
def portability(source: Any) -> Data:
    """What each device's best config costs on each other one, for the first run's operator.

    A cell is blank where that config was not measured there.
    """
    devices = _by_device(_runs_of_first_operator(source))
    if len(devices) < 2:
        raise EmptyError(
            "This needs the same workload on two devices: add their logs to the source."
        )
    return style.matrix(
        transfer.slowdowns([device_runs[0].task for device_runs in devices.values()]),
        list(devices),
        columns="Run on",
        rows="Tuned on",
        colours="Latency, over its best",
        zmin=1,
        reversescale=True,
    )


@Figure
def same_configs(source: Any) -> Data:
    """Each device's speed on the configs that most of them measured, as a share of its own best.

    It is for the first run's operator, and for up to 100 devices and 48 configs.
    """
    shown = _runs_of_first_operator(source)[:_MAX_ROWS]
    speeds = list(map(_speeds_by_config, shown))
    counts = Counter(config for device_speeds in speeds for config in device_speeds)
    configs = [config for config, _ in counts.most_common(_MAX_CONFIGS)]
    configs.sort(key=lambda config: [str(value).zfill(12) for _, value in config])
    trace = {
        "type": "heatmap",
        "z": [[by_config.get(config, np.nan) for config in configs] for by_config in speeds],
        "zmin": 0,
        "zmax": 1,
        "xgap": 1,
        "ygap": 1,
        "colorscale": style.SCALE,
        "colorbar": style.colour_bar("Of its best"),
        "hovertemplate": "%{z:.2f}<extra></extra>",
    }
    names = [
        f"{style.wrapped(run.task.device, 32, 1)} ({style.duration(run.best_s)})" for run in shown
    ]
    x_axis = _config_axis([dict(config) for config in configs])
    y_axis = style.categories(names, autorange="reversed", showgrid=False)
    return style.figure([trace], x_axis, y_axis, height=170 + 22 * len(names))


def _speeds_by_config(run: Run) -> dict[tuple[tuple[str, Any], ...], float]:
    trials = run.task.measured
    return {tuple(config.items()): s for config, s in zip(trials, trials.speed, strict=True)}


def _config_axis(configs: list[dict[str, Any]]) -> Data:
    """Label each config by the knobs in which they differ."""
    varied = [knob for knob in configs[0] if len({config.get(knob) for config in configs}) > 1]
    labels = [" x ".join(str(config.get(knob)) for knob in varied) for config in configs]
    title = style.wrapped(" x ".join(varied), 80, 2)
    return style.categories(list(map(style.escape, labels)), title, showgrid=False)


@Figure
def roofline(source: Any) -> Data:
    """Each best kernel's speed against its arithmetic intensity, under its device's peak.

    The roof slopes where the bandwidth of the memory is published, and is level elsewhere.
    """
    traces, limits = [], []
    for series, (device, device_runs) in enumerate(_by_device(source).items()):
        shown = [run for run in device_runs if run.arithmetic_intensity is not None]
        if peak := max((run.task.peak_gflops or 0 for run in shown), default=0):
            x = [run.arithmetic_intensity for run in shown]
            y = [run.speed(run.best_s) for run in shown]
            traces.append(_best_trials(series, device, shown, x, y))
            limits.append((series, peak, shown[0].task.specs.bandwidth_gbs or np.inf))
    if not traces:
        raise EmptyError("No device here has a known peak and a workload of known FLOPs and sizes.")
    intensities = [intensity for trace in traces for intensity in trace["x"]]
    left, right = min(intensities) / 2, max(intensities) * 2
    for series, peak, bandwidth in limits:
        corners = np.array([left, np.clip(peak / bandwidth, left, right), right])
        heights = np.minimum(peak, corners * bandwidth)
        roof = style.line("Peak", corners, heights, style.SERIES[series], width=1.5)
        traces.append(roof | {"showlegend": False, "legendgroup": series})
    axes = style.axis("FLOPs a byte", log=True), style.axis("Best speed (GFLOP/s)", log=True)
    return style.figure(traces, *axes, height=340, showlegend=True)
