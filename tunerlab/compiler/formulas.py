"""The code of formulas: a TVM expression for each of `operators.formulas.OPERATORS`.

Each rounds as PyTorch does, as far as a later `floor` could tell, and has NaN in the same places.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from tvm import tirx

from tunerlab.compiler.activations import Functions, Value
from tunerlab.operators import formulas

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_COMPARISONS = dict(
    zip(formulas.COMPARISONS, (tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE), strict=True)
)
# `Functions` has these, by the names on the right.
_FUNCTIONS = {"maximum": "larger", "minimum": "smaller"} | {
    name: name
    for name in (
        "sqrt", "rsqrt", "exp", "log", "log2", "erf", "relu", "relu6", "hardswish", "silu",
        "sigmoid", "tanh",
    )
}  # fmt: skip
_INSTRUCTIONS = {
    "abs": tirx.abs, "floor": tirx.floor, "ceil": tirx.ceil, "trunc": tirx.trunc,
    "round": tirx.round,
}  # fmt: skip
_NUMBERS = ("exponent",)  # the arguments that decide what code is written


def expression(formula: str, inputs: list[Value], functions: Functions) -> Value:
    """Return a formula's value. Its steps are added to `functions.statements`."""
    operators = _Operators(functions)

    def call(name: str, /, **named: Any) -> Value:
        arguments = [
            functions.constant(x) if isinstance(x, int | float) and key not in _NUMBERS else x
            for key, x in named.items()
        ]
        return functions.bind(operators[name](*arguments))

    return formulas.evaluate(formula, list(map(functions.bind, inputs)), call)


class _Operators:
    """A method takes all of its ATen operator's arguments, in the order of the schema."""

    def __init__(self, functions: Functions) -> None:
        self.f = functions
        self.zero, self.one = functions.constant(0), functions.constant(1)

    def __getitem__(self, name: str) -> Callable[..., Value]:
        if name == "ne":  # LLVM's own is false for NaN
            return lambda a, b: self.logical_not(self["eq"](a, b))
        if name in _COMPARISONS:
            return lambda a, b: self._number(_COMPARISONS[name](a, b))
        if name in _FUNCTIONS:
            return lambda *args: self.f(_FUNCTIONS[name], *args)
        return _INSTRUCTIONS.get(name) or getattr(self, name)

    # Conditions

    def _number(self, condition: Value) -> Value:
        return tirx.Select(condition, self.one, self.zero)

    def where(self, condition: Value, a: Value, b: Value) -> Value:
        return tirx.Select(tirx.EQ(condition, self.zero), b, a)

    def logical_not(self, x: Value) -> Value:
        return self.where(x, self.zero, self.one)

    def logical_and(self, a: Value, b: Value) -> Value:
        return self.where(a, self.where(b, self.one, self.zero), self.zero)

    def logical_or(self, a: Value, b: Value) -> Value:
        return self.where(a, self.one, self.where(b, self.one, self.zero))

    def logical_xor(self, a: Value, b: Value) -> Value:
        return self.where(a, self.logical_not(b), self.where(b, self.one, self.zero))

    def isnan(self, x: Value) -> Value:
        return self["ne"](x, x)

    def isinf(self, x: Value) -> Value:
        return self["eq"](tirx.abs(x), self.f.constant(math.inf))

    def nan_to_num(self, x: Value, nan: Value, high: Value, low: Value) -> Value:
        most = float(np.finfo(self.f.dtype).max)
        high = self.f.constant(most) if high is None else high
        low = self.f.constant(-most) if low is None else low
        finite = self.where(self.isinf(x), tirx.Select(x > self.zero, high, low), x)
        return self.where(self.isnan(x), self.zero if nan is None else nan, finite)

    def scalar_tensor(self, number: Value) -> Value:
        return number

    # Arithmetic

    def mul(self, a: Value, b: Value) -> Value:
        """The fence keeps LLVM from fusing the product with a sum, as PyTorch rounds each."""
        product = tirx.Mul(a, b)
        return tirx.call_llvm_pure_intrin(product.ty.dtype, "llvm.arithmetic.fence", product)

    def add(self, a: Value, b: Value, alpha: Value) -> Value:
        return tirx.Add(a, b * alpha)

    def sub(self, a: Value, b: Value, alpha: Value) -> Value:
        return tirx.Sub(a, b * alpha)

    def rsub(self, a: Value, b: Value, alpha: Value) -> Value:
        return self.sub(b, a, alpha)

    def div(self, a: Value, b: Value) -> Value:
        return tirx.Div(a, b)

    def neg(self, x: Value) -> Value:
        return x * self.f.constant(-1)

    def sign(self, x: Value) -> Value:
        return self._number(x > self.zero) - self._number(x < self.zero)

    def reciprocal(self, x: Value) -> Value:
        return self.one / x

    def square(self, x: Value) -> Value:
        return self.mul(x, x)

    def pow(self, x: Value, exponent: float) -> Value:
        """The exponent is one of `formulas.EXPONENTS`."""
        power = tirx.sqrt(x) if exponent % 1 else reduce(self.mul, [x] * int(abs(exponent)))
        return power if exponent > 0 else self.one / power

    def addcmul(self, x: Value, a: Value, b: Value, factor: Value) -> Value:
        return x + factor * a * b

    def addcdiv(self, x: Value, a: Value, b: Value, factor: Value) -> Value:
        return x + tirx.Div(factor * a, b)

    def lerp(self, start: Value, end: Value, weight: Value) -> Value:
        near_start = tirx.abs(weight) < self.f.constant(0.5)
        span = self.f.bind(end - start)
        from_end = tirx.Mul(weight - self.one, span) + end
        return tirx.Select(near_start, tirx.Mul(weight, span) + start, from_end)

    def clamp(self, x: Value, low: Value | None, high: Value | None) -> Value:
        x = x if low is None else self.clamp_min(x, low)
        return x if high is None else self.clamp_max(x, high)

    def clamp_min(self, x: Value, low: Value) -> Value:
        return self.f("larger", x, low)

    def clamp_max(self, x: Value, high: Value) -> Value:
        return self.f("smaller", x, high)

    def frac(self, x: Value) -> Value:
        return x - tirx.trunc(x)

    # Exponentials and logarithms

    def exp2(self, x: Value) -> Value:
        return self.f("exp", x * self.f.constant(math.log(2)))

    def expm1(self, x: Value) -> Value:
        """Near zero exp(x) - 1 would cancel, and this equal product does not."""
        return self.f("tanh", x * self.f.constant(0.5)) * (self.f("exp", x) + self.one)

    def log10(self, x: Value) -> Value:
        return self.f("log", x) / self.f.constant(math.log(10))

    def log1p(self, x: Value) -> Value:
        """The quotient makes up for what was lost in rounding 1 + x."""
        rounded = self.f.bind(x + self.one)
        kept = self.f.bind(rounded - self.one)
        corrected = self.f("log", rounded) * tirx.Select(tirx.EQ(kept, x), self.one, x / kept)
        return tirx.Select(tirx.EQ(kept, self.zero), x, corrected)

    # Activations

    def leaky_relu(self, x: Value, slope: Value) -> Value:
        return tirx.Select(x > self.zero, x, self.mul(x, slope))

    prelu = leaky_relu
    hardtanh = clamp

    def hardsigmoid(self, x: Value) -> Value:
        return self.f.clamp(self.f.bind(x + self.f.constant(3)), 0, 6) / self.f.constant(6)

    def threshold(self, x: Value, limit: Value, value: Value) -> Value:
        return tirx.Select(x <= limit, value, x)

    def hardshrink(self, x: Value, limit: Value) -> Value:
        return tirx.Select(tirx.abs(x) <= limit, self.zero, x)

    def softshrink(self, x: Value, limit: Value) -> Value:
        return tirx.Select(tirx.abs(x) <= limit, self.zero, x - self.sign(x) * limit)

    def elu(self, x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
        curve = self.expm1(self.f.bind(x * input_scale)) * alpha
        return tirx.Select(x > self.zero, x, curve) * scale

    def selu(self, x: Value) -> Value:
        return self.elu(x, self.f.constant(_SELU_ALPHA), self.f.constant(_SELU_SCALE), self.one)

    def celu(self, x: Value, alpha: Value) -> Value:
        return self.elu(x, alpha, self.one, self.one / alpha)

    def gelu(self, x: Value, approximate: str) -> Value:
        if approximate == "none":
            return self.f("gelu", x)
        # Half of 1 + tanh(u) is the sigmoid of 2u.
        cubic = x + x * x * x * self.f.constant(0.044715)
        return x / (
            self.f("quick_exp", cubic * self.f.constant(-math.sqrt(8 / math.pi))) + self.one
        )

    def mish(self, x: Value) -> Value:
        """tanh(log(1 + e)) is n / (n + 2), with n = e (e + 2)."""
        two, exponential = self.f.constant(2), self.f.bind(self.f("exp", x))
        n = self.f.bind(exponential * (exponential + two))
        return tirx.Select(x > self.f.constant(20), x, x * (n / (n + two)))

    def softplus(self, x: Value, beta: Value, threshold: Value) -> Value:
        scaled = self.f.bind(x * beta)
        curve = self.log1p(self.f.bind(self.f("exp", scaled))) / beta
        return tirx.Select(scaled > threshold, x, curve)

    def log_sigmoid(self, x: Value) -> Value:
        tail = self.log1p(self.f.bind(self.f("exp", self.neg(tirx.abs(x)))))
        return self.clamp_max(x, self.zero) - tail
