"""Running over a million groups in blocks, on threads, without a Python loop over the groups."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from polars_mvn.arrays import Array
from polars_mvn.runtime.threads import single_threaded_blas, thread_count

# Smaller blocks would suit the cache, but threads would then queue for the GIL between calls.
BLOCK_VALUES = 1 << 19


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
