"""The compiled kernel: each row is added to its group's record, in place."""

from collections.abc import Callable

import numpy as np

from polars_mvn.core.arrays import Floats, Ints, outer
from polars_mvn.core.exact import two_sum
from polars_mvn.core.moments import Moments
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.kernels.blocks import Space
from polars_mvn.scan.kernels.loops import DEPTH, DROPPED, HEADER, TILE, N, accumulate
from polars_mvn.scan.kernels.machine import LANES
from polars_mvn.scan.kernels.panel import aligned_zeros, describe, padded
from polars_mvn.scan.kernels.tables import GroupIds
from polars_mvn.state.combine import Part

# A record is emptied after this many additions in sequence, before their rounding adds up.
MOST_DEPTH = 2048
_NONE = np.empty(0)


class Accumulator:
    """Sums over the batches that one thread at a time gives it."""

    def __init__(self, first: Batch, *, pooled_only: bool) -> None:
        self._p, self._width, self._groups = first.p, padded(first.p), GroupIds(first.keys)
        tiles = TILE * (self._width // LANES) * (self._width // LANES + 1) // 2
        self._size = HEADER + 2 * self._width + tiles * (not pooled_only)
        self._pooled = np.zeros(tiles) if pooled_only else None
        self._used, self._records = 0, np.zeros(0)
        self._space: Space | None = None
        # Where entry (i, j) of a matrix lies among the tiles.
        j = np.arange(self._p)
        row, column = np.maximum.outer(j, j), np.minimum.outer(j, j)
        tile = (row // LANES) * (row // LANES + 1) // 2 + column // LANES
        self._entries = tile * TILE + row % LANES * LANES + column % LANES

    @property
    def nbytes(self) -> int:
        return self._table().nbytes

    def add(self, batch: Batch, require_room: Callable[[int], None]) -> tuple[int, Part | None]:
        """Take in a batch, stopping early if it turns out to need screening.

        Returns the rows taken, and any groups that are now too deep to keep adding to.
        """
        ids = self._groups.ids(batch.keys, len(batch), grow=True)
        if (groups := len(self._groups)) > self._used:
            require_room(groups)
        if groups * self._size > len(self._records):
            # Spare records cost no memory until they are written.
            old, self._records = self._table().ravel(), aligned_zeros(2 * groups * self._size)
            self._records[: len(old)] = old
            del old
        self._used, self._space = (
            groups,
            Space.fitting(self._space, groups, self._width, len(batch)),
        )
        pooled = _NONE if self._pooled is None else np.zeros_like(self._pooled)
        done, deepest = accumulate(
            describe(batch.columns),
            batch.screen is not None,
            ids,
            (_NONE if batch.gaps is None else batch.gaps).view(np.uint8),
            _NONE if batch.weights is None else batch.weights,
            self._records,
            self._size,
            pooled,
            np.empty(2 * self._width),
            *self._space,
        )
        if self._pooled is not None:
            self._pooled += pooled
        if deepest < MOST_DEPTH:
            return done, None
        records = self._table()
        deep = np.flatnonzero(records[:, DEPTH] >= MOST_DEPTH // 2)
        part = self._part(deep, records[deep])
        records[deep] = 0
        return done, part

    def finish(self) -> Part:
        records = self._table()
        return self._part(np.arange(len(records)), records)

    def _table(self) -> Floats:
        return self._records.reshape(-1, self._size)[: self._used]

    def _part(self, ids: Ints, records: Floats) -> Part:
        """The moments in `records`, along with the pooled products so far."""
        p, width, entries, pooled = self._p, self._width, self._entries, None
        if self._pooled is not None:
            pooled, self._pooled = self._pooled[entries], np.zeros_like(self._pooled)

        def take(rows: Ints) -> Moments:
            block = records.take(rows, axis=0)
            n, sums = block[:, N], block[:, HEADER + width :][:, :p].copy()
            divisor = np.maximum(n, 1)[:, None]
            mean, residual = two_sum(block[:, HEADER : HEADER + p], sums / divisor)
            if pooled is None:
                scatter = outer(sums, sums)
                scatter /= -divisor[:, None]
                scatter += block.take(HEADER + 2 * width + entries, axis=1)
            else:
                scaled = sums / np.sqrt(divisor)
                scatter = -(scaled.T @ scaled)
            counts = n.astype(np.int64), block[:, DROPPED].astype(np.int64)
            return Moments(*counts, mean, residual, np.zeros_like(mean), scatter)

        return Part(self._groups.keys(ids), len(records), take, pooled)
