"""The space of attention: both products and the softmax, for a block of queries at a time.

With `vector_axis="queries"`:

    parallel batch, head, block of queries:
      queries[d, query] = q[query, d] * scale                       # transposed
      for block of keys:
        scores[key, query] = sum(k[key, d] * queries[d, query] for d) + mask
        scores[key, query] = exp(scores[key, query] - largest[query])   # the largest so far
        sums[query, d] = sums[query, d] * rescale[query] + sum(scores[key, query] * v[key, d])
      y[query, d] = sums[query, d] / total[query]

The scores are kept transposed, with their vectors along the queries. The softmax over the keys then
needs no sum across lanes and no masked tail, and they never leave the cache.

With `vector_axis="width"`, which suits one query or a few, each query is a task. Its scores are dot
products, and lie along the keys.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tunerlab.core.sizes import Index, Op, Size, bounds, ceil_div, within
from tunerlab.operators.auxiliary import DotProductAttention
from tunerlab.plans.plan import (
    Buffer,
    Loop,
    Nest,
    Plan,
    Store,
    Transpose,
    at_most,
    even_share,
    nest,
)
from tunerlab.spaces.copies import copy_row, transpose
from tunerlab.spaces.fixed.rows import RowLoops, lanes_within
from tunerlab.spaces.guessed import GuessedSpace, rows_that_fit, up_to
from tunerlab.spaces.planned import for_operator
from tunerlab.spaces.space import Config
from tunerlab.spaces.tiling import Extents, Tiling, vector_start
from tunerlab.targets.cpus import CpuTarget

_FEW_QUERIES = 4  # for which a vector of queries is mostly empty
_BLOCK_KNOBS = ("tile_keys", "query_vectors", "key_block", "pack_values", "unroll")


class AttentionSpace(GuessedSpace):
    operator: DotProductAttention
    major = ("vector_axis",)

    def __init__(self, operator: DotProductAttention, cpu: CpuTarget) -> None:
        largest, lanes = operator.largest, lanes_within(operator.width, cpu, operator.dtype)
        knobs: dict[str, list[Any]] = {
            "vector_axis": ["queries", "width"],
            "tile_keys": up_to((2, 3, 4, 5, 6, 7, 8, 12, 14), largest.keys),
            "query_vectors": up_to((1, 2, 3, 4), ceil_div(largest.queries, lanes)),
            "key_block": up_to((32, 64, 96, 128, 256, 512, 2048), largest.keys),
            "pack_values": [False, True],
            "unroll": [n for n in (1, 2, 4) if operator.width % n == 0],
            "threads": sorted({1, cpu.threads}),
        }
        vectors = ceil_div(largest.queries, lanes)
        vectors = ceil_div(vectors, ceil_div(vectors, 4 if cpu.registers > 16 else 2))
        is_long = largest.keys > 256
        guess = {
            "vector_axis": "width" if largest.queries <= _FEW_QUERIES else "queries",
            "tile_keys": min(rows_that_fit(cpu, vectors), 8),
            "query_vectors": vectors,
            "key_block": 96 if is_long else 256,
            "pack_values": is_long,
            "unroll": 1,
            "threads": cpu.threads,
        }
        others: list[Config] = [
            {"key_block": 256 if is_long else 64},
            {"pack_values": not is_long},
            {"unroll": 2},
        ]
        super().__init__(operator, cpu, knobs, [guess, *(guess | other for other in others)])

    def resolve(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, is_by_width = rows.copy(), self.column(rows, "vector_axis") == "width"
        rows[np.ix_(is_by_width, np.isin(list(self.knobs), _BLOCK_KNOBS))] = 0
        sums = self.column(rows, "tile_keys") * self.column(rows, "query_vectors")
        return rows, sums <= self.cpu.registers

    def plan(self, config: Config) -> Plan:
        builder = _ByQueries if config["vector_axis"] == "queries" else _ByWidth
        return for_operator(builder(self.operator, self.cpu, config).plan(), self.operator)


class _PlanBuilder:
    def __init__(self, op: DotProductAttention, cpu: CpuTarget, config: Config) -> None:
        self.op, self.cpu, self.config = op, cpu, config
        self.inputs = tuple(Buffer("x", shape, "input") for shape in op.input_shapes)
        self.q, self.k, self.v, *self.masks = self.inputs
        self.y = Buffer("y", op.output_shape, "output")
        self.lanes = lanes_within(op.width, cpu, op.dtype)
        self.n, self.head = self.parallel("batch", op.batch), self.parallel("head", op.heads)
        self.key_head = self.head // (op.heads // op.key_heads)

    def parallel(self, name: str, extent: Size) -> Loop:
        return Loop(name, extent, "parallel", threads=self.config["threads"])

    def masked(self, score: Index, key: Index, query: Index) -> Index:
        op = self.op
        for mask in self.masks:
            n, head = 0 if op.mask_batch == 1 else self.n, 0 if op.mask_heads == 1 else self.head
            score = score + mask[n, head, key, query]
        # Not by a sum, which would let a later key's NaN through.
        return Op("if", (query + 1 - key, score, -np.inf)) if op.causal else score

    def weigh_values(
        self,
        rows: Size,
        keys: Size,
        term: Callable[[Tiling], Index],
        store: Callable[[Tiling, Index, Index], Store],
        start: Callable[[Tiling], Index] = lambda _: 0.0,
    ) -> Nest:
        """The second product: rows are queries, and columns run along a value."""
        vectors = ceil_div(self.op.width, self.lanes)
        tile_n = ceil_div(vectors, ceil_div(vectors, 4 if self.cpu.registers > 16 else 2))
        tile_m = min(rows_that_fit(self.cpu, tile_n), 8, bounds(rows)[1])
        tiling = Tiling.within_task(Extents(rows, vectors, (keys,)), self.lanes, tile_m, tile_n)
        epilogue = tiling.store(lambda lane, total: store(tiling, lane, total))
        return tiling.in_task("values", tiling.multiply(term(tiling), epilogue, start(tiling)))

    def column(self, vector: Index, lane: Index) -> Index:
        return vector_start(vector, self.lanes, self.op.width) + lane


class _ByQueries(_PlanBuilder):
    def plan(self) -> Plan:
        op, lanes, config = self.op, self.lanes, self.config
        vectors = ceil_div(op.queries, lanes)
        block = self.parallel("queries", ceil_div(vectors, config["query_vectors"]))
        first_vector, vector = even_share("vector", block, vectors)
        self.vector = Loop(
            "vector", min(config["query_vectors"], bounds(vectors)[1]), limit=vector.limit
        )
        fewest = vectors // block.extent if isinstance(vectors, int) else 1
        self.vector_count = within(vector.limit, fewest, self.vector.extent)
        self.first_query, most = first_vector * lanes, self.vector.extent * lanes
        count = at_most(vector.limit * lanes, op.queries - self.first_query)
        self.query_count = within(count, 1, min(most, bounds(op.queries)[1]))

        self.key_block = Loop("keys", ceil_div(op.keys, config["key_block"]))
        self.first_key, key = even_share("key", self.key_block, op.keys)
        longest = min(bounds(key.extent)[1], config["key_block"])
        shortest = op.keys // self.key_block.extent if isinstance(op.keys, int) else 1
        self.key_count = within(key.limit, shortest, longest)
        self.is_blocked = bounds(self.key_block.extent)[1] > 1
        if op.causal and self.is_blocked:  # the later blocks are hidden from all these queries
            seen = (self.first_query + count) * self.key_block.extent
            self.key_block.limit = ceil_div(seen + self.key_block.extent, op.keys)

        self.queries = Buffer("queries", (op.width, most), "thread")
        self.scores = Buffer("scores", (longest, most), "thread")
        # For each query: its largest score before this block of keys, and with it.
        self.largest, self.top, self.total, self.rescale = (
            Buffer(name, (most,), "thread") for name in ("largest", "top", "total", "rescale")
        )
        self.sums = Buffer("weighted", (most, ceil_div(op.width, lanes), lanes), "thread")
        by_keys = nest("keys", (self.key_block,), self._score(), self._softmax(), *self._weigh())
        body = [self._transpose_queries(), self._start(), by_keys]
        if self.is_blocked:
            body.append(self._finish())
        return Plan(self.inputs, self.y, (nest("attention", (self.n, self.head, block), *body),))

    def _transpose_queries(self) -> Nest:
        op, lanes, vector = self.op, self.lanes, self.vector
        step = Loop("step", ceil_div(op.width, lanes))

        def scaled(i: Index, j: Index) -> Index:
            query = at_most(self.first_query + vector * lanes + i, op.queries - 1)
            return self.q[self.n, query, self.head, self.column(step, j)] * op.scale

        return transpose(
            (vector, step),
            lanes,
            scaled,
            lambda i, j: self.queries[self.column(step, j), vector * lanes + i],
        )

    def _start(self) -> Nest:
        """As in PyTorch, a query that may see no key gets zeros: the largest score is never below
        the lowest number, and the sum that divides is never below a half."""
        lane = Loop("lane", self.lanes, "vector")
        query, lowest = self.vector * self.lanes + lane, float(np.finfo(self.op.dtype).min)
        return nest(
            "start",
            (self.vector,),
            nest("largest", (lane,), Store(self.largest[query], lowest)),
            nest("top", (lane,), Store(self.top[query], lowest)),
            nest("total", (lane,), Store(self.total[query], 0.0)),
        )

    def _score(self) -> Nest:
        """The first product: rows are keys, and columns are queries."""
        extents = Extents(self.key_count, self.vector_count, (self.op.width,))
        tile_m = min(self.config["tile_keys"], bounds(self.key_count)[1])
        tiling = Tiling.within_task(
            extents, self.lanes, tile_m, self.vector.extent, self.config["unroll"]
        )
        key, d = self.first_key + tiling.row, tiling.k[0]

        def store(lane: Index, total: Index) -> Store:
            query = tiling.v * self.lanes + lane
            score = self.masked(total, key, self.first_query + query)
            return Store(self.scores[tiling.row, query], score)

        queries = self.queries[d, tiling.v * self.lanes + tiling.lane]
        term = self.k[self.n, key, self.key_head, d] * queries
        query = tiling.v * self.lanes + tiling.lane
        top, score = self.top[query], self.scores[tiling.row, query]
        raise_top = nest(
            "top", (tiling.i, tiling.v, tiling.lane), Store(top, Op("max", (top, score)))
        )

        def epilogue(sums: Buffer) -> Nest:
            return nest("epilogue", (), tiling.store(store)(sums), raise_top)

        return tiling.in_task("scores", tiling.multiply(term, epilogue))

    def _softmax(self) -> Nest:
        """Exponentiate the scores in place. The division waits for the second product."""
        lane, key = Loop("lane", self.lanes, "vector"), Loop("key", self.key_count)
        query = self.vector * self.lanes + lane
        largest, total = (Buffer(name, (self.lanes,), "register")[lane] for name in ("top", "sum"))
        score, rescale = self.scores[key, query], self.rescale[query]

        def assign(target: Index, value: Index, *loops: Loop) -> Nest:
            return nest(target.buffer.name, (*loops, lane), Store(target, value))

        weights = assign(score, Op("decay", (score - largest,))), assign(total, total + score)
        return nest(
            "softmax",
            (self.vector,),
            assign(largest, self.top[query]),
            assign(rescale, Op("decay", (self.largest[query] - largest,))),
            assign(self.largest[query], largest),
            assign(total, self.total[query] * rescale),
            nest("weights", (key,), *weights),
            assign(self.total[query], total),
            *([] if self.is_blocked else [assign(rescale, 1.0 / Op("max", (total, 0.5)))]),
        )

    def _weigh(self) -> list[Nest]:
        op, nests = self.op, []
        packed = Buffer("values", (self.scores.shape[0], op.width), "thread")

        def value(key: Index, d: Index) -> Index:
            return self.v[self.n, self.first_key + key, self.key_head, d]

        if self.config["pack_values"]:
            key = Loop("key", self.key_count)
            copy = (lambda d: packed[key, d]), (lambda d: value(key, d))
            nests.append(copy_row("pack", (key,), op.width, self.lanes, *copy))

        def term(tiling: Tiling) -> Index:
            key, d = tiling.k[0], self.column(tiling.vector, tiling.lane)
            return self.scores[key, tiling.row] * (packed[key, d] if nests else value(key, d))

        def start(tiling: Tiling) -> Index:
            earlier = self.sums[tiling.row, tiling.vector, tiling.lane] * self.rescale[tiling.row]
            return Op("if", (self.key_block, earlier, 0.0)) if self.is_blocked else 0.0

        def store(tiling: Tiling, lane: Index, total: Index) -> Store:
            if self.is_blocked:
                return Store(self.sums[tiling.row, tiling.vector, lane], total)
            return Store(
                self._output(tiling.row, tiling.vector, lane), total * self.rescale[tiling.row]
            )

        return [*nests, self.weigh_values(self.query_count, self.key_count, term, store, start)]

    def _output(self, query: Index, vector: Index, lane: Index) -> Index:
        return self.y[self.n, self.first_query + query, self.head, self.column(vector, lane)]

    def _finish(self) -> Nest:
        query, lane = Loop("query", self.query_count), Loop("lane", self.lanes, "vector")
        vector = Loop("vector", self.sums.shape[1])
        value = self.sums[query, vector, lane] * (1.0 / Op("max", (self.total[query], 0.5)))
        return nest(
            "finish", (query, vector, lane), Store(self._output(query, vector, lane), value)
        )


class _ByWidth(_PlanBuilder):
    def plan(self) -> Plan:
        op, query = self.op, self.parallel("query", self.op.queries)
        scores = Buffer("scores", (ceil_div(op.keys, self.lanes) * self.lanes,), "thread")
        row, lowest = RowLoops(op.keys, self.cpu, op.dtype), float(np.finfo(op.dtype).min)
        find_largest, largest = row.reduce("largest", "max", lowest, lambda key: scores[key])
        add_up, scale = row.reduce("scale", "+", 0.0, lambda key: scores[key])
        key = Loop("key", op.keys)

        def term(tiling: Tiling) -> Index:
            d = self.column(tiling.vector, tiling.lane)
            return scores[tiling.k[0]] * self.v[self.n, tiling.k[0], self.key_head, d]

        def store(tiling: Tiling, lane: Index, total: Index) -> Store:
            d = self.column(tiling.vector, lane)
            return Store(self.y[self.n, query, self.head, d], total * scale)

        body = (
            self._dot_products(query, scores),
            nest("mask", (key,), Store(scores[key], self.masked(scores[key], key, query))),
            find_largest,
            row.each("exp", lambda j: Store(scores[j], Op("decay", (scores[j] - largest,)))),
            add_up,
            nest("scale", (), Store(scale, 1.0 / Op("max", (scale, 0.5)))),
            self.weigh_values(1, op.keys, term, store),
        )
        return Plan(self.inputs, self.y, (nest("attention", (self.n, self.head, query), *body),))

    def _dot_products(self, query: Loop, scores: Buffer) -> Nest:
        """A vector of sums for each of so many keys is transposed, so that their lanes add up."""
        op, lanes = self.op, self.lanes
        group, lane = Loop("keys", ceil_div(op.keys, lanes)), Loop("lane", lanes, "vector")
        i, line = Loop("key", lanes, "unroll"), Loop("line", lanes, "unroll", reduce=True)
        step, rest = Loop("step", op.width // lanes, reduce=True), Loop("rest", op.width % lanes)
        tile, score = Buffer("dots", (lanes, lanes), "register"), scores[group * lanes + lane]

        def term(key: Index, d: Index) -> Index:
            key = at_most(group * lanes + key, op.keys - 1)
            return self.q[self.n, query, self.head, d] * self.k[self.n, key, self.key_head, d]

        return nest(
            "scores",
            (group,),
            nest("dot", (step, i, lane), Store(tile[i, lane], term(i, step * lanes + lane), 0.0)),
            nest("rest", (rest, i), Store(tile[i, 0], tile[i, 0] + term(i, op.width - 1 - rest))),
            Transpose(tile),
            nest("add", (line, lane), Store(score, tile[line, lane], 0.0)),
            nest("scale", (lane,), Store(score, score * op.scale)),
        )
