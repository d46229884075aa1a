"""Gathering batches into keyed moments, through whichever kernel suits each."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from polars_mvn.core.memory import ALWAYS_FITS, available_memory
from polars_mvn.core.moments import Moments, values_per_group
from polars_mvn.core.threads import thread_count
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.kernels import blas, choice
from polars_mvn.state.combine import Part, combine, require_state_memory
from polars_mvn.state.keys import detached, frame_of, partition

if TYPE_CHECKING:
    from polars_mvn.scan.kernels.compiled import Accumulator

# At its peak a scan holds the threads' partial sums beside the result.
COPIES = 3
# Threads share fewer accumulators, though never fewer than two, rather than exceed this each.
BYTES_PER_THREAD = 32 << 20
# Finished parts are merged once there are this many, or they hold as much as the total so far.
MOST_PARTS, LEAST_VALUES = 64, 1 << 20


class Summary:
    """A consumer for `stream`."""

    def __init__(self, *, pooled_only: bool, expected_rows: int | None) -> None:
        self._pooled_only, self._threads, self._expected_rows = (
            pooled_only,
            thread_count(),
            expected_rows,
        )
        self._p = 0
        self._parts: list[Part] = []
        self._merging = threading.Lock()
        self._idle: list[Accumulator] = []
        self._alive = self._largest = 0
        self._returned = threading.Condition()

    def add(self, batch: Batch) -> None:
        self._p = batch.p
        if choice.clearly_compiled(batch, self._alive > 0) and self._add_compiled(batch):
            return
        keys, order, counts = partition(batch.key_frame(), len(batch))
        self._require_room(len(counts))
        if choice.prefers_compiled(batch, len(counts), self._expected_rows) and self._add_compiled(
            batch
        ):
            return
        if len(batch) != self._expected_rows:
            keys = frame_of(keys.columns, map(detached, keys))
        moments = blas.summarise(batch.screened(), order, counts, pooled_only=self._pooled_only)
        self._collect(Part.of(keys, moments))

    def finish(self) -> tuple[pl.DataFrame, Moments] | None:
        """The sorted keys and their moments, without noise; None if no row came."""
        parts = self._parts + [accumulator.finish() for accumulator in self._idle]
        self._parts, self._idle = [], []
        return combine(parts, self._p) if parts else None

    @cached_property
    def _available(self) -> int:
        """The memory that was free before the state grew large."""
        return available_memory()

    def _values(self, groups: int) -> int:
        shared = self._p**2 * self._pooled_only
        return groups * values_per_group(self._p, pooled_only=self._pooled_only) + shared

    def _require_room(self, groups: int) -> None:
        if 8 * COPIES * self._values(groups) > ALWAYS_FITS:
            require_state_memory(
                groups,
                self._p,
                pooled_only=self._pooled_only,
                copies=COPIES,
                available=self._available,
            )

    def _collect(self, part: Part) -> None:
        with self._merging:
            self._parts.append(part)
            total, *rest = (self._values(part.size) for part in self._parts)
            if len(rest) >= MOST_PARTS or sum(rest) >= max(total, LEAST_VALUES):
                self._parts = [Part.of(*combine(self._parts, self._p))]
                self._require_room(self._parts[0].size)

    def _add_compiled(self, batch: Batch) -> bool:
        """False if the batch has keys that only sorting can tell apart."""
        from polars_mvn.scan.kernels.tables import Unsuited

        with self._borrowed(batch) as accumulator:
            try:
                done, drained = accumulator.add(batch, self._require_room)
            except Unsuited:
                return False
        if drained is not None:
            self._collect(drained)
        if done < len(batch):
            self.add(batch.after(done).screened())
        return True

    @contextmanager
    def _borrowed(self, batch: Batch) -> Iterator["Accumulator"]:
        from polars_mvn.scan.kernels.compiled import Accumulator

        def allowed() -> int:
            return max(2, BYTES_PER_THREAD * self._threads // max(self._largest, 1))

        with self._returned:
            self._returned.wait_for(lambda: self._idle or self._alive < allowed())
            if not self._idle:
                self._idle.append(Accumulator(batch, pooled_only=self._pooled_only))
                self._alive += 1
            accumulator = self._idle.pop()
        try:
            yield accumulator
        finally:
            with self._returned:
                self._largest = max(self._largest, accumulator.nbytes)
                if surplus := self._alive > allowed():
                    self._alive -= 1
                else:
                    self._idle.append(accumulator)
                self._returned.notify_all()
        if surplus:
            self._collect(accumulator.finish())
