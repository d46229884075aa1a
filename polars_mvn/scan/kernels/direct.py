"""The compiled route for narrow rows in few groups: add each row to its group's front, unsorted.

Each id has a counter of the rows that its front may still take. When that runs out, the front is
emptied into the group's record. A row to drop counts under an id of its own, and goes to a spare
front.
"""

from typing import Any

import numpy as np

from polars_mvn.core.arrays import Array, Bools, Floats, Ints, aligned
from polars_mvn.jit.compiler import kernel
from polars_mvn.jit.lanes import LANES
from polars_mvn.jit.memory import Pointer, address_of, floats_at, offset, pointer, row_of
from polars_mvn.scan.kernels.fronts import add_fours, factors, fours, front_size
from polars_mvn.scan.kernels.panel import FIELDS, MOST_FILL, stage
from polars_mvn.scan.kernels.records import DEPTH, HEADER, LIMIT, N, limit_after, move_origin
from polars_mvn.scan.kernels.stripes import Own

# The rows that a front sums in sequence.
RUN = 512
# Staged columns lie this far apart, so that they do not compete for the same cache sets.
PITCH = MOST_FILL + 8


class Direct:
    """One thread's fronts. They are empty between batches."""

    def __init__(self, own: Own) -> None:
        self._own, p, width = own, own.stripes.p, own.stripes.width
        # Where each value of a front is in a record; −1 for a sum or product that is there twice.
        columns, products = np.ravel(fours(p)), own.stripes.places
        pairs = np.reshape(list(factors(p).values()), (-1, 2)).T
        places = HEADER + np.r_[columns, width + columns, 2 * width + products[*pairs]]
        self._places = np.full(len(places), -1)
        self._places[np.unique(places, return_index=True)[1]] = np.unique(places)
        self._places[:width] = places[:width]
        self._fronts = np.empty(0)
        self._scratch = (
            aligned(p * PITCH + 3 * width),
            np.empty(p, np.int64),
            np.empty(MOST_FILL, np.int32),
        )

    def add(self, rows: tuple[Any, ...], low: int, span: int) -> int:
        """`rows` are the first arguments of `_add_rows`. Returns how many rows it took."""
        own, stripes = self._own, self._own.stripes
        if len(self._fronts) < (needed := (span + 1) * front_size(stripes.p)):
            self._fronts = aligned(2 * needed)
        counters = np.full((2, 2 * span + 1), -1, np.int32)
        records, dropped = own.records[low : low + span], own.dropped[low:]
        sums = records, dropped, stripes.pairs, self._places, counters, self._fronts
        done: int = _add_rows(*rows, low, *sums, *self._scratch)
        stripes.drain(records, low, records[:, DEPTH].max())
        return done


@kernel()
def _empty(
    k: int, width: int, records: Floats, dropped: Floats, places: Ints, taken: int, fronts: Pointer
) -> None:
    """Pass on the `taken` rows of the id k."""
    span, size = len(records), len(places)
    if taken and k < span:
        record, front = row_of(records, k), offset(fronts, k * size)
        for j in range(width, size):
            if pointer(places)[j] >= 0:
                record[pointer(places)[j]] += front[j]
            front[j] = 0
        record[N] += taken
        record[DEPTH] += 1
    elif taken and k < 2 * span:
        pointer(dropped)[k - span] += taken


@kernel()
def _renew(
    record: Pointer, width: int, row: Pointer, pairs: Array, places: Pointer, front: Pointer
) -> int:
    """Ready an empty front for `row`, which has room after it. Returns the rows it may take."""
    n = record[N]
    if n == 0:
        # The limit stays zero, since `row` may yet be turned away for a NaN.
        for j in range(width):
            record[HEADER + j] = row[j]
    elif n + LANES > record[LIMIT]:
        record[LIMIT], products = limit_after(n), offset(record, HEADER + 2 * width)
        move_origin(record, width, row, False, products, pairs, offset(row, width))
    for j in range(width):
        front[j] = record[places[j]]
    return min(RUN, np.int64(record[LIMIT] - n if n else limit_after(1.0)))  # type: ignore[return-value]


@kernel(
    "int64[2] boolean const:int32[1] const:uint8[1] int64 float64[2] float64[1] int32[2] int64[1] "
    "int32[2] float64[1] float64[1] int64[1] int32[1]"
)
def _add_rows(
    layout: Ints,
    wary: bool,
    ids: Array,
    gaps: Bools,
    low: int,
    records: Floats,
    dropped: Floats,
    pairs: Array,
    places: Ints,
    counters: Array,
    fronts: Floats,
    spare: Floats,
    sources: Ints,
    shifted: Array,
) -> int:
    """Add rows to the `records`, which start at the id `low`, until they end or, if `wary`, until
    shortly before a doubtful value. Returns how many that was. `gaps` may be empty.

    `counters` has the rows that each id has left, less four, and then those that it began with.
    """
    p, width, span, size = len(sources), len(layout), len(records), len(places)
    left, granted, front = row_of(counters, 0), row_of(counters, 1), pointer(fronts)
    row, columns, done = offset(pointer(spare), p * PITCH), pointer(sources), 0
    i: Any
    while done < len(ids):
        count, doubtful = min(MOST_FILL, len(ids) - done), False
        for j in range(p):
            column, buffer = offset(pointer(layout), FIELDS * j), offset(pointer(spare), j * PITCH)
            source, odd = stage(column, done, count, buffer)
            columns[j], doubtful = address_of(source), doubtful | odd
        if doubtful and wary:
            break
        own, stop = offset(pointer(ids), done), (count + LANES - 1) & -LANES
        if low or len(gaps) or stop > count:
            for i in range(count):
                pointer(shifted)[i] = own[i] - low
            own = pointer(shifted)
            for i in range(count if len(gaps) else 0):
                own[i] += span if pointer(gaps)[done + i] else 0
            for i in range(count, stop):
                own[i] = 2 * span
        i, renewed = np.int64(0), True
        while renewed:
            i, renewed = add_fours(p, columns, i, stop, own, left, front, span, wary), False
            for at in range(i, min(i + LANES, stop)):
                k: Any = np.int64(own[at])
                if left[k] >= 0:
                    continue
                _empty(k, width, records, dropped, places, granted[k] - left[k], front)
                allowed = RUN
                if k < span:
                    for j in range(p):
                        row[j] = floats_at(columns[j])[at]
                    mine = offset(front, k * size)
                    allowed = _renew(row_of(records, k), width, row, pairs, pointer(places), mine)
                left[k] = granted[k] = allowed - LANES
                renewed = True
        done += min(i, count)
        if i < stop:
            break
    for k in range(2 * span):
        _empty(k, width, records, dropped, places, granted[k] - left[k], front)
    for j in range(span * size, (span + 1) * size):
        front[j] = 0
    return done
