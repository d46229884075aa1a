"""The inner loop of every compiled matrix product.

A strip is a sequence of vectors. The tile of strips a and b is the 4 × 4 matrix Σₖ aₖ·bₖᵀ.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from polars_mvn.compiled.pointers import emit_vector_at
from polars_mvn.compiled.simd import (
    INT64,
    LANES,
    VECTOR,
    emit_multiply_add,
    emit_splat,
    emit_switch,
)

TILE = LANES * LANES
# Three tiles keep twelve sums in registers, and with their operands fill all sixteen.
MAX_TILES = 3


def _emit_loop(builder: Any, tiles: int, adding: bool, *args: Any) -> None:
    a, b, pitch, length, out = args
    before, loop, after = builder.block, *(builder.append_basic_block() for _ in range(2))
    stop = builder.mul(length, INT64(LANES))
    strips = [builder.gep(b, [builder.mul(pitch, INT64(t))]) for t in range(tiles)]
    builder.branch(loop)

    builder.position_at_end(loop)
    at = builder.phi(INT64)
    # A lone tile has two of each sum, which take turns so that no addition waits for the last.
    copies = 2 if tiles == 1 else 1
    sums = {
        (i, t): [builder.phi(VECTOR) for _ in range(copies)]
        for i in range(LANES)
        for t in range(tiles)
    }
    right = [builder.load(emit_vector_at(builder, strip, at), align=8) for strip in strips]
    updated = {}
    for i in range(LANES):
        left = emit_splat(builder, builder.load(builder.gep(a, [builder.add(at, INT64(i))])))
        for t in range(tiles):
            oldest, *others = sums[i, t]
            updated[i, t] = [*others, emit_multiply_add(builder, left, right[t], oldest)]
            for old, new in zip(sums[i, t], updated[i, t], strict=True):
                old.add_incoming(ir.Constant(VECTOR, None), before)
                old.add_incoming(new, loop)
    at.add_incoming(INT64(0), before)
    at.add_incoming(following := builder.add(at, INT64(LANES)), loop)
    builder.cbranch(builder.icmp_signed("<", following, stop), loop, after)

    builder.position_at_end(after)
    for (i, t), values in updated.items():
        place = emit_vector_at(builder, out, INT64(t * TILE + i * LANES))
        old = [builder.load(place, align=8)] if adding else []
        builder.store(reduce(builder.fadd, values + old), place, align=8)


def _tiles(*, adding: bool) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        counts = range(1, MAX_TILES + 1)
        emit_switch(builder, args[0], counts, lambda k: _emit_loop(builder, k, adding, *args[1:]))

    def tiles(_: Any, count: Any, a: Any, b: Any, pitch: Any, length: Any, out: Any) -> Any:
        return types.void(types.int64, a, b, types.int64, types.int64, out), code

    return intrinsic(tiles)


# put_tiles(count, a, b, pitch, length, out) writes to `out` the tiles of the strip at `a` with each
# of `count` strips, which start at `b` and lie `pitch` floats apart. `length` must be positive.
put_tiles, add_tiles = _tiles(adding=False), _tiles(adding=True)
