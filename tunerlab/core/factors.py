"""Products and quotients of sizes, in one form, so that equal products compare equal."""

from collections import Counter
from collections.abc import Iterable
from math import prod

from tunerlab.core.sizes import Formula, Size, Symbolic


def _factors(size: Size) -> tuple[int, Counter[Size]]:
    """Return a size as a number, and the symbolic sizes that multiply it."""
    if not isinstance(size, Symbolic):
        return int(size), Counter()
    if isinstance(size, Formula) and size.name == "*":
        (a, a_symbols), (b, b_symbols) = map(_factors, size.args)
        return a * b, a_symbols + b_symbols
    return 1, Counter([size])


def _joined(number: int, symbols: Counter[Size]) -> Size:
    return prod(sorted(symbols.elements(), key=str)) * number


def product(sizes: Iterable[Size]) -> Size:
    return _joined(*_factors(prod(sizes)))


def quotient(dividend: Size, divisor: Size) -> Size | None:
    """Return the exact quotient, or None unless the factors show that there is one."""
    (a, a_symbols), (b, b_symbols) = _factors(dividend), _factors(divisor)
    if b == 0 or a % b or not b_symbols <= a_symbols:
        return None
    return _joined(a // b, a_symbols - b_symbols)
