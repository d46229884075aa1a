"""Gathering batches into keyed moments, through whichever kernel suits each."""

import threading
from collections.abc import Callable
from functools import cached_property

from polars_mvn.core.moments import values_per_group
from polars_mvn.runtime.memory import ALWAYS_FITS, available_memory
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.engines import choice, numpy_moments
from polars_mvn.state.combine import MergeBuffer, Part, require_state_memory
from polars_mvn.state.keys import detached, frame_of, partition
lazy from polars_mvn.scan.engines.compiled_moments import CompiledMoments
lazy from polars_mvn.scan.engines.group_ids import UnsuitedKeysError

# At its peak a scan holds its partial sums, and rows that wait for them, beside the result.
COPIES = 3
# The values that each group takes besides, for its key and for padding narrow rows.
OVERHEAD = 80


class Summary:
    """A consumer for `stream`."""

    def __init__(self, *, pooled_only: bool, expected_rows: Callable[[], int | None]) -> None:
        self._pooled_only, self._expected_rows, self._p = pooled_only, expected_rows, 0
        self._buffer, self._starting = MergeBuffer(), threading.Lock()
        self._sums: CompiledMoments | None = None

    def add(self, batch: Batch) -> None:
        self._p = batch.p
        if choice.clearly_compiled(batch, self._sums is not None) and self._add_compiled(batch):
            return
        keys, order, counts = partition(batch.key_frame(), len(batch))
        self._require_room(len(counts))
        compiled = choice.prefers_compiled(batch, len(counts), self._expected_rows())
        if compiled and self._add_compiled(batch):
            return
        if len(batch) != self._expected_rows():
            keys = frame_of(keys.columns, map(detached, keys))
        moments = numpy_moments.summarise(
            batch.screened(), order, counts, pooled_only=self._pooled_only
        )
        self._require_room(self._buffer.add(Part(keys, moments)))

    def finish(self) -> Part | None:
        """The moments, without noise; None if no row came."""
        if self._sums is not None and (part := self._sums.finish()):
            self._buffer.add(part)
        return self._buffer.total()

    @cached_property
    def _available(self) -> int:
        """The memory that was free before the state grew large."""
        return available_memory()

    def _require_room(self, groups: int) -> None:
        p, pooled_only = self._p, self._pooled_only
        values = groups * values_per_group(p, pooled_only=pooled_only) + p * p * pooled_only
        copies = COPIES + OVERHEAD * groups / max(values, 1)
        if 8 * copies * values > ALWAYS_FITS:
            require_state_memory(
                groups, p, pooled_only=pooled_only, copies=copies, available=self._available
            )

    def _add_compiled(self, batch: Batch) -> bool:
        """False if the batch has keys that only sorting can tell apart."""
        with self._starting:
            self._sums = self._sums or CompiledMoments(batch, pooled_only=self._pooled_only)
        try:
            done = self._sums.add(batch, self._require_room)
        except UnsuitedKeysError:
            return False
        if done < len(batch):
            self.add(batch.after(done).screened())
        return True
