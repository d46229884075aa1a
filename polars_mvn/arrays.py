"""Array types and small operations on stacks of arrays, which every layer may use."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Array = NDArray[Any]
type Rows = slice | Ints | Bools
# Float64 holds every whole number up to here.
EXACT_INTEGERS = 2**53
# What a kernel is given for an array that is absent. `view` makes it any dtype.
EMPTY = np.empty(0)


def cache_aligned(size: int, make: Callable[[int], Floats] = np.zeros) -> Floats:
    """An array that starts a cache line, so that no vector straddles two."""
    memory = make(size + 8)
    return memory[-memory.ctypes.data // 8 % 8 :][:size]


def gather(values: Array, rows: Rows) -> Array:
    """`values[rows]`. For positions, `take` copies short rows several times faster."""
    return (
        values[rows] if isinstance(rows, slice) or rows.dtype == bool else values.take(rows, axis=0)
    )


def ranks(ids: Ints) -> Ints:
    """Each entry's position within its run of equal, sorted `ids`."""
    positions = np.arange(len(ids))
    return positions - np.maximum.accumulate(np.where(np.diff(ids, prepend=-1) != 0, positions, 0))


def by_length(order: Ints, lengths: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Bundle runs of equal length, so that one stacked NumPy call serves each bundle.

    `order` lists the members of run 0, then of run 1, and so on. Yields the runs (k,) of each
    positive length and their members (k, length). n members have at most √(2n) lengths.
    """
    starts = np.cumsum(lengths) - lengths
    ranked = np.argsort(lengths, kind="stable")
    for runs in np.split(ranked, np.flatnonzero(np.diff(lengths[ranked])) + 1):
        if len(runs) == 1:
            members = order[None, starts[runs[0]] : starts[runs[0]] + lengths[runs[0]]]
        else:
            members = order[starts[runs, None] + np.arange(lengths[runs].max(initial=0))]
        if members.size:
            yield runs, members


def outer(left: Array, right: Array) -> Floats:
    """The outer products (..., p, q) of vectors (..., p) and (..., q)."""
    product: Floats = np.einsum("...i,...j->...ij", left, right)
    return product


def diagonal(matrices: Floats) -> Floats:
    """A view of the diagonals (..., p) of matrices (..., p, p); writeable if they are."""
    view: Floats = np.einsum("...ii->...i", matrices)
    return view


def two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """The rounded sum a + b, and its exact error."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def reciprocal(values: Floats) -> Floats:
    """1 / values, and 0 unless they are positive."""
    return 1 / np.where(values > 0, values, np.inf)
