"""Each column's sums over the rows that are dropped, in those that have a value for it."""

from polars_mvn.arrays import Array, Bools, Floats, Ints
from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import offset, pointer
from polars_mvn.compiled.row_buffer import ADDRESS, KIND, LENGTH, read

# What is kept for each group and column. The origin is its first value.
WEIGHT, ORIGIN, SUM, SQUARES = range(SUMS := 4)


@kernel("int64[1] const:uint8[1] const:int64[1] const:int32[1] const:float64[1] int64 float64[3]")
def add_dropped(
    column: Ints, missing: Bools, rows: Ints, ids: Array, weights: Floats, first: int, out: Floats
) -> None:
    """Add `rows` of a `column`, as `describe` gives it, to `out` (G, p, 4) from column `first` on.

    `missing` and `weights` may be empty.
    """
    address, kind, length, p = column[ADDRESS], column[KIND], column[LENGTH], out.shape[1]
    for j in range(length):
        for k in range(len(rows)):
            i = pointer(rows)[k]
            sums = offset(pointer(out), (pointer(ids)[i] * p + first + j) * SUMS)
            x, w = read(address, kind, i * length + j), pointer(weights)[i] if len(weights) else 1.0
            absent = len(missing) > 0 and pointer(missing)[i * length + j] != 0
            origin = sums[ORIGIN] if sums[WEIGHT] > 0 else x
            d, w = 0.0 if absent else x - origin, 0.0 if absent else w
            sums[WEIGHT], sums[ORIGIN] = sums[WEIGHT] + w, origin
            sums[SUM], sums[SQUARES] = sums[SUM] + w * d, sums[SQUARES] + w * d * d
