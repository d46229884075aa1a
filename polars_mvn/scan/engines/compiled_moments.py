"""The compiled kernel: each row is added to its group's record, in place, by one of two routes."""

import threading
from collections.abc import Callable

import numpy as np

from polars_mvn.arrays import Array, Floats
from polars_mvn.compiled.records import means_share, unpack
from polars_mvn.compiled.row_buffer import describe
from polars_mvn.core.merge import absorb_all
from polars_mvn.core.moments import Moments
from polars_mvn.runtime.blocks import BLOCK_VALUES, each_block
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.engines.group_ids import GroupIds
from polars_mvn.scan.engines.shards import PrivateShard, Shards
from polars_mvn.state.combine import Part, require_countable
from polars_mvn.state.keys import index
lazy from polars_mvn.scan.engines import worker as sorting
lazy from polars_mvn.scan.engines.worker import Sorter

# Up to this many groups make the shortest block, whichever of them a batch has.
FEW_GROUPS = 16
_NONE = np.empty(0)


class CompiledMoments:
    """The records of one scan. Any thread may add to them."""

    def __init__(self, first: Batch, *, pooled_only: bool) -> None:
        self._shards = Shards(first.p, pooled_only=pooled_only)
        self._groups, self._workers = GroupIds(first.keys), dict[int, _Worker]()

    def add(self, batch: Batch, require_room: Callable[[int], None]) -> int:
        """Take in a batch, and say how many rows: fewer if it turns out to need screening."""
        ids = self._groups.ids(batch.keys, len(batch), grow=True)
        require_room(groups := len(self._groups))
        if (me := threading.get_ident()) not in self._workers:
            self._workers[me] = _Worker(self._shards, batch)
        return self._workers[me].add(batch, ids, groups)

    def finish(self) -> Part | None:
        """None if no batch was taken."""
        workers, groups, shards = list(self._workers.values()), len(self._groups), self._shards
        if not workers:
            return None
        sorters = [worker.sorter for worker in workers if worker.sorter]
        if sorters:
            each_block(lambda one: sorters[one.start].flush(), len(sorters), BLOCK_VALUES)
        keys, at = index(self._groups.keys(), groups)
        total = Moments.zeros(groups, shards.p, pooled_only=shards.pooled_only)
        waiting = [(0, workers[0].records), *shards.release()]

        def write(one: slice) -> Floats | None:
            (base, records), waiting[one.start] = waiting[one.start], (0, _NONE)
            targets = at[base:][: len(records)]
            unpack(records := records[: len(targets)], shards.places, targets, total)
            return means_share(records, shards.p) if shards.pooled_only else None

        with np.errstate(all="ignore"):
            shares = each_block(write, len(waiting), BLOCK_VALUES)
            if shards.pooled_only:
                summed = sum((worker.pooled for worker in workers), np.zeros(len(shards.pairs)))
                total.scatter[...] = summed[shards.places] - sum(shares)  # type: ignore[arg-type]
            for records in (worker.records[:groups] for worker in workers[1:]):
                absorb_all(total, at[: len(records)], shards.moments(records))
            if drained := shards.drained():
                absorb_all(total, at[drained[0]], drained[1])
        for dropped in (worker.dropped[:groups] for worker in workers):
            total.dropped[at[: len(dropped)]] += dropped.astype(np.int64)
        require_countable(total.n.sum(dtype=float))
        return Part(keys, total)


class _Worker(PrivateShard):
    """Chooses the route for each of a thread's batches. A route is compiled once it is needed."""

    def __init__(self, shards: Shards, first: Batch) -> None:
        super().__init__(shards)
        self.sorter: Sorter | None = None

    def add(self, batch: Batch, ids: Array, groups: int) -> int:
        self.make_room(groups, incomplete=batch.incomplete is not None)
        incomplete = (_NONE if batch.incomplete is None else batch.incomplete).view(np.uint8)
        rows = describe(batch.columns), batch.screen is not None, ids, incomplete
        # Rows that arrive in order of key meet few groups, however many there are.
        low, stop = (0, groups) if groups <= FEW_GROUPS else (int(ids.min()), int(ids.max()) + 1)
        if self.sorter is None:
            self.sorter = sorting.Sorter(self, weighted=batch.weights is not None)
        return self.sorter.add(rows, batch.weights, groups, stop - low)
