"""Sorting a block of rows by group, so that compiled loops meet each group once a block."""

from typing import NamedTuple

import numpy as np

from polars_mvn.arrays import Array, Floats, cache_aligned
from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import Pointer, prefetch, row_of
from polars_mvn.compiled.row_buffer import SPARE, row_stride

# A row buffer of this many values stays in cache. With many groups a longer block wins, since it
# brings each group's record into cache for more rows. Wide rows gain from runs up to `LONG_RUN`.
BUFFER_VALUES, ROWS_PER_GROUP, LONG_RUN = 1 << 15, 32, 192
# How far ahead groups and rows are fetched, and how many of a record's values at most.
GROUPS_AHEAD, ROWS_AHEAD, FETCHED = 8, 16, 256
# The rows of `Space.work`: each row's group, the rows in order of group, the groups present, and
# where each of those starts in that order.
IDS, ORDER, PRESENT, BOUNDS = range(4)
# The counters for each of a few groups, and how many that may make in all.
WAYS, MIN_TALLY = 8, 256
WORKSPACE = "int32[1] int32[2] float64[1] float64[1]"


class Workspace(NamedTuple):
    """One thread's working arrays, of the types in `WORKSPACE`. Unwritten pages cost nothing."""

    tally: Array
    work: Array
    spare: Floats
    buffer: Floats

    @classmethod
    def of(cls, groups: int, rows: int, width: int) -> Workspace:
        work = np.empty((4, rows + ROWS_AHEAD), np.int32)
        return cls(
            np.empty(groups + MIN_TALLY, np.int32),
            work,
            cache_aligned(SPARE),
            cache_aligned((rows + 3) * row_stride(width), np.empty),
        )

    def counting(self, groups: int) -> Workspace:
        """With a tally long enough for so many groups."""
        if groups + MIN_TALLY <= len(self.tally):
            return self
        return self._replace(tally=np.empty(2 * groups + MIN_TALLY, np.int32))

    @property
    def rows(self) -> int:
        return int(self.work.shape[1]) - ROWS_AHEAD


def block_rows(groups: int, width: int, most_values: int) -> int:
    """How many rows to sort at once, if they fall in so many groups."""
    wanted = max(ROWS_PER_GROUP, min(width, LONG_RUN)) * groups
    return max(min(wanted, most_values // width), BUFFER_VALUES // width, LONG_RUN) // 4 * 4


@kernel()
def sort_block(count: int, tally: Pointer, work: Array) -> int:
    """Sort rows by their ids, which it overwrites. Returns the groups present; −1 is no group."""
    ids, order = row_of(work, IDS), row_of(work, ORDER)
    present, bounds = row_of(work, PRESENT), row_of(work, BOUNDS)
    low = high = ids[0]
    for i in range(count):
        low, high = ids[i] if ids[i] < low else low, ids[i] if ids[i] > high else high
    if low == high:
        for i in range(count):
            order[i] = i
        present[0], bounds[0], bounds[1] = low, 0, count
        return 1 if low >= 0 else 0
    # A counter that was just written is slow to read, so few groups get several each.
    ways = WAYS if WAYS * (high - low) < MIN_TALLY - WAYS else 1
    for k in range((high - low + 1) * ways):
        tally[k] = 0
    for i in range(count):
        ids[i] = (ids[i] - low) * ways + (i & (ways - 1))
    for i in range(count):
        tally[ids[i]] += 1
    groups = end = 0
    for group in range(low, high + 1):
        present[groups], bounds[groups] = group, end
        for k in range((group - low) * ways, (group - low + 1) * ways):
            tally[k], end = end, end + tally[k]
        groups += (end > bounds[groups]) & (group >= 0)
    bounds[groups] = end
    for i in range(count):
        at = tally[ids[i]]
        tally[ids[i]], order[at] = at + 1, i
    return groups


@kernel()
def fetch_ahead(records: Pointer, size: int, present: Pointer, k: int, stop: int) -> None:
    """Start loading the record of a group that comes soon after the block's k-th."""
    coming = present[min(k + GROUPS_AHEAD, stop - 1)] * size
    for j in range(0, min(size, FETCHED), 8):
        prefetch(records, coming + j)
