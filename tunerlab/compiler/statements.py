"""The body of one statement of a plan, as TensorIR, with the casts between the plan's dtypes."""

from collections.abc import Callable

from tvm import tirx

from tunerlab.compiler import formulas, masks
from tunerlab.compiler.activations import Functions
from tunerlab.compiler.indexing import Scope, integer
from tunerlab.core.sizes import ARITHMETIC, Index, Op
from tunerlab.plans import plan as p

_INFIX = ("+", "-", "*", "/")


class StatementWriter:
    """Writes the loads, the arithmetic and the stores of one block.

    `mask` says which lanes may touch memory, in a vector of symbolic extent.
    """

    def __init__(
        self,
        plan: p.Plan,
        dtype_of: Callable[[p.Buffer], str],
        scope: Scope,
        functions: Functions,
        mask: tirx.Expr | None = None,
    ) -> None:
        self._plan, self._dtype_of, self._scope = plan, dtype_of, scope
        self._functions, self._mask = functions, mask

    def assign(self, target: p.Access, value: Index) -> tirx.Stmt:
        """Return `target = value`."""
        return self._store(target, self._value(value, self._dtype_of(target.buffer)))

    def combine(self, node: p.Combine) -> tirx.Stmt:
        """Return a store for each row of the matrix."""
        matrix, dtype = node.matrix(), self._plan.precision_of(node.value)
        values, stores = [], []
        for column in range(matrix.shape[1]):
            self._scope.values[node.column] = column
            values.append(self._value(node.value, dtype))
        for row, factors in enumerate(matrix):
            self._scope.values[node.row] = row
            total = _weighted_sum(list(zip(factors, values, strict=True)), dtype)
            total = _cast(total, dtype, self._dtype_of(node.target.buffer))
            stores.append(self._store(node.target, total))
        return sequence(stores)

    def _is_masked(self, access: p.Access) -> bool:
        return self._mask is not None and access.buffer.scope != "register"

    def _store(self, target: p.Access, value: tirx.Expr) -> tirx.Stmt:
        if self._is_masked(target):
            value = masks.mark_store(self._mask, value, self._dtype_of(target.buffer))
        return self._scope.store(target, value)

    def _load(self, access: p.Access, dtype: str) -> tirx.Expr:
        load, stored = self._scope.load(access), self._dtype_of(access.buffer)
        if self._is_masked(access):
            load = masks.mark_load(self._mask, load, stored)
        return _cast(load, stored, dtype)

    def _value(self, value: Index, dtype: str) -> tirx.Expr:
        """Compute a value in its own precision, and return it as `dtype`."""
        if isinstance(value, p.Access):
            return self._load(value, dtype)
        if not isinstance(value, Op):
            return tirx.const(value, dtype)
        if value.name in (*_INFIX, "if", "float"):
            precision = self._plan.precision_of(value)
            return _cast(self._arithmetic(value, precision), precision, dtype)
        return _cast(self._function(value), self._functions.dtype, dtype)

    def _arithmetic(self, op: Op, dtype: str) -> tirx.Expr:
        if op.name == "if":
            then, otherwise = (self._value(arg, dtype) for arg in op.args[1:])
            return tirx.Select(integer(self._scope.index(op.args[0])) > 0, then, otherwise)
        if op.name == "float":
            return tirx.Cast(dtype, integer(self._scope.index(op.args[0])))
        return ARITHMETIC[op.name](*(self._value(arg, dtype) for arg in op.args))

    def _function(self, op: Op) -> tirx.Expr:
        dtype = self._functions.dtype
        if op.name != "formula":
            return self._functions(op.name, *(self._value(arg, dtype) for arg in op.args))
        formula, *operands = op.args
        inputs = [self._value(operand, dtype) for operand in operands]
        return formulas.expression(formula, inputs, self._functions)


def transpose(tile: tirx.Buffer, size: int, dtype: str) -> tirx.Stmt:
    """Transpose `size` vectors of `size` lanes in place.

    Each step swaps one bit of the row's number with the same bit of the lane's number.
    """
    statements = []

    def bind(value: tirx.Expr) -> tirx.Var:
        variable = tirx.Var("row", f"{dtype}x{size}")
        statements.append(tirx.Bind(variable, value))
        return variable

    def shuffled(rows: list[tirx.Var], row: int, bit: int) -> tirx.Expr:
        # The lanes of the second vector are numbered from `size`.
        lanes = [(lane & ~bit | row & bit) + (size if lane & bit else 0) for lane in range(size)]
        return tirx.Shuffle([rows[row & ~bit], rows[row | bit]], lanes)

    indices = [[tirx.Ramp(integer(row * size), integer(1), size)] for row in range(size)]
    rows = [bind(tirx.BufferLoad(tile, index)) for index in indices]
    for step in range(size.bit_length() - 1):
        rows = [bind(shuffled(rows, row, 1 << step)) for row in range(size)]
    stores = [tirx.BufferStore(tile, row, index) for row, index in zip(rows, indices, strict=True)]
    return sequence(statements + stores)


def sequence(statements: list[tirx.Stmt]) -> tirx.Stmt:
    return statements[0] if len(statements) == 1 else tirx.SeqStmt(statements)


def _cast(value: tirx.Expr, dtype: str, wanted: str) -> tirx.Expr:
    return value if dtype == wanted else value.astype(wanted)


def _weighted_sum(terms: list[tuple[float, tirx.Expr]], dtype: str) -> tirx.Expr:
    """Sum `factor * value`. The factors of 1 go first, so that the others fuse with an addition."""
    total = None
    for factor, value in sorted(terms, key=lambda term: term[0] != 1):
        if factor == 0:
            continue
        if factor == -1 and total is not None:
            total = total - value
            continue
        scaled = value if factor == 1 else value * tirx.const(float(factor), dtype)
        total = scaled if total is None else scaled + total
    return total
