"""`torch.compile(..., backend="tunerlab")`."""

import gc
import weakref

import pytest
import safetensors.torch
import torch
import transformers
from conftest import assert_matches
from modules import Lambda, places, ready, through_dynamo
from torch import nn

import tunerlab as tl

pytestmark = pytest.mark.usefixtures("no_grad")


def test_each_graph_is_tuned_for_every_batch():
    def forward(first, second, x):
        y = first(x).relu()
        return second(y) if y.sum() > 0 else y

    model = ready(Lambda(forward, nn.Conv2d(3, 24, 3), nn.Conv2d(24, 8, 1)))
    fast = through_dynamo(model)
    for batch in (2, 3, 5, 1):
        x = torch.randn(batch, 3, 20, 20)
        assert_matches(fast(x), model(x))
        layers = tl.coverage(fast, x).query("runs_in == 'tvm'")["layer"]
        assert layers.str.contains("conv2d").sum() >= 2


def step(model, x, **options):
    with torch.enable_grad():
        model(x).square().sum().backward()
    torch.optim.AdamW(model.parameters(), 0.1, **options).step()


def train(model, x):
    model.train()(x * 5 - 4)
    model.eval()


def in_inference_mode(model, _):
    with torch.inference_mode():
        model.load_state_dict({k: v * 2 for k, v in model.state_dict().items()})


@pytest.mark.parametrize(
    "change",
    [
        step,
        lambda model, x: step(model, x, fused=True),
        train,
        in_inference_mode,
        lambda model, _: model[0].weight.data[123, 45].add_(9),
        lambda model, _: setattr(model[0].weight, "data", torch.randn(400, 300)),
        lambda model, _: setattr(model[0], "weight", nn.Parameter(torch.randn(400, 300))),
        lambda model, _: model[0].weight.detach().numpy()[7].fill(torch.rand(()).item()),
    ],
    ids=["step", "fused", "training", "inference mode", "element", "data", "replaced", "NumPy"],
)
def test_no_change_of_the_weights_leaves_a_stale_result(change):
    model, x = nn.Sequential(nn.Linear(300, 400), nn.BatchNorm1d(400)).eval(), torch.randn(8, 300)
    first, second = through_dynamo(model), through_dynamo(lambda x: -model(x), seed=1)
    for _ in range(3):
        assert_matches(first(x), model(x))
        assert_matches(second(x), -model(x))
        assert places(first, x) == {"tvm"}
        change(model, x)


@pytest.mark.parametrize("place", [(123, slice(None)), (slice(None), 45)], ids=["row", "column"])
def test_weights_in_a_mapped_file_are_followed_too(place, tmp_path):
    model, x = nn.Sequential(nn.Linear(300, 400)), torch.randn(8, 300)
    safetensors.torch.save_file(model.state_dict(), tmp_path / "weights")
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "weights"), assign=True)
    fast = through_dynamo(model)
    fast(x)
    model[0].weight.data[place] = 0
    assert_matches(fast(x), model(x))
    assert places(fast, x) == {"tvm"}


def test_weights_that_never_rest_run_in_pytorch_until_they_do():
    layer, x = nn.Sequential(nn.Linear(8, 8)), torch.randn(4, 8)
    fast, seen = through_dynamo(layer), []
    for _ in range(12):
        layer[0].bias.data += 1
        seen.append(places(lambda: assert_matches(fast(x), layer(x))))
    assert (seen[0], seen[-1], places(fast, x)) == ({"tvm"}, {"pytorch"}, {"tvm"})


def test_a_dropped_model_is_not_kept_alive():
    model = nn.Sequential(nn.Linear(8, 8))
    through_dynamo(model)(torch.randn(4, 8))
    storage = weakref.ref(model[0].weight.untyped_storage())
    del model
    torch.compiler.reset()
    gc.collect()
    assert storage() is None


def test_generate_gives_the_models_own_tokens():
    size = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "vocab_size": 99}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=1, **size))
    prompt, options = torch.randint(3, 99, (1, 7)), {"max_new_tokens": 4, "min_new_tokens": 4}
    expected = model.eval().generate(prompt, do_sample=False, **options)
    model.forward = through_dynamo(model.forward)
    assert torch.equal(model.generate(prompt, do_sample=False, **options), expected)
    assert "tvm" in places(model.generate, prompt, do_sample=False, **options)


@pytest.mark.parametrize(
    ("middle", "context", "why"),
    [
        (nn.Dropout(), torch.no_grad, "random numbers"),
        (nn.BatchNorm1d(8), torch.no_grad, "buffers"),
        (
            nn.Sequential(nn.Unflatten(1, (2, 4)), nn.InstanceNorm1d(2, track_running_stats=True)),
            torch.no_grad,
            "buffers",
        ),
        (nn.ReLU(), lambda: torch.autocast("cpu"), "autocast"),
    ],
)
def test_what_it_cannot_take_runs_in_pytorch_and_is_named(middle, context, why):
    model, x = nn.Sequential(nn.Linear(8, 8), middle), torch.randn(4, 8)
    fast, results = through_dynamo(model), []
    with context():
        for function in (fast, model):
            torch.manual_seed(0)
            results.append(function(x))
        assert why in tl.coverage(fast, x)["reason"][0]
    torch.testing.assert_close(*results)


def test_a_bad_option_is_an_error_and_a_backward_pass_too():
    model, x = nn.Sequential(nn.Linear(8, 8)), torch.randn(4, 8)
    with pytest.raises(ValueError, match="seconds=-1"):
        through_dynamo(model, seconds=-1)(x)
    with torch.enable_grad():
        with pytest.raises(RuntimeError, match="no backward pass"):
            through_dynamo(model)(x).sum().backward()
        assert not through_dynamo(lambda x: model(x).detach())(x).requires_grad


def test_a_buffer_can_still_be_resized():
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)).eval()
    through_dynamo(model)(torch.randn(4, 8))
    assert model[1].running_mean.resize_(99).fill_(1).sum() == 99


def test_results_have_the_strides_that_the_code_after_them_expects():
    model, x = (
        nn.Conv2d(8, 8, 1),
        torch.randn(2, 8, 5, 5).contiguous(memory_format=torch.channels_last),
    )
    fast = through_dynamo(lambda x: model(x))
    assert fast(x).stride() == model(x).stride()
    assert places(fast, x) == {"tvm"}
