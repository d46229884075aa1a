"""The compiled engine: each row is added to its group's record, in place."""

import threading
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from polars_mvn.arrays import EMPTY, Floats
from polars_mvn.core.merge import absorb_all
from polars_mvn.core.moments import Moments
from polars_mvn.runtime.blocks import BLOCK_VALUES, each_block
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.engines.dropped_sums import DroppedSums
from polars_mvn.scan.engines.group_ids import GroupIds
from polars_mvn.scan.engines.shards import Shards
from polars_mvn.scan.engines.worker import Worker
from polars_mvn.state.combine import Part, require_countable
from polars_mvn.state.keys import index


class CompiledMoments:
    """The records of one scan. Any thread may add to them."""

    def __init__(self, first: Batch, *, pooled_only: bool, with_dropped: bool) -> None:
        self._shards = Shards(first, pooled_only=pooled_only)
        self._groups, self._workers = GroupIds(first.keys), dict[int, Worker]()
        self._dropped = DroppedSums(first.p) if with_dropped else None

    def add(self, batch: Batch, require_room: Callable[[int], None]) -> int:
        """Take in a batch, and say how many rows: fewer if it turns out to need screening."""
        ids = self._groups.ids(batch.keys, len(batch), grow=True)
        require_room(groups := len(self._groups))
        if (me := threading.get_ident()) not in self._workers:
            self._workers[me] = Worker(self._shards, self._dropped)
        return self._workers[me].add(batch, ids, groups)

    def finish(self) -> Part | None:
        """The moments without their noise; None if no batch was taken."""
        workers, groups, shards = list(self._workers.values()), len(self._groups), self._shards
        if not workers:
            return None
        each_block(lambda one: workers[one.start].flush(), len(workers), BLOCK_VALUES)
        keys, at = index(self._groups.keys(), groups)
        total = Moments.zeros(groups, shards.p, pooled_only=shards.pooled_only)
        waiting = [(0, workers[0].records), *shards.release()]

        def write(one: slice) -> Floats:
            (base, records), waiting[one.start] = waiting[one.start], (0, EMPTY)
            targets = at[base:][: len(records)]
            return shards.unpack(records[: len(targets)], targets, total)

        with np.errstate(all="ignore"):
            excess = each_block(write, len(waiting), BLOCK_VALUES)
            if shards.pooled_only:
                products = np.sum([worker.pooled for worker in workers], axis=0)
                total.scatter[...] = products[shards.places] - np.sum(excess, axis=0)
            for records in (worker.records[:groups] for worker in workers[1:]):
                absorb_all(total, at[: len(records)], shards.moments(records))
            if drained := shards.drained.total():
                absorb_all(total, at[drained.keys["id"].to_numpy()], drained.moments)
            if self._dropped and (by_id := self._dropped.moments(groups)) is not None:
                total = replace(total, dropped_moments=by_id[np.argsort(at)])
        for dropped in (worker.dropped[:groups] for worker in workers):
            total.dropped[at[: len(dropped)]] += dropped.astype(np.int64)
        require_countable(total.n.sum(dtype=float))
        return Part(keys, total)
