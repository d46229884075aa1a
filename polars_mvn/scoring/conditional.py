"""Predicting some columns from others."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_mvn.arrays import Floats, diagonal
from polars_mvn.core.result import Result
from polars_mvn.core.status import first_failure, non_finite
from polars_mvn.errors import InputError
from polars_mvn.formulas.conditional import partialled
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.lookup import Lookup
from polars_mvn.scoring.expression import row_expression
from polars_mvn.scoring.projection import Projection
from polars_mvn.scoring.scorable_groups import ScorableGroups
from polars_mvn.state.by_name import frame_of
from polars_mvn.state.covariance_set import Covariance
from polars_mvn.state.frames import floats, null_where
from polars_mvn.state.partitioned import Partitioned, two_sets
from polars_mvn.state.selection import Selection
from polars_mvn.state.state import State


@dataclass(frozen=True, kw_only=True)
class Conditional(Result):
    """The `slopes` (G, k, q) of k columns on q others, and their `cov` (G, k, k) given those."""

    slopes: Floats
    cov: Floats


def conditioned(what: str, columns: Partitioned) -> Conditional:
    """The second set of `columns` given the first, which alone must be regular."""
    q = len(columns.first)

    def work(rows: slice) -> Conditional:
        scatter = columns.estimate(rows)
        factor = scatter.block(slice(q)).factor()
        slopes, left = partialled(scatter, factor.whitener)
        status = np.maximum(factor.status, non_finite(diagonal(scatter.matrix)))
        return Conditional(
            slopes=slopes,
            cov=left.divided(left.dof).matrix,
            status=first_failure(columns.estimated[rows], status),
        )

    found = blockwise(work, len(columns), len(columns.positions) ** 2)
    columns.require(what, found.status, inverted=columns.first)
    return found


def conditional_mean(
    state: State,
    y: Selection,
    x: Selection | None,
    covariance: Covariance,
    within: Selection | None,
) -> pl.Expr:
    responses, predictors = two_sets(state, y=y, x=x)
    if not predictors:
        raise InputError("conditional_mean needs a column in x, apart from those in y.")
    columns = Partitioned.of("conditional_mean", state, predictors, responses, covariance, within)
    found, given = conditioned("conditional means", columns), state.select(predictors)
    slopes = Projection(given.moments, columns.by_group(found.slopes), "values")
    means = np.ascontiguousarray(state.moments.mean[:, state.positions(responses)].T)
    lookup, answering = Lookup(state.keys), ScorableGroups(columns.group_status(found.status))

    def compute(batch: Batch) -> pl.Series:
        ids = answering.rows(batch, lookup.ids(batch))
        values = slopes.of(batch, ids)
        values += means if len(state) == 1 else means.take(ids, axis=1)
        fields = map(floats, values)
        result = frame_of(responses, fields).to_struct() if len(values) > 1 else next(fields)
        return null_where(result, ids < 0)

    dtype = pl.Struct(dict.fromkeys(responses, pl.Float64)) if len(responses) > 1 else pl.Float64()
    unread, keys = list(set(state.columns) - set(predictors)), state.keys.columns
    return row_expression(
        "conditional_mean", dtype, given, keys, compute, unread=unread, projected=True
    )
