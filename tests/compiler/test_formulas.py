"""Each operator that a formula can hold, at every scale, on ties, and on NaN and infinity."""

from functools import partial

import pytest
import torch
from modules import Lambda, compiled, places
from torch.nn import functional

from tunerlab.operators import formulas
from tunerlab.runtime.graph.steps import KernelCall

pytestmark = pytest.mark.usefixtures("no_grad")
BINARY = (*formulas.COMPARISONS, "logical_and", "logical_or", "logical_xor", "add", "sub", "rsub")
BINARY += ("mul", "div", "maximum", "minimum", "clamp_min", "clamp_max")
WITH_OPTIONS = {
    "where": lambda x, y: torch.where(x > 1, y, 2.0),
    "scalar_tensor": lambda x, y: functional.pad(x[1:], (1, 0), value=3),
    "pow": lambda x, y: torch.stack([x**n for n in (-2, -0.5, 0.5, 3, 8)]),
    "addcmul": lambda x, y: torch.addcmul(x.abs(), x, x, value=0.5),
    "addcdiv": lambda x, y: torch.addcdiv(y, y, x.abs(), value=2),
    "lerp": lambda x, y: torch.stack([x.abs().lerp(y.abs(), weight) for weight in (0.3, 0.8)]),
    "clamp": lambda x, y: torch.stack([x.clamp(-1, 2), x.clamp(max=100), x.clamp(y, None)]),
    "prelu": lambda x, y: functional.prelu(x, y[:1]),
    "threshold": lambda x, y: functional.threshold(x, 0.5, -3),
    "gelu": lambda x, y: torch.stack([functional.gelu(x), functional.gelu(x, approximate="tanh")]),
    "softplus": lambda x, y: functional.softplus(x, 2, 15),
    "celu": lambda x, y: functional.celu(x, 0.5),
    "log_sigmoid": lambda x, y: functional.logsigmoid(x),
}


def apply(name, x, y):
    if name in WITH_OPTIONS:
        return WITH_OPTIONS[name](x, y)
    function = getattr(torch, name, None) or getattr(functional, name)
    return (function(x, y) if name in BINARY else function(x)) * 1.0


def inputs():
    special = torch.tensor([0, -0.0, 1, -1, 0.5, 2.5, 3, 1e-40, torch.inf, -torch.inf, torch.nan])
    noise = torch.cat([torch.randn(2, 200) * scale for scale in (1e-6, 1, 30, 1e4)], 1)
    return torch.cat([noise, torch.cartesian_prod(special, special).T], 1).unbind()


@pytest.mark.parametrize("part", range(2))
def test_every_operator_gives_pytorchs_numbers(part):
    names = formulas.OPERATORS[part::2]
    model = Lambda(lambda x, y: [apply(name, x, y) for name in names])
    x, y = inputs()
    fast = compiled(model, (torch.randn_like(x), torch.randn_like(y)))
    assert places(fast, x, y) == {"tvm"}, fast.report
    steps = [s for s in fast.executable.graph.steps if isinstance(s, KernelCall)]
    used = {name for s in steps for p in s.operator.pieces for name in formulas.names(p.formula)}
    assert used >= set(names)
    for name, ours, theirs in zip(names, fast(x, y), model(x, y), strict=True):
        if name == "gelu":  # PyTorch's own is NaN at infinity on some CPUs
            ours, theirs = ours[:, x.isfinite()], theirs[:, x.isfinite()]
        atol = 1e-6 if name in ("gelu", "hardsigmoid", "hardswish") else 1e-37
        message = partial("{}: {}".format, name)
        torch.testing.assert_close(ours, theirs, rtol=2e-5, atol=atol, equal_nan=True, msg=message)
