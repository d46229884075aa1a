"""`Fit`'s estimates."""

from functools import cached_property
from typing import Any

import polars as pl
from numpy.typing import ArrayLike

from polars_mvn.analyses import estimates, labelled, likelihood
from polars_mvn.analyses.arguments import Vector
from polars_mvn.analyses.labelled import Estimate
from polars_mvn.arrays import Floats
from polars_mvn.core.status import Codes
from polars_mvn.estimators.ledoit_wolf import ledoit_wolf
from polars_mvn.formulas.shrinkage import Target
from polars_mvn.formulas.skewness import skewness
from polars_mvn.model.base import Grouped, read_only
from polars_mvn.sources.opening import Data
from polars_mvn.state.covariance_set import Covariance
from polars_mvn.state.selection import Selection
from polars_mvn.state.shrinkage import Shrinkage, ShrinkageLike


class Estimates(Grouped):
    @cached_property
    def _status(self) -> Codes:
        return estimates.status(self._state)

    @property
    def status(self) -> Any:
        """Whether each group has an MLE, (G,): `ok`, `too_few_rows`, `singular` or `non_finite`."""
        return self._named(self._status)

    @property
    def n_effective(self) -> Any:
        """(Σw)² / Σw², (G,): the sample size in every test. It equals `n` without `weights`.

        >>> by_species.n_effective
        array([50., 50., 50.])
        """
        return self._per_group(self._state.moments.n_effective)

    @property
    def mean(self) -> Floats:
        """The means, (G, p); NaN for a group without rows."""
        return self._floats(estimates.mean(self._state))

    @property
    def scatter(self) -> Floats:
        """A = Σ w·(x − mean)(x − mean)ᵀ, (G, p, p), where w is 1 without weights."""
        return self._floats(estimates.scatter(self._state))

    @property
    def skewness(self) -> Floats:
        """Each column's m₃ / m₂^1.5, with divisor n in both, (G, p).

        It is NaN for a constant column, and where the third moment is unknown: with
        `pooled_only`, after `from_moments`, and for a `transform` of several columns.

        >>> by_species.skewness[0].round(2)
        array([0.12, 0.04, 0.1 , 1.22])
        """
        return self._floats(skewness(self._state.moments))

    @property
    def pooled_scatter(self) -> Floats:
        """W, the sum of the groups' scatter matrices, (p, p)."""
        return read_only(estimates.pooled_scatter(self._state)[0])

    @property
    def between_scatter(self) -> Floats:
        """Σ n·(mean − grand mean)(mean − grand mean)ᵀ over the groups, (p, p)."""
        return read_only(estimates.between_scatter(self._state)[0])

    def cov(self, ddof: int = 1, *, shrinkage: ShrinkageLike = None) -> Floats:
        """A / (n − ddof), (G, p, p); NaN for a group that cannot answer.

        With `weights` the divisor is Σw − ddof·Σw²/Σw, as in `np.cov(aweights=)`.

        `shrinkage` is an `mvn.Shrinkage`; or "oas" or a share λ, for (1 − λ)·S + λ·tr(S)/p·I.

        >>> by_species.group("setosa").cov()[0].round(4)
        array([0.1242, 0.0992, 0.0164, 0.0103])
        """
        return self._floats(estimates.cov(self._state, ddof, shrinkage))

    def corr(self, *, shrinkage: ShrinkageLike = None) -> Floats:
        """The correlations, (G, p, p); NaN for a constant column.

        >>> by_species.corr()[:, 0, 1].round(3)
        array([0.743, 0.526, 0.457])
        """
        return self._floats(estimates.corr(self._state, shrinkage=shrinkage))

    def precision(self, ddof: int = 1, *, shrinkage: ShrinkageLike = None) -> Floats:
        """The inverse of `cov(ddof)`, (G, p, p): NaN where there is none, an error if nowhere.

        >>> by_species.precision()[:, 0, 0].round(2)
        array([18.94,  9.5 , 10.53])
        """
        return self._floats(estimates.precision(self._state, ddof, shrinkage))

    def partial_corr(self, *, shrinkage: ShrinkageLike = None) -> Floats:
        """Each pair's correlation given all other columns, (G, p, p). It needs `precision`.

        >>> by_species.partial_corr()[:, 0, 1].round(3)
        array([0.722, 0.269, 0.269])
        """
        return self._floats(estimates.partial_corr(self._state, shrinkage=shrinkage))

    def pooled_cov(self, ddof: int = 1, *, shrinkage: ShrinkageLike = None) -> Floats:
        """W / (n − G·ddof), (p, p), where G counts the groups that have rows.

        >>> by_species.pooled_cov()[0].round(4)
        array([0.265 , 0.0927, 0.1675, 0.0384])
        """
        return read_only(estimates.pooled_cov(self._state, ddof, shrinkage)[0])

    def pooled_corr(self, *, shrinkage: ShrinkageLike = None) -> Floats:
        """The correlations of `pooled_cov`, (p, p).

        >>> by_species.pooled_corr()[0].round(3)
        array([1.   , 0.53 , 0.756, 0.365])
        """
        return read_only(estimates.pooled_corr(self._state, shrinkage=shrinkage)[0])

    def ledoit_wolf(
        self,
        source: Data,
        *,
        target: Target = "identity",
        covariance: Covariance = "separate",
        weights: str | pl.Expr | None = None,
        fweights: str | pl.Expr | None = None,
    ) -> Shrinkage:
        """The `Shrinkage` towards `target` with the least expected squared error in each group.

        It reads `source`, the rows that were fitted, once more, with the fit's `weights` or
        `fweights`. "pooled" gives one amount, for the pooled covariance. For the identity,
        `cov(ddof=0, shrinkage=...)` equals scikit-learn's `LedoitWolf`.

        >>> by_species.ledoit_wolf(iris).amount.round(3)
        array([0.091, 0.068, 0.082])
        """
        return ledoit_wolf(self._state, source, target, covariance, weights, fweights)

    def to_frame(
        self,
        estimate: Estimate,
        *,
        long: bool = False,
        ddof: int = 1,
        shrinkage: ShrinkageLike = None,
    ) -> pl.DataFrame:
        """Any of the arrays above, by name, as a frame labelled by keys and `variable`.

        With `long`, a row for each entry: `variable` (or `variable_a`, `variable_b`), `estimate`.

        >>> by_species.to_frame("corr", long=True).columns
        ['species', 'variable_a', 'variable_b', 'estimate']
        """
        return labelled.to_frame(self._state, estimate, long, ddof, shrinkage)

    def mle(
        self, covariance: Covariance = "separate", *, within: Selection | None = None
    ) -> pl.DataFrame:
        """The maximum-likelihood `mean` and `cov`, a row for each group.

        "separate" gives A / n, which exists only if A is positive definite. "pooled" gives the
        common W / n, and each group's part of the log-likelihood (in a `pooled_only` fit, a part
        in proportion to its rows). `aic` and `bic` are the whole model's, and null if a group
        with rows has no MLE, or under uneven `weights`.

        >>> round(by_species.mle("pooled")["log_likelihood"].sum(), 3)
        -98.412
        """
        return likelihood.mle(self._state, covariance, within)

    def log_likelihood(self, mean: Vector, cov: ArrayLike) -> pl.DataFrame:
        """Each group's log-likelihood at `mean` (p,) and a positive definite `cov` (p, p).

        Constants are kept, and `weights` are scaled to add up to `n_effective`. Either argument
        may have a leading group axis.

        >>> fit = by_species
        >>> round(fit.log_likelihood(fit.mean, fit.pooled_cov(ddof=0))["log_likelihood"].sum(), 3)
        -98.412
        """
        return likelihood.log_likelihood(self._state, mean, cov)
