"""An exported library computes what the tuned function does, with only TVM's runtime."""

import copy
import itertools
import pickle
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import assert_matches
from modules import Lambda, assert_each_matches, compiled, ready, session_for
from torch import nn
from torch.export import Dim
from tvm import te

import tunerlab as tl
from benchmarks.exporting import hosted
from tunerlab.core.dispatch import Choice
from tunerlab.deploy import building, operators
from tunerlab.deploy.layer_recipe import LayerRecipe
from tunerlab.frontend import layers
from tunerlab.runtime.compiled_operator import CompiledOperator
from tunerlab.runtime.tvm_import import tvm
from tunerlab.spaces.registry import space_for
from tunerlab.targets import cpus
from tunerlab.targets.gpus import PUBLISHED

pytestmark = [
    pytest.mark.usefixtures("no_grad"),
    pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler"),
]
FORMATS = Path(__file__).parents[1] / "formats"
WINOGRAD = {"algorithm": "winograd"}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Export a function under a new name, and return the library's `main`."""
    folder, numbers = tmp_path_factory.mktemp("libraries"), itertools.count()

    def exported(fast):
        fast.export_library(path := folder / f"{next(numbers)}.so")
        return tvm.runtime.load_module(str(path))["main"]

    return exported


def run(main, like, *inputs):
    main(*inputs, output := torch.full_like(like, torch.nan))
    return output


def assert_computes(main, module, x):
    assert_matches(run(main, expected := module(x), x), expected)


def unaligned(x):
    return torch.empty(x.numel() + 1, dtype=x.dtype)[1:].view(x.shape).copy_(x)


def built(module, x, dynamic_shapes=None, hardware=None, **knobs):
    """Return a layer with the first config that has these knobs, neither tuned nor timed."""
    layer = layers.read(ready(module), (x,), dynamic_shapes)
    space = space_for(layer.operator, hardware or tl.CPU().hardware)
    config = next(c for c in tl.Candidates.spread_over(space) if knobs.items() <= c.items())
    choice = Choice([config], [0] * len(space.parts))
    executable = operators.for_remote_layer(layer, module, space, choice, None, False)
    return CompiledOperator(module, executable, LayerRecipe())


def with_kernels(fast, kernels):
    return CompiledOperator(fast.untuned(), replace(fast.executable, kernels=kernels), fast.recipe)


@pytest.fixture(scope="module")
def dense(export):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(12, 20), nn.GELU())
    shapes = ({0: Dim("batch", max=3), 1: Dim("tokens", max=9)},)
    fast = compiled(module, (torch.randn(2, 5, 12),), shapes)
    return module, fast, export(fast)


@pytest.fixture(scope="module")
def winograd(export):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(16, 24, 3, padding=1), nn.BatchNorm2d(24), nn.ReLU())
    fast = compiled(module, (x := torch.randn(2, 16, 17, 19),), restrict=WINOGRAD)
    return module, fast, export(fast), x


def test_it_runs_with_neither_tunerlab_nor_pytorch(winograd, tmp_path):
    module, fast, _, x = winograd
    fast.export_library(tmp_path / "conv.so")
    with hosted(tmp_path / "conv.so", (x,), module(x), threads=2) as (result, _):
        assert_matches(result, module(x))


def test_it_takes_the_callers_shapes_across_the_range(dense):
    module, _, main = dense
    for batch, tokens in itertools.product((1, 2, 3), (1, 4, 9)):
        assert_computes(main, module, unaligned(torch.randn(batch, tokens, 12)))
    x, y = torch.randn(2, 3, 12), np.empty((2, 3, 20), "float32")
    main(x.numpy(), y)
    assert_matches(torch.from_numpy(y), module(x))


def test_each_shape_runs_the_kernel_that_it_does_here(export):
    """The two kernels have different weights, so the result shows which one ran."""
    fast = built(nn.Linear(8, 8), torch.randn(2, 8), ({0: Dim("rows", max=40)},))
    first, space = fast.executable.kernels, space_for(fast.executable.operator, tl.CPU().hardware)
    second = building.repacked(first, space, {key: -x for key, x in fast.weights.items()})
    kernels = replace(
        first,
        codes=[*first.codes, *second.codes],
        constants=[*first.constants, *second.constants],
        choices=[(128.0 * 2, 0), (128.0 * 5, 0), (128.0 * 9, 1), (128.0 * 20, 0), (128.0 * 30, 1)],
    )
    both = with_kernels(fast, kernels)
    main = export(both)
    for rows in range(1, 41):
        x = torch.randn(rows, 8)
        assert_matches(both(x), fast(x) if rows <= 5 or 9 < rows <= 20 else -fast(x))
        assert_computes(main, both, x)


def test_wrong_arguments_are_refused(dense):
    main, x, y = dense[2], torch.randn(2, 5, 12), torch.zeros(2, 5, 20)
    expected = r"expected main\(input float32 \(\[batch\], \[tokens\], 12\), output .* from 1 to 9"
    for arguments, error, message in [
        ((x,), TypeError, "got 1 arguments; expected 2"),
        ((x, y, y), TypeError, "got 3 arguments"),
        ((x, 3), TypeError, "argument 1 is not a tensor"),
        ((None, y), TypeError, "argument 0 is not a tensor"),
        ((x.double(), y), TypeError, f"argument 0 has dtype float64; {expected}"),
        ((x, y.int()), TypeError, "argument 1 has dtype int32"),
        ((x[0, 0], y), ValueError, rf"shapes \(12,\) and \(2, 5, 20\); {expected}"),
        ((x, y[:1]), ValueError, r"shapes \(2, 5, 12\) and \(1, 5, 20\)"),
        ((torch.zeros(2, 5, 11), y), ValueError, r"shapes \(2, 5, 11\)"),
        ((torch.zeros(4, 5, 12), torch.zeros(4, 5, 20)), ValueError, "batch from 1 to 3"),
        ((x[:0], y[:0]), ValueError, r"shapes \(0, 5, 12\)"),
        ((x.mT.contiguous().mT, y), ValueError, "argument 0 is not contiguous"),
        ((x, y[:1].expand(2, 5, 20)), ValueError, "argument 1 is not contiguous"),
        ((y.view(-1)[80:].view(2, 5, 12), y), ValueError, "arguments 0 and 1 overlap"),
    ]:
        with pytest.raises(error, match=message):
            main(*arguments)
    assert not y.any()


def test_winograd_runs_ordinary_inputs_and_a_direct_kernel_the_others(winograd):
    module, fast, main, x = winograd
    exact, y = copy.deepcopy(module).double(), fast(x)
    assert torch.equal(run(main, y, x), y)
    assert not fast.executable.fallbacks.steps
    for size in (1e5, -1e9, torch.inf, torch.nan):
        outlier = x.clone()
        outlier[1, :, 8, 9] = size
        assert_each_matches(run(main, y, outlier), exact(outlier.double()).float())


@pytest.mark.parametrize("algorithms", [["winograd"], ["direct", "winograd"]], ids="+".join)
def test_a_range_of_images_is_guarded(export, algorithms):
    module, shapes = nn.Conv2d(8, 8, 3, padding=1), ({2: Dim("H", max=24), 3: Dim("W", max=24)},)
    each = [built(module, torch.randn(1, 8, 9, 9), shapes, algorithm=name) for name in algorithms]
    space = space_for(each[0].executable.operator, tl.CPU().hardware)
    by_sample = [i * len(each) // len(space.parts) for i in range(len(space.parts))]
    choice = Choice([fast.config for fast in each], by_sample)
    kernels = building.build(space, choice, each[0].weights)
    main = export(with_kernels(each[0], kernels))
    for size in ((1, 4), (7, 5), (23, 24)):
        assert_computes(main, module, x := torch.randn(1, 8, *size))
        x[0, 0, 0, 1] = torch.nan
        assert_computes(main, module, x)


def test_threads_may_call_at_once(winograd):
    module, _, main, x = winograd
    inputs = [torch.randn_like(x) for _ in range(8)]
    for outlier in inputs[::2]:
        outlier[0, 0, 5, 5] = torch.nan
    expected = list(map(module, inputs)) * 5
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda y, x: run(main, y, x), expected, inputs * 5))
    for pair in zip(results, expected, strict=True):
        assert_matches(*pair)


@pytest.mark.parametrize(
    ("make", "shape", "knobs"),
    [
        (
            lambda: nn.Conv2d(8, 8, 3, padding=(2, 1), padding_mode="reflect"),
            (2, 8, 9, 11),
            WINOGRAD,
        ),
        (lambda: nn.Conv2d(3, 4, (2, 4), padding="same", padding_mode="circular"), (3, 5, 6), {}),
        (lambda: nn.Conv1d(3, 4, 3, padding=4, padding_mode="replicate").double(), (2, 3, 3), {}),
    ],
    ids=["reflect", "circular", "replicate"],
)
def test_padding_modes(export, make, shape, knobs):
    module = make()
    x = torch.randn(shape, dtype=module.weight.dtype)
    main = export(built(module, x, **knobs))
    assert_computes(main, module, x)
    x.view(-1)[7] = torch.nan
    assert_computes(main, module, x)


def test_a_range_of_lengths_with_a_stride_and_padding(export):
    module = nn.Conv1d(3, 4, 3, stride=2, padding=3, padding_mode="reflect")
    main = export(built(module, torch.randn(2, 3, 8), ({2: 2 * Dim("half", max=10)},)))
    for length in (4, 10, 20):
        assert_computes(main, module, torch.randn(2, 3, length))
    with pytest.raises(ValueError, match=r"shapes \(2, 3, 9\)"):
        main(torch.zeros(2, 3, 9), torch.zeros(2, 4, 7))
    with pytest.raises(ValueError, match="an axis of 2; its padding needs at least 4"):
        main(torch.zeros(2, 3, 2), torch.zeros(2, 4, 3))


def test_it_has_the_weights_as_they_are_now(export, winograd):
    fast, x = pickle.loads(pickle.dumps(winograd[1])), winograd[3]
    changed = ready(copy.deepcopy(winograd[0]))
    fast.load_state_dict(changed.state_dict())
    assert_computes(export(fast), changed, x)
    assert_computes(winograd[2], winograd[0], x)


@pytest.mark.parametrize("name", ["1/compiled", "1-range/compiled", "2/layer"])
def test_stored_files_are_exported(export, name):
    if "avx2" not in cpus.supported_isas():
        pytest.skip("the files are for AVX2")
    fast = tl.load(FORMATS / f"{name}.tunerlab")
    layer = fast.executable.layer
    at = layer.operator.samples[-1]
    x = torch.randn([at.get(size, size) for size in layer.input_shapes[0]])
    assert_computes(export(fast), fast.reference, x)


def test_a_primfunc_keeps_its_signature(export, tmp_path):
    x, counts = te.placeholder((6, 32)), te.placeholder((6,), "int32")
    grown = te.compute(x.shape, lambda i, j: te.exp(x[i, j]), name="grown")
    more = te.compute(counts.shape, lambda i: counts[i] + 1, name="more")
    session = tl.tune(te.create_prim_func([grown, x, counts, more]), trials=2, seed=0)
    session.compile().save(tmp_path / "fast")
    main = export(tl.load(tmp_path / "fast"))
    x, counts = torch.randn(6, 32), torch.arange(6, dtype=torch.int32)
    for place in (torch.clone, unaligned):
        grown, more = place(torch.zeros_like(x)), place(torch.zeros_like(counts))
        main(grown, place(x), place(counts), more)
        torch.testing.assert_close((grown, more), (x.exp(), counts + 1))
    with pytest.raises(TypeError, match=r"expected 4: main\(output float32 \(6, 32\), input"):
        main(x, counts)


IN_PLACE = """
@T.prim_func(s_tir=True)
def main(state: T.Buffer((64,), "float32"), before: T.Buffer((64,), "float32")):
    for i in range(64):
        with T.sblock("keep"):
            vi = T.axis.remap("S", [i])
            before[vi] = state[vi]
    for i in range(64):
        with T.sblock("double"):
            vi = T.axis.remap("S", [i])
            state[vi] = before[vi] * T.float32(2)
"""


def test_a_primfunc_updates_its_argument_in_place(export):
    main = export(tl.tune(tvm.script.from_source(IN_PLACE), trials=2, seed=0).compile())
    x = torch.randn(64)
    for state in (x.clone(), unaligned(x)):
        main(state, before := torch.zeros(64))
        torch.testing.assert_close((state, before), (2 * x, x))


def test_noise_is_named_and_never_replaces_real_weights(dense, tmp_path):
    noise, path = compiled(tl.ops.batch_matmul(2, 3, 8, 5, bias=True), None), tmp_path / "real.so"
    dense[1].export_library(path)
    before = path.read_bytes()
    with pytest.raises(FileExistsError, match="holds real weights"):
        noise.export_library(path)
    assert path.read_bytes() == before
    for _ in range(2):
        noise.export_library(tmp_path / "noise.so")
    library = tvm.runtime.load_module(str(tmp_path / "noise.so"))
    assert "seeded noise" in library["report"]()
    a, b = torch.randn(2, 3, 5), torch.randn(2, 5, 8)
    assert_matches(run(library["main"], noise(a, b), a, b), noise.reference(a, b))
    with pytest.warns(UserWarning, match="has loaded an earlier"):
        dense[1].export_library(tmp_path / "noise.so")


def test_a_failed_export_leaves_the_earlier_library(dense, tmp_path, monkeypatch):
    fast, path = dense[1], tmp_path / "new folder" / "it's 100%.so"
    fast.export_library(path)
    before = path.read_bytes()
    for compiler, error, message in [
        ("no-such-cc", OSError, "no-such-cc, which is not installed"),
        ("false", RuntimeError, "false failed"),
    ]:
        monkeypatch.setenv("TUNERLAB_CC", compiler)
        with pytest.raises(error, match=message):
            fast.export_library(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == before


def test_what_cannot_be_exported_says_why(dense, tmp_path):
    fast, path = dense[1], tmp_path / "library.so"
    in_pytorch = operators.in_pytorch(fast.executable.layer, "it was slower", None)
    with pytest.warns(UserWarning, match="now runs in PyTorch"):
        converted = copy.deepcopy(fast).double()
    with pytest.warns(UserWarning, match="left to PyTorch"):
        untraced = session_for(Lambda(lambda x: x + torch.rand(1)).eval(), (torch.ones(2),))
    on_gpu = built(nn.Linear(8, 8), torch.randn(2, 8), hardware=next(iter(PUBLISHED.values())))
    for function, message in [
        (on_gpu, "has a cuda kernel.*tune it on a CPU"),
        (CompiledOperator(fast.untuned(), in_pytorch, fast.recipe), "slower.*fallback=False"),
        (converted, "float64.*no kernel to export"),
        (untraced.compile(), "runs in PyTorch.*no kernel to export"),
        (tl.load(FORMATS / "2/model.tunerlab"), "needs PyTorch.*tl.load"),
    ]:
        with pytest.raises(ValueError, match=message):
            function.export_library(path)
    with pytest.raises(ValueError, match=r"ends in \.so"):
        fast.export_library(tmp_path / "library")
    assert not list(tmp_path.iterdir())


# It calls a library's `main` on two tensors of four axes, from its input to its output.
UNDER_QEMU = """
#include <stdio.h>
void TVMFFIErrorSetRaisedFromCStr(const char* kind, const char* message) { fputs(message, stderr); }
int TVMFFIStringFromByteArray(void* text, void* result) { return -1; }
int main(int count, char** words) {
  enum { LENGTH = 8 * 12 * 12, FLOAT32 = 0x12002 };
  static float x[LENGTH], y[LENGTH];
  int64_t shape[] = {1, 8, 12, 12};
  Tensor input = {x, 1, 0, 4, FLOAT32, shape}, output = {y, 1, 0, 4, FLOAT32, shape};
  Value values[] = {{TENSOR, (int64_t)&input}, {TENSOR, (int64_t)&output}}, result = {0};
  fread(x, sizeof x, 1, stdin);
  int status = load(words[1], 2)(0, values, 2, &result);
  fwrite(y, sizeof y, 1, stdout);
  return status;
}
"""


def emulated(folder, compiler, emulator, x):
    host = Path(tl.__file__).with_name("bundles") / "host.c"
    (folder / "main.c").write_text(host.read_text() + UNDER_QEMU)
    subprocess.run([compiler, "-w", "-fopenmp", "-rdynamic", "main.c"], cwd=folder, check=True)
    command = [*emulator, "a.out", "./conv.so"]
    return subprocess.run(command, input=x.numpy().tobytes(), cwd=folder, capture_output=True)


@pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-gcc")),
    reason="needs qemu-user and gcc-aarch64-linux-gnu",
)
def test_a_library_for_a_board_is_right_under_qemu(tmp_path):
    module, x = nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect"), torch.randn(1, 8, 12, 12)
    board = cpus.generic_target("a board", "neon", 2)
    built(module, x, hardware=board, **WINOGRAD).export_library(tmp_path / "conv.so")
    emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    for corner in (1, torch.nan):
        x[0, 0, 0, 0] = corner
        process = emulated(tmp_path, "aarch64-linux-gnu-gcc", emulator, x)
        assert process.returncode == 0, process.stderr
        result = torch.frombuffer(bytearray(process.stdout), dtype=x.dtype)
        assert_matches(result.view(x.shape), module(x))


@pytest.mark.skipif(
    not (shutil.which("qemu-x86_64") and "sse" in cpus.supported_isas()),
    reason="needs qemu-user on x86",
)
def test_a_cpu_without_the_instructions_gets_an_error(tmp_path):
    module, x = nn.Conv2d(8, 8, 1), torch.randn(1, 8, 12, 12)
    built(module, x, hardware=cpus.generic_target("a PC", "avx2", 2)).export_library(
        tmp_path / "conv.so"
    )
    process = emulated(tmp_path, "cc", ["qemu-x86_64", "-cpu", "Nehalem"], x)
    assert b"needs avx2, which this CPU lacks" in process.stderr
