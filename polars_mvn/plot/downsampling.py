"""Thinning a long series to the highest point of each run, so that no alarm is lost."""

from collections.abc import Callable

import numpy as np
import polars as pl

from polars_mvn.arrays import Ints
from polars_mvn.plot.base import MAX_MARKS

MAX_POINTS = 1000


class PeakBuckets:
    """A series for each of `panels`. Its runs double in length as it grows.

    A point has its `panel`, its `value` and its `upper` limit. A run is its highest point relative
    to the limit, with the `count` of its points and of its `alarms`.
    """

    def __init__(self, panels: int) -> None:
        self.lengths = np.zeros(panels, np.int64)
        self._runs: list[pl.DataFrame] = []

    def add(self, points: pl.DataFrame, describe: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        """Append points. `describe` adds further columns, only to the few that are kept."""
        points = points.with_columns(
            position=pl.int_range(pl.len()).over("panel"),
            count=pl.lit(1, pl.Int64),
            alarms=(pl.col("value") > pl.col("upper")).cast(pl.Int64),
        )
        added = np.bincount(points["panel"].to_numpy(), minlength=len(self.lengths))
        self._append(describe(self._thinned([self._placed(points, added)])))

    def merge(self, other: PeakBuckets, renumber: pl.Expr) -> None:
        """Append another's runs. Each stays whole, so those here may come out a little uneven."""
        for runs in other._runs:
            self._append(self._placed(runs.with_columns(renumber), other.lengths))

    def finish(self) -> pl.DataFrame:
        """The runs in order; no columns if there are none."""
        if not self._runs:
            return pl.DataFrame()
        most = min(MAX_POINTS, MAX_MARKS // int(np.count_nonzero(self.lengths)))
        return self._thinned(self._runs, most).sort("panel", "position")

    def _placed(self, runs: pl.DataFrame, added: Ints) -> pl.DataFrame:
        starts = pl.Series(self.lengths)[runs["panel"]]
        self.lengths = self.lengths + added
        return runs.with_columns(pl.col("position") + starts)

    def _append(self, runs: pl.DataFrame) -> None:
        self._runs = [self._thinned([*self._runs, runs])]

    def _thinned(self, parts: list[pl.DataFrame], most: int = MAX_POINTS) -> pl.DataFrame:
        runs = pl.concat(parts, how="diagonal_relaxed")
        doublings = np.ceil(np.log2(np.maximum(self.lengths / most, 1))).astype(np.int64)
        highest = (pl.col("value") / pl.col("upper")).fill_nan(0).arg_max()
        return (
            runs.with_columns(run=pl.col("position") // pl.Series(1 << doublings)[runs["panel"]])
            .group_by("panel", "run")
            .agg(pl.exclude("count", "alarms").get(highest), pl.sum("count", "alarms"))
            .drop("run")
        )
