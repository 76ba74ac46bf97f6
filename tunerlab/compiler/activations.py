"""The code of activations and other elementwise functions, as TVM expressions.

Each name in `operators.activations.ACTIVATIONS` is a method of `Functions`.
"""

import math

from tvm import tirx

from tunerlab.operators.activations import ACTIVATIONS

type Value = tirx.Expr

# The methods of `Functions` that a plan's `Op` may name.
NAMES = (
    *ACTIVATIONS, "exp", "quick_exp", "decay", "erf", "quick_erf", "sqrt", "rsqrt", "max", "larger",
    "smaller", "exceeds", "log", "log2",
)  # fmt: skip
# A polynomial for 2 ** x from -1/2 to 1/2, the constant term first. It is right to 2e-7.
_POWER_OF_TWO = (1, 0.69314718, 0.24022349, 0.05550381, 0.00966637, 0.00133813)
_ROOT_HALF_BITS = 0x3F3504F3  # of a float32


class Functions:
    """Functions that keep NaN as PyTorch does. They call the C library, a lane at a time.

    An instance serves one statement, and its `statements` must run before that one.
    """

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.statements: list[tirx.Stmt] = []

    @staticmethod
    def of(dtype: str) -> "Functions":
        """Return the fastest on a CPU. Functions of float16 are computed in float32."""
        if dtype in ("float16", "float32"):
            return _Float32Functions("float32")
        return Functions(dtype)

    def __call__(self, name: str, *args: Value) -> Value:
        if name not in NAMES:
            raise ValueError(f"a plan has no function {name!r}; expected one of {', '.join(NAMES)}")
        return getattr(self, name)(*map(self.bind, args))

    def bind(self, value: Value) -> Value:
        """Return an expression for `value` that may be used several times.

        Here it is the value itself, as TVM cannot split a vector variable into lanes for a call of
        the C library.
        """
        return value

    def constant(self, value: float) -> Value:
        return tirx.const(value, self.dtype)

    def clamp(self, x: Value, low: float, high: float) -> Value:
        # TVM's min and max would turn NaN into the bound.
        lowest, highest = self.constant(low), self.constant(high)
        return tirx.Select(x < lowest, lowest, tirx.Select(highest < x, highest, x))

    def exp(self, x: Value) -> Value:
        return tirx.exp(x)

    def quick_exp(self, x: Value) -> Value:
        """Return an exp(x) that is to be added to 1, so its extremes may be 0 and infinity."""
        return self.exp(x)

    def decay(self, x: Value) -> Value:
        """Return exp(x) for an x that is not positive. The smallest results may be 0."""
        return self.exp(x)

    def log(self, x: Value) -> Value:
        return tirx.log(x)

    def log2(self, x: Value) -> Value:
        return tirx.log2(x)

    def erf(self, x: Value) -> Value:
        return tirx.call_pure_extern(self.dtype, "erf", x)

    def quick_erf(self, x: Value) -> Value:
        """Return an erf(x) that is to be added to 1, so its small values need few digits."""
        return self.erf(x)

    def exceeds(self, a: Value, b: Value) -> Value:
        """Return 1 if a > b, and 0 otherwise."""
        return tirx.Select(b < a, self.constant(1), self.constant(0))

    def sqrt(self, x: Value) -> Value:
        return tirx.sqrt(x)

    def rsqrt(self, x: Value) -> Value:
        return self.constant(1) / tirx.sqrt(x)

    def max(self, a: Value, b: Value) -> Value:
        """Return the maximum in one instruction, which may lose a NaN."""
        return tirx.max(a, b)

    def larger(self, a: Value, b: Value) -> Value:
        """Return the maximum, or NaN if either is NaN."""
        return tirx.Select(tirx.EQ(b, b), tirx.Select(a < b, b, a), b)

    def smaller(self, a: Value, b: Value) -> Value:
        """Return the minimum, or NaN if either is NaN."""
        return tirx.Select(tirx.EQ(b, b), tirx.Select(b < a, b, a), b)

    def relu(self, x: Value) -> Value:
        return tirx.Select(x < self.constant(0), self.constant(0), x)

    def relu6(self, x: Value) -> Value:
        return self.clamp(x, 0, 6)

    def hardswish(self, x: Value) -> Value:
        return x * (self.clamp(x, -3, 3) + self.constant(3)) * self.constant(1 / 6)

    def sigmoid(self, x: Value) -> Value:
        return self.constant(1) / (self.exp(self.constant(0) - x) + self.constant(1))

    def silu(self, x: Value) -> Value:
        return x * self.sigmoid(x)

    def gelu(self, x: Value) -> Value:
        erf = self("quick_erf", x * self.constant(math.sqrt(0.5)))
        return x * self.constant(0.5) * (erf + self.constant(1))

    def tanh(self, x: Value) -> Value:
        # Near zero the difference of exponentials would cancel, so a series takes over.
        near = x * self.polynomial(x * x, (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835))
        far = self.constant(1) - self.constant(2) / (self.quick_exp(x + x) + self.constant(1))
        threshold = self.constant(0.06 if self.dtype == "float32" else 1e-3)
        return tirx.Select(x * x < threshold, near, far)

    def polynomial(self, x: Value, coefficients: tuple[float, ...]) -> Value:
        """Evaluate by Horner's rule. The constant term comes first."""
        x, total = self.bind(x), self.constant(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total * x + self.constant(coefficient)
        return total


class StockFunctions(Functions):
    """The activations in terms of TVM's own functions, as a user of MetaSchedule would write them.

    They bind no variables, whose FLOPs MetaSchedule cannot count, and spend nothing on NaN.
    """

    def clamp(self, x: Value, low: float, high: float) -> Value:
        return tirx.min(tirx.max(x, self.constant(low)), self.constant(high))

    def relu(self, x: Value) -> Value:
        return tirx.max(x, self.constant(0))

    def erf(self, x: Value) -> Value:
        return tirx.erf(x)

    def sigmoid(self, x: Value) -> Value:
        return tirx.sigmoid(x)

    def tanh(self, x: Value) -> Value:
        return tirx.tanh(x)


class _Float32Functions(Functions):
    """Polynomials that vectorise, and are accurate to a few units in the last place."""

    def bind(self, value: Value) -> Value:
        """Put `value` in a variable, or expressions would double in size with each function."""
        if isinstance(value, tirx.FloatImm | tirx.Var):
            return value
        variable = tirx.Var("v", value.ty)
        self.statements.append(tirx.Bind(variable, value))
        return variable

    def _split_exp(self, x: Value, low: int, high: int) -> tuple[Value, Value]:
        """Return exp(x) as a fraction and a power of 2, which is clamped from `low` to `high`.

        The power is in the low bits of an integer, with the bias of a float's exponent.
        """
        power = self.bind(self.clamp(self.bind(x * self.constant(math.log2(math.e))), low, high))
        series = tuple(math.log(2) ** n / math.factorial(n) for n in range(7))
        return self._split_power(power, series)

    def _split_power(self, power: Value, series: tuple[float, ...]) -> tuple[Value, Value]:
        # Adding 1.5 * 2**23 rounds to a whole number, and leaves it in the low bits.
        magic = self.constant(1.5 * 2**23 + 127)
        shifted = self.bind(power + magic)
        fraction = self.polynomial(power - (shifted - magic), series)
        return fraction, self.bind(tirx.reinterpret("int32", shifted))

    def quick_exp(self, x: Value) -> Value:
        # At the ends of this range the exponent bits are those of zero and infinity.
        fraction, exponent = self._split_exp(x, -127, 128)
        return fraction * tirx.reinterpret("float32", exponent << 23)

    def decay(self, x: Value) -> Value:
        power, low = self.bind(x * self.constant(math.log2(math.e))), self.constant(-127)
        # This is one instruction, which gives its second operand if that is NaN.
        power = self.bind(tirx.Select(low > power, low, power))
        fraction, exponent = self._split_power(power, _POWER_OF_TWO)
        return fraction * tirx.reinterpret("float32", exponent << 23)

    def exp(self, x: Value) -> Value:
        # The power is applied in two halves, to reach the subnormal numbers and the largest ones.
        fraction, exponent = self._split_exp(x, -254, 254)
        both = self.bind(exponent + 127)
        half = self.bind(both >> 1)
        first, second = (tirx.reinterpret("float32", bits << 23) for bits in (half, both - half))
        return self.bind(fraction * first) * second

    def _log(self, x: Value, of_two: float, of_e: float) -> Value:
        """Return the logarithm in the base in which those of 2 and of e are as given."""
        is_subnormal = x < self.constant(2.0**-126)
        normal = tirx.Select(is_subnormal, x * self.constant(2.0**23), x)
        # x is a power of 2 times a fraction from the root of a half to the root of 2.
        bits = self.bind(tirx.reinterpret("int32", normal) - _ROOT_HALF_BITS)
        fraction = self.bind(tirx.reinterpret("float32", (bits & 0x7FFFFF) + _ROOT_HALF_BITS))
        power = (bits >> 23).astype("float32")
        power -= tirx.Select(is_subnormal, self.constant(23), self.constant(0))
        s = self.bind((fraction - self.constant(1)) / (fraction + self.constant(1)))
        series = tuple(2 * of_e / (2 * n + 1) for n in range(5))
        finite = power * self.constant(of_two) + s * self.polynomial(s * s, series)
        beyond = tirx.Select(x < self.constant(0), self.constant(math.nan), x)
        special = tirx.Select(tirx.EQ(x, self.constant(0)), self.constant(-math.inf), beyond)
        return tirx.Select(
            tirx.all(x > self.constant(0), x < self.constant(math.inf)), finite, special
        )

    def log(self, x: Value) -> Value:
        return self._log(x, math.log(2), 1)

    def log2(self, x: Value) -> Value:
        return self._log(x, 1, math.log2(math.e))

    def erf(self, x: Value) -> Value:
        series = tuple(
            2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(6)
        )
        near = x * self.polynomial(x * x, series)
        return tirx.Select(x * x < self.constant(0.25), near, self.quick_erf(x))

    def quick_erf(self, x: Value) -> Value:
        # Abramowitz and Stegun, formula 7.1.26.
        one = self.constant(1)
        t = one / (tirx.abs(x) * self.constant(0.3275911) + one)
        series = (0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
        magnitude = one - self.polynomial(t, series) * self.quick_exp(self.constant(0) - x * x)
        return magnitude * tirx.Select(x < self.constant(0), self.constant(-1), one)
