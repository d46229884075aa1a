"""The compiled kernel: each row is added to its group's record, in place, by one of two routes."""

import threading
from collections.abc import Callable

import numpy as np

from polars_mvn.core.arrays import BLOCK_VALUES, Array, Floats, each_block
from polars_mvn.core.merge import absorb_all
from polars_mvn.core.moments import Moments
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.kernels.fronts import MOST_COLUMNS, front_size
from polars_mvn.scan.kernels.panel import describe
from polars_mvn.scan.kernels.records import means_share, unpack
from polars_mvn.scan.kernels.stripes import Own, Stripes
from polars_mvn.scan.kernels.tables import GroupIds
from polars_mvn.state.combine import Part, require_countable
from polars_mvn.state.keys import index
lazy from polars_mvn.scan.kernels import direct, sorting
lazy from polars_mvn.scan.kernels.direct import Direct
lazy from polars_mvn.scan.kernels.sorting import Sorter

# Fronts are faster than sorting while they stay in the second cache.
FRONT_VALUES = 1 << 16
# Up to this many groups make the shortest block, whichever of them a batch has.
FEW_GROUPS = 16
_NONE = np.empty(0)


class Sums:
    """The records of one scan. Any thread may add to them."""

    def __init__(self, first: Batch, *, pooled_only: bool) -> None:
        self._stripes = Stripes(first.p, pooled_only=pooled_only)
        self._groups, self._workers = GroupIds(first.keys), dict[int, _Worker]()

    def add(self, batch: Batch, require_room: Callable[[int], None]) -> int:
        """Take in a batch, and say how many rows: fewer if it turns out to need screening."""
        ids = self._groups.ids(batch.keys, len(batch), grow=True)
        require_room(groups := len(self._groups))
        if (me := threading.get_ident()) not in self._workers:
            self._workers[me] = _Worker(self._stripes, batch)
        return self._workers[me].add(batch, ids, groups)

    def finish(self) -> Part | None:
        """None if no batch was taken."""
        workers, groups, stripes = list(self._workers.values()), len(self._groups), self._stripes
        if not workers:
            return None
        sorters = [worker.sorter for worker in workers if worker.sorter]
        if sorters:
            each_block(lambda one: sorters[one.start].flush(), len(sorters), BLOCK_VALUES)
        keys, at = index(self._groups.keys(), groups)
        total = Moments.zeros(groups, stripes.p, pooled_only=stripes.pooled_only)
        waiting = [(0, workers[0].records), *stripes.release()]

        def write(one: slice) -> Floats | None:
            (base, records), waiting[one.start] = waiting[one.start], (0, _NONE)
            targets = at[base:][: len(records)]
            unpack(records := records[: len(targets)], stripes.places, targets, total)
            return means_share(records, stripes.p) if stripes.pooled_only else None

        with np.errstate(all="ignore"):
            shares = each_block(write, len(waiting), BLOCK_VALUES)
            if stripes.pooled_only:
                summed = sum((worker.pooled for worker in workers), np.zeros(len(stripes.pairs)))
                total.scatter[...] = summed[stripes.places] - sum(shares)  # type: ignore[arg-type]
            for records in (worker.records[:groups] for worker in workers[1:]):
                absorb_all(total, at[: len(records)], stripes.moments(records))
            if drained := stripes.drained():
                absorb_all(total, at[drained[0]], drained[1])
        for dropped in (worker.dropped[:groups] for worker in workers):
            total.dropped[at[: len(dropped)]] += dropped.astype(np.int64)
        require_countable(total.n.sum(dtype=float))
        return Part(keys, total)


class _Worker(Own):
    """Chooses the route for each of a thread's batches. A route is compiled once it is needed."""

    def __init__(self, stripes: Stripes, first: Batch) -> None:
        super().__init__(stripes)
        plain = first.weights is None and not stripes.pooled_only and len(first.columns) == first.p
        narrow = plain and first.p <= MOST_COLUMNS
        self._most_fronts = FRONT_VALUES // front_size(first.p) if narrow else 0
        self._direct: Direct | None = None
        self.sorter: Sorter | None = None

    def add(self, batch: Batch, ids: Array, groups: int) -> int:
        self.make_room(groups, gaps=batch.gaps is not None)
        gaps = (_NONE if batch.gaps is None else batch.gaps).view(np.uint8)
        rows = describe(batch.columns), batch.screen is not None, ids, gaps
        # Rows that arrive in order of key meet few groups, however many there are.
        few = groups <= max(FEW_GROUPS, self._most_fronts)
        low, stop = (0, groups) if few else (int(ids.min()), int(ids.max()) + 1)
        if stop - low <= self._most_fronts and stop <= len(self.records):
            if self._direct is None:
                self._direct = direct.Direct(self)
            return self._direct.add(rows, low, stop - low)
        if self.sorter is None:
            self.sorter = sorting.Sorter(self, weighted=batch.weights is not None)
        return self.sorter.add(rows, batch.weights, groups, stop - low)
