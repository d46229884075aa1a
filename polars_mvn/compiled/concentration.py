"""Concentration steps, compiled, for one subset of one group's rows at a time.

Values are held column by column, each padded to whole spans, so that a vector is four rows.
"""

import numpy as np

from polars_mvn.arrays import Array, Bools, Floats, Ints, cache_aligned
from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import Pointer, load, offset, pointer, store
from polars_mvn.compiled.simd import LANES, Vector, add, multiply, multiply_add, splat, total

type Span = tuple[Vector, Vector, Vector, Vector]
# Four vectors at a time keep the multipliers busy.
SPAN = 4 * LANES


def concentrate(
    x: Floats, subsets: Bools, h: int, steps: int, ridge: float, floor: float
) -> Floats:
    """As `formulas.concentration.concentrate`."""
    size, p, rows = x.shape
    pitch = -(-rows // SPAN) * SPAN
    padded = cache_aligned(size * p * pitch).reshape(size, p, pitch)
    padded[:, :, :rows] = x
    log_det, members = np.empty(subsets.shape[:2]), np.empty(rows + 1, np.int64)
    space = cache_aligned((p + 3) * pitch + p * (SPAN + p + 1))
    _concentrate(padded, subsets.view(np.uint8), h, steps, ridge, floor, members, space, log_det)
    return log_det


@kernel()
def _load_span(values: Pointer, at: int) -> Span:
    here = offset(values, at)
    return load(here, 0), load(here, LANES), load(here, 2 * LANES), load(here, 3 * LANES)


@kernel()
def _store_span(values: Pointer, at: int, span: Span) -> None:
    here = offset(values, at)
    store(here, 0, span[0]), store(here, LANES, span[1])
    store(here, 2 * LANES, span[2]), store(here, 3 * LANES, span[3])


@kernel()
def _filled(value: float) -> Span:
    vector = splat(value)
    return vector, vector, vector, vector


@kernel()
def _plus_product(sums: Span, a: Span, b: Span) -> Span:
    return (
        multiply_add(a[0], b[0], sums[0]),
        multiply_add(a[1], b[1], sums[1]),
        multiply_add(a[2], b[2], sums[2]),
        multiply_add(a[3], b[3], sums[3]),
    )


@kernel()
def _sum(span: Span) -> float:
    found: float = total(add(add(span[0], span[1]), add(span[2], span[3])))
    return found


@kernel()
def _centre(column: Pointer, members: Pointer, count: int, out: Pointer) -> float:
    """Write the members' values less their mean, then zeros to a whole span. Returns the mean."""
    for r in range(count):
        out[r] = column[members[r]]
    for r in range(count, (count + SPAN - 1) & -SPAN):
        out[r] = 0.0
    sums = _filled(0.0)
    for r in range(0, count, SPAN):
        sums = _plus_product(sums, _load_span(out, r), _filled(1.0))
    mean: float = _sum(sums) / count
    for r in range(count):
        out[r] -= mean
    return mean


@kernel()
def _factor(
    centred: Pointer, p: int, pitch: int, count: int, ridge: float, floor: float, lower: Pointer
) -> float:
    """Write the covariance's Cholesky factor, its diagonal inverted. Returns the log det."""
    log_det = 0.0
    for i in range(p):
        for j in range(i + 1):
            sums = _filled(0.0)
            for r in range(0, count, SPAN):
                left, right = _load_span(centred, i * pitch + r), _load_span(centred, j * pitch + r)
                sums = _plus_product(sums, left, right)
            entry = _sum(sums) / count
            rest = entry * (1 + ridge) + floor if i == j else entry
            for k in range(j):
                rest -= lower[i * p + k] * lower[j * p + k]
            if i == j:
                lower[i * p + i] = 1 / np.sqrt(rest)
                log_det += np.log(rest)
            else:
                lower[i * p + j] = rest * lower[j * p + j]
    return log_det


@kernel()
def _distances(
    x: Pointer, p: int, pitch: int, mean: Pointer, lower: Pointer, white: Pointer, out: Pointer
) -> None:
    """Each row's squared distance, by forward substitution."""
    for r in range(0, pitch, SPAN):
        squares = _filled(0.0)
        for i in range(p):
            y = _plus_product(_filled(-mean[i]), _load_span(x, i * pitch + r), _filled(1.0))
            for j in range(i):
                y = _plus_product(y, _load_span(white, j * SPAN), _filled(-lower[i * p + j]))
            s = splat(lower[i * p + i])
            y = multiply(y[0], s), multiply(y[1], s), multiply(y[2], s), multiply(y[3], s)
            _store_span(white, i * SPAN, y)
            squares = _plus_product(squares, y, y)
        _store_span(out, r, squares)


@kernel()
def _select(values: Pointer, count: int, rank: int, low: Pointer, high: Pointer) -> float:
    """The value of that rank, from 0. It is quickselect with no branch on the values."""
    while True:
        pivot: float = values[count // 2]
        below = above = 0
        for r in range(count):
            low[below] = high[above] = value = values[r]
            below += value < pivot
            above += value > pivot
        if rank < below:
            values, count = low, below
        elif rank >= count - above:
            values, count, rank = high, above, rank - (count - above)
        else:
            return pivot


@kernel()
def _keep_nearest(d2: Pointer, rows: int, h: int, spare: Pointer, subset: Pointer) -> bool:
    """Make `subset` the h nearest rows, the earliest among equals, and say whether it changed."""
    limit = _select(d2, rows, h - 1, spare, offset(spare, rows))
    ties, changes = h, 0
    for r in range(rows):
        ties -= d2[r] < limit
    for r in range(rows):
        kept = d2[r] < limit
        if d2[r] == limit:
            kept, ties = ties > 0, ties - 1
        changes += kept != subset[r]
        subset[r] = kept
    return changes > 0


@kernel("float64[3] uint8[3] int64 int64 float64 float64 int64[1] float64[1] float64[2]")
def _concentrate(
    x: Floats,
    subsets: Array,
    h: int,
    steps: int,
    ridge: float,
    floor: float,
    positions: Ints,
    space: Floats,
    log_det: Floats,
) -> None:
    size, p, pitch = x.shape
    _, starts, rows = subsets.shape
    members, centred = pointer(positions), pointer(space)
    d2, spare = offset(centred, p * pitch), offset(centred, (p + 1) * pitch)
    white = offset(spare, 2 * pitch)
    mean, lower = offset(white, p * SPAN), offset(white, p * SPAN + p)
    for g in range(size):
        own = offset(pointer(x), g * p * pitch)
        for start in range(starts):
            subset = offset(pointer(subsets), (g * starts + start) * rows)
            for _ in range(steps):
                count = 0
                for r in range(rows):
                    members[count] = r
                    count += subset[r]
                for j in range(p):
                    at = j * pitch
                    mean[j] = _centre(offset(own, at), members, count, offset(centred, at))
                log_det[g, start] = _factor(centred, p, pitch, count, ridge, floor, lower)
                _distances(own, p, pitch, mean, lower, white, d2)
                if not _keep_nearest(d2, rows, h, spare, subset):
                    break
