"""The contract of a tuned function as an `nn.Module`, for a layer, a model and a fall-back."""

import copy
import io
import os
import pickle
import signal
import sys
import warnings

import pytest
import torch
from conftest import assert_matches
from modules import Lambda, compiled, places, ready, session_for
from torch import nn
from torch.nn.utils import prune

import tunerlab as tl

pytestmark = pytest.mark.usefixtures("no_grad")
SHAPE = (2, 8, 40, 40)


def make(kind):
    layer = [nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.ReLU()]
    branch = Lambda(lambda x: x if x.sum() > 0 else -x)
    rest = {"layer": [], "model": [nn.Conv2d(8, 8, 1)], "untraceable": [branch]}[kind]
    return ready(nn.Sequential(*layer, *rest))


@pytest.fixture(scope="module", params=["layer", "model", "untraceable"])
def template(request):
    model = make(request.param)
    with warnings.catch_warnings(action="ignore"):
        session = session_for(model, (torch.randn(SHAPE),))
    return request.param, model, session.compile(fallback=request.param == "untraceable")


@pytest.fixture
def tuned(template):
    kind, model, fast = template
    return kind, copy.deepcopy(model), copy.deepcopy(fast)


def assert_stands_for(fast, model, kind):
    x = torch.randn(SHAPE)
    assert_matches(fast(x), model(x))
    assert ("pytorch" if kind == "untraceable" else "tvm") in places(fast, x)


@pytest.mark.parametrize("assign", [False, True])
def test_a_checkpoint_has_the_modules_own_keys_and_loading_one_repacks(tuned, assign):
    kind, model, fast = tuned
    parent, other = nn.Sequential(fast), nn.Sequential(make(kind))
    torch.testing.assert_close(parent.state_dict(), nn.Sequential(model).state_dict())
    parent.load_state_dict(other.state_dict(), assign=assign)
    assert_stands_for(parent, other, kind)
    torch.testing.assert_close(parent.state_dict(), other.state_dict())
    with pytest.raises(RuntimeError, match=r'Missing key.*"0\.0\.weight"'):
        parent.load_state_dict({})
    with pytest.raises(RuntimeError, match="size mismatch"):
        parent.load_state_dict(other.state_dict() | {"0.0.bias": torch.ones(3)})


@pytest.mark.parametrize(
    "edit",
    [
        lambda m: next(m.parameters()).mul_(2),
        lambda m: next(m.parameters()).data[3, 5].fill_(9),
        lambda m: setattr(next(m.parameters()), "data", torch.ones(8, 8, 1, 1)),
        lambda m: setattr(w := next(m.parameters()), "data", w.data.transpose(0, 1)),
        lambda m: m.state_dict()["1.running_mean"].add_(1),
        lambda m: m.state_dict()["0.weight"].numpy().fill(0.5),
    ],
    ids=["in place", "one element", "new data", "transposed", "a buffer", "from NumPy"],
)
def test_no_edit_of_its_weights_leaves_a_stale_result(tuned, edit):
    kind, model, fast = tuned
    for _ in range(2):
        edit(model)
        edit(fast)
        assert_stands_for(fast, model, kind)


def test_copies_are_independent_and_whole(tuned):
    kind, model, fast = tuned
    torch.save(fast, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    copies = [copy.copy(fast), copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)), loaded]
    fast.load_state_dict(make(kind).state_dict())
    for twin in copies:
        assert_stands_for(twin, model, kind)
        torch.testing.assert_close(twin.state_dict(), model.state_dict())


def test_hooks_run(tuned):
    kind, model, fast = tuned
    for module in (model, fast):
        module.register_forward_pre_hook(lambda _, args: args[0] * 2)
        module.register_forward_hook(lambda _, args, output: output + 1)
    assert_stands_for(fast, model, kind)
    assert_stands_for(copy.deepcopy(fast), model, kind)


def test_another_dtype_runs_in_pytorch_and_says_so(tuned):
    kind, model, fast = tuned
    assert_stands_for(fast.to("cpu", torch.float32), model, kind)
    with warnings.catch_warnings(record=True, action="always") as said:
        fast.to(torch.float64)
    assert ["runs in PyTorch" in str(w.message) for w in said] == [True] * (kind != "untraceable")
    x = torch.randn(SHAPE, dtype=torch.float64)
    torch.testing.assert_close(fast(x), model.double()(x))
    assert set(fast.coverage["runs_in"]) == {"pytorch"}
    assert_stands_for(fast.float(), model.float(), kind)


def test_it_takes_no_part_in_the_training_of_a_model_that_holds_it(tuned):
    kind, model, fast = tuned
    with pytest.warns(UserWarning, match="stay in eval mode"):
        nn.Sequential(fast).train()
    assert not fast.training
    assert_stands_for(fast, model, kind)


def test_changes_to_its_submodules_are_followed(tuned):
    kind, model, fast = tuned
    x, seen = torch.randn(SHAPE), []
    for module in (model, fast):
        module.get_submodule("1").eps = 0.5
    assert_stands_for(fast, model, kind)
    hook = fast.get_submodule("0").register_forward_hook(lambda *args: seen.append(args))
    assert_matches(fast(x), model(x))
    assert len(seen) == 1
    hook.remove()
    fast.add_module("2", nn.Tanh())
    model[2] = nn.Tanh()
    assert_matches(fast(x), model(x))


def test_a_parent_can_be_exported_and_called_with_other_weights(tuned):
    kind, model, fast = tuned
    parent, other, x = nn.Sequential(fast), nn.Sequential(make(kind)), torch.randn(SHAPE)
    assert_matches(torch.func.functional_call(parent, other.state_dict(), x), other(x))
    assert_stands_for(parent, model, kind)
    if kind != "untraceable":
        assert_matches(torch.export.export(parent, (x,)).module()(x), model(x))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_tied_weight_stays_tied_in_a_copy(duplicate):
    x, table = torch.randn(4, 8), nn.Embedding(8, 8)
    fast = compiled(nn.Linear(8, 8, bias=False), (x,))
    fast.weight = table.weight
    table, fast = duplicate(nn.ModuleList([table, fast]))
    table.weight.neg_()
    assert_matches(fast(x), x @ table.weight.T)
    with pytest.raises(TypeError, match="before tuning"):
        prune.l1_unstructured(fast, "weight", 0.5)


def test_parameters_that_ask_for_gradients_get_them(tuned):
    _, model, fast = tuned
    x = torch.randn(SHAPE)
    with torch.enable_grad():
        for module in (model, fast):
            module.requires_grad_()(x).sum().backward()
    torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (fast, model)))


@pytest.mark.filterwarnings("ignore")
def test_tracers_and_transforms_see_the_whole_function(tuned):
    kind, model, fast = tuned
    x, y = torch.rand(SHAPE), torch.rand(SHAPE)
    if hasattr(torch.jit, "trace"):  # PyTorch 2.16 has none
        assert_matches(torch.jit.trace(lambda x: fast(x), x)(y), model(y))
    assert_matches(torch.func.jvp(fast, (x,), (y,))[1], torch.func.jvp(model, (x,), (y,))[1])
    torch.compiler.reset()
    assert_stands_for(torch.compile(nn.Sequential(fast), backend="eager"), model, kind)


@pytest.mark.filterwarnings("ignore:.*left to")
def test_a_model_that_holds_a_tuned_module_can_be_tuned(tuned):
    kind, model, fast = tuned
    whole = session_for(nn.Sequential(fast, nn.Softmax(-1)).eval(), (torch.randn(SHAPE),))
    fast = whole.compile(fallback=kind == "untraceable")
    assert_stands_for(fast, nn.Sequential(model, nn.Softmax(-1)), kind)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_call_after_a_fork_whatever_pytorch_must_do_for_it(tuned):
    fast, x = tuned[2], torch.randn(2, 8, 40, 40).mT
    expected = fast(x).numpy()
    torch.ones(1 << 20).add(1)  # so that OpenMP's threads exist before the fork
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(int((fast(x).numpy() != expected).any()))
    assert os.waitpid(child, 0)[1] == 0


def test_a_layers_tensors_are_its_attributes():
    layer, x = nn.Linear(8, 8, bias=False), torch.randn(4, 8)
    fast = compiled(layer, (x,))
    assert fast.bias is None
    fast.weight = layer.weight = nn.Parameter(torch.randn(8, 8), requires_grad=False)
    assert_matches(fast(x), layer(x))
    fast.weights["weight"].neg_()
    assert_matches(fast(x), x @ fast.weight.T)
    assert places(fast, x) == {"tvm"}


def test_a_loaded_model_has_a_checkpoint_and_refuses_what_it_cannot_take(tmp_path):
    models, x = [make("model"), make("model")], torch.randn(SHAPE)
    for i, model in enumerate(models):
        compiled(model, (x,)).save(tmp_path / str(i))
    first, second = (tl.load(tmp_path / str(i)) for i in range(2))
    twin = copy.deepcopy(first)
    first.load_state_dict(second.state_dict())
    assert_stands_for(first, models[1], "model")
    assert_stands_for(twin, models[0], "model")
    with pytest.raises(RuntimeError, match="packed for its kernels"):
        first.load_state_dict(models[0].state_dict())
    with pytest.raises(TypeError, match="cannot be converted"):
        first.double()
    with pytest.warns(UserWarning, match="has only its kernels"):
        whole = session_for(nn.Sequential(twin, nn.Tanh()), (x,)).compile()
    assert_stands_for(whole, nn.Sequential(models[0], nn.Tanh()), "model")


class Picky(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.limit = nn.Linear(16, 16), nn.Linear(16, 16), 1

    def forward(self, x):
        if self.limit < 0:
            raise ValueError
        return self.second(self.first(x))


@pytest.mark.usefixtures("no_grad")
def test_an_error_with_no_message_leaves_no_stale_kernels():
    x = torch.randn(4, 16)
    model = nn.Sequential(Picky()).eval()
    fast = tl.tune(model, (x,), trials=2, history=False).compile(fallback=False)
    picky = fast.get_submodule("0")
    picky.limit = -1
    picky.first.weight.mul_(2)
    with pytest.raises(ValueError, match=r"^$"):
        fast(x)
    assert fast.executable is None
    picky.limit = 1
    picky.first.weight.div_(2)
    assert_matches(fast(x), model(x))
    assert "tvm" in set(fast.coverage["runs_in"])
