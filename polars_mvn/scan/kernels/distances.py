"""Compiled squared distances, for narrow rows and for rows that each have another group."""

import numpy as np

from polars_mvn.core.arrays import Array, Floats, Ints
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.kernels.machine import (
    LANES,
    add,
    get,
    kernel,
    load,
    multiply,
    multiply_add,
    prefetch,
    put,
    splat,
    store,
    subtract,
    total,
)
from polars_mvn.scan.kernels.panel import aligned_zeros, describe, fill, padded

PANEL_VALUES = 1 << 12
# How many rows ahead a group's record is fetched, and how many of its values at most.
AHEAD, FETCHED = 12, 256


class Packed:
    """Means (G, p) and triangular whiteners (U, p, p), laid out in the order they are read."""

    def __init__(self, mean: Floats, residual: Floats, whitener: Floats, units: Ints) -> None:
        (size, p), width = mean.shape, padded(mean.shape[1])
        self._centres = aligned_zeros(size * 2 * width).reshape(size, 2, width)
        self._centres[:, 0, :p], self._centres[:, 1, :p] = mean, residual
        # Four outputs at a time, and for those each input up to the last that they use.
        i, j = np.array(
            [
                (i + k, j)
                for i in range(0, width, LANES)
                for j in range(i + LANES)
                for k in range(LANES)
            ]
        ).T
        inside = np.flatnonzero((i < p) & (j < p))
        self._tiles = aligned_zeros(len(whitener) * len(i)).reshape(len(whitener), len(i))
        self._tiles[:, inside] = whitener[:, i[inside], j[inside]]
        self._units = units[:0] if np.array_equal(units, np.arange(size)) else units

    def distances(self, batch: Batch, ids: Array) -> Floats:
        width, out = self._centres.shape[2], np.empty(len(batch))
        block = max(PANEL_VALUES // width, 64)
        work = (
            np.arange(block, dtype=np.int32)[None],
            aligned_zeros(block * width),
            np.zeros(5 * block),
        )
        _distances(
            describe(batch.columns), ids, self._centres, self._tiles, self._units, *work, out
        )
        return out


@kernel(
    "int64[2] const:int32[1] float64[3] float64[2] const:int64[1] int32[2] float64[1] float64[1] float64[1]"
)
def _distances(
    layout: Ints,
    ids: Array,
    centres: Floats,
    tiles: Floats,
    units: Ints,
    places: Array,
    panel: Floats,
    spare: Floats,
    out: Floats,
) -> None:
    """A negative id counts as group 0. If `units` is empty, each group has its own whitener."""
    width, block, size, rows = len(layout), places.shape[1], tiles.shape[1], len(ids)
    distant = tiles.size + centres.size > 1 << 16
    for start in range(0, rows, block):
        count = min(block, rows - start)
        fill(layout, start, count, places, spare, panel)
        for i in range(count):
            if distant:
                coming = max(get(ids, min(start + i + AHEAD, rows - 1)), 0)
                for j in range(0, min(2 * width, FETCHED), 8):
                    prefetch(centres, coming * 2 * width + j)
                coming = get(units, coming) if len(units) else coming
                for j in range(0, min(size, FETCHED), 8):
                    prefetch(tiles, coming * size + j)
            group, row, squares = max(get(ids, start + i), 0), i * width, splat(0.0)
            at = (get(units, group) if len(units) else group) * size
            for top in range(0, width, LANES):
                centre = group * 2 * width + top
                d = subtract(load(panel, row + top), load(centres, centre))
                store(panel, row + top, subtract(d, load(centres, centre + width)))
                a = b = splat(0.0)
                j = row
                while j <= row + top:
                    a = multiply_add(splat(get(panel, j)), load(tiles, at), a)
                    b = multiply_add(splat(get(panel, j + 1)), load(tiles, at + 4), b)
                    a = multiply_add(splat(get(panel, j + 2)), load(tiles, at + 8), a)
                    b = multiply_add(splat(get(panel, j + 3)), load(tiles, at + 12), b)
                    j, at = j + LANES, at + LANES * LANES
                squares = add(squares, multiply(add(a, b), add(a, b)))
            put(out, start + i, total(squares))
