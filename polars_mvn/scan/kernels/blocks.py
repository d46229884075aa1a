"""Sorting a block of rows by group, so that compiled loops meet each group once a block."""

from typing import NamedTuple

import numpy as np

from polars_mvn.core.arrays import Array, Bools, Floats
from polars_mvn.scan.kernels.machine import LANES, get, kernel, prefetch, put
from polars_mvn.scan.kernels.panel import aligned_zeros

# A block is sorted and used while it is in cache. With many groups a longer block wins, since
# it brings each group's record into cache for more rows.
PANEL_VALUES, ROWS_PER_GROUP, MOST_PANEL_VALUES = 1 << 15, 16, 1 << 21
# Up to this many groups for each row of a block, they are visited in order.
DENSE = 16
# How many groups ahead a record is fetched, and how many of its values at most.
AHEAD, FETCHED = 6, 256
SPACE = "int32[1] int32[2] float64[1] float64[1] float64[1]"


class Space(NamedTuple):
    """Working arrays for one thread, of the types in `SPACE`. `placed` has a value for each row."""

    tally: Array
    work: Array
    panel: Floats
    spare: Floats
    placed: Floats

    @classmethod
    def fitting(cls, old: "Space | None", groups: int, width: int, rows: int) -> "Space":
        """`old`, unless the groups have outgrown it."""
        block = max(
            min(ROWS_PER_GROUP * groups, MOST_PANEL_VALUES // width, rows),
            PANEL_VALUES // width,
            64,
        )
        if old is not None and groups < len(old.tally) and 2 * block <= 3 * len(old.placed):
            return old
        tally, work = np.zeros(groups + groups // 4 + 1, np.int32), np.empty((4, block), np.int32)
        return cls(
            tally,
            work,
            aligned_zeros(block * width),
            np.zeros((1 + LANES) * block),
            np.empty(block),
        )


@kernel()
def sort_block(ids: Array, gaps: Bools, start: int, count: int, tally: Array, work: Array) -> int:
    """Place a block's rows by group, with its gaps after them all. Returns the groups present.

    Fills the rows of `work`: each row's place, the groups, and where each group ends.
    """
    block = work.shape[1]
    # Bin 0 is for gaps and the id −1, and starts above zero so that it is never listed as a group.
    groups, gapped = 0, len(gaps) > 0
    mixed = np.int32(gapped or get(ids, start) < 0)
    for i in range(count):
        mixed |= get(ids, start + i) ^ get(ids, start)
    if not mixed:
        for i in range(count):
            put(work, i, i)
        put(work, block, get(ids, start))
        put(work, 2 * block, count)
        return 1
    put(tally, 0, 1)
    for i in range(count):
        bin_ = get(ids, start + i) + 1
        if gapped:
            bin_ *= get(gaps, start + i) == 0
        rank = get(tally, bin_)
        put(tally, bin_, rank + 1)
        put(work, i, rank)
        put(work, 3 * block + i, bin_)
        put(work, block + groups, bin_ - 1)
        groups += rank == 0
    if len(tally) < DENSE * count:
        # Listing the groups in order of id lets the records stream through the cache.
        groups = 0
        for bin_ in range(1, len(tally)):
            put(work, block + groups, bin_ - 1)
            groups += get(tally, bin_) > 0
    end = 0
    for k in range(groups):
        bin_ = get(work, block + k) + 1
        size = get(tally, bin_)
        put(tally, bin_, end)
        end += size
        put(work, 2 * block + k, end)
    put(tally, 0, end - 1)
    for i in range(count):
        put(work, i, get(work, i) + get(tally, get(work, 3 * block + i)))
    for k in range(groups):
        put(tally, get(work, block + k) + 1, 0)
    return groups


@kernel()
def fetch_ahead(records: Floats, size: int, work: Array, k: int, groups: int) -> None:
    """Start loading the record of a group that comes soon after the block's k-th."""
    coming = get(work, work.shape[1] + min(k + AHEAD, groups - 1)) * size
    for j in range(0, min(size + 7, FETCHED), 8):
        prefetch(records, coming + j)
