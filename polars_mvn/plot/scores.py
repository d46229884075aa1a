"""The chart of rows on two principal components."""

from contextlib import closing
from typing import Any

import altair as alt
import numpy as np
import polars as pl
import polars.selectors as cs

from polars_mvn.analyses.components import pca
from polars_mvn.errors import InputError, TooFewRowsError
from polars_mvn.formulas.components import Basis
from polars_mvn.plot.base import MAX_PANELS, QUIET, Chart, Plotter, by_group, group_names
from polars_mvn.scoring.components import project
from polars_mvn.sources.frames import Lazy
from polars_mvn.sources.opening import Data, open_source
from polars_mvn.state import algebra
from polars_mvn.state.keys import positions
from polars_mvn.state.state import State

# A random sample shows the bulk of the rows, and would miss the few that lie far out.
SAMPLED, FARTHEST = 3000, 100


class ScorePlots(Plotter):
    def scores(
        self, source: Data, *, components: tuple[int, int] = (1, 2), on: Basis = "cov"
    ) -> Chart:
        """`source`'s rows on two principal components of all groups together, from one pass.

        Up to 12 groups get a colour each. Past 3,000 rows the chart shows a random sample of that
        size, and the 100 rows that lie farthest out.
        """
        state, p = self._state, len(self._state.columns)
        pair = list(components) if isinstance(components, tuple | list) else []
        if len(pair) != 2 or not all(isinstance(j, int) and 1 <= j <= p for j in pair):
            raise InputError(f"components must be two numbers from 1 to {p}; got {components!r}.")
        whole, at = _together(state), [j - 1 for j in pair]
        axes = pca(whole, on, max(pair), "separate", None)[at]
        keys = state.keys if len(state) <= MAX_PANELS else pl.DataFrame()
        selected = [project(whole, max(pair), on, "separate", None)]
        if keys.width:
            selected.append(pl.struct(cs.by_name(keys.columns)).alias("keys"))
        query = Lazy(open_source(source).lazy().select(selected))
        data, rows = _thinned(query, at, axes["eigenvalue"].to_list())

        shown = f"{len(data):,} of " * (len(data) < rows)
        x, y = (f"component {j} ({s:.1%})" for j, s in zip(pair, axes["share"], strict=True))
        points = data.select("x", "y")
        colour: Any = alt.value(QUIET)
        if keys.width:
            ids = positions(keys, data["keys"].struct.unnest())
            names = pl.Series("group", [*group_names(keys), "(not fitted)"])
            ids = np.where(ids < 0, len(keys), ids)
            points = points.with_columns(names[ids])
            colour = by_group(keys).sort(names[np.unique(ids)].to_list())
        return (
            alt.Chart(points, title=f"Scores of {shown}{rows:,} rows")
            .mark_circle(size=22, opacity=0.7)
            .encode(alt.X("x:Q", title=x), alt.Y("y:Q", title=y), color=colour)
            .properties(width=360, height=360)
        )


def _together(state: State) -> State:
    """The groups that have estimates, as one."""
    usable = np.flatnonzero(state.moments.usable(0) == 0)
    return algebra.rollup(state.take(usable) if 0 < len(usable) < len(state) else state, None)


def _thinned(query: Lazy, at: list[int], variances: list[float]) -> tuple[pl.DataFrame, int]:
    """The points to draw, in the source's order, and the number of rows that have finite scores."""
    x, y = (pl.col("project").arr.get(j) for j in at)
    far = pl.col("x") ** 2 * variances[1] + pl.col("y") ** 2 * variances[0]
    kept, rows, generator = pl.DataFrame(), 0, np.random.default_rng(0)
    with closing(query.frames(query.schema)) as frames:
        for frame in frames:
            new = frame.with_columns(x=x, y=y).drop("project").filter(far.is_finite())
            new = new.with_columns(
                row=np.arange(rows, rows + len(new)), lot=generator.random(len(new))
            )
            pool, rows = pl.concat([kept, new]), rows + len(new)
            kept = pl.concat([pool.top_k(SAMPLED, by="lot"), pool.top_k(FARTHEST, by=far)])
            kept = kept.unique("row")
    if not rows:
        raise TooFewRowsError("No row has scores: each has a missing value, or there are none.")
    return kept.sort("row"), rows
