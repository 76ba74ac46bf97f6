"""The groups of features, computed on NumPy columns and with no compiler.

Each function in `GROUPS` returns a table with a row for each config.
"""

from collections.abc import Callable

import numpy as np

from tunerlab.features import cpu_cost, gpu_cost
from tunerlab.features.access import AccessPattern
from tunerlab.features.main_statement import Placed, heaviest_statement, main_statement
from tunerlab.plans.plan import accesses
from tunerlab.spaces.gpu.space import GpuSpace
from tunerlab.spaces.space import Space
from tunerlab.targets.specs import FAMILIES

LOOPS = 18  # the deepest chain that a template makes
BUFFERS = 3
THRESHOLDS = 20
# The columns of one loop's features. Those of the buffers follow them, three for each.
_EXTENT, _OUTER_PRODUCT, _INNER_PRODUCT, _PARALLEL, _UNROLL, _VECTOR, _FIRST_BUFFER = range(7)
PER_LOOP = _FIRST_BUFFER + 3 * BUFFERS
_OPERATOR_WORDS = ("conv", "depthwise", "winograd", "dense", "matmul")
_TENSORS, _AXES = 3, 4


def knobs(space: Space, rows: np.ndarray) -> np.ndarray:
    """Return a column for each knob: log2(1 + value) of a number, or else the value's position."""
    columns = []
    for j, values in enumerate(space.knobs.values()):
        is_numeric = all(isinstance(value, int | float) and value >= 0 for value in values)
        scale = np.log2(1 + np.array(values, float)) if is_numeric else np.arange(len(values))
        columns.append(scale[rows[:, j]])
    return np.stack(columns, axis=1)


def hardware(space: Space, rows: np.ndarray) -> np.ndarray:
    """Return the same in each row: the device's family, one-hot, and then its `Specs.sizes`."""
    specs = space.hardware.specs
    one_hot = [specs.family == family for family in FAMILIES]
    return np.tile(np.r_[one_hot, specs.sizes], (len(rows), 1))


def workload(space: Space, rows: np.ndarray) -> np.ndarray:
    """Return the same in each row: the kind of operator, and log2 of its FLOPs and its axes."""
    operator, axes = space.operator, np.ones((_TENSORS, _AXES))
    for tensor, shape in enumerate(operator.shapes[:_TENSORS]):
        axes[tensor] = ((1,) * _AXES + shape)[-_AXES:]
    kinds = [word in operator.family.lower() for word in _OPERATOR_WORDS]
    return np.tile(np.r_[kinds, np.log2([1 + operator.flops, *axes.ravel()])], (len(rows), 1))


def loops(space: Space, rows: np.ndarray) -> np.ndarray:
    """Return AutoTVM's loop features of the main statement, shaped (configs, LOOPS, PER_LOOP).

    Per loop, innermost first and as log2(1 + x): its extent, the products of the outer and of
    the inner extents, and its kind; then for each buffer its stride, elements touched and reuse.
    A shallower chain is padded with zeros, and a deeper one loses its outermost loops.
    """
    table = np.zeros((len(rows), LOOPS, PER_LOOP), np.float32)
    choose = main_statement if "cost" in space.offers else heaviest_statement
    for positions, joint_plan in space.plans(rows):
        features = _loop_features(choose(joint_plan.statements()), len(positions))
        table[positions] = np.log2(1 + features).transpose(2, 0, 1)
    return table


def _buffer_columns(buffer: int) -> range:
    """Return the columns of a buffer's stride, elements touched and reuse."""
    return range(_FIRST_BUFFER + 3 * buffer, _FIRST_BUFFER + 3 * (buffer + 1))


def _loop_features(placed: Placed, configs: int) -> np.ndarray:
    """Return the features before their logarithm, shaped (LOOPS, PER_LOOP, configs)."""
    chain, statement = placed
    chain = chain[-LOOPS:]
    features = np.zeros((LOOPS, PER_LOOP, configs), np.float32)
    by_loop = features[: len(chain)][::-1]  # a view in the chain's order, outermost first
    for level, loop in enumerate(chain):
        by_loop[level, _EXTENT] = loop.trips
        if loop.kind == "parallel":
            by_loop[level, _PARALLEL] = loop.threads - 1
        elif loop.kind == "unroll":
            by_loop[level, _UNROLL] = 1
        elif loop.kind in ("vector", "thread"):  # a GPU's threads are its lanes
            by_loop[level, _VECTOR] = 1
    extents = by_loop[:, _EXTENT]
    extents = np.where(extents > 0, extents, 1)
    by_loop[:, _OUTER_PRODUCT] = np.cumprod(extents, axis=0) / extents
    by_loop[:, _INNER_PRODUCT] = np.cumprod(extents[::-1], axis=0)[::-1]
    for buffer, access in enumerate(accesses(statement)[:BUFFERS]):
        stride, touched, reuse = _buffer_columns(buffer)
        pattern = AccessPattern(access, chain)
        for level, (loop, elements) in enumerate(zip(chain, pattern.touched(), strict=False)):
            by_loop[level, stride], by_loop[level, touched] = pattern.stride(loop), elements
        by_loop[:, reuse] = by_loop[:, _INNER_PRODUCT] / by_loop[:, touched]
    return features


def relations(table: np.ndarray) -> np.ndarray:
    """Return AutoTVM's context-relation features of a table from `loops`.

    For a pair of loop features and a threshold t, it is the largest first among the loops whose
    second is below 2**t. So their number does not depend on how deep the loops are.
    """
    pairs = []
    for buffer in range(BUFFERS):
        _, touched, reuse = _buffer_columns(buffer)
        for other in (reuse, _OUTER_PRODUCT):
            pairs += [(touched, other), (other, touched)]
    first, second = (table[:, :, list(side)] for side in zip(*pairs, strict=True))
    # Each loop goes to the lowest threshold that admits it, and counts for all those above.
    bucket = np.minimum(second.astype(int), THRESHOLDS)
    bucket += np.arange(len(table) * len(pairs)).reshape(len(table), 1, -1) * (THRESHOLDS + 1)
    largest = np.zeros((len(table), len(pairs), THRESHOLDS + 1), np.float32)
    np.maximum.at(largest.reshape(-1), bucket.ravel(), first.ravel())
    return np.maximum.accumulate(largest[:, :, :-1], axis=2).reshape(len(table), -1)


def plan(space: Space, rows: np.ndarray) -> np.ndarray:
    """Return the loop features, flattened, and then the context-relation features."""
    table = loops(space, rows)
    return np.hstack([table.reshape(len(rows), -1), relations(table)])


def analytic(space: Space, rows: np.ndarray) -> np.ndarray:
    """Return the analytic model's `cpu_cost.TERMS`, and then the rate that they imply.

    The total is log2 of its cycles. The other terms are log2(1 + x), and all but the spills are
    counted per cycle of one core. The rate is log2 of the multiply-adds of a lane in a cycle. For
    a range of shapes, each is the mean over its samples.
    """
    return np.mean([_analytic_of_one_shape(part, rows) for part in space.parts], axis=0)


def _analytic_of_one_shape(space: Space, rows: np.ndarray) -> np.ndarray:
    table, dtype = np.empty((len(rows), len(cpu_cost.TERMS))), space.operator.dtype
    if isinstance(space, GpuSpace):
        cores = space.hardware.cores
        for positions, blocking in space.blockings(rows):
            for j, term in enumerate(gpu_cost.cycles(blocking, space.hardware)):
                table[positions, j] = term
    else:
        cores, itemsize = space.cpu.threads, np.dtype(dtype).itemsize
        for positions, joint_plan in space.plans(rows):
            for j, term in enumerate(cpu_cost.cycles(joint_plan, space.cpu, itemsize).values()):
                table[positions, j] = term
    total = table[:, :1]
    table[:, 1:-1] /= total * cores
    flops = space.operator.flops or 1.0  # 0 means that they are not known
    rate = flops / 2 / (total * cores * space.target.lanes(dtype))
    return np.log2(np.hstack([total, 1 + np.maximum(table[:, 1:], 0), rate]))


GROUPS: dict[str, Callable[[Space, np.ndarray], np.ndarray]] = {
    "knobs": knobs,
    "workload": workload,
    "hardware": hardware,
    "plan": plan,
    "cost": analytic,
}
