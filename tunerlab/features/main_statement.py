"""The statement that stands for a whole plan, or stage, in features and costs."""

from collections.abc import Iterable
from math import prod

from tunerlab.core.sizes import may_exceed
from tunerlab.plans.plan import Loop, Statement, Store, accesses

Placed = tuple[tuple[Loop, ...], Statement]  # a statement, after the loops around it


def is_reduction(statement: Statement) -> bool:
    return isinstance(statement, Store) and statement.start is not None


def main_statement(statements: Iterable[Placed]) -> Placed:
    """Return the first reduction or, with none, the last statement under the most reduce loops.

    A GPU's product is of the second kind, and so is a plan that sums nothing.
    """
    candidates = []
    for loops, statement in statements:
        if is_reduction(statement):
            return loops, statement
        candidates.append((loops, statement))
    ranked = sorted(candidates, key=lambda placed: sum(loop.reduce for loop in placed[0]))
    return next((placed for placed in reversed(ranked) if _ever_runs(placed[0])), ranked[-1])


def heaviest_statement(statements: Iterable[Placed]) -> Placed:
    """Return the one that makes the most accesses. In any TensorIR, that stands for the whole."""
    return max(statements, key=lambda s: prod(loop.extent for loop in s[0]) * len(accesses(s[1])))


def _ever_runs(loops: tuple[Loop, ...]) -> bool:
    return all(may_exceed(loop.extent, 0) for loop in loops)
