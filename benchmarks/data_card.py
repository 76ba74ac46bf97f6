"""The figures of the bundled recordings that docs/data.md gives."""

from collections import defaultdict

import numpy as np
import pandas as pd

import tunerlab as tl
from benchmarks.harness import verdict
from tunerlab.history.readers import recordings
from tunerlab.history.readers.log import Log
from tunerlab.history.readers.log_file import LogFile


def random_draws(task, quality=0.95):
    """How many draws random search needs, on average, to reach a quality."""
    speed = task.measured.speed
    return (len(speed) + 1) / (np.sum(speed >= quality) + 1)


def _uncorrected_errors(path):
    """As `Task.repeat_errors`, of the latencies that a session would have measured."""
    (recording,), errors = recordings.parse(LogFile(path), Log(path)), []
    for task in recording.tasks.values():
        found = defaultdict(dict)
        for batch in task.batches:
            for config, latency_s in zip(batch.configs, batch.latencies_s, strict=True):
                found[batch.sample][tuple(config)] = latency_s
        pairs = ((s, found["uniform"].get(config)) for config, s in found["repeat"].items())
        errors += [np.log2(again_s / first_s) for again_s, first_s in pairs if again_s and first_s]
    return np.array(errors)


def _percent(errors):
    median, ninth_decile = 2 ** np.quantile(np.abs(errors), [0.5, 0.9]) - 1
    return f"{median:.1%}, and {ninth_decile:.1%} at the ninth decile"


def figures(options):
    history, files = tl.datasets.bundled(), sorted(tl.datasets.RECORDINGS.glob("*.gz"))
    trials = history.trials
    table = pd.crosstab(trials["device"], trials["sample"], margins=True)
    print(table.assign(tasks=trials.groupby("device")["task"].nunique()).to_string())
    print("    ", trials["status"].value_counts().to_dict())
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    counts = len(history), trials["task"].nunique(), len({n.name for n in history.networks})
    value = "{:,} trials of {} tasks from {} networks".format(*counts) + f" in {megabytes:.1f} MB"
    is_met = megabytes <= 10 and np.all(np.greater_equal(counts, (50_000, 100, 15)))
    verdict("size", value, "50,000, 100, 15, 10 MB", is_met)

    for file in files:
        tasks = tl.read_logs(file).tasks
        errors = np.concatenate([task.repeat_errors for task in tasks])
        print(f"     {tasks[0].device}: repeats differ by {_percent(errors)}")
        print(f"       uncorrected, by {_percent(_uncorrected_errors(file))}")

    whole = history.only("whole").tasks
    for task in whole:
        speed = task.measured.speed
        print(
            f"     {task.name} on {task.device}: {len(speed):,} configs, the median at "
            f"{np.median(speed):.2f} of the best, {random_draws(task):.0f} random draws"
        )
    hard = [task.name for task in whole if task.space.size >= 2000 and random_draws(task) >= 150]
    twice = len(hard) - len(set(hard))
    value = f"{len(set(hard))} tasks, {twice} on two targets"
    verdict("hard subspaces", value, "6 and 3", len(set(hard)) >= 6 and twice >= 3)
