"""Every knob says what it does."""

import logs
import pytest
from tvm import te, topi
from tvm_functions import matmul, softmax

import tunerlab as tl
from tunerlab.inspection import knobs
from tunerlab.operators import auxiliary
from tunerlab.operators.products import ExpandedDepthwise
from tunerlab.spaces.functions.describing import describe
from tunerlab.spaces.registry import space_for
from tunerlab.targets import cpus, gpus

CPU, GPU = cpus.detect(), gpus.PUBLISHED["h100"]
UNKNOWN = "A knob of"


def undescribed(space):
    return [name for name in space.knobs if knobs.describe(space, name).startswith(UNKNOWN)]


def padded_convolution():
    x, w = te.placeholder((1, 8, 14, 14), name="x"), te.placeholder((16, 8, 3, 3), name="w")
    return te.create_prim_func([x, w, topi.nn.conv2d_nchw(x, w, 1, 1, 1)])


def two_products():
    a, b, c = (te.placeholder((1, 32, 32), name=name) for name in "abc")
    return te.create_prim_func([a, b, c, topi.nn.batch_matmul(topi.nn.batch_matmul(a, b), c)])


@pytest.mark.parametrize("hardware", [CPU, GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: tl.ops.dense(64, 64, 256),
        lambda: tl.ops.batch_matmul(4, 32, 32, 64),
        lambda: tl.catalogue.RESNET18["C6"],
        *(
            lambda make=make: describe(make())
            for make in (matmul, softmax, padded_convolution, two_products)
        ),
    ],
)
def test_no_built_in_knob_lacks_a_description(make, hardware):
    assert not undescribed(space_for(make(), hardware))


def test_a_fixed_plan_and_the_recordings_are_described():
    assert not undescribed(space_for(auxiliary.Softmax(4, 8), CPU))
    assert not undescribed(space_for(auxiliary.DotProductAttention(1, 2, 2, 9, 9, 8, 1.0), CPU))
    window = (3, 3), (1, 1), (1, 1, 1, 1), (1, 1)
    fused = ExpandedDepthwise(1, 32, 32, 9, 9, *window, 32, True, source_channels=8)
    assert not undescribed(space_for(fused, CPU))
    for task in tl.datasets.bundled().tasks[::25]:
        assert not undescribed(task.space)


def test_a_name_means_what_it_does_on_its_own_hardware():
    on_cpu, on_gpu = (space_for(tl.ops.dense(64, 64, 256), target) for target in (CPU, GPU))
    assert "cache" in knobs.describe(on_cpu, "split_k")
    assert "second kernel" in knobs.describe(on_gpu, "split_k")


def test_a_logs_knob_is_explained_by_its_name_or_not_at_all(tmp_path):
    more = [["tile_ow", "sp", [-1, 2]], ["mystery", "ot", 1]]
    (tmp_path / "log").write_text(logs.lines(logs.autotvm(more=more)))
    space = tl.read_logs(tmp_path / "log").tasks[0].space
    assert knobs.describe(space, "tile_ow").startswith("Going by its name")
    assert "the output's width" in knobs.describe(space, "tile_ow")
    assert undescribed(space) == ["mystery"]


def test_a_templates_knob_is_not_taken_for_ours():
    def build(cfg):
        cfg.knob("tile_m", [1, 2])
        cfg.split("rows", 24)
        return matmul()

    space = space_for(tl.template(build, lambda a, b: a @ b), CPU)
    assert "your template, whose code says" in knobs.describe(space, "tile_m")
    assert "cfg.split" in knobs.describe(space, "rows_1")
