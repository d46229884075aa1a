"""The compiled route that takes any rows: hold them until they make a block, and sort that."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from polars_mvn.arrays import Array, aligned
from polars_mvn.compiled.accumulate import (
    ADDED,
    BLOCK,
    CURSOR,
    HELD,
    SORTED,
    STAGGER,
    START,
    accumulate,
)
from polars_mvn.compiled.row_buffer import FIELDS
from polars_mvn.compiled.simd import LANES
from polars_mvn.compiled.sorting import LONG_RUN, PRESENT, Workspace, block_rows
from polars_mvn.runtime.threads import thread_count
from polars_mvn.scan.engines.shards import PrivateShard

# A run of rows is summed in sequence before it joins a record, and should fit the first cache.
RUN_VALUES = 1 << 12
# A row buffer may always have this many values; beyond that, all together match the records.
BUFFER_VALUES = 1 << 20
_NONE = np.empty(0)


class Sorter:
    """The rows that one thread holds."""

    def __init__(self, own: PrivateShard, *, weighted: bool) -> None:
        self._own, self._weighted, width = own, weighted, own.shards.width
        pitch = LANES * max(RUN_VALUES // width, LONG_RUN) + STAGGER
        strips = aligned(width // LANES * pitch, np.empty).reshape(-1, pitch)
        self._scratch = own.shards.pairs, strips, np.empty(2 * width)
        self._space, self._weights = Workspace.of(0, 0, width), _NONE
        self._cursor = np.zeros(CURSOR, np.int64)

    def add(self, rows: tuple[Any, ...], weights: Array | None, groups: int, span: int) -> int:
        """`rows` are the first arguments of `accumulate`. Returns how many rows it took."""
        self._make_room(groups, span)
        return self._take_in(*rows, _NONE if weights is None else weights)

    def flush(self) -> None:
        """Add the rows that are held, and give up the space that held them."""
        width = self._own.shards.width
        if held := self._cursor[HELD]:
            self._cursor[BLOCK], layout = held, np.empty((width, FIELDS), np.int64)
            self._take_in(layout, False, _NONE.view(np.int32), _NONE.view(np.uint8), _NONE)
        self._space, self._weights = Workspace.of(0, 0, width), _NONE

    def _make_room(self, groups: int, span: int) -> None:
        shards = self._own.shards
        # A block with shared shards passes through Python, so it must not be short.
        span = max(span, shards.length) if (sharded := groups > shards.length) else span
        most = max(BUFFER_VALUES, groups * shards.size // thread_count())
        block = block_rows(span, shards.width, most)
        if 2 * block > 3 * self._space.rows:
            self.flush()
            # Each move to a larger space costs a pass over the records.
            self._space = Workspace.of(groups, rows := block * (3 if sharded else 1), shards.width)
            self._weights = np.empty(rows * self._weighted)
        self._space = self._space.counting(groups)
        self._cursor[BLOCK] = min(block, self._space.rows)

    def _take_in(self, *rows: Any) -> int:
        own, shards, cursor, number = self._own, self._own.shards, self._cursor, 0
        cursor[START] = cursor[SORTED] = cursor[ADDED] = 0
        while True:
            lock, records = shards.shared(number) if number else (nullcontext(), own.records)
            # Each call's pooled products start from zero, which keeps sums in sequence short.
            base, pooled = number * shards.length, np.zeros((2, len(own.pooled)))
            with lock:
                targets = cursor, records, base, pooled, own.dropped
                depth = accumulate(*rows, *targets, *self._scratch, self._weights, *self._space)
                shards.drain(records, base, depth)
            own.pooled += pooled[1]
            if cursor[ADDED] < cursor[SORTED]:
                number = int(self._space.work[PRESENT, cursor[ADDED]]) // shards.length
            elif number:
                number = 0
            else:
                return int(cursor[START])
