"""The function that a user leaves with gives PyTorch's answer, or an error that says why not."""

import copy
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch
from conftest import assert_matches, new_search
from faults import OPERATOR, FaultyCPU, InOrder
from torch import nn

import tunerlab as tl
from tunerlab.core.dispatch import Choice
from tunerlab.deploy import contest, operators
from tunerlab.deploy.layer_recipe import LayerRecipe
from tunerlab.frontend import reading
from tunerlab.operators.activations import ACTIVATIONS
from tunerlab.runtime.compiled_operator import CompiledOperator
from tunerlab.search.state import choices

SHAPE = (2, 8, 13, 13)


def compiled(workload, x=None, fallback=False, weights=None, **restriction):
    """The best predicted kernel, without a session."""
    job = reading.read(workload, None if x is None else (x,))
    search = new_search(tl.CPU().space(job.operator))
    search.choices = choices(search.space, restriction)
    best = [Choice(list(search.ask(1)), [0])]
    layer, module = (job.with_weights(weights) if weights else job).snapshot()
    executable = operators.for_layer(layer, module, search.space, best, fallback)
    return CompiledOperator(module, executable, LayerRecipe())


def normed(norm):
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    return norm


@pytest.fixture(scope="module", params=["direct", "winograd"])
def pair(request):
    layer = nn.Sequential(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU()).requires_grad_(False)
    return layer, compiled(layer, torch.zeros(SHAPE), algorithm=request.param)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(20, 7), (20,)),
        (nn.Sequential(nn.Linear(20, 7, bias=False), nn.Dropout(), nn.GELU()), (2, 3, 20)),
        (nn.Sequential(nn.Linear(20, 7), normed(nn.BatchNorm1d(7))), (3, 20)),
        (nn.Linear(20, 7).double(), (3, 20)),
        (nn.Conv2d(4, 6, (2, 4), padding="same", dilation=(3, 1)), (1, 4, 9, 10)),
        (nn.Conv2d(4, 6, 3, (2, 1), (0, 2), groups=2, bias=False), (4, 9, 10)),
        (nn.Conv2d(4, 6, 3, padding=(1, 2), padding_mode="reflect"), (1, 4, 9, 10)),
        (nn.Conv1d(4, 6, 5, 2, 2, padding_mode="circular"), (3, 4, 30)),
        (
            nn.Sequential(nn.Conv2d(4, 6, 3), normed(nn.BatchNorm2d(6, eps=0.3)), nn.SiLU()),
            (1, 4, 9, 9),
        ),
    ],
    ids=str,
)
def test_layers_with_their_options(layer, shape):
    x = torch.randn(shape, dtype=next(layer.parameters()).dtype)
    fast = compiled(layer.eval(), x)
    assert_matches(fast(x), layer(x))
    assert_matches(fast.reference(x), layer(x))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_over_their_whole_range(name):
    size = torch.logspace(-8, 4, 400)
    x = torch.cat([size, -size, torch.tensor([0, 1e30, -1e30, torch.nan])])[:, None]
    operator = tl.ops.dense(len(x), 8, 1, activation=name)
    fast = compiled(operator, weights={"weight": torch.ones(8, 1)})
    expected = getattr(nn.functional, name)(x.double()).expand(-1, 8).float()
    atol = 0 if name == "tanh" else 1e-6
    torch.testing.assert_close(fast(x), expected, rtol=1e-5, atol=atol, equal_nan=True)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.mT,
        lambda x: torch.cat([torch.zeros(1), x.flatten()])[1:].view(SHAPE),
        lambda x: x[:1].expand(SHAPE),
        lambda x: x * 1e30,
    ],
    ids=["channels last", "transposed", "unaligned", "expanded", "huge"],
)
def test_inputs_in_any_arrangement(pair, arrange):
    layer, fast = pair
    x = arrange(torch.randn(SHAPE))
    assert_matches(fast(x), layer(x))


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_nan_and_infinity_appear_just_where_pytorch_gives_them(pair, value):
    layer, fast = pair
    for place in [(0, 0, 0, 0), (1, 3, 5, 6), (1, 7, 12, 12)]:
        x = torch.randn(SHAPE)
        x[place] = value
        assert_matches(fast(x), layer(x))


def test_a_wrong_call_names_its_cause(pair):
    layer, fast = pair
    x = torch.randn(SHAPE)
    for arguments, message in [
        ((x[:1],), r"shape \(1, 8, 13, 13\)"),
        ((x.double(),), "dtype torch.float64"),
        ((x.numpy(),), "ndarray"),
        ((x, x), "got 2 inputs"),
        ((x.to("meta"),), "on meta"),
        ((x.clone().requires_grad_(),), "requires grad"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            fast(*arguments)
    with torch.no_grad():
        assert_matches(fast(input=x.clone().requires_grad_()), layer(x))


def test_threads_each_get_their_own_fresh_answer(pair):
    layer, fast = pair
    inputs = [torch.randn(SHAPE) for _ in range(64)]
    with ThreadPoolExecutor(4) as threads:
        outputs = list(threads.map(fast, inputs))
    for x, output in zip(inputs, outputs, strict=True):
        assert_matches(output, layer(x))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_call_after_a_fork(pair):
    _, fast = pair
    x = torch.randn(SHAPE)
    expected = fast(x).numpy()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(int((fast(x).numpy() != expected).any())), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_it_takes_the_layers_place_in_a_model_that_can_be_copied(pair):
    layer, fast = pair
    model, x = nn.Sequential(layer, nn.Flatten()), torch.randn(SHAPE)
    expected = model(x)
    model[0] = fast
    assert_matches(copy.deepcopy(model.eval())(x), expected)


def test_the_weights_are_a_snapshot():
    layer, x = nn.Linear(16, 16), torch.randn(4, 16)
    fast, expected = compiled(layer, x), layer(x)
    layer.weight.data.zero_()
    assert_matches(fast(x), expected)
    assert_matches(fast.reference(x), expected)


def test_a_saved_function_runs_in_a_new_process(pair, tmp_path):
    layer, fast = pair
    fast.save(tmp_path / "conv")
    x = torch.randn(SHAPE)
    safetensors.torch.save_file({"x": x, "y": layer(x)}, tmp_path / "data")
    script = """
import sys, safetensors.torch, torch, tunerlab as tl
data, fast = safetensors.torch.load_file("data"), tl.load("conv")
torch.testing.assert_close(fast(data["x"]), data["y"], rtol=0, atol=1e-4)
assert fast.config and not {"xgboost", "plotly", "IPython"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_file_that_cannot_run_is_refused(pair, tmp_path):
    path, isa = tmp_path / "conv", tl.CPU().hardware.isa
    pair[1].save(path)
    with safetensors.safe_open(path, "pt") as file:
        about, tensors = file.metadata()["tunerlab"], safetensors.torch.load(path.read_bytes())
    other = "avx2" if isa == "neon" else "neon"
    for old, new, message in [
        (isa, other, f"needs {other}"),
        ('"format": 3', '"format": 9', "format 9"),
    ]:
        safetensors.torch.save_file(tensors, path, {"tunerlab": about.replace(old, new)})
        with pytest.raises(ValueError, match=message):
            tl.load(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="not a whole file"):
        tl.load(path)


def test_a_kernel_slower_than_pytorch_is_not_handed_back(tmp_path, monkeypatch):
    monkeypatch.setattr(contest, "run", lambda *_: contest.Outcome(2e-3, 1e-3, True, True))
    fast = compiled(tl.ops.dense(128, 256, 256), fallback=True)
    assert fast.config is None
    assert "runs in PyTorch, because the best kernel took 2 ms" in fast.report
    assert list(fast.coverage["runs_in"]) == ["pytorch"]
    fast.save(tmp_path / "dense")
    x = torch.randn(128, 256)
    assert_matches(tl.load(tmp_path / "dense")(x), x @ fast.weights["weight"].T)


@pytest.mark.parametrize("value", [0.0, 1e38, torch.nan])
def test_a_degenerate_example_does_not_let_a_wrong_kernel_pass(start, value):
    example = (torch.full((840, 64), value),)
    session = start(OPERATOR, example, device=FaultyCPU(), strategy=InOrder([1, 4]))
    session.wait()
    assert list(session.trials["status"]) == ["ok", "wrong_result"]


def test_an_operator_is_compiled_with_its_own_weights(start):
    session = start(tl.ops.dense(4, 24, 16, bias=True), trials=3)
    session.wait()
    assert set(session.trials["status"]) == {"ok"}
    x, weight, bias = torch.randn(4, 16), torch.randn(24, 16), torch.randn(24)
    assert_matches(
        session.compile(fallback=False, weight=weight, bias=bias)(x), x @ weight.T + bias
    )
    with pytest.raises(ValueError, match=r"shape \(16, 24\)"):
        session.compile(weight=weight.T, bias=bias)
    with pytest.raises(ValueError, match="has the weights"):
        session.compile(weight=weight)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def hooked():
    layer = nn.Linear(8, 8)
    layer.register_forward_hook(lambda module, inputs, output: -output)
    return layer


@pytest.mark.parametrize(
    ("module", "x"),
    [
        (Doubled(8, 8), torch.randn(2, 8)),
        (hooked(), torch.randn(2, 8)),
        (nn.Linear(8, 8).bfloat16(), torch.randn(2, 8).bfloat16()),
        (nn.Embedding(9, 4), torch.tensor([1, 5])),
        (nn.MaxPool2d(2, ceil_mode=True), torch.randn(1, 2, 5, 5)),
        (nn.Sequential(nn.Linear(8, 8), nn.GELU("tanh")), torch.randn(2, 8)),
    ],
    ids=["subclass", "hook", "bfloat16", "integers", "pool", "unfused"],
)
def test_what_is_not_a_plain_layer_is_traced_and_keeps_its_own_behaviour(module, x):
    fast = tl.tune(module, (x,), strategy="ftuner_unmeasured").compile()
    torch.testing.assert_close(fast(x), module(x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tl.start(nn.Linear(8, 8)), "example_inputs"),
        (lambda: tl.start(nn.Linear(8, 8), (torch.ones(2, 9),)), "takes 8 features"),
        (lambda: tl.start(nn.Conv2d(3, 8, 3), (torch.ones(1, 4, 9, 9),)), "3 channels"),
        (
            lambda: tl.start(nn.Sequential(nn.Linear(8, 8), nn.Dropout()), (torch.ones(8),)),
            "training",
        ),
        (lambda: tl.start("dense"), "cannot tune a str"),
        (lambda: tl.ops.dense(0, 8, 8), "m=0"),
        (lambda: tl.ops.dense(1 << 20, 8, 1 << 20), "over the limit"),
        (lambda: tl.ops.dense(8, 8, 8, activation="swish"), "activation='swish'"),
        (lambda: tl.ops.conv2d((1, 4, 2, 2), 8, 5), "empty tensor"),
        (lambda: tl.ops.conv2d((1, 4, 9, 9), 8, 3, groups=3), "groups=3"),
        (lambda: tl.CPU(threads=4096), "threads=4096"),
        (lambda: tl.CPU(isa="mmx"), "isa='mmx'"),
    ],
)
def test_bad_workloads_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
