"""What to record, as jobs for the recorder: the bundled data set, or some named tasks."""

from collections.abc import Iterable, Iterator, Sequence

from tunerlab import catalogue
from tunerlab.devices.cpu import CPU
from tunerlab.experiments import subspace
from tunerlab.experiments.recording import Job
from tunerlab.history import networks
from tunerlab.measure.interface import Device
from tunerlab.operators.base import Computation
from tunerlab.targets import cpus

_ON_EVERY_CPU = ("resnet-18", "bert-base", "minilm", "vgg-11")
_ON_GPUS = ("resnet-18",)  # PoCL compiles only two kernels a second
_WHOLE_ON_TWO_TARGETS = ("C6", "C7", "C9")
_WHOLE_ON_ONE_TARGET = ("C8", "C10", "bert-scores")
_BORROWED = 2
_REPEATS, _REPEATS_OF_WHOLE = 8, 64


def cpu_targets() -> list[CPU]:
    """Return each instruction set on all cores, the widest first; and then that on one core."""
    targets = [CPU(isa=isa) for isa in cpus.supported_isas()]
    return [*targets, CPU(1)] if cpus.usable_cores() > 1 else targets


def of_named(names: Sequence[str], devices: Sequence[Device], trials: int) -> list[Job]:
    """Return the jobs for layers of the catalogue and bundled networks. A third is searched."""
    known = [*catalogue.NAMED, *networks.bundled()]
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"{unknown[0]!r} is not one of {', '.join(known)}")
    layers = [catalogue.NAMED[name] for name in names if name in catalogue.NAMED]
    tasks = layers + _tasks(name for name in names if name not in catalogue.NAMED)
    searched = trials // 3
    jobs = [
        job for device in devices for job in _samples(device, tasks, trials - searched, searched)
    ]
    return jobs + _repeats(jobs, min(_REPEATS, trials // 12)) + _borrowing(devices, tasks)


def bundled(cpu_devices: Sequence[Device], gpus: Sequence[Device]) -> list[Job]:
    """Return its jobs. Repeats come last, so that they are far in time from what they repeat."""
    layers = list(dict.fromkeys([*catalogue.NAMED.values(), *_tasks(_ON_EVERY_CPU)]))
    others = [task for task in _tasks(networks.bundled()) if task not in layers]
    whole = list(_whole(cpu_devices))
    sampled = [job for device in cpu_devices for job in _samples(device, layers, 96, 24)]
    for device, uniform, searched in zip(cpu_devices, (64, 24), (40, 24), strict=False):
        sampled += _samples(device, others, uniform, searched)
    for device in gpus:
        sampled += _samples(device, _tasks(_ON_GPUS), 48, 16)
    repeats = _repeats(whole, _REPEATS_OF_WHOLE) + _repeats(sampled, _REPEATS)
    return [*whole, *sampled, *repeats, *_borrowing(cpu_devices, layers)]


def _samples(
    device: Device, tasks: Sequence[Computation], uniform: int, searched: int
) -> list[Job]:
    return [
        job
        for task in tasks
        for job in (Job(device, task, "uniform", uniform), Job(device, task, "searched", searched))
    ]


def _borrowing(devices: Sequence[Device], tasks: Sequence[Computation]) -> list[Job]:
    return [Job(d, task, "searched", _BORROWED, borrows=True) for d in devices for task in tasks]


def _repeats(earlier: Sequence[Job], count: int) -> list[Job]:
    tasks = dict.fromkeys((job.device, job.operator) for job in earlier)
    return [Job(device, operator, "repeat", count) for device, operator in tasks]


def _tasks(names: Iterable[str]) -> list[Computation]:
    return list(dict.fromkeys(task for name in names for task in networks.bundled()[name]))


def _whole(devices: Sequence[Device]) -> Iterator[Job]:
    on_two: list[Computation] = [catalogue.NAMED[name] for name in _WHOLE_ON_TWO_TARGETS]
    on_one = [*(catalogue.NAMED[name] for name in _WHOLE_ON_ONE_TARGET), *_tasks(["vgg-11"])[1:3]]
    for device, tasks in zip(devices, (on_two + on_one, on_two), strict=False):
        yield from (Job(device, task, "whole", subspace.MIN_CONFIGS) for task in tasks)
