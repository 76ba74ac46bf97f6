"""Choose the default model's constants on some data sets, and count its trials on the other."""

from dataclasses import replace
from statistics import geometric_mean

import numpy as np
import pandas as pd

from benchmarks.counts import TARGETS, counts
from benchmarks.harness import verdict
from benchmarks.recordings import load, side_by_side
from tunerlab.cost_models.constants import Constants

SETS = ("hub", "droplet", "subspaces")
# Each constant is tried at three values, with the others at their middle ones.
GRID = {
    "history_half_life": (3, 9, 27),
    "trusting_bonus": (0, 0.5, 1),
    "signal_std": (0.15, 0.3, 0.6),
    "noise_per_doubling": (0.05, 0.15, 0.45),
    "likeness_power": (0.5, 1.5, 4.5),
    "record_weight": (0.2, 0.5, 0.8),
}
MIDDLE = Constants(**{name: values[1] for name, values in GRID.items()})
_CHOOSING_SEEDS = 3


def _counts_of_each(name, device, candidates, seeds):
    return [counts(name, device, True, constants, seeds) for constants in candidates]


def mean_counts(name, candidates, seeds):
    """Each candidate's geometric mean over the tasks, with each device held out in turn."""
    jobs = [(name, device, candidates, seeds) for device in load(name).devices]
    by_device = side_by_side(_counts_of_each, jobs)
    return [geometric_mean(np.concatenate(found)) for found in zip(*by_device, strict=True)]


def chosen_on(table, sets):
    """Each constant takes the value with the lowest count, as a geometric mean over `sets`."""
    means = np.log(table[list(sets)]).mean(axis=1)
    return Constants(**{name: float(means[name].idxmin()) for name in GRID})


def held_out(options):
    keys = [(name, value) for name, values in GRID.items() for value in values]
    candidates = [replace(MIDDLE, **{name: value}) for name, value in keys]
    distinct = list(dict.fromkeys(candidates))
    found = pd.DataFrame({name: mean_counts(name, distinct, _CHOOSING_SEEDS) for name in SETS})
    table = found.iloc[list(map(distinct.index, candidates))].set_axis(pd.Index(keys))
    print(table.round(2).to_string())
    for name, target in TARGETS.items():
        constants = chosen_on(table, [other for other in SETS if other != name])
        (count,) = mean_counts(name, [constants], options.seeds)
        print(f"     chosen without {name}: {constants}")
        verdict(
            f"{name}, with constants from the other sets", f"{count:.1f}", target, count <= target
        )
    print(f"     chosen on all: {chosen_on(table, SETS)}")
