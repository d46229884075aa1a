"""The moments of windows of groups, compiled."""

from typing import Any

import numpy as np

from polars_mvn.arrays import Floats, Ints
from polars_mvn.compiled import row_buffer
from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import Pointer, floats_at, load, offset, pointer, store
from polars_mvn.compiled.row_buffer import ADDRESS
from polars_mvn.compiled.simd import LANES
from polars_mvn.compiled.two_stacks import (
    LEADING,
    PAIRS,
    SCATTER,
    WEIGHT_SQUARES,
    field,
    sliding,
)

# The fields of `Moments` that the kernel takes, in the order of a record's.
NAMES = (
    *("n", "dropped", "weight", "weight_squares", "dof"),
    *("mean", "residual", "noise", "third", "scatter"),
)
# Where the arrays (G, p) begin among them.
VECTORS = NAMES.index("mean")


def addresses(arrays: dict[str, Floats]) -> Ints:
    """The arrays must be contiguous floats, and outlive the result."""
    return np.array([row_buffer.describe([arrays[k].reshape(-1, 1)])[0, ADDRESS] for k in NAMES])


@kernel()
def _copy(source: Pointer, target: Pointer, count: int) -> None:
    for j in range(0, count & -LANES, LANES):
        store(target, j, load(source, j))
    for j in range(count & -LANES, count):
        target[j] = source[j]


@kernel()
def _read(source: Any, i: int, record: Pointer, p: int) -> float:
    order, decays, has_decays, groups = source
    g = order[i]
    for k in range(VECTORS):
        record[k] = floats_at(groups[k])[g]
    record[PAIRS] *= record[WEIGHT_SQUARES]
    for k in range(SCATTER):
        _copy(offset(floats_at(groups[VECTORS + k]), g * p), field(record, k, p), p)
    scatter = floats_at(groups[VECTORS + SCATTER])
    for j in range(p):
        _copy(offset(scatter, (g * p + j) * p), field(record, SCATTER + j, p), p)
    return decays[i] if has_decays else 1.0


@kernel()
def _write(target: Any, i: int, record: Pointer, p: int) -> None:
    order, windows = target
    g, squares = order[i], record[WEIGHT_SQUARES]
    for k in range(PAIRS):
        floats_at(windows[k])[g] = record[k]
    floats_at(windows[PAIRS])[g] = record[PAIRS] / squares if squares > 0 else 0.0
    for k in range(SCATTER):
        _copy(field(record, k, p), offset(floats_at(windows[VECTORS + k]), g * p), p)
    scatter = floats_at(windows[VECTORS + SCATTER])
    for j in range(p):
        _copy(field(record, SCATTER + j, p), offset(scatter, (g * p + j) * p), p)


_slide = sliding(_read, _write, full=True)


@kernel(f"{LEADING} const:int64[1] const:float64[1] const:int64[1] const:int64[1]")
def slide_groups(
    first: int,
    starts: Ints,
    ends: Ints,
    cursor: Ints,
    space: Floats,
    order: Ints,
    decays: Floats,
    groups: Ints,
    windows: Ints,
) -> None:
    """For `two_stacks.run`. Item and window i are both group `order[i]`; `decays` may be empty.

    `groups` and `windows` are from `addresses`.
    """
    source = pointer(order), pointer(decays), len(decays) > 0, pointer(groups)
    _slide(first, starts, ends, cursor, space, source, (pointer(order), pointer(windows)))
