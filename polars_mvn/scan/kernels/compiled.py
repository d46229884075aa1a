"""The compiled kernel: each row is added to its group's record, in place.

Records are kept in stripes of consecutive ids. Each thread has its own copy of the first stripe,
so with few groups threads never meet. They share the others, one thread to a stripe at a time, so
with many groups memory does not grow with the threads.
"""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import polars as pl

from polars_mvn.core.arrays import BLOCK_VALUES, Array, Floats, aligned, each_block
from polars_mvn.core.merge import absorb_all
from polars_mvn.core.moments import Moments
from polars_mvn.core.threads import thread_count
from polars_mvn.jit.lanes import LANES
from polars_mvn.scan.batch import Batch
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
from polars_mvn.scan.kernels.panel import FIELDS, describe, padded
from polars_mvn.scan.kernels.records import DEPTH, HEADER, means_share, products, unpack
from polars_mvn.scan.kernels.tables import GroupIds
from polars_mvn.state.combine import Part, Pile, require_countable
from polars_mvn.state.keys import index

# Small enough for a copy in each thread, large enough that taking its lock costs nothing.
STRIPE_VALUES = 1 << 20
# A run of rows is summed in sequence before it joins a record, and should fit the first cache.
RUN_VALUES = 1 << 12
# A record is emptied after this many runs, before their rounding adds up.
MOST_DEPTH = 2048
# A panel may always have this many values; beyond that, all together match the records.
PANEL_VALUES = 1 << 20
# Up to this many groups make the shortest block, whichever of them a batch has.
FEW_GROUPS = 16
_NONE = np.empty(0)


class Sums:
    """The records of one scan. Any thread may add to them."""

    def __init__(self, first: Batch, *, pooled_only: bool) -> None:
        self.p, self.width, self.pooled_only = first.p, padded(first.p), pooled_only
        self.pairs, self._places = products(self.p)
        self.size = HEADER + 2 * self.width + len(self.pairs) * (not pooled_only)
        self.stripe = max(STRIPE_VALUES // self.size, 1)
        self.panel_share = self.size / thread_count()
        self._groups, self._drained = GroupIds(first.keys), Pile()
        self._workers: dict[int, _Worker] = {}
        self._stripes: dict[int, tuple[Any, Floats]] = {}

    def add(self, batch: Batch, require_room: Callable[[int], None]) -> int:
        """Take in a batch, and say how many rows: fewer if it turns out to need screening."""
        ids = self._groups.ids(batch.keys, len(batch), grow=True)
        require_room(groups := len(self._groups))
        if (me := threading.get_ident()) not in self._workers:
            self._workers[me] = _Worker(self, weighted=batch.weights is not None)
        return self._workers[me].add(batch, ids, groups)

    def shared(self, number: int) -> tuple[Any, Floats]:
        """The lock and records of a stripe after the first."""
        if number not in self._stripes:
            self._stripes.setdefault(number, (threading.Lock(), self.zeros(self.stripe)))
        return self._stripes[number]

    def zeros(self, groups: int) -> Floats:
        return aligned(groups * self.size).reshape(groups, self.size)

    def drain(self, records: Floats, base: int) -> None:
        """Empty those of a stripe's records that are becoming too deep to add to."""
        deep = np.flatnonzero(records[:, DEPTH] >= MOST_DEPTH // 2)
        self._drained.add(Part(pl.DataFrame({"id": base + deep}), self._moments(records[deep])))
        records[deep] = 0

    def finish(self) -> Part | None:
        """None if no batch was taken."""
        workers, groups = list(self._workers.values()), len(self._groups)
        if not workers:
            return None
        each_block(lambda one: workers[one.start].flush(), len(workers), BLOCK_VALUES)
        keys, at = index(self._groups.keys(), groups)
        total = Moments.zeros(groups, self.p, pooled_only=self.pooled_only)
        stripes = [(0, workers[0].records), *((k, v) for k, (_, v) in self._stripes.items())]
        self._stripes.clear()

        def write(one: slice) -> Floats | None:
            (number, records), stripes[one.start] = stripes[one.start], (0, _NONE)
            targets = at[number * self.stripe :][: len(records)]
            unpack(records := records[: len(targets)], self._places, targets, total)
            return means_share(records, self.p) if self.pooled_only else None

        with np.errstate(all="ignore"):
            shares = each_block(write, len(stripes), BLOCK_VALUES)
            if self.pooled_only:
                summed = sum((worker.pooled for worker in workers), np.zeros(len(self.pairs)))
                total.scatter[...] = summed[self._places] - sum(shares)  # type: ignore[arg-type]
            for records in (worker.records[:groups] for worker in workers[1:]):
                absorb_all(total, at[: len(records)], self._moments(records))
            if drained := self._drained.total():
                absorb_all(total, at[drained.keys["id"].to_numpy()], drained.moments)
        for dropped in (worker.dropped[:groups] for worker in workers):
            total.dropped[at[: len(dropped)]] += dropped.astype(np.int64)
        require_countable(total.n.sum(dtype=float))
        return Part(keys, total)

    def _moments(self, records: Floats) -> Moments:
        """With a pooled scatter, it lacks the products, which the workers keep."""
        moments = Moments.zeros(len(records), self.p, pooled_only=self.pooled_only)
        unpack(records, self._places, np.arange(len(records)), moments)
        if self.pooled_only:
            moments.scatter[...] = -means_share(records, self.p)
        return moments


class _Worker:
    """One thread's first stripe, and the rows that it holds until they make a block."""

    def __init__(self, sums: Sums, *, weighted: bool) -> None:
        self._sums, self._weighted, width = sums, weighted, sums.width
        self.records, self.dropped = sums.zeros(0), _NONE
        self.pooled = np.zeros(len(sums.pairs) * sums.pooled_only)
        pitch = LANES * max(RUN_VALUES // width, LONG_RUN) + STAGGER
        strips = aligned(width // LANES * pitch, np.empty).reshape(-1, pitch)
        self._scratch = sums.pairs, strips, np.empty(2 * width)
        self._space, self._weights = Space.of(0, 0, width), _NONE
        self._cursor = np.zeros(CURSOR, np.int64)

    def add(self, batch: Batch, ids: Array, groups: int) -> int:
        self._make_room(ids, groups)
        if batch.gaps is not None and groups > len(self.dropped):
            self.dropped = np.append(self.dropped, np.zeros(groups))
        gaps = (_NONE if batch.gaps is None else batch.gaps).view(np.uint8)
        weights = _NONE if batch.weights is None else batch.weights
        return self._take_in(describe(batch.columns), batch.screen is not None, ids, gaps, weights)

    def flush(self) -> None:
        """Add the rows that are held, and give up the space that held them."""
        if held := self._cursor[HELD]:
            self._cursor[BLOCK], layout = held, np.empty((self._sums.width, FIELDS), np.int64)
            self._take_in(layout, False, _NONE.view(np.int32), _NONE.view(np.uint8), _NONE)
        self._space, self._weights = Space.of(0, 0, self._sums.width), _NONE

    def _make_room(self, ids: Array, groups: int) -> None:
        sums = self._sums
        if (own := min(groups, sums.stripe)) > len(self.records):
            old, self.records = self.records, sums.zeros(min(2 * own, sums.stripe))
            self.records[: len(old)] = old
        # Rows that arrive in order of key meet few groups, however many there are. A block with
        # shared stripes passes through Python, though, so it must not be short.
        span = int(ids.max() - ids.min()) + 1 if groups > FEW_GROUPS else groups
        span = max(span, sums.stripe) if (striped := groups > sums.stripe) else span
        block = block_rows(span, sums.width, max(PANEL_VALUES, int(groups * sums.panel_share)))
        if 2 * block > 3 * self._space.rows:
            self.flush()
            # Each move to a larger space costs a pass over the records.
            self._space = Space.of(groups, rows := block * (3 if striped else 1), sums.width)
            self._weights = np.empty(rows * self._weighted)
        self._space = self._space.counting(groups)
        self._cursor[BLOCK] = min(block, self._space.rows)

    def _take_in(self, *rows: Any) -> int:
        """`rows` are the first arguments of `accumulate`. Returns how many rows it took."""
        sums, cursor, number = self._sums, self._cursor, 0
        cursor[START] = cursor[SORTED] = cursor[ADDED] = 0
        while True:
            lock, records = sums.shared(number) if number else (nullcontext(), self.records)
            # Each call's pooled products start from zero, which keeps sums in sequence short.
            base, pooled = number * sums.stripe, np.zeros((2, len(self.pooled)))
            with lock:
                targets = cursor, records, base, pooled, self.dropped
                depth = accumulate(*rows, *targets, *self._scratch, self._weights, *self._space)
                if depth >= MOST_DEPTH:
                    sums.drain(records, base)
            self.pooled += pooled[1]
            if cursor[ADDED] < cursor[SORTED]:
                number = int(self._space.work[PRESENT, cursor[ADDED]]) // sums.stripe
            elif number:
                number = 0
            else:
                return int(cursor[START])
