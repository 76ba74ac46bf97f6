"""An operator and its space, defined in one notebook cell, with no edit to the library."""

import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import new_search
from spaces.cells.squares import SumOfSquares, SumOfSquaresSpace
from spaces.cells.stencil import Stencil, StencilSpace

import tunerlab as tl
from tunerlab.compiler import programs
from tunerlab.core.sizes import Op, Range
from tunerlab.measure.evaluator import Evaluator
from tunerlab.operators import auxiliary, cases
from tunerlab.operators.builtin import Builtin
from tunerlab.plans.dtypes import Dtypes
from tunerlab.plans.listing import loop_nest
from tunerlab.plans.plan import Buffer, Loop, Plan, Store, nest
from tunerlab.spaces import registry
from tunerlab.spaces.space import Space
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget

CPU = CpuTarget("described", "avx2", 2)
GPU = GpuTarget("described", "cuda", 8, 80)
ROWS = Range("rows", 1, 40, 40)

TUNE_AND_REOPEN = """
import sys
import torch
import tunerlab as tl

path = sys.argv[1]
tuned = tl.tune(operator, trials=6, path=path, seed=0)
assert list(tuned.trials["status"]) == ["ok"] * 6, tuned.trials
reopened = tl.open(path)
assert list(reopened.trials["config"]) == list(tuned.trials["config"])

weights = {name: torch.randn(shape) for name, shape in operator.weight_shapes.items()}
shape = operator.input_shapes[0]
x = torch.randn(1 + shape[0] * shape[1])[1:].view(shape)  # which is not aligned
for session in (tuned, reopened):
    fast = session.compile(fallback=False, **weights)
    torch.testing.assert_close(fast(x), operator.compute(x, **weights))
    assert list(fast.coverage["runs_in"]) == ["tvm"], fast.coverage
fast.save(path + "/fast")
torch.testing.assert_close(tl.load(path + "/fast")(x), fast(x))
"""


@pytest.mark.parametrize(
    ("cell", "operator"), [("stencil", "Stencil(24, 101, 5)"), ("squares", "SumOfSquares(24, 96)")]
)
def test_a_cell_defines_an_operator_that_is_tuned_compiled_and_reopened(cell, operator, tmp_path):
    source = (Path(__file__).parent / "cells" / f"{cell}.py").read_text()
    program = f"{source}\noperator = {operator}\n{TUNE_AND_REOPEN}"
    command = [sys.executable, "-c", program, str(tmp_path / "session")]
    process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert process.returncode == 0, process.stderr


def assert_configs_match_pytorch(space, count):
    evaluator = Evaluator(space, cases.for_each_sample(space.operator))
    for config in new_search(space).sample(count):
        evaluator.build("candidate", config, ())
        assert evaluator.measure("candidate", 0)[1] is None, config


def test_a_planned_space_covers_a_range_of_shapes_and_other_dtypes():
    space = tl.CPU().space(Stencil(ROWS, 37, 3, dtype="float64"))
    config = space.config([0, 0, 0])
    assert space.plan(config).dtypes == Dtypes.of("float64")
    assert [part.plan(config).output.shape for part in space.parts] == [
        (sample[ROWS], 35) for sample in space.operator.samples
    ]
    assert "for step in range(35):" in map(str.strip, loop_nest(space.plan(config)))
    assert_configs_match_pytorch(space, 3)


def test_a_planned_space_builds_its_plans_one_at_a_time():
    space = registry.space_for(Stencil(ROWS, 37, 3), CPU)
    rows = np.array([[0, 0, 0], [2, 1, 1]])
    positions, plans = zip(*space.plans(rows), strict=True)
    assert np.concatenate(positions).tolist() == [0, 1]
    assert [plan.output.shape for plan in plans] == [(40, 35)] * 2
    assert [plan.stages[0].loops[1].extent for plan in plans] == [35, 5]


@pytest.mark.parametrize("strategy", ["guided", "autotvm", "genetic", "random", "grid", "ftuner"])
def test_strategies_search_a_planned_space_by_its_knobs(strategy):
    space = registry.space_for(Stencil(8, 37, 3), CPU)
    assert space.offers == Space.offers
    search = new_search(space, strategy)
    while len(batch := search.ask(4)):
        search.tell(tl.Trials(space, batch.rows, 1e-3 / batch["lanes"]))
    assert len(search.trials) == space.size == 12


def test_the_analytic_model_refuses_a_space_that_is_not_tiled():
    space = registry.space_for(Stencil(8, 37, 3), CPU)
    with pytest.raises(ValueError, match="has no 'cost' features"):
        new_search(space, cost_model="analytic")


def test_both_kinds_of_space_are_listed_as_tensorir_and_assembly():
    for operator in (Stencil(8, 37, 3), SumOfSquares(8, 32)):
        space = tl.CPU().space(operator)
        config = space.config(space.lengths - 1)
        assert "T.vectorized" in programs.listing(space, config, assembly=False)
        assert "main" in programs.listing(space, config, assembly=True)
    with pytest.raises(TypeError, match="expected a PlannedSpace or a ScheduledSpace"):
        programs.build(Space(operator, CPU, {"knob": [1]}), {"knob": 1})


def test_a_scheduled_space_refuses_weights_and_ranges():
    with pytest.raises(ValueError, match=r"has weights.*write a PlannedSpace"):
        SumOfSquaresSpace(Stencil(8, 37, 3), CPU)
    with pytest.raises(ValueError, match="has a range of shapes"):
        SumOfSquaresSpace(SumOfSquares(ROWS, 32), CPU)


def test_an_operator_takes_a_range_and_refuses_options_that_it_lacks():
    assert [(r.low, r.high) for r in Stencil(range(1, 9), 37, 3).ranges] == [(1, 8)]
    for option in ({"bias": True}, {"activation": "relu"}, {"residual": True}):
        with pytest.raises(ValueError, match=r"Stencil (has no bias|cannot fuse)"):
            Stencil(8, 37, 3, **option)


def test_a_plans_mistakes_are_named(doubling):
    def plan_of(value):
        x, y, i = Buffer("x", (8,), "input"), Buffer("y", (8,), "output"), Loop("i", 8)
        return Plan((x,), y, (nest("double", (i,), Store(y[i], value(x[i]))),))

    weight = Buffer("weight", (1,), "weight")
    registry.register_fixed_plan(doubling)(lambda *_: plan_of(lambda x: x * weight[0]))
    with pytest.raises(ValueError, match="reads the weight 'weight' directly"):
        registry.space_for(doubling(8), CPU)
    with pytest.raises(ValueError, match=r"no function 'cbrt'; expected one of relu, .* sqrt"):
        programs.planned(plan_of(lambda x: Op("cbrt", (x,))), CPU)
    assert "sqrt" in programs.planned(plan_of(lambda x: Op("sqrt", (x,))), CPU).inspect_source("ll")


def test_a_space_needs_knobs_with_values():
    for knobs in ({}, {"lanes": []}):
        with pytest.raises(ValueError, match="expected at least one"):
            Space(Stencil(8, 37, 3), CPU, knobs)


@pytest.fixture
def doubling():
    """A new class of operator, which nothing is registered for."""

    @dataclass(frozen=True)
    class Doubling(Builtin):
        length: int
        name, axes, reduction_extent = "doubling", (("length",),), 1

        @property
        def output_shape(self):
            return (self.length,)

        def compute(self, x):
            return torch.add(x, x)

    return Doubling


def test_an_operator_with_no_space_names_the_call_that_registers_one(doubling):
    with pytest.raises(ValueError, match=r"registry\.register_space\(Doubling\)"):
        tl.start(doubling(8), trials=1)
    with pytest.raises(ValueError, match=r"registry\.register_fixed_plan\(Doubling\)"):
        registry.fixed_plan(doubling(8), CPU)
    with pytest.raises(ValueError, match=r"register_space\(Stencil, gpu=True\)"):
        registry.space_for(Stencil(8, 37, 3), GPU)


def test_the_decorators_must_be_given_an_operator_class():
    with pytest.raises(TypeError, match=r"write @register_space\(MyOperator\)"):
        registry.register_space(StencilSpace)
    with pytest.raises(TypeError, match="subclasses of Builtin"):
        registry.register_fixed_plan()


def test_a_registration_is_inherited_and_replaced_for_one_kind_of_hardware():
    @dataclass(frozen=True)
    class WideStencil(Stencil):
        pass

    class WideSpace(StencilSpace):
        pass

    operator = WideStencil(8, 37, 3)
    registry.register_space(WideStencil, gpu=True)(WideSpace)
    assert type(registry.space_for(operator, GPU)) is WideSpace
    assert type(registry.space_for(operator, CPU)) is StencilSpace
    registry.register_space(WideStencil)(WideSpace)
    assert type(registry.space_for(operator, CPU)) is WideSpace
    assert type(registry.space_for(Stencil(8, 37, 3), CPU)) is StencilSpace


def test_a_fixed_plan_with_no_parallel_loop_is_a_space_of_one_config(doubling):
    @registry.register_fixed_plan(doubling)
    def plan(op, cpu):
        x, y = Buffer("x", (op.length,), "input"), Buffer("y", (op.length,), "output")
        i = Loop("i", op.length)
        return Plan((x,), y, (nest("double", (i,), Store(y[i], x[i] * 2.0)),))

    operator = doubling(9, dtype="float64")
    assert not registry.is_tunable(operator)
    assert registry.fixed_plan(operator, CPU).dtypes == Dtypes.of("float64")
    space = tl.CPU().space(operator)
    assert space.size == 1
    assert_configs_match_pytorch(space, 1)


def test_a_model_tunes_all_but_the_operators_with_a_fixed_plan():
    tunable = [tl.ops.dense(4, 4, 4), tl.ops.conv2d((1, 8, 9, 9), 8, 3), Stencil(8, 37, 3)]
    assert all(map(registry.is_tunable, tunable))
    assert not registry.is_tunable(auxiliary.Softmax(4, 4))


def test_a_plan_that_is_not_for_its_operator_is_refused_at_once():
    @dataclass(frozen=True)
    class CarelessStencil(Stencil):
        pass

    @registry.register_space(CarelessStencil)
    class CarelessSpace(StencilSpace):
        def plan(self, config):
            return replace(super().plan(config), ranges=(), dtypes=Dtypes.of("float32"))

    registry.space_for(CarelessStencil(8, 37, 3), CPU)
    for operator in (CarelessStencil(ROWS, 37, 3), CarelessStencil(8, 37, 3, dtype="float64")):
        with pytest.raises(ValueError, match=r"for_operator\(plan, self.operator\)"):
            registry.space_for(operator, CPU)
