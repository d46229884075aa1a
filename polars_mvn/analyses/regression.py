"""Least squares in every group, or with the groups as fixed effects."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from polars_mvn.arrays import Floats
from polars_mvn.core.moments import ColumnMoments
from polars_mvn.core.status import Codes
from polars_mvn.errors import InputError, check_probability
from polars_mvn.formulas.missing_bias import ALPHA, Shifts, biased
from polars_mvn.formulas.regression import Coefficients, LeastSquares
from polars_mvn.formulas.regression_bias import residual_shifts
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.state.covariance_set import Covariance
from polars_mvn.state.frames import long_frame, text
from polars_mvn.state.partitioned import Partitioned, two_sets
from polars_mvn.state.selection import Selection
from polars_mvn.state.state import State

type Errors = Literal["classical", "hc1"]
INTERCEPT = "intercept"


@dataclass(frozen=True)
class Regression:
    """A model for each of `columns`' covariances: its second set of columns on its first."""

    columns: Partitioned
    level: float

    @classmethod
    def of(
        cls,
        state: State,
        y: Selection,
        x: Selection | None,
        covariance: Covariance,
        within: Selection | None,
        level: float,
    ) -> Regression:
        check_probability("level", level)
        responses, predictors = two_sets(state, y=y, x=x)
        columns = Partitioned.of("regress", state, predictors, responses, covariance, within)
        if covariance == "pooled" and not predictors:
            raise InputError("A pooled regression gives only slopes, so x needs a column.")
        if covariance == "separate" and INTERCEPT in predictors:
            raise InputError(
                f"regress adds a term named {INTERCEPT!r} itself. Leave the column of that name "
                "out of x, or fit it under another name."
            )
        return cls(columns, level)

    @property
    def pooled(self) -> bool:
        return self.columns.covariances.strata is not None

    @property
    def terms(self) -> tuple[str, ...]:
        return (INTERCEPT,) * (not self.pooled) + self.columns.first

    def solve(self, rows: slice) -> LeastSquares:
        columns, moments = self.columns, self.columns.covariances.state.moments
        means = None if self.pooled else moments.take(rows).select(columns.positions)
        scatter = columns.scatter(rows) if means is None else means.own_scatter
        return LeastSquares.of(scatter, len(columns.first), means)

    def coefficients(self, variance: Floats | None = None) -> Coefficients:
        """With classical errors, unless the coefficients' `variance` is given."""
        columns = self.columns
        found = blockwise(
            lambda rows: self.solve(rows).coefficients(
                self.level, None if variance is None else variance[rows]
            ),
            len(columns),
            len(columns.positions) ** 2,
        )
        if (bias := self._bias()).any():
            found = found.failing(bias[:, :, None])
        # An intercept alone is no answer to a question about slopes.
        slopes = found.status[:, :, -len(columns.first) :]
        columns.require("the regression", slopes, inverted=columns.first)
        return found

    def _bias(self) -> Codes:
        """(models, k), where the dropped rows lie too far off the model of the complete ones."""
        columns, covariances = self.columns, self.columns.covariances
        moments, at, q = covariances.state.moments, columns.positions, len(columns.first)
        shifted = Shifts.of(moments).significant[:, at[q:]]
        if (stacked := moments.dropped_moments) is None or not shifted.any():
            return biased(np.zeros((len(columns), len(columns.second))))
        heaviest = ColumnMoments.of(stacked).weight.max(axis=1)
        dropped = heaviest if moments.weighted else moments.dropped.astype(float)
        groups, moved = np.flatnonzero(shifted.any(axis=1)), np.zeros(shifted.shape)

        def work(rows: slice) -> Floats:
            some = groups[rows]
            solved = LeastSquares.of(columns.scatter(covariances.ids[some]), q, None)
            kept, lost = moments.take(some).select(at), ColumnMoments.of(stacked[some][:, :, at])
            return residual_shifts(kept, lost, dropped[some], solved, ALPHA / shifted.size)

        moved[groups] = blockwise(work, len(groups), moments.p**2)
        # As for a term of a MANOVA, the limit grows with the root of the number of groups.
        size = np.sqrt(covariances.sum(np.ones(len(moments))))
        return biased(covariances.sum(moved * shifted) / size[:, None])

    def frame(self, found: Coefficients, errors: Errors) -> pl.DataFrame:
        covariances, responses, terms = self.columns.covariances, self.columns.second, self.terms
        variables = [name for name in responses for _ in terms]
        size = len(covariances)
        fields = {
            "variable": responses[0] if len(responses) == 1 else text(variables),
            "term": text(terms * len(responses)),
            "n": covariances.n,
            "method": errors,
            **{name: values.reshape(size, -1) for name, values in found.columns().items()},
        }
        return long_frame(covariances.keys, fields, groups=size, each=len(variables))
