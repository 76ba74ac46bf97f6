"""Stepping through a program's tiles."""

import re

import numpy as np
import pytest

import tunerlab as tl
from tunerlab.features.candidates import Candidates
from tunerlab.inspection import kernels, walk
from tunerlab.spaces.registry import space_for
from tunerlab.targets import cpus, gpus

DENSE, CONV = tl.ops.dense(53, 70, 256), tl.catalogue.RESNET18["C12"]
SPACES = [(DENSE, cpus.detect()), (CONV, cpus.detect()), (DENSE, gpus.PUBLISHED["t4"])]


def short_walks(operator, hardware):
    space = space_for(operator, hardware)
    found = [(space, c, walk.of(space, c)) for c in Candidates.spread_over(space, 60)]
    return [(space, config, path) for space, config, path in found if len(path) < 1500][:12]


@pytest.mark.parametrize(("operator", "hardware"), SPACES)
def test_every_part_of_every_sum_is_visited_once(operator, hardware):
    for _, config, path in short_walks(operator, hardware):
        visits = np.zeros(path.cover.shape, int)
        for index in range(len(path)):
            top, bottom, left, right = path.step(index).active
            visits[top:bottom, left:right] += 1
        assert (visits == config["split_k"] * getattr(path, "steps", 1)).all()


@pytest.mark.parametrize(("operator", "hardware"), SPACES)
def test_the_loops_are_those_of_the_loop_nest_in_its_order(operator, hardware):
    for space, config, path in short_walks(operator, hardware):
        listing = kernels.loop_nest(space, config).partition("# multiply")[2]
        loops = iter(re.findall(r"(\w+) in range\((\d+)\)", listing))
        for counter in path.step(len(path) - 1).counters:  # the last block is among the largest
            assert counter.extent == 1 or (counter.name, str(counter.extent)) in loops


@pytest.mark.parametrize(("order", "second"), [("mn", (0, 4, 4, 8)), ("nm", (4, 8, 0, 4))])
def test_the_order_says_which_tile_is_next(order, second):
    space = space_for(tl.ops.dense(16, 16, 16), cpus.detect())
    config = {"vector_axis": "n", "pack": "once", "lanes": 4, "tile_m": 4, "tile_n": 4}
    config |= {"split_m": 1, "split_n": 1, "split_k": 1, "order": order, "unroll": 1, "threads": 1}
    path = walk.of(space, config)
    assert path.step(1).active == second
    assert [path.step(index).advanced.name for index in (1, 4)] == ["inner", "outer"]
