"""Measurements until one is within 5% of the recorded best, with and without other devices."""

from statistics import geometric_mean

import tunerlab as tl
from benchmarks.harness import verdict
from benchmarks.recordings import load, side_by_side
from tunerlab.cost_models.corrected import Corrected

CAP = 400
TARGETS = {"hub": 4, "droplet": 5}
SCRATCH_TARGETS = {"hub": 30, "droplet": 14}
MISLEADING = {  # from, to
    "hub": (["A100", "A4000"], ["MI250X", "W6600"]),
    "droplet": (["x86"], ["cortex-a7"]),
}


def counts(name, device, sources, constants, seeds):
    """For each of a device's tasks. `sources` are devices, True for all the others, or False."""
    data = load(name)
    history = sources and data.select(device=None if sources is True else sources)
    method = tl.Method(None, Corrected(constants=constants), history, hold_out="device")
    options = {"seeds": seeds, "trials": CAP, "until": 0.95, "first_batch": 0, "progress": False}
    runs = tl.compare([method], data.select(device=device), **options).runs(0.95)
    return runs["trials"].clip(upper=CAP).groupby(runs["task"], sort=False).median().tolist()


def across_devices(options):
    """With the constants as they ship, which were chosen with these sets among others."""
    for name, with_target in TARGETS.items():
        devices, (sources, misled) = load(name).devices, MISLEADING[name]
        misled = load(name).select(device=misled).devices
        jobs = [(name, device, teachers) for teachers in (False, True) for device in devices]
        jobs += [(name, device, sources) for device in misled]
        found = side_by_side(counts, [(*job, None, options.seeds) for job in jobs])
        scratch = dict(zip(devices, found, strict=False))
        ratios = []
        for (_, device, teachers), result in list(zip(jobs, found, strict=True))[len(devices) :]:
            ours, alone = geometric_mean(result), geometric_mean(scratch[device])
            ratios.append(ours / alone)
            source = "the others" if teachers is True else " and ".join(teachers)
            print(f"     {device} from {source}: {ours:.1f} against {alone:.1f}")
            print(f"       {result} against {scratch[device]}")
        for label, part, target in (
            ("with transfer", found[len(devices) : 2 * len(devices)], with_target),
            ("scratch", found[: len(devices)], SCRATCH_TARGETS[name]),
        ):
            mean = geometric_mean(count for result in part for count in result)
            verdict(f"{name}, {label}", f"{mean:.1f}", target, mean <= target)
        worst = max(ratios[: len(devices)])
        verdict(f"{name}, the worst device", f"{worst:.2f} of scratch's", 1.1, worst <= 1.1)
