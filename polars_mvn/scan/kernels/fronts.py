"""Adding narrow rows straight from their columns to a small sum for each group: its front.

A front has vectors for the origin, then for the sums, then for the products. A row takes one
store for each but the origin's, so there are as few as its number of columns allows.
"""

from functools import cache, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from polars_mvn.jit.lanes import (
    INT32,
    INT64,
    LANES,
    TURNED,
    emit_multiply_add,
    emit_shuffle,
    emit_switch,
)
from polars_mvn.jit.memory import emit_across, emit_prefetch, emit_vector_at

# With more columns a row takes so many stores that sorting rows by group is faster.
MOST_COLUMNS = 8
type Four = tuple[int, ...]
type Pair = tuple[int, int]
# Lanes picked from a row's first and last vectors, cheapest first: the last two cross between the
# halves of a vector.
_OWN = [tuple(k + first for k in turn) for turn in (range(LANES), *TURNED) for first in (0, LANES)]
SHUFFLES = [*_OWN[:4], (0, 4, 2, 6), (1, 5, 3, 7), *_OWN[4:]]
# Columns are fetched this many rows ahead, since the processor stops at the end of each page.
AHEAD = 64
IDS = ir.VectorType(INT32, LANES)


def fours(p: int) -> list[Four]:
    """The columns in each vector of a row. The last repeats its own to fill its lanes."""
    return [tuple(j + k % (p - j) for k in range(LANES)) for j in range(0, p, LANES)]


@cache
def factors(p: int) -> dict[tuple[Four, Four], list[Pair]]:
    """A few pairs of `SHUFFLES` that give every product, with the columns in each one's lanes."""
    columns = fours(p)[0] + fours(p)[-1]
    options = {
        (a, b): [(columns[i], columns[j]) for i, j in zip(a, b, strict=True)]
        for k, b in enumerate(SHUFFLES)
        for a in SHUFFLES[: k + 1]
    }

    def covered(some: list[tuple[Four, Four]]) -> int:
        return len({frozenset(pair) for option in some for pair in options[option]})

    chosen, every = list[tuple[Four, Four]](), p * (p + 1) // 2
    while covered(chosen) < every:
        chosen.append(max(options, key=lambda option: covered([*chosen, option])))
    if covered(chosen[1:]) == every:
        del chosen[0]
    return {option: options[option] for option in chosen}


def front_size(p: int) -> int:
    return LANES * (2 * len(fours(p)) + len(factors(p)))


class _Loop:
    """Emits `add_fours` for one number of columns."""

    def __init__(self, builder: Any, p: int, *args: Any) -> None:
        self.ops, self.p = builder, p
        sources, self.start, self.stop, self.ids, self.counters, self.fronts, *rest = args
        self.last, self.wary = rest
        addresses = (builder.load(builder.gep(sources, [INT64(j)])) for j in range(p))
        self.columns = [builder.inttoptr(address, self.fronts.type) for address in addresses]

    def emit(self) -> Any:
        """Returns the row at which the loop ends."""
        ops, end = self.ops, self.ops.append_basic_block()
        (i,), again = self._repeat([self.start])
        self._unless(ops.icmp_signed(">=", i, self.stop), end)
        groups = [ops.load(ops.gep(self.ids, [ops.add(i, INT64(k))])) for k in range(LANES)]
        left = reduce(ops.or_, (ops.load(ops.gep(self.counters, [group])) for group in groups))
        self._unless(ops.icmp_signed("<", left, INT32(0)), end)
        rows = self._rows(i)
        self._unless(ops.and_(self._any_nan(rows), self.wary), end)
        differences = reduce(ops.or_, (ops.xor(groups[0], group) for group in groups[1:]))
        self._unless(ops.icmp_signed("==", differences, INT32(0)), run := ops.append_basic_block())
        for k, group in enumerate(groups):
            counter, places = ops.gep(self.counters, [group]), self._places(group)
            ops.store(ops.sub(ops.load(counter), INT32(1)), counter)
            self._store(self._added(self._load(places), rows[k::LANES]), places)
        again([ops.add(i, INT64(LANES))])
        ops.position_at_end(run)
        again([self._run(i, groups[0], rows)])
        ops.position_at_end(end)
        return i

    def _run(self, first: Any, group: Any, rows: list[Any]) -> Any:
        """Add fours while they stay in one group, and return where that ends.

        Its front stays in registers, since each row would otherwise wait for the last one's stores.
        """
        ops, done = self.ops, self.ops.append_basic_block()
        counter, places = ops.gep(self.counters, [group]), self._places(group)
        ids = ops.load(emit_vector_at(ops, self.ids, first, IDS), align=4)
        (i, left, *vectors), again = self._repeat(
            [first, ops.load(counter), *self._load(places), *rows]
        )
        front = self._added(vectors[: len(places)], vectors[len(places) :])
        i, left = ops.add(i, INT64(LANES)), ops.sub(left, INT32(LANES))
        self._unless(ops.icmp_signed(">=", i, self.stop), done)
        self._unless(ops.icmp_signed("<", left, INT32(0)), done)
        coming = ops.load(emit_vector_at(ops, self.ids, i, IDS), align=4)
        self._unless(self._any(ops.icmp_signed("!=", coming, ids)), done)
        self._unless(self._any_nan(rows := self._rows(i)), done)
        again([i, left, *front, *rows])
        ops.position_at_end(done)
        ops.store(left, counter)
        self._store(front, places)
        return i

    def _added(self, front: list[Any], rows: list[Any]) -> list[Any]:
        """`rows` has the first vector of one or more rows, and then any second."""
        ops, width = self.ops, len(fours(self.p))
        count = len(rows) // width
        origin, sums, products = front[:width], front[width : 2 * width], front[2 * width :]
        x = [[ops.fsub(row, o) for row in rows[j * count :][:count]] for j, o in enumerate(origin)]
        # Several rows are added up first, so that only one addition waits for the front.
        sums = [ops.fadd(old, reduce(ops.fadd, new)) for old, new in zip(sums, x, strict=True)]
        for k, pair in enumerate(factors(self.p)):
            total = products[k] if count == 1 else None
            for halves in zip(x[0], x[-1], strict=True):
                a, b = (emit_shuffle(ops, *halves, *four) for four in pair)
                total = emit_multiply_add(ops, a, b, total) if total else ops.fmul(a, b)
            products[k] = total if count == 1 else ops.fadd(products[k], total)
        return origin + sums + products

    def _rows(self, i: Any) -> list[Any]:
        for column in self.columns:
            emit_prefetch(self.ops, column, self.ops.add(i, INT64(AHEAD)))
        starts = [[self.ops.gep(self.columns[j], [i]) for j in four] for four in fours(self.p)]
        return [row for four in starts for row in emit_across(self.ops, *four)]

    def _places(self, group: Any) -> list[Any]:
        ops, size, group = self.ops, front_size(self.p), self.ops.sext(group, INT64)
        number = ops.select(ops.icmp_signed("<", group, self.last), group, self.last)
        front = ops.gep(self.fronts, [ops.mul(number, INT64(size))])
        return [emit_vector_at(ops, front, INT64(j)) for j in range(0, size, LANES)]

    def _load(self, places: list[Any]) -> list[Any]:
        return [self.ops.load(place, align=8) for place in places]

    def _store(self, front: list[Any], places: list[Any]) -> None:
        for vector, place in list(zip(front, places, strict=True))[len(fours(self.p)) :]:
            self.ops.store(vector, place, align=8)

    def _any_nan(self, rows: list[Any]) -> Any:
        pairs = zip(rows[::2], rows[1::2], strict=True)
        return self._any(reduce(self.ops.or_, (self.ops.fcmp_unordered("uno", *p) for p in pairs)))

    def _any(self, lanes: Any) -> Any:
        bits = self.ops.bitcast(lanes, ir.IntType(LANES))
        return self.ops.icmp_unsigned("!=", bits, bits.type(0))

    def _unless(self, condition: Any, target: Any) -> None:
        """Branch to `target` on `condition`, and otherwise go on."""
        self.ops.cbranch(condition, target, following := self.ops.append_basic_block())
        self.ops.position_at_end(following)

    def _repeat(self, first: list[Any]) -> tuple[list[Any], Any]:
        """Begin a loop. Returns its variables, and a function that goes round with new values."""
        ops, before, top = self.ops, self.ops.block, self.ops.append_basic_block()
        ops.position_at_end(top)
        variables = [ops.phi(value.type) for value in first]

        def enter(values: list[Any]) -> None:
            for variable, value in zip(variables, values, strict=True):
                variable.add_incoming(value, ops.block)
            ops.branch(top)

        with ops.goto_block(before):
            enter(first)
        return variables, enter


def _add_fours(
    _: Any,
    p: Any,
    sources: Any,
    start: Any,
    stop: Any,
    ids: Any,
    counters: Any,
    fronts: Any,
    last: Any,
    wary: Any,
) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        widths = range(1, MOST_COLUMNS + 1)
        return emit_switch(builder, args[0], widths, lambda k: _Loop(builder, k, *args[1:]).emit())

    whole = types.int64
    return whole(whole, sources, whole, whole, ids, counters, fronts, whole, types.boolean), code


# add_fours(p, sources, start, stop, ids, counters, fronts, last, wary) adds rows, four at a time,
# from the p columns of float64 whose addresses are in `sources`. Each row takes one off its id's
# counter, and the ids from `last` on share that front. It returns `stop`, or else the first of
# four rows among which one has a negative counter or, if `wary`, a NaN.
add_fours = intrinsic(_add_fours)
