"""Whole models: PyTorch's answer from our kernels, or from PyTorch with a report that says so."""

import copy
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch
import transformers
from conftest import assert_matches
from modules import Lambda, compiled, ready
from torch import nn
from torch.export import Dim
from torch.nn import functional

import tunerlab as tl
from tunerlab.deploy import contest
from tunerlab.runtime.graph.steps import KernelCall, TorchCall

pytestmark = pytest.mark.usefixtures("no_grad")


def steps(fast):
    graph_steps = fast.executable.graph.steps
    return [s.target if isinstance(s, TorchCall) else s.operator.kind for s in graph_steps]


def residual(channels):
    body = nn.Sequential(
        nn.Conv2d(channels, channels, 3, padding=1), nn.BatchNorm2d(channels, eps=0.3)
    )
    return Lambda(lambda body, x: body(x).add_(x).relu_(), body)


def small_resnet():
    stem = nn.Conv2d(3, 24, 5, 2, 2, bias=False), nn.BatchNorm2d(24), nn.ReLU(inplace=True)
    mobile = nn.Conv2d(24, 40, 1), nn.ReLU6(), nn.Conv2d(40, 40, 3, 2, 1, groups=40), nn.Hardswish()
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(40, 10)
    return ready(
        nn.Sequential(*stem, nn.MaxPool2d(3, 2, 1), residual(24), residual(24), *mobile, *head)
    )


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A real session, with Winograd for the residual blocks."""
    model, path = small_resnet(), tmp_path_factory.mktemp("model") / "run"
    options = {"trials": 20, "path": path, "seed": 0, "restrict": {"algorithm": "winograd"}}
    session = tl.tune(model, (torch.zeros(2, 3, 45, 45),), **options)
    return model, session, session.compile(fallback=False)


def test_a_model_becomes_fused_kernels_in_one_layout(tuned):
    model, session, fast = tuned
    x = torch.randn(2, 3, 45, 45)
    assert_matches(fast(x), model(x))
    kernels = ["Conv2d", "Pool", "Conv2d", "Conv2d", "Dense", "Conv2d", "Reduction", "Dense"]
    assert steps(fast) == ["packed", "Elementwise", *kernels]
    assert "Left to PyTorch" not in fast.report
    assert list(fast.coverage["runs_in"]) == ["tvm"] * (1 + len(kernels))
    tasks = session.tasks
    assert list(tasks["count"]) == [1, 2, 1, 1, 1]
    assert tasks["trials"].sum() == len(session.trials) == 20
    assert tasks["trials"].min() > 0
    assert set(session.trials["status"]) == {"ok"}
    assert set(session.task(1).trials["task"]) == {tasks["task"][1]}
    assert "5 of 5 tasks are tuned" in str(session)


def test_a_steady_timing_is_kept_with_the_time_of_each_layer(tuned, monkeypatch):
    session = tuned[1]
    monkeypatch.setattr(contest, "run", lambda *_: contest.Outcome(1.0, 2.0, True, True))
    assert "2.00 times as fast" in session.compile().report
    profile = session.journal.contents.latest("profile")
    assert {"0", "4.parts.0.0", "13"} <= {row["layer"] for row in profile["layers"]}
    assert sum(len(place["layers"]) for place in profile["places"]) == 9
    assert all(row["before_s"] > 0 for row in profile["layers"] if row["kernel"])


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_nan_appears_just_where_pytorch_gives_it(value):
    model = nn.Sequential(nn.Conv2d(8, 16, 1), nn.ReLU(), nn.MaxPool2d(2), residual(16), nn.Tanh())
    session = tl.tune(ready(model), (torch.zeros(1, 8, 24, 24),), strategy="ftuner_unmeasured")
    session.task(1).restrict(algorithm="winograd")
    fast = session.compile(fallback=False)
    assert any(
        code.is_winograd
        for kernels in fast.executable.kernel_sets.values()
        for code in kernels.codes
    )
    for place in [(0, 0, 0, 0), (0, 3, 11, 12), (0, 7, 23, 23)]:
        x = torch.randn(1, 8, 24, 24)
        x[place] = value
        assert model(x).isnan().any()
        assert_matches(fast(x), model(x))


_FORK = """
import multiprocessing, sys, torch, tunerlab as tl
fast, x = tl.load(sys.argv[1]), torch.randn(2, 3, 45, 45)
expected = fast(x).numpy()
child = multiprocessing.get_context("fork").Process(
    target=lambda: sys.exit(int((fast(x).numpy() != expected).any()))
)
child.start()
child.join()
sys.exit(child.exitcode)
"""


def test_each_call_has_its_own_answer_in_threads_copies_and_forks(tuned, tmp_path):
    model, _, fast = tuned
    inputs = [
        torch.randn(2, 3, 45, 45).contiguous(memory_format=torch.channels_last) for _ in range(24)
    ]
    with ThreadPoolExecutor(4) as threads:
        outputs = list(threads.map(fast, inputs))
    for x, output in zip(inputs, outputs, strict=True):
        assert_matches(output, model(x))
    with torch.inference_mode(), torch.autocast("cpu"):
        assert torch.equal(copy.deepcopy(fast)(input=inputs[0]), outputs[0])
    if sys.platform == "linux":  # in a new process, as other tests' libraries do not survive a fork
        fast.save(tmp_path / "fast")
        subprocess.run([sys.executable, "-c", _FORK, tmp_path / "fast"], check=True, timeout=120)


def test_a_wrong_call_names_its_cause(tuned):
    fast, x = tuned[2], torch.randn(2, 3, 45, 45)
    for args, keywords, message in [
        ((x[:1],), {}, r"shape \(1, 3, 45, 45\)"),
        ((x.double(),), {}, "dtype torch.float64"),
        ((x, x), {}, "got 2 inputs"),
        ((x,), {"mask": x}, "got the arguments"),
        ((x.clone().requires_grad_(),), {}, "requires grad"),
    ]:
        with torch.enable_grad(), pytest.raises((TypeError, ValueError), match=message):
            fast(*args, **keywords)


def test_a_stored_session_compiles_with_the_model_passed_again(tuned):
    model, session, _ = tuned
    folder, x = session.journal.folder, torch.randn(2, 3, 45, 45)
    assert tl.open(folder).tasks.equals(session.tasks)
    assert len(tl.read_logs(folder).tasks) == 5
    with pytest.raises(ValueError, match="pass it again"):
        tl.open(folder).compile()
    with pytest.raises(ValueError, match="another workload"):
        tl.open(folder, model[:-1])
    retrained = copy.deepcopy(model)
    again = tl.open(folder, retrained)
    retrained[0].weight.mul_(2)
    fast, expected = again.compile(fallback=False), retrained(x)
    for weight in retrained.state_dict().values():
        weight.zero_()
    assert_matches(fast(x), expected)


def test_a_later_session_starts_from_the_winners_and_names_what_it_did_not_tune(tuned, start):
    model, session, _ = tuned
    later = start(model, (torch.zeros(2, 3, 45, 45),), trials=1, tasks=["4.*"])
    later.wait()
    assert list(later.tasks["weight"]) == [0, 1, 0, 0, 0]
    assert list(later.trials["config"]) == [session.task(1).summary().config]
    fast, x = later.compile(fallback=False), torch.randn(2, 3, 45, 45)
    assert_matches(fast(x), model(x))
    untuned = fast.report.partition("Not tuned")[2]
    assert [name in untuned for name in later.tasks["task"]] == [True, False, True, True, True]
    with pytest.raises(ValueError, match="no task or layer matches 'nothing'"):
        later.weigh({"nothing": 1})
    with pytest.raises(ValueError, match="has 5 tasks"):
        later.restrict(tile_m=4)


def test_the_budget_goes_where_the_time_is(start, monkeypatch):
    monkeypatch.setattr("tunerlab.measure.worker_pool._MAX_LOADED", 1)  # each task is loaded afresh
    model = nn.Sequential(
        nn.Linear(512, 512), nn.Linear(512, 512), nn.Linear(512, 8), nn.Linear(8, 8)
    )
    session = start(model, (torch.randn(96, 512),), trials=36, history=False)
    session.wait()
    heavy, *light = session.tasks["trials"]
    assert heavy > 2 * max(light) > 0


def test_an_exported_file_is_tuned_from_a_shell_and_runs_in_a_bare_process(tmp_path):
    model = ready(
        nn.Sequential(nn.Linear(32, 64), nn.GELU("tanh"), nn.LayerNorm(64), nn.Softmax(-1))
    )
    shapes = ({0: Dim("batch", max=9)},)
    torch.export.save(
        torch.export.export(model, (torch.randn(4, 32),), dynamic_shapes=shapes), tmp_path / "m.pt2"
    )
    x = torch.randn(9, 32)
    safetensors.torch.save_file({"x": x, "y": model(x)}, tmp_path / "data")
    command = [sys.executable, "-m", "tunerlab", "tune", "m.pt2", "--trials", "2", "--save", "fast"]
    process = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert "1 of 1 tasks are tuned" in process.stdout
    assert_matches(tl.load(tmp_path / "fast")(x), model(x))
    fast = compiled(tmp_path / "m.pt2", None)
    assert_matches(fast(x), model(x))
    assert set(fast.coverage["runs_in"]) == {"tvm"}
    fast.save(tmp_path / "fast")  # the command's may have fallen back, being so small
    script = """
import sys, safetensors.torch, torch, tunerlab as tl
data, fast = safetensors.torch.load_file("data"), tl.load("fast")
for rows in (1, 5, 9):
    torch.testing.assert_close(fast(data["x"][:rows]), data["y"][:rows])
assert not {"xgboost", "plotly", "IPython", "ipywidgets"} & set(sys.modules)
assert set(fast.coverage["runs_in"]) == {"tvm"}
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_a_cpu_without_the_instructions_refuses_the_file(tuned, tmp_path, monkeypatch):
    tuned[2].save(tmp_path / "fast")
    x = torch.randn(2, 3, 45, 45)
    assert torch.equal(tl.load(tmp_path / "fast")(x), tuned[2](x))
    monkeypatch.setattr("tunerlab.runtime.archive.supported_isas", list)
    with pytest.raises(ValueError, match="which this CPU lacks"):
        tl.load(tmp_path / "fast")


def padded(batch, length):
    mask = torch.arange(length) < torch.randint(1, length + 1, (batch, 1))
    return {"input_ids": torch.randint(99, (batch, length)), "attention_mask": mask.long()}


def test_bert_takes_any_batch_and_length_from_one_example_with_padded_masks(tmp_path):
    size = {"hidden_size": 48, "num_attention_heads": 2, "intermediate_size": 80, "vocab_size": 99}
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=2, **size))
    example = transformers.BatchEncoding(padded(1, 7) | {"attention_mask": torch.ones(1, 7).long()})
    axes = {0: Dim("batch", max=4), 1: Dim("length", max=90)}
    compiled(model, example, dict.fromkeys(example, axes)).save(tmp_path / "bert")
    fast = tl.load(tmp_path / "bert")
    assert steps(fast).count("Attention") == 2
    assert "because" not in fast.report, fast.report
    assert "On some shapes" not in fast.report
    for inputs in (padded(b, n) for b in (1, 3, 4) for n in (1, 2, 15, 16, 17, 65, 90)):
        ours, theirs = fast(**inputs), model(**inputs)
        assert type(ours) is type(theirs)
        assert_matches(ours.last_hidden_state, theirs.last_hidden_state)
        assert_matches(ours.pooler_output, theirs.pooler_output)
    with pytest.raises(ValueError, match="length from 1 to 90"):
        fast(**padded(1, 91))
    with pytest.raises(IndexError, match="99 rows"):
        fast(**padded(1, 3) | {"input_ids": torch.tensor([[1, 99, 2]])})


def test_gpt2_returns_its_cache_which_the_model_can_go_on_from():
    config = transformers.GPT2Config(n_layer=2, n_head=2, n_embd=32, vocab_size=99)
    model, inputs = transformers.GPT2LMHeadModel(config), padded(2, 9)
    ours, theirs = compiled(model, inputs)(**inputs), model(**inputs)
    assert_matches(ours.logits, theirs.logits)
    more = torch.tensor([[5], [6]])
    assert_matches(*(model(more, output.past_key_values).logits for output in (ours, theirs)))


def test_none_is_the_same_as_no_argument_only_where_it_is_the_default():
    class Scaled(nn.Linear):
        def forward(self, x, mask=None, scale=2.0):
            return super().forward(x) * (scale or 1)

    model, x = Scaled(8, 8), torch.randn(2, 8)
    fast = compiled(model, (x,))
    assert_matches(fast(x, None), model(x))
    with pytest.raises(TypeError, match="got the arguments"):
        fast(x, scale=None)
    assert_matches(compiled(model, (x, None, None))(x, scale=None), model(x, scale=None))


Pair = namedtuple("Pair", "low high")


def test_nested_inputs_and_outputs_keep_their_structure():
    def forward(linear, xs, *, options):
        y = linear(xs[0] * options["scale"] + xs[1])
        return {"pair": Pair(y.min(), y), "rest": [None, "text", linear.bias, y.T, y.shape[0]]}

    model, xs = Lambda(forward, nn.Linear(8, 16)), [torch.randn(3, 8), torch.randn(8)]
    fast = compiled(model, {"xs": xs, "options": {"scale": 2.5}})
    ours, theirs = (function(xs=xs, options={"scale": 2.5}) for function in (fast, model))
    assert isinstance(ours["pair"], Pair)
    assert ours["rest"][:2] == [None, "text"]
    torch.testing.assert_close(
        [ours["pair"], ours["rest"][2:]], [theirs["pair"], theirs["rest"][2:]]
    )
    ours["rest"][2].zero_()
    assert torch.equal(fast(xs=xs, options={"scale": 2.5})["rest"][2], theirs["rest"][2])
    with pytest.raises(ValueError, match=r"tuned for 2\.5"):
        fast(xs=xs, options={"scale": 3})


@pytest.mark.parametrize(
    ("middle", "named"),
    [
        (nn.AdaptiveMaxPool2d(2), "adaptive_max_pool2d"),
        (Lambda(lambda lstm, x: lstm(x.flatten(1, 2))[0], nn.LSTM(9, 5)), "lstm"),
        (Lambda(lambda x: x.gather(1, x.topk(2, 1).indices).double().cumsum(1)), "topk"),
        (Lambda(lambda x: x[x > 0].sqrt()[:, None].addcmul(x.min(), x.max(), value=2)), "index"),
        (Lambda(lambda x: (x * x + 1).sin().relu()), "sin"),
        (Lambda(lambda x: x.abs() ** 0.3), "pow with these options"),
    ],
)
def test_what_has_no_right_kernel_runs_in_pytorch_and_is_named(middle, named, tmp_path):
    model, x = nn.Sequential(nn.Conv2d(3, 8, 3), middle), torch.randn(2, 3, 11, 11)
    compiled(model, (x,)).save(tmp_path / "fast")
    fast = tl.load(tmp_path / "fast")
    assert_matches(fast(x), model(x))
    assert named in fast.report.partition("Left to PyTorch")[2]
    assert fast.coverage.query("runs_in == 'pytorch'")["reason"].str.contains(named).any()
    assert fast.coverage.query("layer == '0'")["runs_in"].eq("tvm").any()


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (lambda linear, x: linear(x) if x.sum() > 0 else x, "cannot trace"),
        (lambda linear, x: linear(x) + 0 * torch.rand(8), "random numbers"),
        (lambda linear, x: linear(x.mul_(1)), "changes its inputs"),
    ],
)
def test_a_model_that_is_no_fixed_function_has_kernels_only_in_its_parts(function, why):
    model, x = ready(Lambda(function, nn.Linear(8, 8))), torch.ones(2, 8)
    with pytest.warns(UserWarning, match=why):
        fast = compiled(model, (x,))
    assert why in fast.report
    assert_matches(fast(x), model(x))
    assert list(tl.coverage(fast, x)["runs_in"]) == ["pytorch", "tvm"]


@pytest.mark.parametrize(
    "model",
    [
        nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 8)),
        Lambda(functional.dropout),
    ],
)
def test_training_mode_is_refused(model):
    with pytest.raises(ValueError, match="training mode"):
        tl.start(model, (torch.ones(2, 8),))


def attend(q, k, v, mask=None, **options):
    return functional.scaled_dot_product_attention(q, k, v, mask, **options)


@pytest.mark.parametrize("kind", ["causal", "bool", "added", "grouped"])
def test_attention_with_each_kind_of_mask(kind):
    def inputs(queries, keys):
        heads = 2 if kind == "grouped" else 4
        qkv = [torch.randn(2, 4, queries, 20), *torch.randn(2, 2, heads, keys, 20)]
        sparse = torch.rand(queries, keys) < 0.3  # some queries see no key
        return qkv + {"bool": [sparse], "added": [torch.randn(1, 4, queries, keys)]}.get(kind, [])

    model = Lambda(lambda *args: attend(*args, is_causal=kind == "causal", enable_gqa=True))
    q, k = Dim("q", max=80), Dim("k", max=80)
    shapes = [{2: q}, {2: k}, {2: k}, {-2: q, -1: k}][: len(inputs(1, 1))]
    fast = compiled(model, inputs(5, 6), shapes)
    assert any(isinstance(step, KernelCall) for step in fast.executable.graph.steps)
    assert "Left to PyTorch" not in fast.report
    for args in (inputs(1, 1), inputs(33, 2), inputs(70, 79)):
        assert_matches(fast(*args), model(*args))
