"""The compiled route that takes any rows: hold them until they make a block, and sort that."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from polars_mvn.core.arrays import Array, aligned
from polars_mvn.core.threads import thread_count
from polars_mvn.jit.lanes import LANES
from polars_mvn.scan.kernels.blocks import LONG_RUN, PRESENT, Space, block_rows
from polars_mvn.scan.kernels.loops import (
    ADDED,
    BLOCK,
    CURSOR,
    HELD,
    SORTED,
    STAGGER,
    START,
    accumulate,
)
from polars_mvn.scan.kernels.panel import FIELDS
from polars_mvn.scan.kernels.stripes import Own

# A run of rows is summed in sequence before it joins a record, and should fit the first cache.
RUN_VALUES = 1 << 12
# A panel may always have this many values; beyond that, all together match the records.
PANEL_VALUES = 1 << 20
_NONE = np.empty(0)


class Sorter:
    """The rows that one thread holds."""

    def __init__(self, own: Own, *, weighted: bool) -> None:
        self._own, self._weighted, width = own, weighted, own.stripes.width
        pitch = LANES * max(RUN_VALUES // width, LONG_RUN) + STAGGER
        strips = aligned(width // LANES * pitch, np.empty).reshape(-1, pitch)
        self._scratch = own.stripes.pairs, strips, np.empty(2 * width)
        self._space, self._weights = Space.of(0, 0, width), _NONE
        self._cursor = np.zeros(CURSOR, np.int64)

    def add(self, rows: tuple[Any, ...], weights: Array | None, groups: int, span: int) -> int:
        """`rows` are the first arguments of `accumulate`. Returns how many rows it took."""
        self._make_room(groups, span)
        return self._take_in(*rows, _NONE if weights is None else weights)

    def flush(self) -> None:
        """Add the rows that are held, and give up the space that held them."""
        width = self._own.stripes.width
        if held := self._cursor[HELD]:
            self._cursor[BLOCK], layout = held, np.empty((width, FIELDS), np.int64)
            self._take_in(layout, False, _NONE.view(np.int32), _NONE.view(np.uint8), _NONE)
        self._space, self._weights = Space.of(0, 0, width), _NONE

    def _make_room(self, groups: int, span: int) -> None:
        stripes = self._own.stripes
        # A block with shared stripes passes through Python, so it must not be short.
        span = max(span, stripes.length) if (striped := groups > stripes.length) else span
        most = max(PANEL_VALUES, groups * stripes.size // thread_count())
        block = block_rows(span, stripes.width, most)
        if 2 * block > 3 * self._space.rows:
            self.flush()
            # Each move to a larger space costs a pass over the records.
            self._space = Space.of(groups, rows := block * (3 if striped else 1), stripes.width)
            self._weights = np.empty(rows * self._weighted)
        self._space = self._space.counting(groups)
        self._cursor[BLOCK] = min(block, self._space.rows)

    def _take_in(self, *rows: Any) -> int:
        own, stripes, cursor, number = self._own, self._own.stripes, self._cursor, 0
        cursor[START] = cursor[SORTED] = cursor[ADDED] = 0
        while True:
            lock, records = stripes.shared(number) if number else (nullcontext(), own.records)
            # Each call's pooled products start from zero, which keeps sums in sequence short.
            base, pooled = number * stripes.length, np.zeros((2, len(own.pooled)))
            with lock:
                targets = cursor, records, base, pooled, own.dropped
                depth = accumulate(*rows, *targets, *self._scratch, self._weights, *self._space)
                stripes.drain(records, base, depth)
            own.pooled += pooled[1]
            if cursor[ADDED] < cursor[SORTED]:
                number = int(self._space.work[PRESENT, cursor[ADDED]]) // stripes.length
            elif number:
                number = 0
            else:
                return int(cursor[START])
