"""The reducer of each group's moments, through whichever engine suits each batch."""

from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from polars_mvn.arrays import Floats, Ints
from polars_mvn.core.moments import Moments, rounding_noise, values_per_group
from polars_mvn.runtime.blocks import each_block
from polars_mvn.runtime.memory import ALWAYS_FITS, available_memory
from polars_mvn.runtime.threads import Lock, thread_count
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.engines import numpy_moments, savings
from polars_mvn.scan.reducer import Reducer
from polars_mvn.state.by_name import frame_of
from polars_mvn.state.combine import MergeBuffer, Part, merge_states, require_state_memory
from polars_mvn.state.keys import detached, partition
from polars_mvn.state.state import State
lazy from polars_mvn.scan.engines.compiled_moments import CompiledMoments
lazy from polars_mvn.scan.engines.group_ids import UnsuitedKeysError

# At its peak a scan holds its partial sums, and rows that wait for them, beside the result.
COPIES = 3
# The values that each group takes besides, for its key and for padding narrow rows.
OVERHEAD = 80


class MomentsReducer(Reducer[State | None]):
    """Gives None if no row came. `with_dropped` keeps the moments of the dropped rows too."""

    threads = "shared"
    pairwise: ClassVar[bool] = False
    copies: ClassVar[int] = COPIES

    def __init__(self, *, pooled_only: bool = False, with_dropped: bool = False) -> None:
        self._pooled_only, self._with_dropped = pooled_only, with_dropped
        self._buffer, self._lock, self._states = MergeBuffer(), Lock(), list[State]()
        self._compiled: CompiledMoments | None = None
        self._names: tuple[str, ...] = ()
        self._epsilon = np.zeros(1)

    def add(self, batch: Batch) -> None:
        with self._lock:
            self._names, self._epsilon = batch.names, np.maximum(self._epsilon, batch.epsilon)
        if self._add_compiled(batch, groups=0):
            return
        keys, order, counts = partition(batch.key_frame(), len(batch))
        self._require_room(len(counts))
        if self._add_compiled(batch, len(counts)):
            return
        moments = self._summarise(batch.screened(), order, counts)
        keys = frame_of(keys.columns, map(detached, keys))
        self._require_room(self._buffer.add(Part(keys, moments)))

    def merge(self, other: Self) -> None:
        self._states += other._states

    def compact(self) -> None:
        compiled, self._compiled = self._compiled, None
        if compiled is not None and (part := compiled.finish()):
            self._buffer.add(part)
        if total := self._buffer.total():
            fill_noise(total.moments, self._epsilon)
            self._states.append(State(total.keys, self._names, total.moments))
        if len(self._states) > 1:
            self._states = [merge_states(self._states)]

    def finish(self) -> State | None:
        self.compact()
        return next(iter(self._states), None)

    def _summarise(self, batch: Batch, order: Ints, counts: Ints) -> Moments:
        return numpy_moments.summarise(
            batch, order, counts, pooled_only=self._pooled_only, with_dropped=self._with_dropped
        )

    @cached_property
    def _available(self) -> int:
        """The memory that was free before the state grew large."""
        return available_memory()

    def _require_room(self, groups: int) -> None:
        p, pooled_only = len(self._names), self._pooled_only
        each = values_per_group(p, pooled_only=pooled_only, pairwise=self.pairwise)
        values = groups * each + p * p * pooled_only
        working = self.working_bytes(p) / 8 * thread_count()
        copies = self.copies + (OVERHEAD * groups + working) / max(values, 1)
        if 8 * copies * values > ALWAYS_FITS:
            require_state_memory(
                groups,
                p,
                pooled_only=pooled_only,
                pairwise=self.pairwise,
                copies=copies,
                available=self._available,
            )

    def _add_compiled(self, batch: Batch, groups: int) -> bool:
        """False if the batch, in which so many groups are known to be, is left for NumPy."""
        if not savings.prefers_compiled(batch, groups):
            return False
        with self._lock:
            self._compiled = self._compiled or CompiledMoments(
                batch, pooled_only=self._pooled_only, with_dropped=self._with_dropped
            )
        try:
            done = self._compiled.add(batch, self._require_room)
        except UnsuitedKeysError:
            return False
        if done < len(batch):
            MomentsReducer.add(self, batch.after(done).screened())
        return True


def fill_noise(moments: Moments, epsilon: Floats) -> None:
    weight, squares = moments.column_weight, moments.squares()

    def work(rows: slice) -> None:
        mean = moments.mean[rows]
        moments.noise[rows] = rounding_noise(weight[rows], mean, squares[rows], epsilon)

    each_block(work, len(moments), moments.p)
