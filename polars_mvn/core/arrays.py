"""Array types, and the ways to run over a million groups without a Python loop."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polars_mvn.core.threads import single_threaded_blas, thread_count

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Array = NDArray[Any]
type Rows = slice | Ints | Bools

# Smaller blocks would suit the cache, but threads would then queue for the GIL between calls.
BLOCK_VALUES = 1 << 19
# Rounding error grows with the number of terms added in sequence.
SUM_RUN = 256


def each_block[T](work: Callable[[slice], T], size: int, width: int) -> list[T]:
    """Call `work` on slices of `range(size)`, on threads, for items of `width` values each.

    Floating-point warnings are off: a group that cannot answer is meant to yield NaN.
    """
    step = max(1, BLOCK_VALUES // max(width, 1))

    def quietly(start: int) -> T:
        with np.errstate(all="ignore"):
            return work(slice(start, min(start + step, size)))

    if size <= step or thread_count() == 1:
        return [quietly(start) for start in range(0, max(size, 1), step)]
    with single_threaded_blas(), ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(quietly, range(0, size, step)))


def blockwise(work: Callable[[slice], dict[str, Array]], size: int, width: int) -> dict[str, Array]:
    """Assemble the named arrays that `work` returns for each block of `each_block`."""
    whole: dict[str, Array] = {}

    def fill(rows: slice) -> None:
        for name, part in work(rows).items():
            if name not in whole:
                whole.setdefault(name, np.empty((size, *part.shape[1:]), part.dtype))
            whole[name][rows] = part

    each_block(fill, size, width)
    return whole


def aligned(size: int, make: Callable[[int], Floats] = np.zeros) -> Floats:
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


def segment_sum(values: Array, ids: Ints, size: int) -> Array:
    """Sum `values` (G, ...) by `ids` (G,) into (size, ...), as a tree."""
    order = np.argsort(ids, kind="stable")
    starts = np.flatnonzero(ranks(ids[order]) % SUM_RUN == 0)
    ends = np.append(starts[1:], len(ids))

    def add(runs: slice) -> dict[str, Array]:
        first, last = starts[runs.start], ends[runs.stop - 1]
        sums = np.empty((runs.stop - runs.start, *values.shape[1:]), values.dtype)
        for which, members in by_length(order[first:last], ends[runs] - starts[runs]):
            sums[which] = np.einsum("km...->k...", values.take(members, axis=0))
        return {"sum": sums}

    total = np.zeros((size, *values.shape[1:]), values.dtype)
    if len(ids):
        sums = blockwise(add, len(starts), values.size // len(starts))["sum"]
        owners = ids[order[starts]]
        if (np.diff(owners) == 0).any():
            return segment_sum(sums, owners, size)
        total[owners] = sums
    return total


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
