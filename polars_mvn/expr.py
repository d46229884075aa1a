"""Polars expressions, for `group_by().agg`, `group_by_dynamic`, `.over` and `select`.

Polars holds all the rows that they work on. For data larger than memory, use `fit`.
"""

from dataclasses import replace

import polars as pl

from polars_mvn.analyses import estimates
from polars_mvn.estimators.aggregation import aggregation
from polars_mvn.scan.plan import Missing
from polars_mvn.state.frames import array_column
from polars_mvn.state.selection import Selection
from polars_mvn.state.stored import to_stats

__all__ = ["corr", "cov", "stats"]


def cov(columns: Selection, *, ddof: int = 1, missing: Missing = "auto") -> pl.Expr:
    """Each group's `Fit.cov(ddof)` as an `Array` (p, p); null if it has too few complete rows.

    >>> sepals = mvn.expr.cov(["sepal_length", "sepal_width"])
    >>> iris.group_by("species").agg(sepals).sort("species")["cov"].to_numpy()[0].round(3)
    array([[0.124, 0.099],
           [0.099, 0.144]])
    """
    return aggregation(columns, missing, lambda s: array_column(estimates.cov(s, ddof))).alias(
        "cov"
    )


def corr(columns: Selection, *, missing: Missing = "auto") -> pl.Expr:
    """Each group's `Fit.corr()` as an `Array` (p, p), with NaN for a constant column.

    >>> iris.select(mvn.expr.corr(["sepal_length", "petal_length"]))["corr"].to_numpy().round(3)
    array([[[1.   , 0.872],
            [0.872, 1.   ]]])
    """
    return aggregation(columns, missing, lambda s: array_column(estimates.corr(s))).alias("corr")


def stats(columns: Selection, *, missing: Missing = "auto") -> pl.Expr:
    """Each group's row of `Fit.stats()` as a struct. Unnest it for `from_stats`.

    >>> rows = iris.group_by("species").agg(mvn.expr.stats(["sepal_length", "sepal_width"]))
    >>> mvn.from_stats(rows.unnest("stats")).n
    array([50, 50, 50])
    """
    return aggregation(
        columns, missing, lambda s: to_stats(replace(s, keys=pl.DataFrame())).to_struct()
    ).alias("stats")
