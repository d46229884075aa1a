"""The inner loop of every compiled matrix product.

A strip is a sequence of vectors. The tile of strips a and b is the 4 × 4 matrix Σₖ aₖ·bₖᵀ, which
is held as four vectors.
"""

from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import Pointer, load, offset, store
from polars_mvn.compiled.simd import LANES, Vector, add, multiply_add, splat

type Tile = tuple[Vector, Vector, Vector, Vector]
TILE = LANES * LANES
# Three tiles keep twelve sums in registers, and with their operands fill all sixteen.
MAX_TILES = 3


@kernel()
def _plus_outer(tile: Tile, a: Pointer, k: int, right: Vector) -> Tile:
    return (
        multiply_add(splat(a[k]), right, tile[0]),
        multiply_add(splat(a[k + 1]), right, tile[1]),
        multiply_add(splat(a[k + 2]), right, tile[2]),
        multiply_add(splat(a[k + 3]), right, tile[3]),
    )


@kernel()
def _write(out: Pointer, tile: Tile, adding: bool) -> None:
    for i in range(LANES):
        store(out, LANES * i, add(tile[i], load(out, LANES * i)) if adding else tile[i])


@kernel()
def multiply_strips(
    count: int, a: Pointer, b: Pointer, pitch: int, length: int, out: Pointer, adding: bool
) -> None:
    """Write, or add, to `out` the tiles of the strip at `a` with each of `count` strips.

    Those start at `b` and lie `pitch` floats apart. All strips have `length` vectors.
    """
    zero, stop = splat(0.0), LANES * length
    first = second = third = (zero, zero, zero, zero)
    if count == 1:
        for k in range(0, stop, LANES):
            # Two sums take turns, so that no addition waits for the one before.
            first, second = second, _plus_outer(first, a, k, load(b, k))
        _write(out, first, adding)
        _write(out, second, True)
        return
    if count == 2:
        for k in range(0, stop, LANES):
            first = _plus_outer(first, a, k, load(b, k))
            second = _plus_outer(second, a, k, load(b, k + pitch))
    else:
        for k in range(0, stop, LANES):
            first = _plus_outer(first, a, k, load(b, k))
            second = _plus_outer(second, a, k, load(b, k + pitch))
            third = _plus_outer(third, a, k, load(b, k + 2 * pitch))
        _write(offset(out, 2 * TILE), third, adding)
    _write(out, first, adding)
    _write(offset(out, TILE), second, adding)
