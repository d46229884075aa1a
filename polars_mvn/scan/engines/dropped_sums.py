"""The compiled engine's moments of dropped rows."""

import threading
from collections import defaultdict

import numpy as np

from polars_mvn.arrays import EMPTY, Array, Floats, two_sum
from polars_mvn.compiled.row_buffer import describe
from polars_mvn.core.merge import merge_columns
from polars_mvn.scan.batch import Batch
lazy from polars_mvn.compiled.dropped import SUMS, add_dropped

# While the sums have at most this many values, each thread has its own. Then all share one array.
PRIVATE_VALUES = 1 << 18


class DroppedSums:
    """Any thread may add to them."""

    def __init__(self, p: int) -> None:
        self._p, self._sums = p, dict[int, Floats]()
        self._locks = defaultdict[int, threading.Lock](threading.Lock)

    def add(self, batch: Batch, ids: Array, groups: int, stop: int) -> None:
        """Take in the incomplete rows before `stop`."""
        if batch.incomplete is None or not len(rows := np.flatnonzero(batch.incomplete[:stop])):
            return
        owner = threading.get_ident() if groups * self._p * SUMS <= PRIVATE_VALUES else 0
        weights = EMPTY if batch.weights is None else batch.weights
        layout, first = describe([column.values for column in batch.columns]), 0
        with self._locks[owner]:
            if len(sums := self._sums.get(owner, EMPTY)) < groups:
                sums = self._sums[owner] = self._resized(sums, groups + len(sums))
            for values, missing, _ in batch.columns:
                mask = (EMPTY if missing is None else missing.ravel()).view(np.uint8)
                add_dropped(layout[first], mask, rows, ids, weights, first, sums)
                first += values.shape[1]

    def moments(self, groups: int) -> Floats | None:
        """Stacked `ColumnMoments` (groups, 4, p) by id; None if no row was dropped."""
        total = None
        for sums in self._sums.values():
            weight, origin, first, squares = self._resized(sums, groups).transpose(2, 0, 1)
            shift = first / np.where(weight > 0, weight, 1)
            mean, residual = two_sum(np.where(weight > 0, origin, 0), shift)
            part = np.stack([weight, mean, residual, np.maximum(squares - shift * first, 0)], 1)
            total = merge_columns(total, part)
        return total

    def _resized(self, sums: Floats, groups: int) -> Floats:
        resized = np.zeros((groups, self._p, SUMS))
        resized[: len(sums)] = sums[:groups].reshape(-1, self._p, SUMS)
        return resized
