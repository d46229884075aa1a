"""The compiled kernel's loops: hold rows in a panel, sort them, and add each group's runs."""

from typing import Any

import numpy as np

from polars_mvn.core.arrays import Array, Bools, Floats, Ints
from polars_mvn.jit.compiler import kernel
from polars_mvn.jit.lanes import LANES, add, multiply, multiply_add, splat, subtract, turns
from polars_mvn.jit.memory import Pointer, add_to, load, offset, pointer, prefetch, store
from polars_mvn.jit.tiles import MOST_TILES, TILE, add_tiles
from polars_mvn.scan.kernels.blocks import (
    BOUNDS,
    IDS,
    ORDER,
    PRESENT,
    ROWS_AHEAD,
    SPACE,
    fetch_ahead,
    sort_block,
)
from polars_mvn.scan.kernels.panel import fill, fill_rows, row_stride
from polars_mvn.scan.kernels.records import DEPTH, GROWTH, HEADER, LIMIT, TURNS, N

# The types of the arguments `pooled`, `pairs`, `strips`, `step` and `weights`.
SUMS = "float64[1] int32[2] float64[2] float64[1] float64[1]"
# Strips are this much longer than a run, so that they do not all compete for the same cache sets.
STAGGER = 8


@kernel()
def _move_origin(
    record: Pointer,
    width: int,
    row: Pointer,
    to_row: bool,
    products: Pointer,
    pairs: Array,
    step: Pointer,
) -> None:
    """Move the origin to the mean, or else to the coming row."""
    n, origin, sums = record[N], offset(record, HEADER), offset(record, HEADER + width)
    for j in range(width):
        new = row[j] if to_row else origin[j] + sums[j] / n
        step[j], step[width + j] = new - origin[j], n / 2 * (new - origin[j]) - sums[j]
        origin[j], sums[j] = new, sums[j] - n * step[j]
    for k in range(len(pairs)):
        i, j = pointer(pairs)[2 * k], pointer(pairs)[2 * k + 1]
        products[k] += step[i] * step[width + j] + step[width + i] * step[j]


@kernel()
def _centre(
    record: Pointer,
    width: int,
    panel: Pointer,
    order: Pointer,
    count: int,
    weights: Pointer,
    weighted: bool,
    strips: Pointer,
    pitch: int,
    products: Pointer,
) -> None:
    """Put rows, less the origin and times √w, in a strip for each four columns. On the way, add
    them to the sums and to the products inside each four.
    """
    for j in range(0, width, LANES):
        origin, strip = load(record, HEADER + j), offset(strips, j // LANES * pitch)
        total = squares = near = far = total2 = squares2 = near2 = far2 = splat(0.0)
        for i in range(count):
            prefetch(panel, order[i + ROWS_AHEAD] * row_stride(width) + j)
            x = share = subtract(load(panel, order[i] * row_stride(width) + j), origin)
            if weighted:
                share = multiply(splat(weights[order[i]]), x)
                x = multiply(splat(np.sqrt(weights[order[i]])), x)
            store(strip, LANES * i, x)
            once, twice = turns(x)
            # Two of each sum take turns, so that no addition waits for the one before.
            total, total2 = total2, add(total, share)
            squares, squares2 = squares2, multiply_add(x, x, squares)
            near, near2 = near2, multiply_add(x, once, near)
            far, far2 = far2, multiply_add(x, twice, far)
        add_to(record, HEADER + width + j, add(total, total2))
        add_to(products, TURNS * j, add(squares, squares2))
        add_to(products, TURNS * j + LANES, add(near, near2))
        add_to(products, TURNS * j + 2 * LANES, add(far, far2))


@kernel()
def _add_tiles(strips: Pointer, pitch: int, count: int, width: int, products: Pointer) -> None:
    fours, out = width // LANES, offset(products, TURNS * width)
    for j in range(0, fours, MOST_TILES):
        for i in range(j + 1, fours):
            tiles = min(MOST_TILES, i - j)
            add_tiles(
                tiles, offset(strips, i * pitch), offset(strips, j * pitch), pitch, count, out
            )
            out = offset(out, tiles * TILE)


@kernel(f"int64 int64 int64 float64[2] {SUMS} {SPACE}")
def add_groups(
    k: int,
    last: int,
    base: int,
    records: Floats,
    pooled: Floats,
    pairs: Array,
    strips: Floats,
    step: Floats,
    weights: Floats,
    tally: Array,
    work: Array,
    spare: Floats,
    panel: Floats,
) -> float:
    """Add a sorted block's groups, from its k-th until its `last`, to the `records` that start with
    the group `base`. Returns the greatest depth.

    Products go to `pooled` instead unless that is empty. `weights` may be empty too.
    """
    fours, pitch = strips.shape
    width, run, size = LANES * fours, (pitch - STAGGER) // LANES, records.shape[1]
    order = offset(pointer(work), ORDER * work.shape[1])
    present = offset(pointer(work), PRESENT * work.shape[1])
    bounds = offset(pointer(work), BOUNDS * work.shape[1])
    table, rows, w = offset(pointer(records), -base * size), pointer(panel), pointer(weights)
    weighted, shared, deepest = len(weights) > 0, len(pooled) > 0, 0.0
    first: Any = np.int64(bounds[k])
    used: Any = np.int64(0)
    while k < last:
        fetch_ahead(table, size, present, k, last)
        record, end = offset(table, present[k] * size), bounds[k + 1]
        products = pointer(pooled) if shared else offset(record, HEADER + 2 * width)
        n, weight = record[N], w[order[first]] if weighted else 1.0
        if n + weight > record[LIMIT]:
            row, to_row = offset(rows, order[first] * row_stride(width)), weight > (GROWTH - 1) * n
            record[LIMIT] = GROWTH * (weight if to_row else n)
            if n:
                _move_origin(record, width, row, to_row, products, pairs, pointer(step))
            else:
                for j in range(0, width, LANES):
                    store(record, HEADER + j, load(row, j))
        most = min(end - first, run - used)
        if weighted:
            count, n = 1, n + weight
            while count < most and n + w[order[first + count]] <= record[LIMIT]:
                count, n = count + 1, n + w[order[first + count]]
        else:
            count = min(most, np.int64(record[LIMIT] - n))
            n += count
        free = offset(pointer(strips), LANES * used)
        _centre(
            record, width, rows, offset(order, first), count, w, weighted, free, pitch, products
        )
        record[N], record[DEPTH] = n, record[DEPTH] + 1
        deepest, first, used = max(deepest, record[DEPTH]), first + count, used + count
        k += first == end
        if used == run or k == last or not shared:
            _add_tiles(pointer(strips), pitch, used, width, products)
            used = 0
    return deepest


@kernel(
    "int64[2] boolean const:int32[1] const:uint8[1] const:float64[1] int64 int64 int64 "
    f"float64[1] float64[2] {SUMS} {SPACE}"
)
def take_in(
    layout: Ints,
    wary: bool,
    ids: Array,
    gaps: Bools,
    weights: Floats,
    start: int,
    held: int,
    block: int,
    dropped: Floats,
    records: Floats,
    pooled: Floats,
    pairs: Array,
    strips: Floats,
    step: Floats,
    held_weights: Floats,
    tally: Array,
    work: Array,
    spare: Floats,
    panel: Floats,
) -> tuple[int, int, int, float]:
    """Add rows from `start` on to the `held` ones, and each full `block` of those to `records`.

    It stops early at a block with groups past the `records`, which is left sorted for the caller
    to add; and, if `wary`, before a doubtful value. `gaps` and `weights` may be empty.

    Returns the new `start` and `held`, the groups left to add, and the greatest depth.
    """
    width, deepest = len(layout), 0.0
    own = offset(pointer(work), IDS * work.shape[1])
    order = offset(pointer(work), ORDER * work.shape[1])
    present = offset(pointer(work), PRESENT * work.shape[1])
    while True:
        if held >= block:
            groups, held = sort_block(held, pointer(tally), pointer(work), work.shape[1]), 0
            if groups and present[groups - 1] >= len(records):
                return start, held, groups, deepest
            depth = add_groups(
                0,
                groups,
                0,
                records,
                pooled,
                pairs,
                strips,
                step,
                held_weights,
                tally,
                work,
                spare,
                panel,
            )
            deepest = max(deepest, depth)
        count = min(block - held, len(ids) - start, fill_rows(width))
        if not count or (
            fill(
                pointer(layout),
                width,
                start,
                count,
                pointer(spare),
                offset(pointer(panel), held * row_stride(width)),
            )
            and wary
        ):
            return start, held, 0, deepest
        new, kept = offset(pointer(ids), start), offset(own, held)
        for i in range(count):
            kept[i] = new[i]
        for i in range(count if len(weights) else 0):
            pointer(held_weights)[held + i] = pointer(weights)[start + i]
        # Listed without a branch, since gaps fall at random.
        lost = 0
        for i in range(count if len(gaps) else 0):
            order[lost] = i
            lost += pointer(gaps)[start + i]
        for k in range(lost):
            i = order[k]
            pointer(dropped)[new[i]] += pointer(weights)[start + i] if len(weights) else 1.0
            kept[i] = -1
        start, held = start + count, held + count
