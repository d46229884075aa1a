"""Compiled conditional means of the values that rows lack.

Each incomplete row solves a system as large as the number of values that it lacks. So the work
does not grow with the number of groups and patterns, as a matrix for each of those would.
"""

import numpy as np

from polars_mvn.arrays import Array, Bools, Floats, Ints
from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import Pointer, offset, pointer, row_of
from polars_mvn.compiled.sorting import BOUNDS, IDS, MIN_TALLY, ORDER, PRESENT, sort_block

# The rows that are sorted at once, which should stay in cache.
BLOCK = 1024


def fill_missing(
    values: Floats, missing: Bools, ids: Array, mean: Floats, residual: Floats, precision: Floats
) -> None:
    """Fill `values` (p, rows) in place where `missing`; with NaN in rows whose id is −1."""
    p = len(values)
    sorting = np.empty(p + 1 + MIN_TALLY, np.int32), np.empty((4, BLOCK + 1), np.int32)
    space = np.empty(p * (p + 2)), np.empty(p + 1, np.int64)
    _fill(values, missing.view(np.uint8), ids, mean, residual, precision, *sorting, *space)


@kernel()
def _solve(h: int, system: Pointer) -> None:
    """Eliminate in h rows [A | b], for a positive definite A, and leave A⁻¹b in place of b."""
    size = h + 1
    for a in range(h):
        pivot = offset(system, a * size)
        pivot[a] = 1 / pivot[a]
        for b in range(a + 1, h):
            row, share = offset(system, b * size), pivot[b] * pivot[a]
            for c in range(b, size):
                row[c] -= share * pivot[c]
    for a in range(h - 1, -1, -1):
        row = offset(system, a * size)
        rest = row[h]
        for b in range(a + 1, h):
            rest -= row[b] * system[b * size + h]
        row[h] = rest * row[a]


@kernel(
    "float64[2] const:uint8[2] const:int32[1] const:float64[2] const:float64[2] const:float64[3] "
    "int32[1] int32[2] float64[1] int64[1]"
)
def _fill(
    values: Floats,
    missing: Array,
    ids: Array,
    mean: Floats,
    residual: Floats,
    precision: Floats,
    tally: Array,
    work: Array,
    scratch: Floats,
    columns: Ints,
) -> None:
    p, rows = values.shape
    d, system, lacking = pointer(scratch), offset(pointer(scratch), p), pointer(columns)
    lacks, order = row_of(work, IDS), row_of(work, ORDER)
    present, bounds = row_of(work, PRESENT), row_of(work, BOUNDS)
    for start in range(0, rows, BLOCK):
        # Sorted by how many values they lack, rows take the same branches as their neighbours.
        count = min(BLOCK, rows - start)
        for i in range(count):
            lacks[i] = -1
        for j in range(p):
            column = offset(row_of(missing, j), start)
            for i in range(count):
                lacks[i] += column[i]
        for k in range(sort_block(count, pointer(tally), work)):
            h = present[k] + 1
            for position in range(bounds[k], bounds[k + 1]):
                i = start + order[position]
                x, absent = offset(pointer(values), i), offset(pointer(missing), i)
                group = max(pointer(ids)[i], 0)
                high, low, found = row_of(mean, group), row_of(residual, group), 0
                for j in range(p):
                    deviation = x[j * rows] - high[j] - low[j]
                    d[j], lacking[found] = 0.0 if absent[j * rows] else deviation, j
                    found += absent[j * rows]
                for a in range(h):
                    weights, total = offset(pointer(precision), (group * p + lacking[a]) * p), 0.0
                    for j in range(p):
                        total += weights[j] * d[j]
                    for b in range(a, h):
                        system[a * (h + 1) + b] = weights[lacking[b]]
                    system[a * (h + 1) + h] = total
                _solve(h, system)
                for a in range(h):
                    j = lacking[a]
                    expected = high[j] + (low[j] - system[a * (h + 1) + h])
                    x[j * rows] = expected if pointer(ids)[i] >= 0 else np.nan
