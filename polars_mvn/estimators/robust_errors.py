"""Standard errors that allow unequal variances, from one more pass over the rows."""

from functools import partial

import numpy as np
import polars as pl

from polars_mvn.analyses.regression import Errors, Regression
from polars_mvn.arrays import Floats, Ints, diagonal
from polars_mvn.core.linalg import ARITHMETIC_NOISE
from polars_mvn.core.scatter import Scatter
from polars_mvn.errors import InputError, ReadError, check_choice
from polars_mvn.formulas.regression import Coefficients
from polars_mvn.runtime.blocks import blockwise
from polars_mvn.scan.reducer import Scan
from polars_mvn.scan.second_pass import SAME_ROWS, DeviationSums, scan_again
from polars_mvn.sources.opening import Data, open_source


def coefficients(
    model: Regression,
    errors: Errors,
    source: Data | None,
    weights: str | pl.Expr | None,
    fweights: str | pl.Expr | None,
) -> Coefficients:
    """The model's coefficients with either kind of errors."""
    check_choice("errors", errors, Errors)
    if errors == "hc1" and source is None:
        raise InputError("errors='hc1' reads the fitted rows again. Pass them as source=.")
    if errors != "hc1" and any(option is not None for option in (source, weights, fweights)):
        raise InputError("source= and its weights are read only with errors='hc1'. Pass that too.")
    # This also refuses a model without an answer before any row is read.
    classical = model.coefficients()
    if source is None:
        return classical
    scan = scan_again(
        model.columns.covariances.state, open_source(source), weights=weights, fweights=fweights
    )
    return model.coefficients(hc1_variance(model, scan))


def hc1_variance(model: Regression, scan: Scan) -> Floats:
    """(models, k, terms), the diagonal of n/df · (XᵀX)⁻¹ (Σ e²·x·xᵀ) (XᵀX)⁻¹.

    Under `weights` it is (XᵀWX)⁻¹ (Σ w²·e²·x·xᵀ) (XᵀWX)⁻¹, and n and df are the effective ones.
    """
    covariances = model.columns.covariances

    def solve(rows: slice) -> tuple[Floats, Floats, Scatter]:
        solved = model.solve(rows)
        return solved.slopes, solved.influence(), solved.residual

    width = len(model.columns.positions) ** 2
    slopes, influence, residual = blockwise(solve, len(covariances), width)
    sums = scan.run(partial(SandwichSums, model, slopes, influence, repeats=scan.plan.repeats))
    n, strata = covariances.divisor(ddof=0), covariances.strata
    with np.errstate(all="ignore"):
        sums = covariances.sum(sums).reshape(*slopes.shape[:2], -1)
        # The pass compares one column at a time, so it would miss values that changed rows.
        slack = SAME_ROWS / ARITHMETIC_NOISE * residual.noise
        if (changed := np.abs(sums[:, :, -1] - diagonal(residual.matrix)) > slack).any():
            at, response = np.argwhere(changed)[0].tolist()
            raise ReadError(
                f"The residuals of {model.columns.second[response]!r} in "
                f"{(covariances.state if strata is None else strata).label(at)} are not those of "
                "the fitted rows. Give the rows that were fitted as source=."
            )
        variance: Floats = sums[:, :, :-1] * (n / residual.dof)[:, None, None]
    return variance


class SandwichSums(DeviationSums):
    """Σ (e·u)² for each response's residual e and each term's entry u of (XᵀX)⁻¹x; then Σ e².

    Summing those, and not e²·x·xᵀ, takes less work and leaves nothing to cancel.
    """

    def __init__(
        self, model: Regression, slopes: Floats, influence: Floats, *, repeats: bool = True
    ) -> None:
        covariances = model.columns.covariances
        super().__init__(covariances.state, slopes.shape[1] * (influence.shape[1] + 1))
        self._slopes, self._influence, self._models = slopes, influence, covariances.ids
        self._x, self._y = np.split(model.columns.positions, [slopes.shape[2]])
        self._n = None if model.pooled else covariances.state.moments.n_effective
        self._unit = None if repeats else covariances.weight_unit

    def sums(self, groups: Ints, values: Floats, weights: Floats | None) -> Floats:
        models, columns = self._models[groups], values.swapaxes(1, 2)
        x = columns[:, self._x]
        e, u = columns[:, self._y] - self._slopes[models] @ x, self._influence[models] @ x
        if self._n is not None:
            u[:, 0] += 1 / self._n[groups, None]
        u *= u
        if weights is not None and self._unit is not None:
            weights = weights / self._unit[groups, None]
            u *= weights[:, None]
        e *= e if weights is None else e * weights[:, None]
        return np.dstack([e @ u.swapaxes(1, 2), e.sum(axis=2)]).reshape(len(groups), -1)
