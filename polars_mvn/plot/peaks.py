"""The pass over rows behind a control chart."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from polars_mvn.arrays import Floats, Ints
from polars_mvn.core.linalg import apply
from polars_mvn.estimators.control_limits import Limits
from polars_mvn.plot.base import MAX_PANELS
from polars_mvn.plot.downsampling import PeakBuckets
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.scan.batch import Batch
from polars_mvn.scoring.coverage import Coverage, ScoringPass
from polars_mvn.scoring.mewma import MovingAverage
from polars_mvn.scoring.squares import matrices_of
from polars_mvn.state.frames import text


class Points(NamedTuple):
    """The `runs` have each peak's `row`, `group`, leading `variable` and, if asked for, `x`."""

    runs: pl.DataFrame
    together: bool
    coverage: Coverage


class Peaks(ScoringPass[Points]):
    """Thins the rows' statistics to `PeakBuckets`, by group if few groups have rows.

    A `smoothing` of 1 gives each row's own distance. With less, rows depend on those before them,
    so one reducer must see them all. `x` is among the batches' keys.
    """

    threads = "ordered"

    def __init__(self, limits: Limits, smoothing: float, x: str | None) -> None:
        super().__init__(normal := limits.limited())
        self._upper, self._x = limits.limit.upper, x
        self._average = MovingAverage(normal, smoothing)
        self._seen = np.zeros(len(normal.state), bool)
        self._apart, self._together = PeakBuckets(len(normal.state)), PeakBuckets(1)

    def add(self, batch: Batch) -> None:
        first, normal = self.coverage.rows, self.normal
        batch, ids = self.admit(batch)
        if not len(rows := np.flatnonzero(ids >= 0)):
            return
        groups, averages = ids[rows].astype(np.int64), np.empty((len(batch), batch.p))
        values = self._average.distances(batch, ids, averages)[rows]
        points = pl.DataFrame(
            {"row": first + rows, "group": groups, "value": values, "upper": self._upper[groups]}
        )

        def describe(peaks: pl.DataFrame) -> pl.DataFrame:
            at = peaks["row"].to_numpy() - first
            leading = self._leading(peaks["group"].to_numpy(), averages[at])
            along = [key.decoded()[at].alias("x") for key in batch.keys if key.name == self._x]
            return peaks.with_columns(*along, variable=text(normal.state.columns)[leading])

        self._seen[groups] = True
        if not self._crowded:
            self._apart.add(points.with_columns(panel="group"), describe)
        if len(self._seen) > MAX_PANELS:
            self._together.add(points.with_columns(panel=pl.lit(0, pl.Int64)), describe)

    def merge(self, other: Self) -> None:
        later = pl.col("row") + self.coverage.rows
        self._apart.merge(other._apart, later)
        self._together.merge(other._together, later)
        self.coverage += other.coverage
        self._seen |= other._seen

    def finish(self) -> Points:
        runs = self._together if self._crowded else self._apart
        return Points(runs.finish(), self._crowded, self.coverage)

    @property
    def _crowded(self) -> bool:
        return bool(np.count_nonzero(self._seen) > MAX_PANELS)

    def _leading(self, groups: Ints, averages: Floats) -> Ints:
        """The column that contributes most to each of `averages` (k, p)."""
        maps = self.normal.residual_maps

        def work(rows: slice) -> Ints:
            z = averages[rows]
            # An infinity spoils every residual, so it is its own explanation.
            broken = ~np.isfinite(z)
            residuals = np.abs(apply(matrices_of(maps, groups[rows]), z))
            leading: Ints = np.where(broken.any(1), broken.argmax(1), residuals.argmax(1))
            return leading

        return blockwise(work, len(groups), maps[0].size)
