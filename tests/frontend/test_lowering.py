"""Each lowering rule: PyTorch's answer, from kernels alone, on one shape and on ranges."""

import pytest
import torch
from modules import Lambda, assert_each_matches, compiled
from torch import nn
from torch.export import Dim
from torch.nn import functional as F  # noqa: N812

from tunerlab.runtime.graph.steps import KernelCall

pytestmark = pytest.mark.usefixtures("no_grad")


def rotary(x):
    return x * x.flip(2) + torch.cat([-x[..., 9:], x[..., :9]], -1) * x[:, :1]


def windows(x):
    x = x.permute(0, 2, 3, 1).roll((-2, -3), (1, 2)).reshape(-1, 2, 5, 3, 6, 20)
    return x.transpose(2, 3).reshape(-1, 30, 20) * 2


def attention(x, keys_masked):
    mask = (x[:, :1, :1, :10] > -1) if keys_masked else x[:1, :, :, :10]
    keys = x[:, :5].repeat_interleave(4, 1)
    return F.scaled_dot_product_attention(x, keys, keys.flip(2), mask)


FAMILIES = {
    "views": [
        lambda x: x.permute(0, 2, 3, 1).reshape(-1, 180, 20) + 1,
        lambda x: x.flatten(2).mT.reshape(-1, 12, 300) * x.reshape(-1, 12, 300),
        lambda x: x[:, 3:17:2, -1, 5:] - x[:, :7, 0, :13],
        lambda x: sum(x.unbind(2)) + x.chunk(2, 2)[1].sum(2),
        lambda x: x.unfold(3, 4, 3).movedim(1, -1).relu(),
        lambda x: x[:, :1, :, None].expand(-1, 3, -1, 2, -1) * 2,
        windows,
        rotary,
    ],
    "copies": [
        lambda x: torch.cat([x, x[:, :3].relu(), x.exp()], 1),
        lambda x: torch.stack([x, -x], -1).flatten(-2) * 2,
        lambda x: F.pad(x, (2, -3, 0, 1, 1, 0), value=1.5),
        lambda x: F.pad(x, (2, 3, 1, 4), "reflect") + F.pad(x, (2, 3, 1, 4), "circular"),
        lambda x: F.pad(x, (2, 0, 1, 4), "replicate"),
        lambda x: x.repeat(1, 2, 1, 3).flip(1, 3),
        lambda x: F.pixel_unshuffle(F.pixel_shuffle(F.channel_shuffle(x, 4), 2), 4),
        lambda x: torch.where((x > 0) & ~(x.flip(3) > 1), x, 0.5).masked_fill(x < -1, -9),
    ],
    "reductions": [
        lambda x: x.sum(1) + x.amax(1) - x.amin(1) * x.max(1).values,
        lambda x: (x * x).mean((1, 3)) + x.sum((1, 2, 3))[:, None],
        lambda x: x.var(-1) + x.std(3, correction=0) + torch.linalg.vector_norm(x, dim=3),
        lambda x: x.softmax(1) + x.log_softmax(2) + F.rms_norm(x, (18,)),
        lambda x: F.group_norm(x + 3, 4, torch.linspace(1, 2, 20), torch.linspace(0, 1, 20)),
        lambda x: F.instance_norm(x),
    ],
    "images": [
        lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True) + F.avg_pool2d(x, 3, 2, ceil_mode=True),
        lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda x: F.max_pool3d(x, 2) + F.avg_pool3d(x, 2),
        lambda x: F.avg_pool1d(x[:, 0], 4, 3, 1, True, False),
        lambda x: F.adaptive_avg_pool2d(x, (5, 3)).sum(3) + F.adaptive_avg_pool2d(x, (5, 7)).sum(3),
        lambda x: F.interpolate(x, scale_factor=2) + F.interpolate(x, (20, 36), mode="bicubic"),
        lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear", align_corners=True),
        lambda x: F.interpolate(x, (7, 11)) + F.interpolate(x, (7, 11), mode="bilinear"),
        lambda x: F.interpolate(x[:, 0], 31, mode="linear"),
    ],
    "products": [
        lambda x: x @ x[:, :1].mT,
        lambda x: torch.einsum("bchw,bdhw->bdhc", x, x[:, :7]),
        lambda x: torch.baddbmm(x[:, 0, :, :10], x[:, 1], x[:, 2].mT, beta=2, alpha=0.5),
        lambda x: attention(x, keys_masked=True),
        lambda x: attention(x, keys_masked=False),
    ],
}


def assert_all_in_kernels(fast):
    assert set(fast.coverage["runs_in"]) == {"tvm"}, fast.report


@pytest.mark.parametrize("varies", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_of_operators_runs_in_kernels(family, varies):
    model = Lambda(lambda x: [function(x) for function in FAMILIES[family]])
    shapes = [{0: Dim("batch", max=5)}] if varies else None
    fast = compiled(model, (torch.randn(2, 20, 10, 18),), shapes)
    assert_all_in_kernels(fast)
    for batch in (2, 5) if varies else (2,):
        x = torch.randn(batch, 20, 10, 18)
        for ours, theirs in zip(fast(x), model(x), strict=True):
            assert ours.stride() == theirs.stride()
            assert_each_matches(ours, theirs)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.ConvTranspose2d(6, 10, 3, 2, 1, output_padding=1, groups=2), (2, 6, 5, 7)),
        (nn.ConvTranspose1d(6, 5, 16, 8, 4), (6, 11)),
        (nn.ConvTranspose3d(4, 5, 2, 2), (1, 4, 3, 4, 5)),
        (nn.Conv3d(4, 6, 3, (2, 1, 2), 1, dilation=(2, 1, 1), groups=2), (2, 4, 7, 6, 5)),
    ],
)
def test_other_convolutions_come_down_to_a_plain_one_and_keep_nan_in_its_place(layer, shape):
    model, x = nn.Sequential(layer, nn.Mish()), torch.randn(shape)
    fast = compiled(model, (x,))
    assert_all_in_kernels(fast)
    x.view(-1)[9] = torch.nan
    assert_each_matches(fast(x), model(x))


def kernels(fast):
    return [step for step in fast.executable.graph.steps if isinstance(step, KernelCall)]


def test_layers_write_into_a_concatenation_and_read_out_of_it():
    def forward(a, b, c, x):
        skip = a(x).relu()
        pooled = F.max_pool2d(skip, 3, 1, 1)
        return c(torch.cat([skip, pooled, b(pooled)], 1)).mean((2, 3))

    layers = nn.Conv2d(8, 24, 3, padding=1), nn.Conv2d(24, 7, 1), nn.Conv2d(55, 9, 1)
    model, x = Lambda(forward, *layers), torch.randn(2, 8, 12, 12)
    fast = compiled(model, (x,), restrict={"algorithm": "winograd"})
    kinds = [step.operator.kind for step in kernels(fast)]
    assert kinds == ["Elementwise", "Conv2d", "Pool", "Dense", "Dense", "Reduction"]
    assert_each_matches(fast(x), model(x))
    x[0, 0, 0, 0] = 1e9  # which Winograd's guard hands to PyTorch, in the midst of the run
    assert_each_matches(fast(x), model(x))
    assert "Winograd" in fast.coverage["reason"].iloc[-1]


@pytest.mark.parametrize("with_others", [False, True])
def test_channels_are_mixed_before_an_image_is_enlarged(with_others):
    def forward(conv, x):
        x = F.max_pool2d(x, 1)
        parts = [F.interpolate(x[:, :, ::n, ::n], (9, 12), mode="bilinear") for n in (2, 3, 1)]
        return conv(torch.cat(parts, 1) if with_others else parts[0]).relu()

    model, x = (
        Lambda(forward, nn.Conv2d(60 if with_others else 20, 24, 1)),
        torch.randn(2, 20, 9, 12),
    )
    fast = compiled(model, (x,))
    rows = [step.operator.m for step in kernels(fast) if step.operator.kind == "Dense"]
    assert 2 * 5 * 6 in rows
    assert_each_matches(fast(x), model(x))


@pytest.mark.parametrize(
    ("options", "kernel"),
    [
        ({"padding": 8, "dilation": 8}, None),
        ({"padding": 6, "dilation": 6}, (1, 3)),
        ({"padding": (7, 1), "dilation": (7, 1), "stride": 2}, (1, 3)),
    ],
)
def test_taps_that_only_meet_the_padding_are_dropped(options, kernel):
    model = Lambda(
        lambda conv, x: conv(x).relu().permute(0, 2, 3, 1) * 2, nn.Conv2d(4, 6, 3, **options)
    )
    x = torch.randn(2, 4, 6, 7)
    fast = compiled(model, (x,))
    assert getattr(kernels(fast)[1].operator, "kernel", None) == kernel
    assert_each_matches(fast(x), model(x))


def test_a_formula_that_joins_a_layer_keeps_the_shape_of_its_own_result():
    model, x = Lambda(lambda f, x: f(x).squeeze(-1).sigmoid(), nn.Linear(8, 1)), torch.randn(5, 8)
    fast = compiled(model, (x,))
    assert len(kernels(fast)) == 1
    torch.testing.assert_close(fast(x), model(x))


def test_a_repeated_call_takes_the_shortcut_only_on_like_inputs():
    model, x = nn.Sequential(nn.Linear(8, 8), nn.Mish(), nn.Linear(8, 3)), torch.randn(8, 8)
    fast = compiled(model, (x,), [{0: Dim("rows", max=8)}])
    inputs = [x, x + 1, x + 2, x.T, x + 3, x[:3], x[3:6], x[1:4], x]
    for result, given in zip([fast(given) for given in inputs], inputs, strict=True):
        assert_each_matches(result, model(given))
    fast(x), fast(x)
    assert fast.executable._idle[0].repeat([x]) is not None
    with pytest.raises(TypeError, match="dtype"):
        fast(x.double())


def test_a_decoder_block_is_few_kernels_in_one_native_call():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.q, self.k, self.v = nn.Linear(32, 32), nn.Linear(32, 16, False), nn.Linear(32, 16)
            self.gate, self.up, self.down = nn.Linear(32, 50), nn.Linear(32, 50), nn.Linear(50, 32)

        def forward(self, x):
            heads = (f(x).unflatten(-1, (-1, 8)).transpose(1, 2) for f in (self.q, self.k, self.v))
            mixed = F.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
            x = mixed.transpose(1, 2).flatten(2)
            return self.down(F.silu(self.gate(x)) * self.up(x))

    model = Block()
    fast = compiled(model, (torch.randn(2, 9, 32),), [{1: Dim("T", max=40)}])
    assert [getattr(step.operator, "n", 0) for step in kernels(fast)] == [64, 0, 50, 50, 32]
    for length in (1, 2, 17, 40):
        x = torch.randn(2, length, 32)
        assert_each_matches(fast(x), model(x))
