"""`Session.compile`: name the winners if that has not been done, and build what they stand for."""

from __future__ import annotations

import math
from statistics import geometric_mean
from typing import TYPE_CHECKING

from tunerlab import delivery
from tunerlab.compiled import Compiled
from tunerlab.devices import turns
from tunerlab.devices.interface import DeviceLostError
from tunerlab.dispatch import Choice
from tunerlab.driver import Driver
from tunerlab.hardware import Hardware
from tunerlab.loop import Loop
from tunerlab.workloads.base import Builtin
from tunerlab.workloads.layers import LeftToPyTorchError
from tunerlab.workloads.operators import Function
from tunerlab.workloads.workload import Weights, Workload

if TYPE_CHECKING:
    from tunerlab.graph.network import Network


def _choices(driver: Driver, loop: Loop) -> list[Choice]:
    try:
        if not loop.is_decided():
            driver.introduce()
            # If nothing has been measured here, the best predicted are.
            while not loop.search.trials.ok.any() and not loop.round(None, lambda: False):
                pass
            loop.decide(loop.final_seconds(None))
    except DeviceLostError:
        if not loop.search.trials.ok.any():
            raise
        return loop.unraced()
    return loop.choices()


def layer(
    driver: Driver, loop: Loop, workload: Workload, weights: Weights, fallback: bool
) -> Compiled:
    with driver.alone(), driver.writing():
        choices, race = _choices(driver, loop), loop.ranking() if loop.is_decided() else None
        if choices and loop.is_remote:
            fast = delivery.for_elsewhere(workload, weights, loop.space, choices[0], race)
            is_slower = race and (race.baseline_s or math.inf) < geometric_mean(race.chosen_s)
            if fallback and is_slower and isinstance(workload.operator, Builtin):
                why = f"nothing was faster on {loop.device}"
                return delivery.in_pytorch(workload, weights, why, fast.device)
            return fast
        if choices:
            with turns.turn():
                rest = loop.space, choices, fallback, loop.gpu_index
                return delivery.deliver(workload, weights, *rest)
        why = loop.why_none_succeeded()
    if not fallback or isinstance(workload.operator, Function):
        raise RuntimeError(f"there is no kernel: {why}")
    return delivery.in_pytorch(workload, weights, why, workload.home)


def model(driver: Driver, workload: Workload, cpu: Hardware, fallback: bool) -> Compiled | Network:
    from tunerlab.graph.assembly import Winners, assemble

    if workload.captured is None:
        raise ValueError(
            f"{workload.operator.name} is not stored; pass it again: tl.open(path, model)"
        )
    with driver.alone(), driver.writing() as team:
        loops, winners = team.loops.values() if team else (), {}
        if any(loop.trials and not loop.is_decided() for loop in loops):
            driver.introduce()
            team.decide(None)
        for loop in loops:
            loop.recall()
            winners[loop.space.operator.core] = Winners(
                loop.task, loop.choices(), bool(loop.trials)
            )
        try:
            with turns.turn():
                fast, profile = assemble(workload.captured, winners, cpu, fallback)
        except LeftToPyTorchError as why:
            return delivery.in_pytorch(workload, {}, str(why))
        if profile and not any(loop.is_remote for loop in loops):  # it was timed here
            driver.note(
                "profile", trials=len(driver.journal.contents.trials_on(cpu.name)), **profile
            )
    return fast
