"""The check of a whole model: what it must find, and what it must not take for a fault."""

import pytest
import torch
from conftest import assert_matches
from modules import Lambda, compiled, places, ready, session_for
from torch import nn

from tunerlab.deploy import building
from tunerlab.pytorch import agreement

pytestmark = pytest.mark.usefixtures("no_grad")


def is_traced():
    return torch.compiler.is_exporting()


@pytest.mark.parametrize("share", [0.01, 0.5, 0.98])
@pytest.mark.parametrize(
    "mask",
    [
        lambda x, hidden: x.masked_fill(hidden, -1e9),
        lambda x, hidden: x.masked_fill(hidden, -torch.inf),
        lambda x, hidden: x - 1e9 * hidden,
        lambda x, hidden: x * ~hidden,
    ],
    ids=["filled", "infinite", "added", "zeroed"],
)
def test_no_mask_blinds_it(mask, share):
    exact, hidden = torch.randn(4000, dtype=torch.float64), torch.rand(4000) < share
    hidden[0] = False
    expected, wrong = mask(exact.float(), hidden), exact.float().clone()
    wrong[0] += 0.02

    def references():
        return [mask(exact, hidden)]

    assert agreement.difference(mask(exact.float() + 1e-6, hidden), expected, references) is None
    assert "1 of 4000" in agreement.difference(mask(wrong, hidden), expected, references)


def test_rounding_is_judged_against_float64_beside_pytorchs_own():
    exact = torch.randn(4000, dtype=torch.float64)
    theirs, ours = ((exact + 1e-3 * torch.randn(4000)).float() for _ in range(2))
    assert agreement.difference(ours, theirs)
    assert agreement.difference(ours, theirs, lambda: [exact]) is None
    assert agreement.difference(ours + 0.1, theirs, lambda: [exact])


def test_a_model_that_amplifies_rounding_keeps_its_kernels():
    first, second = nn.Linear(64, 64), nn.Linear(64, 64)
    first.bias.data += 3000
    model = nn.Sequential(first, nn.LayerNorm(64), second)
    assert places(compiled(model, (torch.randn(50, 64),)), torch.randn(50, 64)) == {"tvm"}


def test_a_model_that_is_chaotic_on_large_inputs_keeps_its_kernels():
    def forward(linear, x):
        gain = x.abs().mean().clamp(max=8)
        for _ in range(16):
            x = (linear(x) * gain).tanh()
        return x

    model, x = Lambda(forward, nn.Linear(64, 64)), torch.randn(8, 64)
    assert "tvm" in places(compiled(model, (x,)), x)


def test_a_tie_that_rounding_breaks_is_no_fault():
    model = Lambda(lambda f, x: (f(x) * 100).floor(), nn.Linear(256, 256))
    assert places(compiled(model, (torch.randn(500, 256),)), torch.randn(500, 256)) == {"tvm"}


@pytest.mark.parametrize(
    ("differs", "second"),
    [
        (lambda x, mask: ~mask.all(), torch.ones(4, 6, dtype=torch.bool)),
        (lambda x, mask: mask.any(), torch.zeros(4, 6, dtype=torch.long)),
        (lambda x, mask: (mask == 0).any(), torch.ones(4, 6)),
        (lambda x, mask: mask[0, 0] != mask[1, 1], torch.full((4, 6), 50)),
        (lambda x, _: x.abs().max() > 20, torch.ones(1)),
        (lambda x, _: x.abs().max() < 0.2, torch.ones(1)),
        (lambda x, y: x is y, torch.randn(4, 8)),
        (lambda x, _: not x.is_contiguous(), torch.ones(1)),
    ],
    ids=["bool", "long", "float", "indices", "large", "small", "same tensor", "strides"],
)
def test_a_model_that_its_trace_misses_on_other_inputs_runs_itself(differs, second):
    def forward(f, x, other):
        return f(x) + (1 if not is_traced() and differs(x, other) else 0)

    session = session_for(ready(Lambda(forward, nn.Linear(8, 8))), (torch.randn(4, 8), second))
    with pytest.warns(UserWarning, match="not the same function"):
        fast = session.compile()
    assert list(fast.coverage["runs_in"]) == ["pytorch"]


def test_an_encoder_gives_its_own_answer_on_padding_that_the_example_lacked():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 16, batch_first=True), 2)
    model = Lambda(lambda f, x, padding: f(x, src_key_padding_mask=padding), encoder)
    x, none = torch.randn(2, 8, 16), torch.zeros(2, 8, dtype=torch.bool)
    fast = compiled(model, (x, none))
    for hidden in (slice(4, 8), slice(0, 3), slice(2, 4)):
        padding = none.clone()
        padding[1, hidden] = True
        assert_matches(fast(x, padding), model(x, padding))
        assert "tvm" in places(fast, x, padding)
    x[1, 7], padding = torch.inf, torch.arange(8) >= torch.tensor([[8], [6]])
    assert_matches(fast(x, padding), model(x, padding))


def test_wrong_kernels_are_refused_behind_a_large_fill(monkeypatch):
    real = building.as_arrays
    monkeypatch.setattr(building, "as_arrays", lambda w: {n: 1.1 * x for n, x in real(w).items()})
    model = ready(Lambda(lambda f, x, legal: f(x).masked_fill(~legal, -1e9), nn.Linear(8, 8)))
    example = torch.randn(4, 8), torch.eye(4, 8, dtype=torch.bool)
    session = session_for(model, example)
    with pytest.raises(RuntimeError, match="do not match the model"):
        session.compile(fallback=False)
    fast = session.compile()
    torch.testing.assert_close(fast(*example), model(*example))
    assert set(fast.coverage["runs_in"]) == {"pytorch"}
