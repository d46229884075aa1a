"""Compiled squared distances.

A record holds a group's mean in two floats, then its triangular whitener in the order that it is
read: for each four outputs, every input up to the last that they use.
"""

import numpy as np

from polars_mvn.core.arrays import Array, Floats, Ints, each_block
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.kernels.blocks import SPACE, Space, fetch_ahead, sort_block
from polars_mvn.scan.kernels.machine import (
    LANES,
    add,
    get,
    kernel,
    load,
    multiply,
    multiply_add,
    pack,
    put,
    splat,
    store,
    subtract,
    total,
)
from polars_mvn.scan.kernels.panel import aligned_zeros, describe, fill, padded

_NONE = np.empty(0)


class Packed:
    """Means (G, p), with a whitener each or one for all. Safe to call from several threads."""

    def __init__(self, mean: Floats, residual: Floats, whitener: Floats) -> None:
        (size, p), width = mean.shape, padded(mean.shape[1])
        bands = [
            np.mgrid[: top + LANES, top : top + LANES].reshape(2, -1)
            for top in range(0, width, LANES)
        ]
        j, i = np.hstack(bands)
        entries, inside = np.minimum(i, p - 1) * p + np.minimum(j, p - 1), (i < p) & (j < p)
        flat, own = whitener.reshape(len(whitener), -1), len(whitener) > 1
        self._shared = _NONE if own else flat[0, entries] * inside
        self._records = aligned_zeros(size * (2 * width + len(i) * own)).reshape(size, -1)
        self._width, self._idle = width, list[Space]()

        def write(rows: slice) -> None:
            self._records[rows, :p], self._records[rows, width : width + p] = (
                mean[rows],
                residual[rows],
            )
            if own:
                self._records[rows, 2 * width :] = flat[rows].take(entries, axis=1) * inside

        each_block(write, size, self._records.shape[1])

    def distances(self, batch: Batch, ids: Array) -> Floats:
        try:
            old = self._idle.pop()
        except IndexError:
            old = None
        space, out = (
            Space.fitting(old, len(self._records), self._width, len(batch)),
            np.empty(len(batch)),
        )
        _distances(
            describe(batch.columns),
            ids,
            _NONE.view(np.uint8),
            self._records,
            self._shared,
            out,
            *space,
        )
        self._idle.append(space)
        return out


@kernel()
def _square(z: Floats) -> float:
    return total(multiply(z, z))  # type: ignore[no-any-return]


@kernel()
def _one(panel: Floats, row: int, width: int, tiles: Floats, at: int) -> float:
    squares = splat(0.0)
    for top in range(0, width, LANES):
        a = b = splat(0.0)
        j = row
        while j <= row + top:
            a = multiply_add(splat(get(panel, j)), load(tiles, at), a)
            b = multiply_add(splat(get(panel, j + 1)), load(tiles, at + 4), b)
            a = multiply_add(splat(get(panel, j + 2)), load(tiles, at + 8), a)
            b = multiply_add(splat(get(panel, j + 3)), load(tiles, at + 12), b)
            j, at = j + LANES, at + LANES * LANES
        squares = multiply_add(add(a, b), add(a, b), squares)
    return total(squares)  # type: ignore[no-any-return]


@kernel()
def _fours(
    panel: Floats, first: int, stop: int, width: int, tiles: Floats, at: int, out: Floats
) -> None:
    """As `_one`, for rows in fours that share each load, and each band of the whitener."""
    for top in range(0, width, LANES):
        for i in range(first, stop, LANES):
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0.0)
            k, tile = i * width, at
            while k < i * width + top + LANES:
                left, right = load(tiles, tile), load(tiles, tile + LANES)
                a0 = multiply_add(splat(get(panel, k)), left, a0)
                b0 = multiply_add(splat(get(panel, k + 1)), right, b0)
                a1 = multiply_add(splat(get(panel, k + width)), left, a1)
                b1 = multiply_add(splat(get(panel, k + width + 1)), right, b1)
                a2 = multiply_add(splat(get(panel, k + 2 * width)), left, a2)
                b2 = multiply_add(splat(get(panel, k + 2 * width + 1)), right, b2)
                a3 = multiply_add(splat(get(panel, k + 3 * width)), left, a3)
                b3 = multiply_add(splat(get(panel, k + 3 * width + 1)), right, b3)
                k, tile = k + 2, tile + 2 * LANES
            squares = pack(
                _square(add(a0, b0)),
                _square(add(a1, b1)),
                _square(add(a2, b2)),
                _square(add(a3, b3)),
            )
            store(out, i, add(load(out, i), squares) if top else squares)
        at += LANES * (top + LANES)


@kernel(f"int64[2] const:int32[1] uint8[1] float64[2] float64[1] float64[1] {SPACE}")
def _distances(
    layout: Ints,
    ids: Array,
    no_gaps: Array,
    records: Floats,
    shared: Floats,
    out: Floats,
    tally: Array,
    work: Array,
    panel: Floats,
    spare: Floats,
    placed: Floats,
) -> None:
    """The whitener is `shared`, unless that is empty. Rows with the id −1 get any value."""
    width, block, size = len(layout), work.shape[1], records.shape[1]
    tiles = shared if len(shared) else records.reshape(-1)
    for start in range(0, len(ids), block):
        count = min(block, len(ids) - start)
        groups = sort_block(ids, no_gaps, start, count, tally, work)
        fill(layout, start, count, work, spare, panel)
        first = np.int64(0)
        for k in range(groups):
            fetch_ahead(records, size, work, k, groups)
            record, end = get(work, block + k) * size, get(work, 2 * block + k)
            for row in range(first, end):
                for j in range(0, width, LANES):
                    d = subtract(load(panel, row * width + j), load(records, record + j))
                    store(panel, row * width + j, subtract(d, load(records, record + width + j)))
            at = 0 if len(shared) else record + 2 * width
            if end - first >= LANES:
                stop = end - (end - first) % LANES
                _fours(panel, first, stop, width, tiles, at, placed)
                first = stop
            while first < end:
                put(placed, first, _one(panel, first * width, width, tiles, at))
                first += 1
        for i in range(count):
            put(out, start + i, get(placed, get(work, i)))
