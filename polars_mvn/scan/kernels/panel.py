"""Copying a block of rows from the caller's columns into a panel: row by row, in float64."""

import numpy as np

from polars_mvn.core.arrays import Array, Floats, Ints
from polars_mvn.scan.kernels.machine import LANES, get, kernel, pack, put, read, store
from polars_mvn.scan.numbers import Numbers

DTYPES = [np.dtype(kind) for kind in (np.float64, np.float32, np.int64, np.int32)]
# The fields of a row of `describe`.
ADDRESS, KIND, WIDTH = range(3)


def padded(p: int) -> int:
    """The length of a panel's row."""
    return -(-p // LANES) * LANES


def describe(columns: list[Numbers]) -> Ints:
    """Where each position of a panel's row comes from; all zero past an embedding's first.

    It holds addresses, so `columns` must outlive it.
    """
    layout = []
    for values, _, _ in columns:
        layout += [(values.ctypes.data, DTYPES.index(values.dtype), width := values.shape[1])]
        layout += [(0, 0, 0)] * (width - 1)
    return np.array(layout + [(0, 0, 0)] * (-len(layout) % LANES), np.int64)


def aligned_zeros(size: int) -> Floats:
    """Zeros that start a cache line, so that no vector straddles two."""
    memory = np.zeros(size + 8)
    return memory[-memory.ctypes.data // 8 % 8 :][:size]


@kernel()
def _convert(address: int, kind: int, start: int, count: int, out: Floats, at: int) -> None:
    if kind == 0:
        for i in range(count):
            put(out, at + i, read(address, start + i, np.float64))
    elif kind == 1:
        for i in range(count):
            put(out, at + i, read(address, start + i, np.float32))
    elif kind == 2:
        for i in range(count):
            put(out, at + i, read(address, start + i, np.int64))
    else:
        for i in range(count):
            put(out, at + i, read(address, start + i, np.int32))


@kernel()
def _lane(layout: Ints, j: int, start: int, count: int, spare: Floats) -> int:
    """The address of `count` float64 values for position j; zeros unless it is a plain column."""
    address, kind = get(layout, 3 * j + ADDRESS), get(layout, 3 * j + KIND)
    if get(layout, 3 * j + WIDTH) != 1:
        return np.int64(spare.ctypes.data)  # type: ignore[return-value]
    if kind == 0:
        return address + 8 * start  # type: ignore[no-any-return]
    at = (1 + j % LANES) * (len(spare) // (1 + LANES))
    _convert(address, kind, start, count, spare, at)
    return np.int64(spare.ctypes.data) + 8 * at  # type: ignore[return-value]


@kernel()
def fill(layout: Ints, start: int, count: int, places: Array, spare: Floats, panel: Floats) -> None:
    """Copy row `start + i` to the panel's row `places[i]`.

    `spare` is five times as long as a block, and its first fifth stays zero.
    """
    width = len(layout)
    for j in range(0, width, LANES):
        plain = False
        for lane in range(LANES):
            plain |= get(layout, 3 * (j + lane) + WIDTH) == 1
        if plain:
            a, b = _lane(layout, j, start, count, spare), _lane(layout, j + 1, start, count, spare)
            c, d = (
                _lane(layout, j + 2, start, count, spare),
                _lane(layout, j + 3, start, count, spare),
            )
            for i in range(count):
                row = pack(
                    read(a, i, np.float64),
                    read(b, i, np.float64),
                    read(c, i, np.float64),
                    read(d, i, np.float64),
                )
                store(panel, get(places, i) * width + j, row)
    for j in range(width):
        length = get(layout, 3 * j + WIDTH)
        if length > 1:
            address, kind = get(layout, 3 * j + ADDRESS), get(layout, 3 * j + KIND)
            for i in range(count):
                _convert(
                    address, kind, (start + i) * length, length, panel, get(places, i) * width + j
                )
