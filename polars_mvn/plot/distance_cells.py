"""The pass over rows behind the plot of robust against classical distances."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from polars_mvn.arrays import Floats
from polars_mvn.plot.base import MAX_MARKS, MAX_PANELS
from polars_mvn.scan.batch import Batch
from polars_mvn.scoring.coverage import Coverage, ScoringPass
from polars_mvn.scoring.normal import Normal

# The cells in each unit of log(1 + distance), at first.
FINEST = 1 << 10
CELL = ("panel", "across", "up")


class Cells(NamedTuple):
    """Each of the `points` stands for the `count` rows in one cell of a `panel`.

    It has the `row`, `group`, and `robust` and `classical` distance of the farthest. The panel is
    the group, or 0 if the groups are too many.
    """

    points: pl.DataFrame
    coverage: Coverage


class DistanceCells(ScoringPass[Cells]):
    """Thins rows to the cells of a grid, which are doubled in size until few enough hold a row.

    So an isolated row is always drawn. The `cutoff` is a line of every grid.
    """

    threads = "ordered"

    def __init__(self, robust: Normal, classical: Normal, cutoff: float) -> None:
        super().__init__(robust)
        self._classical, self._cutoff = classical, cutoff
        self._points: pl.DataFrame | None = None
        self._doublings = 0

    def add(self, batch: Batch) -> None:
        first = self.coverage.rows
        batch, ids = self.admit(batch)
        if not len(rows := np.flatnonzero(ids >= 0)):
            return
        robust, classical = (
            np.sqrt(normal.distances(batch, ids)[rows]) for normal in (self.normal, self._classical)
        )
        points = {"row": first + rows, "group": ids[rows], "robust": robust, "classical": classical}
        cells = {"across": self._cell(classical), "up": self._cell(robust)}
        self._take(pl.DataFrame(points | cells).with_columns(count=pl.lit(1, pl.Int64)), 0)

    def merge(self, other: Self) -> None:
        if other._points is not None:
            later = other._points.with_columns(pl.col("row") + self.coverage.rows)
            self._take(later, other._doublings)
        self.coverage += other.coverage

    def finish(self) -> Cells:
        points = pl.DataFrame() if self._points is None else self._points.sort("panel", "row")
        return Cells(points, self.coverage)

    def _cell(self, distances: Floats) -> pl.Series:
        """Positive beyond the cutoff, and otherwise not."""
        place = np.log1p(np.minimum(distances, np.finfo(float).max)) - np.log1p(self._cutoff)
        return pl.Series(np.ceil(place * FINEST).astype(np.int64))

    def _take(self, points: pl.DataFrame, doublings: int) -> None:
        """Add `points`, whose cells have been doubled so often."""
        most = max(doublings, self._doublings)
        parts = [_doubled(points, most - doublings)]
        if self._points is not None:
            parts.append(_doubled(self._points, most - self._doublings))
        panel = pl.col("group") * int(len(self.normal.state) <= MAX_PANELS)
        points = pl.concat(parts, how="diagonal").with_columns(panel=panel)
        cells = points.select(CELL).unique()
        while cells.height > MAX_MARKS:
            cells, most, points = _doubled(cells, 1).unique(), most + 1, _doubled(points, 1)
        robust, row = pl.col("robust"), pl.col("row")
        points = points.with_columns(pl.sum("count").over(CELL))
        points = points.filter(robust == robust.max().over(CELL))
        self._points, self._doublings = points.filter(row == row.min().over(CELL)), most


def _doubled(cells: pl.DataFrame, times: int) -> pl.DataFrame:
    size = 1 << times
    return cells.with_columns((pl.col("across", "up") + (size - 1)) // size)
