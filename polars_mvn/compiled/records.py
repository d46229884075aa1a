"""The record in which the compiled kernel sums one group, and the moments that it stands for.

A record has a header, an origin o, the sums Σw(x − o), the products Σw(x − o)(x − o)ᵀ, the
cubes Σw(x − o)³ and, if rows have weights, four values of which the last is Σw². The
origin starts at the group's first row, and moves to its mean whenever n has grown about fourfold.
The products exceed the scatter by at most that growth, so subtracting the mean's share at the end
costs two bits; or up to four in a group of a few rows, whose sums have hardly been rounded.

Columns go in fours. The products of each four with itself come first, as three vectors, and then
the tiles between different fours.
"""

from typing import NamedTuple

import numpy as np

from polars_mvn.arrays import Array, Floats, Ints, two_sum
from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import Pointer, offset, pointer, prefetch
from polars_mvn.compiled.row_buffer import padded
from polars_mvn.compiled.simd import LANES, TURNED
from polars_mvn.compiled.sorting import FETCHED, GROUPS_AHEAD
from polars_mvn.compiled.tiles import MAX_TILES

# The header: Σw so far, its value at which the origin moves, the runs added, and the rows if they
# have weights.
N, LIMIT, DEPTH, ROWS = range(HEADER := 4)
# The vectors that hold the products inside four columns.
TURNS = 3


class Products(NamedTuple):
    """`pairs` (count, 2) has the columns of each product; `places` (p, p) is the reverse."""

    pairs: Array
    places: Array


def products(p: int) -> Products:
    fours, lane = (width := padded(p)) // LANES, np.arange(LANES)
    four, turn, first = np.indices((fours, TURNS, LANES)).reshape(3, -1)
    inside = LANES * four + [first, np.array([lane, *TURNED])[turn, first]]
    i, j = np.tril_indices(fours, -1)
    order = np.lexsort([j, i, j // MAX_TILES])
    i, j = (LANES * k[order, None, None] for k in (i, j))
    between = np.reshape(np.broadcast_arrays(i + lane[:, None], j + lane), (2, -1))
    left, right = pairs = np.hstack([inside, between]).astype(np.int32)
    places = np.zeros((width, width), np.int32)
    places[np.maximum(left, right), np.minimum(left, right)] = np.arange(len(left))
    return Products(pairs.T.copy(), np.maximum(places, places.T)[:p, :p].copy())


def means_share(records: Floats, p: int) -> Floats:
    """(p, p), by how much the products of all `records` exceed their scatter."""
    weight = records[:, N, None]
    scaled = records[:, HEADER + padded(p) :][:, :p] / np.sqrt(np.where(weight > 0, weight, 1))
    share: Floats = scaled.T @ scaled
    return share


@kernel()
def limit_after(n: float, weighted: bool) -> float:
    """The n at which to move an origin that is the mean of rows of weight `n`."""
    return 4 * n + (0 if weighted else 12)


@kernel()
def move_origin(
    record: Pointer,
    width: int,
    row: Pointer,
    to_row: bool,
    products: Pointer,
    cubes: Pointer,
    pairs: Array,
    step: Pointer,
) -> None:
    """Move the origin to the mean, or else to the coming row."""
    n, origin, sums = record[N], offset(record, HEADER), offset(record, HEADER + width)
    for j in range(width):
        new = row[j] if to_row else origin[j] + sums[j] / n
        step[j], step[width + j] = new - origin[j], n / 2 * (new - origin[j]) - sums[j]
        squares = products[TURNS * (j & -LANES) + j % LANES]
        cubes[j] -= step[j] * (3 * squares - step[j] * (3 * sums[j] - n * step[j]))
        origin[j], sums[j] = new, sums[j] - n * step[j]
    for k in range(len(pairs)):
        i, j = pointer(pairs)[2 * k], pointer(pairs)[2 * k + 1]
        products[k] += step[i] * step[width + j] + step[width + i] * step[j]


_two_sum = kernel()(two_sum)


@kernel(
    "float64[2] int64 int32[2] int64 const:int64[1] float64[1] float64[2] float64[2] float64[3] "
    "float64[2]"
)
def unpack(
    records: Floats,
    width: int,
    places: Array,
    products: int,
    at: Ints,
    weight: Floats,
    mean: Floats,
    residual: Floats,
    scatter: Floats,
    third: Floats,
) -> None:
    """Write the moments of `records`, which have so many `products`, to the empty groups `at`.

    `scatter` and `third` are empty if the products are pooled.
    """
    p, place = len(places), pointer(places)
    for k in range(len(records)):
        record, group = offset(pointer(records), k * records.shape[1]), pointer(at)[k]
        coming = pointer(at)[min(k + GROUPS_AHEAD, len(at) - 1)]
        prefetch(pointer(weight), coming)
        prefetch(pointer(mean), coming * p), prefetch(pointer(residual), coming * p)
        prefetch(pointer(third), coming * p)
        for j in range(0, min(p * p, FETCHED) if len(scatter) else 0, 8):
            prefetch(pointer(scatter), coming * p * p + j)
        n = record[N]
        if n == 0:
            continue
        pointer(weight)[group], sums = n, offset(record, HEADER + width)
        for i in range(p):
            high, low = _two_sum(record[HEADER + i], sums[i] / n)
            pointer(mean)[group * p + i], pointer(residual)[group * p + i] = high, low
        out, share = offset(pointer(scatter), group * p * p), 1 / n
        for i in range(p if len(scatter) else 0):
            shift, squares = sums[i] * share, sums[width + place[i * p + i]]
            cubes = sums[width + products + i]
            pointer(third)[group * p + i] = cubes - shift * (3 * squares - 2 * shift * sums[i])
            for j in range(p):
                # In one order for both triangles, and without overflowing on the way.
                excess = sums[min(i, j)] * share * sums[max(i, j)]
                out[i * p + j] = sums[width + place[i * p + j]] - excess
