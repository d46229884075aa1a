"""Compiled squares of M·(x − m), for each row x and its group's mean m and matrix M.

A record holds the mean in two floats, then M as a strip for each four outputs. If M is lower
triangular, a strip stops at the last input that its outputs use.
"""

import numpy as np

from polars_mvn.arrays import Array, Floats, Ints, cache_aligned
from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import (
    Pointer,
    load,
    load_across,
    offset,
    pointer,
    prefetch,
    row_of,
    store,
)
from polars_mvn.compiled.row_buffer import describe, fill, fill_rows, padded, row_stride
from polars_mvn.compiled.simd import LANES, multiply, multiply_add, splat, subtract
from polars_mvn.compiled.sorting import (
    BOUNDS,
    IDS,
    ORDER,
    PRESENT,
    ROWS_AHEAD,
    WORKSPACE,
    Workspace,
    block_rows,
    fetch_ahead,
    sort_block,
)
from polars_mvn.compiled.tiles import MAX_TILES, TILE, multiply_strips
from polars_mvn.runtime.blocks import each_block

RUN = LANES * MAX_TILES
# With many groups a block is this long, so that each record is fetched for several rows.
MAX_BUFFER_VALUES = 1 << 22
_NONE = np.empty(0)


class PackedMatrices:
    """Means (G, p), with a matrix each or one for all. Safe to call from several threads.

    If `summed`, the matrices are lower triangular and a row's squares are added up.
    """

    def __init__(self, mean: Floats, residual: Floats, matrices: Floats, *, summed: bool) -> None:
        (size, p), width = mean.shape, padded(mean.shape[1])
        strips = [
            np.mgrid[: top + LANES if summed else width, top : top + LANES].reshape(2, -1)
            for top in range(0, width, LANES)
        ]
        j, i = np.hstack(strips)
        entries = np.minimum(i, p - 1) * p + np.minimum(j, p - 1)
        outside = np.flatnonzero((i >= p) | (j >= p))
        flat, own = matrices.reshape(len(matrices), -1), len(matrices) > 1
        self._shared = _NONE if own else cache_aligned(len(i))
        self._records = cache_aligned(size * (2 * width + len(i) * own)).reshape(size, -1)
        self._p, self._summed, self._idle = p, summed, list[Workspace]()

        def write(rows: slice) -> None:
            self._records[rows, :p] = mean[rows]
            self._records[rows, width : width + p] = residual[rows]
            if own:
                self._records[rows, 2 * width :] = flat[rows].take(entries, axis=1)
                self._records[rows, 2 * width + outside] = 0

        each_block(write, size, self._records.shape[1])
        if not own:
            self._shared[:] = flat[0, entries]
            self._shared[outside] = 0

    def squares(self, columns: list[Array], ids: Array) -> Floats:
        """(1, rows) if `summed`, otherwise (p, rows). Rows with the id −1 get any value."""
        groups, width = len(self._records), padded(self._p)
        block = min(block_rows(groups, width, MAX_BUFFER_VALUES), len(ids))
        try:
            space = self._idle.pop()
        except IndexError:
            space = None
        if space is None or space.rows < block:
            space = Workspace.of(groups, block, width)
        out = np.empty((1 if self._summed else self._p, len(ids)))
        scratch = cache_aligned(RUN * (width + 1) + MAX_TILES * TILE, np.empty)
        layout, records = describe(columns), self._records
        _squares(layout, ids, self._summed, records, self._shared, scratch, out, *space)
        self._idle.append(space)
        return out


@kernel()
def _centre(
    record: Pointer, width: int, a: Pointer, b: Pointer, c: Pointer, d: Pointer, strip: Pointer
) -> None:
    """Make a strip of four rows less their mean, with a vector for each column."""
    for j in range(0, width, LANES):
        columns = load_across(offset(a, j), offset(b, j), offset(c, j), offset(d, j))
        for k in range(LANES):
            x = subtract(columns[k], splat(record[j + k]))
            store(strip, LANES * (j + k), subtract(x, splat(record[width + j + k])))


@kernel()
def _run(
    record: Pointer,
    matrix: Pointer,
    width: int,
    summed: bool,
    buffer: Pointer,
    order: Pointer,
    count: int,
    scratch: Pointer,
    out: Pointer,
) -> None:
    """Score up to `RUN` rows of the buffer. Unless `summed`, their squares replace them there."""
    strips, stride, last = (count + LANES - 1) // LANES, row_stride(width), count - 1
    tiles = offset(scratch, RUN * width)
    sums = offset(tiles, MAX_TILES * TILE)
    for t in range(strips):
        i = LANES * t
        for k in range(LANES):
            coming = order[min(i + k, last) + ROWS_AHEAD]
            prefetch(buffer, coming * stride), prefetch(out, coming)
        # The last row fills out the last strip.
        a = offset(buffer, order[i] * stride)
        b = offset(buffer, order[min(i + 1, last)] * stride)
        c = offset(buffer, order[min(i + 2, last)] * stride)
        d = offset(buffer, order[min(i + 3, last)] * stride)
        _centre(record, width, a, b, c, d, offset(scratch, i * width))
        store(sums, i, splat(0.0))
    for top in range(0, width, LANES):
        length = top + LANES if summed else width
        multiply_strips(strips, matrix, scratch, LANES * width, length, tiles, False)
        matrix = offset(matrix, LANES * length)
        for t in range(strips):
            tile = offset(tiles, TILE * t)
            if summed:
                squares = load(sums, LANES * t)
                for k in range(LANES):
                    squares = multiply_add(load(tile, LANES * k), load(tile, LANES * k), squares)
                store(sums, LANES * t, squares)
            else:
                rows = load_across(tile, offset(tile, 4), offset(tile, 8), offset(tile, 12))
                for k in range(LANES):
                    at = order[min(LANES * t + k, last)] * stride + top
                    store(buffer, at, multiply(rows[k], rows[k]))
    for i in range(count if summed else 0):
        out[order[i]] = sums[i]


@kernel(f"int64[2] const:int32[1] boolean float64[2] float64[1] float64[1] float64[2] {WORKSPACE}")
def _squares(
    layout: Ints,
    ids: Array,
    summed: bool,
    records: Floats,
    shared: Floats,
    scratch: Floats,
    out: Floats,
    tally: Array,
    work: Array,
    spare: Floats,
    buffer: Floats,
) -> None:
    """The matrix is `shared`, unless that is empty."""
    width, length, size = len(layout), work.shape[1], records.shape[1]
    own, order = row_of(work, IDS), row_of(work, ORDER)
    present, bounds = row_of(work, PRESENT), row_of(work, BOUNDS)
    rows, stride, step = pointer(buffer), row_stride(width), fill_rows(width)
    for start in range(0, len(ids), length - ROWS_AHEAD):
        count, scores = min(length - ROWS_AHEAD, len(ids) - start), offset(pointer(out), start)
        for i in range(0, count, step):
            free = offset(rows, i * stride)
            fill(pointer(layout), width, start + i, min(step, count - i), pointer(spare), free)
        for i in range(count):
            own[i] = pointer(ids)[start + i]
        groups = sort_block(count, pointer(tally), work)
        for k in range(groups):
            fetch_ahead(pointer(records), size, present, k, groups)
            record = offset(pointer(records), present[k] * size)
            matrix = pointer(shared) if len(shared) else offset(record, 2 * width)
            for first in range(bounds[k], bounds[k + 1], RUN):
                run, some = min(RUN, bounds[k + 1] - first), offset(order, first)
                _run(record, matrix, width, summed, rows, some, run, pointer(scratch), scores)
        for first in range(0, 0 if summed else count, step):
            for j in range(len(out)):
                for i in range(first, min(first + step, count)):
                    scores[j * len(ids) + i] = rows[i * stride + j]
