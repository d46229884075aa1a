"""Compiled products M·(x − m), for each row x and its group's mean m and matrix M.

A record holds the mean in two floats, then M as a strip for each four outputs. If M is lower
triangular, a strip stops at the last input that its outputs use.
"""

import numpy as np

from polars_mvn.arrays import EMPTY, Array, Floats, Ints, cache_aligned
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

# What a row gives: the product, its squares, or their sum.
OUTPUTS = ("values", "squares", "length")
VALUES, SQUARES, LENGTH = range(len(OUTPUTS))
RUN = LANES * MAX_TILES
# With many groups a block is this long, so that each record is fetched for several rows.
MAX_BUFFER_VALUES = 1 << 22


class PackedMatrices:
    """Means (G, p), with a matrix (k, p) each or one for all. Safe to call from several threads.

    `output` is one of `OUTPUTS`. If `lower`, the matrices are square and lower triangular.
    """

    def __init__(
        self, mean: Floats, residual: Floats, matrices: Floats, output: str, *, lower: bool
    ) -> None:
        (size, p), width, k = mean.shape, padded(mean.shape[1]), matrices.shape[1]
        strips = [
            np.mgrid[: top + LANES if lower else width, top : top + LANES].reshape(2, -1)
            for top in range(0, k, LANES)
        ]
        j, i = np.hstack(strips)
        entries = np.minimum(i, k - 1) * p + np.minimum(j, p - 1)
        outside = np.flatnonzero((i >= k) | (j >= p))
        flat, own = matrices.reshape(len(matrices), -1), len(matrices) > 1
        self._shared = EMPTY if own else cache_aligned(len(i))
        self._records = cache_aligned(size * (2 * width + len(i) * own)).reshape(size, -1)
        self._form = (OUTPUTS.index(output), lower, k)
        self._width, self._idle = width, list[Workspace]()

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

    def write(self, columns: list[Array], ids: Array, out: Floats) -> bool:
        """Fill `out` (outputs, rows), in C or Fortran order. Rows with the id −1 get any value.

        Returns true if a value may be NaN, or an integer that float64 rounds.
        """
        groups, width, height = len(self._records), self._width, padded(len(out))
        block = min(block_rows(groups, max(width, height), MAX_BUFFER_VALUES), len(ids))
        try:
            space = self._idle.pop()
        except IndexError:
            space = None
        if space is None or space.rows < block:
            space = Workspace.of(groups, block, width)
        # A row's outputs replace it in the buffer, if they fit there.
        results = space.buffer if height <= width else np.empty(space.rows * row_stride(height))
        scratch = cache_aligned(RUN * (width + 1) + MAX_TILES * TILE, np.empty)
        target = (out.ravel("K"), *(step // out.itemsize for step in out.strides))
        matrices = (self._records, self._shared)
        source = (describe(columns), ids, *self._form)
        doubtful: bool = _products(*source, *matrices, scratch, results, *target, *space)
        self._idle.append(space)
        return doubtful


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
    form: tuple[int, bool, int, int],
    buffer: Pointer,
    order: Pointer,
    count: int,
    scratch: Pointer,
    results: Pointer,
    pitch: int,
) -> None:
    """Map up to `RUN` rows of the buffer to the same rows of `results`, which lie `pitch` apart."""
    output, lower, outputs, width = form
    strips, stride, last = (count + LANES - 1) // LANES, row_stride(width), count - 1
    tiles = offset(scratch, RUN * width)
    sums = offset(tiles, MAX_TILES * TILE)
    for t in range(strips):
        i = LANES * t
        for k in range(LANES):
            coming = order[min(i + k, last) + ROWS_AHEAD]
            prefetch(buffer, coming * stride), prefetch(results, coming * pitch)
        # The last row fills out the last strip.
        a = offset(buffer, order[i] * stride)
        b = offset(buffer, order[min(i + 1, last)] * stride)
        c = offset(buffer, order[min(i + 2, last)] * stride)
        d = offset(buffer, order[min(i + 3, last)] * stride)
        _centre(record, width, a, b, c, d, offset(scratch, i * width))
        store(sums, i, splat(0.0))
    for top in range(0, outputs, LANES):
        length = top + LANES if lower else width
        multiply_strips(strips, matrix, scratch, LANES * width, length, tiles, False)
        matrix = offset(matrix, LANES * length)
        for t in range(strips):
            tile = offset(tiles, TILE * t)
            if output == LENGTH:
                squares = load(sums, LANES * t)
                for k in range(LANES):
                    squares = multiply_add(load(tile, LANES * k), load(tile, LANES * k), squares)
                store(sums, LANES * t, squares)
            else:
                rows = load_across(tile, offset(tile, 4), offset(tile, 8), offset(tile, 12))
                for k in range(LANES):
                    at = order[min(LANES * t + k, last)] * pitch + top
                    store(results, at, multiply(rows[k], rows[k]) if output == SQUARES else rows[k])
    for i in range(count if output == LENGTH else 0):
        results[order[i]] = sums[i]


@kernel(
    "int64[2] const:int32[1] int64 boolean int64 float64[2] float64[1] float64[1] float64[1] "
    f"float64[1] int64 int64 {WORKSPACE}"
)
def _products(
    layout: Ints,
    ids: Array,
    output: int,
    lower: bool,
    outputs: int,
    records: Floats,
    shared: Floats,
    scratch: Floats,
    results: Floats,
    out: Floats,
    output_step: int,
    row_step: int,
    tally: Array,
    work: Array,
    spare: Floats,
    buffer: Floats,
) -> bool:
    """The matrix is `shared`, unless that is empty."""
    width, length, size = len(layout), work.shape[1], records.shape[1]
    own, order = row_of(work, IDS), row_of(work, ORDER)
    present, bounds = row_of(work, PRESENT), row_of(work, BOUNDS)
    rows, stride, step = pointer(buffer), row_stride(width), fill_rows(width)
    form, summed = (output, lower, outputs, width), output == LENGTH
    pitch = 1 if summed else row_stride(max(width, (outputs + LANES - 1) & -LANES))
    doubtful = False
    for start in range(0, len(ids), length - ROWS_AHEAD):
        count = min(length - ROWS_AHEAD, len(ids) - start)
        scores = offset(pointer(out), start * row_step)
        found = scores if summed else pointer(results)
        for i in range(0, count, step):
            free = offset(rows, i * stride)
            some_rows = min(step, count - i)
            doubtful |= fill(pointer(layout), width, start + i, some_rows, pointer(spare), free)
        for i in range(count):
            own[i] = pointer(ids)[start + i]
        groups = sort_block(count, pointer(tally), work)
        for k in range(groups):
            fetch_ahead(pointer(records), size, present, k, groups)
            record = offset(pointer(records), present[k] * size)
            matrix = pointer(shared) if len(shared) else offset(record, 2 * width)
            for first in range(bounds[k], bounds[k + 1], RUN):
                run, some = min(RUN, bounds[k + 1] - first), offset(order, first)
                _run(record, matrix, form, rows, some, run, pointer(scratch), found, pitch)
        for first in range(0, 0 if summed else count, step):
            for j in range(outputs):
                for i in range(first, min(first + step, count)):
                    scores[j * output_step + i * row_step] = found[i * pitch + j]
    return doubtful
