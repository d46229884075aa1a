"""Each column's sums over the rows that it shares with each other column.

Values are (p, rows), with each group's rows together: group g has `ends[g]` to `ends[g + 1]`.
"""

import numpy as np

from polars_mvn.arrays import Array, Floats, Ints
from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import Pointer, add_to, load, offset, pointer, row_of
from polars_mvn.compiled.simd import LANES, add, multiply_add, splat

# Rows are taken this many at a time, which suits the cache and limits the terms in one sum.
TILE_ROWS = 512
# A strip is this many columns. Each of its rows has their deviations, then 1 for each value.
STRIP = 2 * LANES
# The strip's counts, its sums and its sums of squares.
STRIP_SUMS = 3 * STRIP
# An origin only has to be near the mean, so about this many rows give it.
SAMPLE_ROWS = 256


@kernel()
def _origin(x: Pointer, absent: Pointer, rows: int) -> float:
    """Exactly the value of a constant column."""
    first = 0
    while first < rows and absent[first]:
        first += 1
    total, count = 0.0, 0
    for r in range(first, rows, rows // SAMPLE_ROWS + 1):
        total += 0.0 if absent[r] else x[r] - x[first]
        count += 1 - absent[r]
    return float(x[first] + total / count) if count else 0.0


@kernel()
def _mostly_present(absent: Pointer, rows: int) -> bool:
    lacking = 0
    for r in range(rows):
        lacking += absent[r]
    return 2 * lacking < rows


@kernel()
def _list_rows(absent: Pointer, rows: int, wanted: int, out: Pointer) -> int:
    count = 0
    for r in range(rows):
        out[count] = r
        count += absent[r] == wanted
    return count


@kernel()
def _fill_lane(x: Pointer, absent: Pointer, rows: int, origin: float, lane: Pointer) -> float:
    """Turn values into deviations, copy those to one column of a strip, and sum their cubes."""
    for r in range(rows):
        d = x[r] - origin
        x[r] = 0.0 if absent[r] else d
    cubes = 0.0
    for r in range(rows):
        d = x[r]
        lane[2 * STRIP * r], lane[2 * STRIP * r + STRIP] = d, 1 - absent[r]
        cubes += d * d * d
    return cubes


@kernel()
def _add_rows(strip: Pointer, rows: Pointer, count: int, out: Pointer) -> None:
    n0 = n1 = sum0 = sum1 = squares0 = squares1 = splat(0.0)
    for k in range(count):
        row = offset(strip, 2 * STRIP * rows[k])
        d0, d1 = load(row, 0), load(row, LANES)
        n0, n1 = add(n0, load(row, STRIP)), add(n1, load(row, STRIP + LANES))
        sum0, sum1 = add(sum0, d0), add(sum1, d1)
        squares0, squares1 = multiply_add(d0, d0, squares0), multiply_add(d1, d1, squares1)
    for k, vector in enumerate((n0, n1, sum0, sum1, squares0, squares1)):
        add_to(out, LANES * k, vector)


@kernel("float64[2] const:uint8[2] const:int64[1] uint8[2] float64[2] float64[2] float64[4]")
def shared_sums(
    values: Floats,
    missing: Array,
    ends: Ints,
    subtract: Array,
    origin: Floats,
    cubes: Floats,
    out: Floats,
) -> None:
    """Turn `values` into deviations d from `origin` (G, p), with 0 for a missing one.

    `out[g, :, i, j]` gets column i's count, Σd and Σd² in the rows that have j, and `cubes` (G, p)
    gains Σd³. If most rows have j, `subtract[g, j]` is set, and they are i's totals less its sums
    in the rows that lack j. So only the missing values take work, or the present ones if fewer.
    """
    p = len(values)
    strip, sums = np.zeros(2 * STRIP * TILE_ROWS), np.empty((-(-p // STRIP), p + 1, STRIP_SUMS))
    # The last list has every row, for the totals.
    lists, counts = np.empty((p + 1, TILE_ROWS), np.int16), np.empty(p + 1, np.int64)
    lists[p] = np.arange(TILE_ROWS)
    for g in range(len(ends) - 1):
        sums[:] = 0
        for j in range(p):
            x, absent = offset(row_of(values, j), ends[g]), offset(row_of(missing, j), ends[g])
            origin[g, j] = _origin(x, absent, ends[g + 1] - ends[g])
            subtract[g, j] = _mostly_present(absent, ends[g + 1] - ends[g])
        for start in range(ends[g], ends[g + 1], TILE_ROWS):
            counts[p] = rows = min(TILE_ROWS, ends[g + 1] - start)
            for j in range(p):
                absent = offset(row_of(missing, j), start)
                counts[j] = _list_rows(absent, rows, subtract[g, j], row_of(lists, j))
            for s in range(len(sums)):
                for i in range(s * STRIP, min(p, (s + 1) * STRIP)):
                    x, absent = offset(row_of(values, i), start), offset(row_of(missing, i), start)
                    lane = offset(pointer(strip), i % STRIP)
                    cubes[g, i] += _fill_lane(x, absent, rows, origin[g, i], lane)
                for j in range(p + 1):
                    into = offset(pointer(sums), (s * (p + 1) + j) * STRIP_SUMS)
                    _add_rows(pointer(strip), row_of(lists, j), counts[j], into)
        for i in range(p):
            for power in range(3):
                s, at = i // STRIP, power * STRIP + i % STRIP
                for j in range(p):
                    listed = sums[s, j, at]
                    out[g, power, i, j] = sums[s, p, at] - listed if subtract[g, j] else listed


@kernel()
def _powers(x: Floats, y: Floats, rows: Ints, shift_x: float, shift_y: float, out: Floats) -> None:
    """Σu, Σv, Σu², Σv², Σuv and Σu³ in `rows`, of x and y less their first values and shifts."""
    out[:] = 0
    for start in range(0, len(rows), TILE_ROWS):
        su = sv = uu = vv = uv = uuu = 0.0
        for k in range(start, min(start + TILE_ROWS, len(rows))):
            u, v = x[rows[k]] - x[rows[0]] - shift_x, y[rows[k]] - y[rows[0]] - shift_y
            su, sv, uu, vv = su + u, sv + v, uu + u * u, vv + v * v
            uv, uuu = uv + u * v, uuu + u * u * u
        for k, total in enumerate((su, sv, uu, vv, uv, uuu)):
            out[k] += total


@kernel("const:float64[2] const:uint8[2] const:int64[2] float64[2]")
def centred_sums(values: Floats, missing: Array, pairs: Ints, out: Floats) -> None:
    """Two passes over each of `pairs` (m, 4): columns i and j, a first row, and a row count.

    A row of `out` (m, 8) gets the two columns' first shared values, their means less those, their
    sums of squares, their sum of products, and i's sum of cubes. Each pair must share a row.
    """
    shared, sums = np.empty(pairs[:, 3].max() + 1, np.int64), np.empty(6)
    for k in range(len(pairs)):
        i, j, start, n = pairs[k, 0], pairs[k, 1], pairs[k, 2], 0
        lacks_i, lacks_j = row_of(missing, i), row_of(missing, j)
        for r in range(start, start + pairs[k, 3]):
            pointer(shared)[n] = r
            n += (lacks_i[r] | lacks_j[r]) == 0
        x, y, rows = values[i], values[j], shared[:n]
        _powers(x, y, rows, 0.0, 0.0, sums)
        out[k, 0], out[k, 1] = x[rows[0]], y[rows[0]]
        out[k, 2], out[k, 3] = sums[0] / n, sums[1] / n
        _powers(x, y, rows, out[k, 2], out[k, 3], sums)
        for power in range(2, 6):
            out[k, 2 + power] = sums[power]
