"""Ledoit and Wolf's amount of shrinkage, from one more pass over the rows."""

from functools import partial

import numpy as np
import polars as pl

from polars_mvn.arrays import Floats, Ints
from polars_mvn.core.moments import effective_size
from polars_mvn.core.status import Status, flag
from polars_mvn.errors import check_choice
from polars_mvn.formulas import shrinkage as formulas
from polars_mvn.formulas.shrinkage import Amount, Target
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.scan.second_pass import DeviationSums, scan_again
from polars_mvn.sources.opening import Data, open_source
from polars_mvn.state.covariance_set import Covariance, CovarianceSet
from polars_mvn.state.shrinkage import Shrinkage
from polars_mvn.state.state import State


def ledoit_wolf(
    state: State,
    source: Data,
    target: Target,
    covariance: Covariance,
    weights: str | pl.Expr | None,
    fweights: str | pl.Expr | None,
) -> Shrinkage:
    check_choice("target", target, Target)
    state.require_groups()
    covariances = CovarianceSet.of("ledoit_wolf", state, covariance)
    status = np.maximum(covariances.finite, flag(covariances.scatter.dof == 0, Status.TOO_FEW_ROWS))
    covariances.require("the amount of shrinkage", status)
    moments, estimate, size = state.moments, covariances.estimator(ddof=0), len(covariances)

    def scales(rows: slice) -> tuple[Floats, Floats]:
        s = estimate(rows).matrix
        level = formulas.mean_variance(s)
        return np.where(level > 0, level, 1), formulas.correlation_factors(s)

    unit, factors = blockwise(scales, size, moments.p**2)
    scan = scan_again(state, open_source(source), weights=weights, fweights=fweights)
    ids = covariances.ids
    fourth = scan.run(partial(FourthMoments, state, target, unit[ids], factors[ids]))[:, 0]
    fourth, weight, squares = map(covariances.sum, (fourth, moments.weight, moments.weight_squares))

    def solve(rows: slice) -> Amount:
        s = estimate(rows).matrix / unit[rows, None, None]
        n = effective_size(weight[rows], squares[rows])
        amount = formulas.ledoit_wolf(s, fourth[rows] / weight[rows], n, target)
        return Amount(amount=amount, status=status[rows])

    amounts = blockwise(solve, size, moments.p**2).amount
    if covariances.keys.width:
        return Shrinkage(amounts, target=target, groups=covariances.keys)
    return Shrinkage(amounts[0], target=target)


class FourthMoments(DeviationSums):
    """Each group's `fourth_moment_sums`, given its `unit` and `factors`."""

    def __init__(self, state: State, target: Target, unit: Floats, factors: Floats) -> None:
        super().__init__(state, 1)
        self._target, self._unit, self._factors = target, unit, factors

    def sums(self, groups: Ints, values: Floats, weights: Floats | None) -> Floats:
        unit, factors = self._unit[groups], self._factors[groups]
        return formulas.fourth_moment_sums(values, weights, unit, factors, self._target)[:, None]
