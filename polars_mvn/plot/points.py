"""Reducing a fit, or any number of rows, to the few points that a chart draws."""

from contextlib import closing

import numpy as np
import polars as pl
import polars.selectors as cs
lazy from scipy import special

from polars_mvn.errors import TooFewRowsError
from polars_mvn.formulas.outliers import RowKind
from polars_mvn.scoring import distances
from polars_mvn.sources.base import Source, reading
from polars_mvn.sources.frames import Lazy
from polars_mvn.state.covariance_set import Covariance
from polars_mvn.state.keys import positions
from polars_mvn.state.selection import choose_names
from polars_mvn.state.state import State

# Altair refuses more than 5,000 rows of data, and a reader could not take them in.
MAX_MARKS = 5000
OUTLINE, CHART_BINS, QUANTILES = 65, 1000, 400
# Distances are counted in this many bins for each factor of e, which is finer than a pixel.
LOG_BINS = 512


def control_points(
    state: State, source: Source, x: str | None, alpha: float, rows: RowKind, covariance: Covariance
) -> tuple[pl.DataFrame, float | None]:
    """The highest row in each of a bounded number of runs, and the limit if all groups share it.

    Otherwise `value` is a distance over its group's limit.
    """
    limits = distances.control_limit(state, alpha, rows, covariance).to_series(-2)
    common = limits.drop_nulls().unique()
    along = [cs.by_name(name) for name in choose_names(source.schema, x, "x")]
    packed = [pl.struct(cs.by_name(state.keys.columns)).alias("keys")] * state.grouped
    query = Lazy(
        source.lazy().select(
            distances.mahalanobis_squared(state, None, covariance, None).alias("value"),
            *(e.alias("x") for e in along),
            *packed,
        )
    )
    points, seen, run = pl.DataFrame(), 0, 1
    with closing(query.frames(query.schema)) as frames:
        for frame in frames:
            groups = (
                positions(state.keys, frame["keys"].struct.unnest())
                if state.grouped
                else np.zeros(len(frame), int)
            )
            limit = limits.gather(np.maximum(groups, 0))
            new = frame.with_row_index("row").select(
                pl.col("row").cast(pl.Int64) + seen,
                x=pl.col("x") if along else pl.col("row").cast(pl.Int64) + seen,
                value=pl.col("value") / (1 if len(common) == 1 else limit),
                alarms=(pl.col("value") > limit).cast(pl.Int64),
            )
            seen += len(frame)
            while seen > run * CHART_BINS:
                run *= 2
            highest = pl.col("row", "x", "value").get(pl.col("value").arg_max())
            points = (
                pl.concat([points, new.drop_nulls("value")])
                .group_by(bin=pl.col("row") // run)
                .agg(highest, pl.sum("alarms"))
                .drop("bin")
            )
    _require_points(points)
    return points.sort("row"), common.item() if len(common) == 1 else None


def quantile_points(state: State, source: Source, covariance: Covariance) -> pl.DataFrame:
    """Observed squared distances against χ² quantiles, most densely in the upper tail."""
    d2 = distances.mahalanobis_squared(state, None, covariance, None).alias("observed")
    level = (pl.col("observed").clip(1e-12).log() * LOG_BINS).floor()
    bins = (
        source.lazy()
        .select(d2)
        .drop_nulls()
        .group_by(level.alias("bin"))
        .agg(pl.max("observed"), pl.len().cast(pl.Int64))
    )
    with reading("the rows to plot", pl.exceptions.PolarsError):
        counted = bins.collect(engine="streaming").sort("bin")
    _require_points(counted)
    rank = counted["len"].cum_sum().to_numpy()
    expected = special.chdtri(len(state.columns), (rank[-1] - rank + 0.5) / rank[-1])
    _, spaced = np.unique(np.floor(expected / expected[-1] * QUANTILES), return_index=True)
    return pl.DataFrame(
        {"expected": expected[spaced], "observed": counted["observed"].gather(spaced)}
    )


def _require_points(points: pl.DataFrame) -> None:
    if points.is_empty():
        raise TooFewRowsError(
            "No row could be scored: each has a missing value or an unseen key, or there are none."
        )
