"""The compiled kernel's loops.

Each group has one record: a header, an origin o, the sums Σw(x − o), and the lower triangle of
Σw(x − o)(x − o)ᵀ in 4 × 4 tiles. The origin starts at the group's first row, and moves to its
mean whenever n has grown sixteenfold. The products then never exceed the scatter more than
sixteenfold, so subtracting the mean's share at the end costs at most four bits.
"""

from typing import Any

import numpy as np

from polars_mvn.core.arrays import Array, Bools, Floats, Ints
from polars_mvn.scan.kernels.blocks import SPACE, fetch_ahead, sort_block
from polars_mvn.scan.kernels.machine import (
    LANES,
    add,
    get,
    kernel,
    load,
    multiply,
    multiply_add,
    put,
    splat,
    store,
    subtract,
)
from polars_mvn.scan.kernels.panel import fill

# The header: rows so far, the n at which the origin moves, runs added, and rows dropped.
N, LIMIT, DEPTH, DROPPED = range(4)
HEADER = 4
GROWTH = 16
TILE = LANES * LANES
# The most rows that are summed in sequence before joining a record.
RUN = 1024


@kernel()
def _add_tile(tiles: Floats, at: int, a: Floats, b: Floats, c: Floats, d: Floats) -> None:
    store(tiles, at, add(load(tiles, at), a))
    store(tiles, at + 4, add(load(tiles, at + 4), b))
    store(tiles, at + 8, add(load(tiles, at + 8), c))
    store(tiles, at + 12, add(load(tiles, at + 12), d))


@kernel()
def _add_products(panel: Floats, first: int, stop: int, width: int, tiles: Floats, at: int) -> None:
    """Add the products of the panel's rows, between flat positions `first` and `stop`.

    Two tiles at a time keep eight sums in registers, enough to hide each addition's latency.
    """
    for i in range(0, width, LANES):
        for j in range(0, i, 2 * LANES):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0.0)
            row = first
            while row < stop:
                left, right = load(panel, row + j), load(panel, row + j + LANES)
                x = splat(get(panel, row + i))
                a0, b0 = multiply_add(x, left, a0), multiply_add(x, right, b0)
                x = splat(get(panel, row + i + 1))
                a1, b1 = multiply_add(x, left, a1), multiply_add(x, right, b1)
                x = splat(get(panel, row + i + 2))
                a2, b2 = multiply_add(x, left, a2), multiply_add(x, right, b2)
                x = splat(get(panel, row + i + 3))
                a3, b3 = multiply_add(x, left, a3), multiply_add(x, right, b3)
                row += width
            _add_tile(tiles, at, a0, a1, a2, a3)
            _add_tile(tiles, at + TILE, b0, b1, b2, b3)
            at += 2 * TILE
        if i & LANES == 0:
            a0 = a1 = a2 = a3 = splat(0.0)
            row = first
            while row < stop:
                left = load(panel, row + i)
                a0 = multiply_add(splat(get(panel, row + i)), left, a0)
                a1 = multiply_add(splat(get(panel, row + i + 1)), left, a1)
                a2 = multiply_add(splat(get(panel, row + i + 2)), left, a2)
                a3 = multiply_add(splat(get(panel, row + i + 3)), left, a3)
                row += width
            _add_tile(tiles, at, a0, a1, a2, a3)
            at += TILE


@kernel()
def _move_origin(
    records: Floats,
    record: int,
    width: int,
    panel: Floats,
    row: int,
    weight: float,
    tiles: Floats,
    at: int,
    step: Floats,
) -> None:
    """Move the origin to the mean; or to the coming row, if that outweighs the group so far."""
    n, origin, sums = get(records, record + N), record + HEADER, record + HEADER + width
    to_row = weight > (GROWTH - 1) * n
    put(records, record + LIMIT, GROWTH * (weight if to_row else n))
    if n == 0:
        for j in range(0, width, LANES):
            store(records, origin + j, load(panel, row + j))
        return
    for j in range(width):
        old, total = get(records, origin + j), get(records, sums + j)
        new = get(panel, row + j) if to_row else old + total / n
        put(records, origin + j, new)
        put(records, sums + j, total - n * (new - old))
        put(step, j, new - old)
        put(step, width + j, n / 2 * (new - old) - total)
    for i in range(0, width, LANES):
        for j in range(0, i + 1, LANES):
            for k in range(i, i + LANES):
                change = multiply(splat(get(step, k)), load(step, width + j))
                change = multiply_add(splat(get(step, width + k)), load(step, j), change)
                store(tiles, at, add(load(tiles, at), change))
                at += LANES


@kernel()
def _centre(
    records: Floats,
    record: int,
    width: int,
    panel: Floats,
    first: int,
    stop: int,
    weights: Floats,
    weighted: bool,
) -> None:
    """Subtract the origin from rows of the panel, add them to the sums, and scale them by √w."""
    for j in range(0, width, LANES):
        origin, total = load(records, record + HEADER + j), splat(0.0)
        for row in range(first, stop):
            x = subtract(load(panel, row * width + j), origin)
            if weighted:
                total = multiply_add(splat(get(weights, row)), x, total)
                x = multiply(splat(np.sqrt(get(weights, row))), x)
            else:
                total = add(total, x)
            store(panel, row * width + j, x)
        at = record + HEADER + width + j
        store(records, at, add(load(records, at), total))


@kernel(
    f"int64[2] boolean int32[1] const:uint8[1] const:float64[1] "
    f"float64[1] int64 float64[1] float64[1] {SPACE}"
)
def accumulate(
    layout: Ints,
    wary: bool,
    ids: Array,
    gaps: Bools,
    weights: Floats,
    records: Floats,
    size: int,
    pooled: Floats,
    step: Floats,
    tally: Array,
    work: Array,
    panel: Floats,
    spare: Floats,
    placed: Floats,
) -> tuple[int, float]:
    """Add rows to the records, of `size` values each. Returns how many, and the greatest depth.

    If `wary`, it stops before the first block that has a doubtful value.

    Products go to `pooled` instead unless that is empty. `gaps` and `weights` may be empty
    too. The other arrays are working space.
    """
    width, block = len(layout), work.shape[1]
    weighted, shared, deepest = len(weights) > 0, len(pooled) > 0, 0.0
    tiles = pooled if shared else records
    for start in range(0, len(ids), block):
        count = min(block, len(ids) - start)
        groups = sort_block(ids, gaps, start, count, tally, work)
        if fill(layout, start, count, work, spare, panel) and wary:
            return start, deepest
        if weighted:
            for i in range(count):
                put(placed, get(work, i), get(weights, start + i))
        first: Any = np.int64(0)
        for k in range(groups):
            fetch_ahead(records, size, work, k, groups)
            record, end = get(work, block + k) * size, get(work, 2 * block + k)
            at = 0 if shared else record + HEADER + 2 * width
            while first < end:
                n, weight = get(records, record + N), get(placed, first) if weighted else 1.0
                if n + weight > get(records, record + LIMIT):
                    _move_origin(
                        records, record, width, panel, first * width, weight, tiles, at, step
                    )
                limit, stop = get(records, record + LIMIT), min(end, first + RUN)
                if weighted:
                    last, stop, n = stop, first + 1, n + weight
                    while stop < last and n + get(placed, stop) <= limit:
                        n, stop = n + get(placed, stop), stop + 1
                else:
                    stop = min(stop, first + np.int64(limit - n))
                    n += stop - first
                _centre(records, record, width, panel, first, stop, placed, weighted)
                if not shared:
                    _add_products(panel, first * width, stop * width, width, tiles, at)
                depth = get(records, record + DEPTH) + 1
                put(records, record + N, n)
                put(records, record + DEPTH, depth)
                deepest, first = max(deepest, depth), stop
        if shared:
            for row in range(0, first, RUN // 4):
                _add_products(
                    panel,
                    row * width,
                    min(row + RUN // 4, first) * width,
                    width,
                    tiles,
                    np.int64(0),
                )
        if first < count:
            # Listed without a branch, since gaps fall at random.
            lost = 0
            for i in range(start, start + count):
                put(work, lost, i)
                lost += get(gaps, i)
            for k in range(lost):
                i = get(work, k)
                at = get(ids, i) * size + DROPPED
                put(records, at, get(records, at) + (get(weights, i) if weighted else 1.0))
    return len(ids), deepest
