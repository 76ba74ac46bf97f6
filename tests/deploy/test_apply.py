"""`session.apply()`: the user's own module gets kernels, and stays what it was."""

import copy
import inspect
import pickle
import re
import warnings

import pytest
import torch
import transformers
from conftest import assert_matches
from modules import Lambda, places, session_for
from torch import nn
from torch.export import Dim

import tunerlab as tl

pytestmark = pytest.mark.usefixtures("no_grad")


def mlp():
    return nn.Sequential(nn.Linear(8, 24), nn.Dropout(), nn.Mish(), nn.Linear(24, 4)).eval()


def applied(model, example, shapes=None):
    return session_for(model, example, shapes).apply(fallback=False)


@pytest.mark.parametrize("make", [mlp, lambda: nn.Linear(8, 4)], ids=["model", "layer"])
def test_the_module_runs_kernels_and_its_copies_and_its_undoing_do_not(make):
    model, x = make(), torch.randn(3, 8)
    expected, attributes, signature = model(x), dict(vars(model)), inspect.signature(model.forward)
    with applied(model, (x,)) as handle:
        assert_matches(model(x), expected)
        assert places(model, x) == places(model.forward, x) == {"tvm"}
        assert "3 in kernels, 0 in PyTorch" in handle.report
        assert inspect.signature(model.forward) == signature
        for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            assert vars(other).keys() == attributes.keys()
            assert torch.equal(other(x), expected)
    assert vars(model) == attributes
    assert torch.equal(model(x), expected)


def test_a_call_that_is_not_covered_gets_the_models_own_answer_and_is_counted():
    model, x = mlp(), torch.randn(3, 8)
    plain, handle = copy.deepcopy(model), applied(model, (x,), [{0: Dim("batch", max=4)}])
    assert torch.equal(model(big := torch.randn(5, 8)), plain(big))
    with torch.autocast("cpu"):
        assert model(x).dtype is torch.bfloat16
    with torch.enable_grad():
        model(x).sum().backward()
    assert model[0].weight.grad.any()
    assert not torch.equal(model.train()(x), model(x))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        model.eval()(x.T)
    assert places(model, x) == {"tvm"}
    assert "1 in kernels, 6 in PyTorch" in handle.report
    for reason in ("(5, 8)", "autocast", "require grad", "2: it is in training mode"):
        assert reason in handle.report
    assert handle.coverage["reason"].str.contains("in 2 call").any()


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model[0].weight.data[3, 5].add_(9),
        lambda model: model.load_state_dict(mlp().state_dict()),
        lambda model: setattr(model[3], "bias", nn.Parameter(torch.ones(4))),
        lambda model: model.__setitem__(2, nn.Tanh()),
        lambda model: model.register_forward_hook(lambda _, __, y: y + 1),
    ],
)
def test_a_change_is_never_stale_and_the_kernels_come_back(change):
    model, x = mlp(), torch.randn(3, 8)
    applied(model, (x,))
    before = model(x)
    change(model)
    expected = copy.deepcopy(model)(x)
    assert not torch.allclose(expected, before)
    for _ in range(2):
        assert_matches(model(x), expected)
    assert places(model, x) == {"tvm"}


def test_a_first_releases_session_keeps_its_winners_for_layers_that_are_now_fused(
    tmp_path, monkeypatch
):
    model, x = (
        Lambda(lambda q, k, x: q(x) * k(x).flip(1), nn.Linear(8, 16), nn.Linear(8, 16)),
        torch.randn(4, 8),
    )
    with monkeypatch.context() as patch:
        patch.setattr("tunerlab.frontend.graph.fusion._MAX_MERGED_WEIGHTS", 0)
        stored = tl.tune(model.eval(), (x,), trials=2, path=tmp_path)
    journal = tmp_path / "journal.jsonl"
    journal.write_text(re.sub(r', ?"fuses_layers": ?true', "", journal.read_text()))
    session = tl.open(tmp_path, model)
    assert session.tasks.equals(stored.tasks)
    expected, handle = model(x), session.apply(fallback=False)
    assert_matches(model(x), expected)
    assert "Not tuned" not in handle.report
    assert "dense 4x32x8" in session_for(model, (x,)).tasks["task"][0]


def test_a_subclass_of_tensor_and_a_layer_in_training_are_left_alone():
    class Tagged(torch.Tensor):
        pass

    layer, x = nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4)).eval(), torch.randn(3, 8)
    session = session_for(layer, (x,))
    with session.apply(fallback=False):
        assert type(layer(x.as_subclass(Tagged))) is Tagged
    layer.train()
    with pytest.raises(ValueError, match="training mode"):
        session.apply()


def test_an_onnx_file_gets_advice():
    with pytest.raises(ValueError, match=r"does not read ONNX\. Pass the module"):
        tl.tune("Model.ONNX")


def test_applying_again_replaces_the_earlier_kernels():
    model, x = mlp(), torch.randn(3, 8)
    first, second = applied(model, (x,)), applied(model, (x[:2],))
    first.undo()
    assert places(model, x[:2]) == {"tvm"}
    second.undo()
    assert "forward" not in vars(model)
    with pytest.raises(ValueError, match="no module to change"):
        session_for(tl.ops.dense(4, 4, 4), None).apply()


def test_a_model_that_cannot_be_traced_whole_is_tuned_by_its_parts(tmp_path):
    def forward(first, second, head, x):
        x = first(x)
        return head(second(x.repeat(1, 2)) if x.sum() > 0 else -second(x.repeat(1, 2)))

    model, x = Lambda(forward, mlp(), mlp(), nn.Linear(4, 2)).eval(), torch.randn(3, 8)
    plain = copy.deepcopy(model)
    with pytest.warns(UserWarning, match="tuned by its submodules"):
        session = session_for(model, (x,), [{0: Dim("batch", max=6)}], path=tmp_path)
    assert list(session.tasks["count"]) == [2, 2, 1]
    fast, handle = session.compile(fallback=False), tl.open(tmp_path, model).apply(fallback=False)
    for x in torch.randn(1, 8), torch.randn(6, 8):
        for function in (model, fast, copy.deepcopy(fast)):
            assert_matches(function(x), plain(x))
    assert "6 in kernels, 0 in PyTorch" in handle.report
    assert (tl.coverage(fast, x)["runs_in"] == "tvm").sum() == 5
    with pytest.raises(ValueError, match=r"\.apply\(\)"):
        fast.save(tmp_path / "fast")


@pytest.fixture(scope="module")
def bert_folder(tmp_path_factory):
    folder, words = tmp_path_factory.mktemp("bert"), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *"abcdef"]
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(folder)
    size = {"hidden_size": 320, "num_attention_heads": 5, "intermediate_size": 320}
    config = transformers.BertConfig(num_hidden_layers=1, vocab_size=10, **size)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    return folder


def applied_to_text(model, tokenizer):
    inputs = tokenizer(["a b c"], return_tensors="pt")
    axes = {0: Dim("batch", max=4), 1: Dim("length", max=16)}
    return applied(model, inputs, dict.fromkeys(inputs, axes))


def test_it_works_under_a_pipeline_and_sees_an_edit_of_a_mapped_weight(bert_folder):
    classify = transformers.pipeline("text-classification", str(bert_folder))
    texts = ["a", "f e d c", "a " * 30]
    expected, handle = classify(texts), applied_to_text(classify.model, classify.tokenizer)
    for ours, theirs in zip(classify(texts), expected, strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)
    assert "2 in kernels, 1 in PyTorch" in handle.report
    classify.model.bert.pooler.dense.weight.data[7, 9] += 100
    assert classify(texts[0])[0] != pytest.approx(expected[0], abs=1e-4)
    inputs = classify.tokenizer(texts[:1], return_tensors="pt")
    for _ in range(2):
        assert len(classify.model(**inputs, output_hidden_states=True).hidden_states) == 2
    classify.model.config.return_dict = False
    assert isinstance(classify.model(**inputs), tuple)


def test_it_works_under_sentence_transformers(bert_folder):
    with warnings.catch_warnings(action="ignore"):
        from sentence_transformers import SentenceTransformer

        encoder = SentenceTransformer(str(bert_folder))
    texts = ["a", "f e d c"]
    expected = encoder.encode(texts, convert_to_tensor=True)
    handle = applied_to_text(encoder[0].auto_model, encoder.tokenizer)
    assert_matches(encoder.encode(texts, convert_to_tensor=True), expected)
    assert "1 in kernels, 0 in PyTorch" in handle.report


def test_generate_gives_the_same_tokens_from_kernels():
    size = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "vocab_size": 99}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=2, **size))
    ids, options = torch.randint(3, 99, (1, 11)), {"min_new_tokens": 6, "max_new_tokens": 6}
    expected = model.eval().generate(ids, **options)
    handle = applied(model, {"input_ids": ids[:1, :5]})
    assert torch.equal(model.generate(ids, **options), expected)
    assert "so far: 5 in kernels, 1 in PyTorch" in handle.report
    model.lm_head.weight.data[5:50] *= -1
    for batch in (1, 1, 2):
        prompts = ids.expand(batch, -1)
        expected = copy.deepcopy(model).generate(prompts, **options)
        assert torch.equal(model.generate(prompts, **options), expected)
    assert "so far: 14 in kernels" in handle.report
    assert_matches(model(ids[:1, :5]).logits, copy.deepcopy(model)(ids[:1, :5]).logits)
    assert "so far: 15 in kernels" in handle.report
