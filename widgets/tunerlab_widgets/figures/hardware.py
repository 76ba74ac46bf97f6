"""The same work on different devices."""

from collections import Counter
from itertools import zip_longest
from math import ceil
from typing import Any

import numpy as np

from tunerlab.inspection import EmptyError, Run, runs, transfer
from tunerlab_widgets.figures import palette, style
from tunerlab_widgets.figures.palette import Look
from tunerlab_widgets.figures.style import Data, Figure

_PAGE = 20  # workloads
_MAX_ROWS, _MAX_CONFIGS = 100, 48  # of `same_configs`
_LONG_NAME = 24  # characters


def _by_device(found: list[Run]) -> dict[str, list[Run]]:
    """Group the runs that have a successful trial."""
    devices: dict[str, list[Run]] = {}
    for run in found:
        if run.best is not None:
            devices.setdefault(run.task.device, []).append(run)
    if not devices:
        raise EmptyError("No trial has succeeded yet.")
    return devices


def _without_success(found: list[Run]) -> str:
    count = sum(run.best is None for run in found)
    return f"Not drawn, as no trial succeeded: {style.counted(count, 'run')}." if count else ""


def _runs_of_first_operator(source: Any) -> list[Run]:
    all_runs = runs(source)
    operator = style.first_run(all_runs).task.operator
    return [run for run in all_runs if run.task.operator == operator]


def _short_names(devices: Any) -> dict[str, str]:
    """Drop the brackets from each long name that is still told from the others without them."""
    stems = {device: device.partition(" (")[0] for device in devices}
    counts = Counter(stems.values())
    return {
        device: stem if len(device) > _LONG_NAME and counts[stem] == 1 else device
        for device, stem in stems.items()
    }


def _log_axis(title: str, traces: list[Data], name: str) -> Data:
    """Return an axis whose labels have room, whether it spans a factor of two or of a million."""
    values = np.concatenate([[], *(np.asarray(trace[name], float) for trace in traces)])
    decades = np.ptp(np.log10(values[values > 0])) if (values > 0).any() else 0
    spacing: Data = {} if decades < 0.5 else {"dtick": "D2" if decades < 3 else 1}
    return style.axis(title, type="log", minorloglabels="complete", tickangle=0, **spacing)


def _best_trials(name: str, look: Look, device_runs: list[Run], x: Any, y: Any) -> Data:
    """Return a trace with a point for each run, which opens its best trial when it is clicked."""
    return {
        "name": style.wrapped(name, 40),
        "legendgroup": name,
        "mode": "markers",
        "x": x,
        "y": y,
        "customdata": [[run.label, run.best] for run in device_runs],
        "text": [
            f"{style.wrapped(run.label, 40)}<br>{style.duration(run.best_s)}" for run in device_runs
        ],
        "hovertemplate": "%{text}<extra></extra>",
        "marker": {"color": look.colour, "symbol": look.symbol, "size": 9, "opacity": 0.85},
    }


def matching(found: list[Run], words: str) -> list[Run]:
    """Return the runs whose labels have all the words, whatever their case."""
    return [run for run in found if style.has_words(run.label, words)]


def page_count(found: list[Run]) -> int:
    """Return how many pages `latencies` has for these runs."""
    return max(ceil(len({run.task.name for run in found if run.best is not None}) / _PAGE), 1)


def _paged(devices: dict[str, list[Run]], page: int | None) -> tuple[list[str], int]:
    """Return the workloads of a page, and how many there are in all.

    Those that were run on the same devices form a group. The groups take turns to fill the pages,
    so that the first page has every device if it can.
    """
    holders: dict[str, dict[str, None]] = {}
    for device, device_runs in devices.items():
        for run in device_runs:
            holders.setdefault(run.task.name, {})[device] = None
    groups: dict[tuple[str, ...], list[str]] = {}
    for name in sorted(holders, key=lambda name: -len(holders[name])):
        groups.setdefault(tuple(holders[name]), []).append(name)
    names = [name for group in groups.values() for name in group]
    if page is None:
        return names, len(names)
    in_turns = [name for turn in zip_longest(*groups.values()) for name in turn if name is not None]
    if page < 1 or not (on_page := set(in_turns[(page - 1) * _PAGE : page * _PAGE])):
        raise ValueError(f"page={page}: expected 1 to {ceil(len(names) / _PAGE)}")
    return [name for name in names if name in on_page], len(names)


@Figure
def latencies(source: Any, page: int | None = None) -> Data:
    """The best latency of each workload on each device: all, or a `page` of 20, counted from 1."""
    devices = _by_device(found := runs(source))
    names, total = _paged(devices, page)
    rows = {name: row for row, name in enumerate(names)}
    looks, short_names, traces = palette.DEVICES.looks(devices), _short_names(devices), []
    for device, device_runs in devices.items():
        if shown := [run for run in device_runs if run.task.name in rows]:
            x, y = [run.best_s * 1e3 for run in shown], [rows[run.task.name] for run in shown]
            traces.append(_best_trials(short_names[device], looks[device], shown, x, y))
    sentences = [_without_success(found)]
    if len(names) < total:
        sentences.insert(
            0,
            f"Page {page} of {ceil(total / _PAGE)} has {len(names)} of the {total:,} workloads, on "
            f"{len(traces)} of {style.counted(len(devices), 'device')}.",
        )
    labels = [style.wrapped(name, 64) for name in names]
    row_height = 8 + 12 * max(label.count("<br>") + 1 for label in labels)
    return style.figure(
        traces,
        _log_axis("Best latency (ms)", traces, "x"),
        style.categories(labels, range=[len(names) - 0.5, -0.5]),
        style.sentences(sentences),
        height=100 + row_height * len(names),
        showlegend=True,
        uirevision=str(names),
    )


@Figure
def portability(source: Any) -> Data:
    """What each device's best config costs on each other one, for the first run's operator.

    A cell says so if that config failed there, or was not measured. Of several runs on one device,
    the fastest stands for it.
    """
    alike = _runs_of_first_operator(source)
    devices = _by_device(alike)
    if len(devices) < 2:
        raise EmptyError(
            "This needs the same workload on two devices: add their logs to the source."
        )
    fastest = [min(device_runs, key=lambda run: run.best_s) for device_runs in devices.values()]
    ratios, failed = transfer.slowdowns(fastest)
    sentences = [
        f"A cell is the config's latency there, over that device's best, for {alike[0].task.name}.",
        _without_success(alike),
    ]
    if lacking := {run.task.device for run in runs(source)} - {run.task.device for run in alike}:
        sentences.append(
            f"That workload has no trials on {style.counted(len(lacking), 'other device')}."
        )
    if (ratios < 1).any():
        sentences.append("The best is the winner of a second timing, so a ratio may be under 1.")
    return style.matrix(
        ratios,
        list(_short_names(devices).values()),
        columns="Run on",
        rows="Tuned on",
        gaps=np.where(failed, "failed", "not measured"),
        caption=style.sentences(sentences),
        zmin=1,
        zmax=max(np.nanmax(ratios), 1.1),
        reversescale=True,
    )


@Figure
def same_configs(source: Any) -> Data:
    """Each device's speed on the configs that most of them measured, as a share of its own best.

    It is for the first run's operator. A caption counts any beyond 100 devices and 48 configs.
    """
    alike = _runs_of_first_operator(source)
    usable = [run for run in alike if run.best is not None]
    shown = usable[:_MAX_ROWS]
    speeds = list(map(_speeds_by_config, shown))
    counts = Counter(config for device_speeds in speeds for config in device_speeds)
    configs = [config for config, _ in counts.most_common(_MAX_CONFIGS)]
    configs.sort(key=lambda config: [str(value).zfill(12) for _, value in config])
    table = np.array([[by_config.get(c, np.nan) for c in configs] for by_config in speeds])
    trace = {
        "type": "heatmap",
        "z": np.where(table > 0, table, np.nan),
        "zmin": 0,
        "zmax": 1,
        "xgap": 1,
        "ygap": 1,
        "colorscale": style.SCALE,
        "colorbar": style.colour_bar("Of its best"),
        "text": [[style.wrapped(_spelt(dict(config)), 50) for config in configs]] * len(shown),
        "hovertemplate": "%{z:.2f}<br>%{text}<extra></extra>",
    }
    traces, (rows, columns) = [trace], np.nonzero(table == 0)
    if len(rows):
        crosses = {"name": "Failed", "mode": "markers", "x": columns, "y": rows, "showlegend": True}
        traces.append(crosses | {"marker": {"color": style.RED, "symbol": "x"}} | style.NO_HOVER)
    names = [
        f"{style.wrapped(run.task.device, 60)} ({style.duration(run.best_s)})" for run in shown
    ]
    x_axis = _config_axis([dict(config) for config in configs])
    y_axis = style.categories(names, autorange="reversed", showgrid=False)
    caption = style.sentences(
        [
            style.thinning(len(shown), len(usable), "runs"),
            style.thinning(len(configs), len(counts), "configs"),
            "An empty cell was not measured." if np.isnan(table).any() else "",
            _without_success(alike),
        ]
    )
    layout = {"height": 170 + 22 * len(names), "meta": {"minWidth": 250 + 11 * len(configs)}}
    return style.figure(traces, x_axis, y_axis, caption, **layout)


def _speeds_by_config(run: Run) -> dict[tuple[tuple[str, Any], ...], float]:
    """A config that failed has a speed of 0."""
    trials = run.task.measured
    return {tuple(config.items()): s for config, s in zip(trials, trials.speed, strict=True)}


def _spelt(config: dict[str, Any]) -> str:
    return ", ".join(f"{knob}={value}" for knob, value in config.items())


def _config_axis(configs: list[dict[str, Any]]) -> Data:
    """Label each config by the knobs in which they differ, if those are few."""
    varied = [knob for knob in configs[0] if len({config.get(knob) for config in configs}) > 1]
    labels = [" x ".join(str(config.get(knob)) for knob in varied) for config in configs]
    if max(map(len, labels)) > _LONG_NAME:
        return style.axis("Configs: point at one for its knobs", showticklabels=False, ticks="")
    title = style.wrapped(" x ".join(varied), 80)
    return style.categories(list(map(style.escape, labels)), title, showgrid=False)


@Figure
def roofline(source: Any) -> Data:
    """Each best kernel's speed against its arithmetic intensity, under its device's peak.

    The roof slopes where the bandwidth of the memory is published, and is level elsewhere. A kernel
    whose log does not give its tensors' sizes is a level line at its speed.
    """
    devices = _by_device(found := runs(source))
    succeeded = [run for device_runs in devices.values() for run in device_runs]
    if not (rated := [run for run in succeeded if run.task.operator.flops]):
        raise EmptyError("A roofline needs the workloads' FLOPs, which these logs do not give.")
    devices = _by_device(rated)
    roofs = {device: _roof(device_runs) for device, device_runs in devices.items()}
    known = [run.arithmetic_intensity for run in rated if run.arithmetic_intensity]
    if unplaced := len(rated) - len(known):
        ridges = [peak / bandwidth for peak, bandwidth in roofs.values() if peak / bandwidth]
        known += [ridge * reach for ridge in ridges for reach in (0.1, 4)]
    left, right = min(known, default=1) / 2, max(known, default=100) * 2

    looks, short_names, traces = palette.DEVICES.looks(devices), _short_names(devices), []
    for device, device_runs in devices.items():
        name, look, (peak, bandwidth) = short_names[device], looks[device], roofs[device]
        x = [run.arithmetic_intensity or right for run in device_runs]
        y = [run.speed(run.best_s) for run in device_runs]
        traces.append(_best_trials(name, look, device_runs, x, y))
        lines = [
            style.line("Best speed", [left, right], [speed] * 2, look.colour, width=1, dash="dot")
            for run, speed in zip(device_runs, y, strict=True)
            if run.arithmetic_intensity is None
        ]
        if peak:
            corners = np.array([left, np.clip(peak / bandwidth, left, right), right])
            heights = np.minimum(peak, corners * bandwidth)
            lines.append(style.line("Peak", corners, heights, look.colour, width=1.5))
        traces += [line | {"showlegend": False, "legendgroup": name} for line in lines]

    sentences = [_without_success(found)]
    if unplaced:
        sentences.append(
            "A dotted line is the speed of a kernel whose log does not give its bytes: it lies "
            "somewhere along that line."
        )
    if roofless := [short_names[device] for device, (peak, _) in roofs.items() if not peak]:
        sentences.append(f"No peak is known for {', '.join(roofless)}.")
    if unrated := len(succeeded) - len(rated):
        sentences.append(f"Not drawn, as the FLOPs are unknown: {style.counted(unrated, 'run')}.")
    axes = _log_axis("FLOPs a byte", traces, "x"), _log_axis("Best speed (GFLOP/s)", traces, "y")
    return style.figure(traces, *axes, style.sentences(sentences), height=340, showlegend=True)


def _roof(device_runs: list[Run]) -> tuple[float, float]:
    """Return a device's GFLOP/s, 0 if they are unknown, and its GB/s, infinite if they are."""
    peak = max(run.task.peak_gflops or 0 for run in device_runs)
    return peak, device_runs[0].task.specs.bandwidth_gbs or np.inf
