"""The dashboard in a real JupyterLab and Chromium, on the same cores as the tuner."""

import json
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np

import tunerlab as tl
from benchmarks.harness import verdict

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import logs
from jupyter import Board, ask, expect, lab, run_cell

IMPORTS = "import time, tunerlab as tl, plotly.graph_objects as go\nfrom tunerlab_widgets import *"
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


@contextmanager
def notebook(*cells, folder=None):
    """With the imports done, as cell 0."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        lab(folder or Path(scratch), [IMPORTS, *cells]) as (page, _),
    ):
        run_cell(page, 0)
        page.wait_for_timeout(500)
        ask(page, "tl.start and 0")
        yield page


def seconds_until(page, act, selector, count=1):
    began = time.perf_counter()
    act()
    page.wait_for_function(f"document.querySelectorAll({selector!r}).length >= {count}", timeout=0)
    page.evaluate(PAINTED)
    return time.perf_counter() - began


def first_picture(options):
    ours = "Dashboard(history)"
    six = "for _ in range(6): display(go.FigureWidget(go.Scatter(y=history.trials.latency_s)))"
    times, sent = {}, []
    for cell in (ours, six):
        with notebook("history = tl.datasets.bundled().select('C2')", cell, ours) as page:
            run_cell(page, 1)
            ask(page, "0")
            session = page.context.new_cdp_session(page)
            if cell == ours:
                session.send("Network.enable")
                session.on("Network.webSocketFrameReceived", sent.append)
            times[cell] = seconds_until(page, lambda: run_cell(page, 2), ".scatterlayer .trace")
            if cell == ours:
                again_s = seconds_until(
                    page, lambda: run_cell(page, 3), ".tl-dashboard .scatterlayer", 2
                )
            else:
                all_s = times[six] + seconds_until(page, int, ".scatterlayer .trace", 6)
    value = f"{times[ours]:.2f} s, a second one {again_s:.2f} s; six FigureWidgets {all_s:.1f} s"
    value += f" (their first {times[six]:.1f} s): {all_s / times[ours]:.1f} times sooner"
    verdict("the first picture", value, "5 times", all_s >= 5 * times[ours])
    copies = sum(len(frame["response"]["payloadData"]) > 2e6 for frame in sent)
    verdict("copies of plotly.js for two dashboards", copies, 1, copies == 1)


def latency(options):
    start = """
session, ended = tl.start(tl.catalogue.RESNET18["C6"], seconds=600), []
append = session.journal.append
session.journal.append = lambda kind, **fields: (
    append(kind, **fields), kind == "trial" and ended.append(time.time()))
Dashboard(session)"""
    watch = """plot => { globalThis.seen = []; plot.on("plotly_afterplot", () => seen.push([
        Date.now() / 1e3, plot.data.flatMap(trace => trace.customdata ?? []).length])); }"""
    click = """async button => { const began = performance.now(); button.click();
        while (button.ariaBusy) await new Promise(done => setTimeout(done, 2));
        await %s; return (performance.now() - began) / 1e3; }"""
    with notebook(start) as page:
        board = Board(run_cell(page, 1))
        expect(board.points().first).to_be_attached()
        board.block("progress").locator(".js-plotly-plot").evaluate(watch)
        page.wait_for_timeout(15_000)
        (at, counts), ended = np.array(page.evaluate("seen")).T, ask(page, "ended")
        numbers = range(int(counts[0]), int(counts[-1]))
        delays = [at[np.searchsorted(counts, i + 1)] - ended[i] for i in numbers]
        clicks = []
        for label, state in (("Pause", "paused"), ("Resume", "running")) * 5:
            clicks.append(board.el.get_by_role("button", name=label).evaluate(click % PAINTED))
            expect(board.state).to_have_text(state)
            page.wait_for_timeout(400)
    for figure, times, target in (
        ("a trial on screen", delays, 1),
        ("a click answered", clicks, 0.2),
    ):
        value = f"a median of {median(times):.2f} s, the slowest of {len(times)} {max(times):.2f} s"
        verdict(figure, value, f"{target} s", max(times) <= target)


def write_session(folder, count):
    """A journal of random configs with made-up latencies, as none so long was ever measured."""
    session = tl.tune(tl.catalogue.RESNET18["C2"], trials=2, path=folder)
    record = {"type": "trial"} | session.trials.iloc[0].to_dict() | {"error": None}
    rng, batch = np.random.default_rng(0), tl.Candidates.spread_over(session.space, count)
    with (folder / "journal.jsonl").open("a") as file:
        for i, position in enumerate(rng.integers(len(batch), size=count - 2)):
            record |= {"config": batch[position], "elapsed_s": 10 + i / 10, "round": 1 + i // 8}
            record |= {"latency_s": 1e-3 + rng.exponential(4e-3), "predicted": rng.random()}
            file.write(json.dumps(record) + "\n")


def large(options):
    with tempfile.TemporaryDirectory() as scratch:
        write_session(Path(scratch) / "run", 100_000)
        with notebook("Dashboard(tl.open('run'))", folder=Path(scratch)) as page:
            open_s = seconds_until(page, lambda: run_cell(page, 1), ".scatterlayer .point")
            verdict("opening 100,000 trials", f"{open_s:.1f} s", "5 s", open_s <= 5)
            board, times = Board(page), {}
            for tab, first in {
                "Search space": "parallel", "Predictions": "predictions", "Hardware": "latencies",
                "Trial": "tiling", "Progress": "progress",
            }.items():  # fmt: skip
                page.wait_for_timeout(500)
                selector = f"[data-block={first}] .scatterlayer .trace"
                times[tab] = seconds_until(page, lambda tab=tab: board.tab(tab), selector)
                began = time.perf_counter()
                expect(board.el.get_by_text("Working")).to_have_count(0)
                print(
                    f"     {tab}: {times[tab]:.2f} s, all {time.perf_counter() - began:.1f} s later"
                )
            verdict(
                "changing view",
                f"{max(times.values()):.2f} s at most",
                "1 s",
                max(times.values()) <= 1,
            )


def watching(options):
    """Made-up logs of 100,000 records, to each of which faster and faster ones are appended."""

    def entry(i, seconds):
        knobs = {"x": i % 100, "y": i // 100 % 40, "z": i // 4000}
        return f'\n"{i}": {json.dumps(knobs | {"time": seconds * 1e3, "benchmark_time": 7.0})},'

    def autotvm(i, seconds):
        more = [[f"knob{j}", "ot", i // 3**j % 3] for j in range(10)]
        return logs.lines(logs.autotvm(1 + i % 64, [seconds], more=more))

    header = {"device_name": "Card", "kernel_name": "saxpy", "tune_params_keys": ["x", "y", "z"]}
    formats = {
        "AutoTVM": ("", autotvm),
        "MetaSchedule": (
            "",
            lambda i, seconds: logs.lines(logs.metaschedule(1 + i % 64, [seconds])),
        ),
        "Kernel Tuner": (json.dumps(header | {"cache": {}})[:-2], entry),
    }
    count, rng = 100_000, np.random.default_rng(0)
    is_drawn = """count => document.querySelector("[data-block=progress] .js-plotly-plot")
        ?._fullData?.some(trace => trace.name === "Best so far" && trace.x.at(-1) === count)"""
    with tempfile.TemporaryDirectory() as scratch:
        for name, (opening, record) in formats.items():
            records = map(
                record, range(count), (1e-3 + rng.exponential(4e-3, count)).tolist(), strict=True
            )
            (Path(scratch) / name).write_text(opening + "".join(records))
        with notebook(*(f"Dashboard({name!r})" for name in formats), folder=Path(scratch)) as page:
            for cell, (name, (_, record)) in enumerate(formats.items(), 1):
                board, delays = Board(run_cell(page, cell)), []
                board.set("By", "trial")
                page.wait_for_function(is_drawn, arg=count)
                for i in range(count, count + 10):
                    page.wait_for_timeout(rng.uniform(0, 1000))  # so as not to keep step with polls
                    began = time.perf_counter()
                    with (Path(scratch) / name).open("a") as file:
                        file.write(record(i, 9e-4 * 0.97 ** (i - count)))
                    page.wait_for_function(is_drawn, arg=i + 1)
                    page.evaluate(PAINTED)
                    delays.append(time.perf_counter() - began)
                value = f"a median of {median(delays):.2f} s, the slowest of 10 {max(delays):.2f} s"
                verdict(f"{name}: record 100,001 on screen", value, "2 s", max(delays) <= 2)
                page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")


SAME_KERNEL = """
from tvm import s_tir, te

def same_kernel(cfg):  # its knob changes nothing
    a, b = (te.placeholder((128, 128), name=name) for name in "ab")
    k = te.reduce_axis((0, 128), "k")
    c = te.compute((128, 128), lambda i, j: te.sum(a[i, k] * b[k, j], k), name="c")
    sch = s_tir.Schedule(te.create_prim_func([a, b, c]))
    i, j, k = sch.get_loops(sch.get_sblock("c"))
    outer, lanes = sch.split(j, [None, 16])
    sch.reorder(i, k, outer, lanes)
    sch.parallel(i)
    sch.vectorize(lanes)
    cfg.knob("one", range(100)), cfg.knob("other", range(100))
    return sch

template = tl.template(same_kernel, lambda a, b: a @ b)
options = {"strategy": "random", "cost_model": "gaussian_process", "history": False}
session = tl.start(template, seconds=3600, path="run", **options)
board = Dashboard(session)
"""
SPELL_S, PAIRS = 3, 30


def disturbance(options):
    """One session times the same kernel in each trial, as its dashboard is opened and closed."""
    logs_s = {True: [], False: []}  # the mean in each spell
    counts = dict.fromkeys(logs_s, 0)
    with (
        tempfile.TemporaryDirectory() as scratch,
        notebook(SAME_KERNEL, "board", folder=Path(scratch)) as page,
    ):
        run_cell(page, 1)
        expect(Board(run_cell(page, 2)).points().first).to_be_visible()
        journal = (Path(scratch) / "run/journal.jsonl").open()
        for is_open in [True, False, False, True] * (PAIRS // 2):
            if is_open:
                expect(Board(run_cell(page, 2)).points().first).to_be_visible()
            else:
                page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
            time.sleep(0.5)
            journal.read()
            time.sleep(SPELL_S)
            records = [json.loads(line) for line in journal.read().split("\n")[1:-1]]
            latencies_s = [record["latency_s"] for record in records if record["type"] == "trial"]
            logs_s[is_open].append(np.log(latencies_s).mean())
            counts[is_open] += len(latencies_s)
        journal.close()
    differences = np.subtract(logs_s[True], logs_s[False])
    mean, margin = differences.mean(), 2 * differences.std(ddof=1) / np.sqrt(PAIRS)
    low, ratio, high = np.exp([mean - margin, mean, mean + margin])
    print(f"     {counts[True]:,} trials while it was open, and {counts[False]:,} while closed")
    value = f"{ratio:.3f} times ({low:.3f} to {high:.3f})"
    verdict("latencies with a dashboard open", value, "within 2%", abs(ratio - 1) <= 0.02)
