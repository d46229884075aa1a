"""Every kind of fit's predictions, projections and draws."""

from collections.abc import Mapping

import polars as pl

from polars_mvn.analyses import sampling
from polars_mvn.analyses.conditional import conditional
from polars_mvn.analyses.sampling import Seed
from polars_mvn.formulas.components import Basis
from polars_mvn.model.base import Grouped
from polars_mvn.scoring import components
from polars_mvn.scoring.conditional import conditional_mean
from polars_mvn.state.covariance_set import Covariance
from polars_mvn.state.selection import Selection


class Conditioning(Grouped):
    def conditional_mean(
        self,
        y: Selection,
        x: Selection | None = None,
        *,
        covariance: Covariance = "separate",
        within: Selection | None = None,
    ) -> pl.Expr:
        """The least-squares prediction of `y` from `x` in the row's group; a struct for several.

        `x` defaults to all the other columns, and the frame needs only those and the keys. "pooled"
        uses the common slopes about each group's own means. The result is null for a missing
        predictor, an unseen key, or a group that cannot answer.

        >>> iris.select(by_species.conditional_mean("sepal_length").round(3)).row(0)
        (5.027,)
        """
        return conditional_mean(self._state, y, x, covariance, within)

    def conditional(
        self,
        given: Mapping[str, float],
        *,
        covariance: Covariance = "separate",
        within: Selection | None = None,
    ) -> pl.DataFrame:
        """The normal distribution of the k other `columns` at these values, a row for each group.

        `mean` is (k,). `cov` (k, k) is the Schur complement of `cov()`, so it has that divisor and
        leaves out the error of the estimates.

        >>> by_species.conditional({"petal_length": 4.5})["mean"].to_numpy()[1].round(2)
        array([6.13, 2.86, 1.41])
        """
        return conditional(self._state, given, covariance, within)

    def sample(
        self,
        n: int,
        *,
        seed: Seed = None,
        covariance: Covariance = "separate",
        within: Selection | None = None,
    ) -> pl.DataFrame:
        """`n` rows for each group, drawn from the normal distribution with `mean` and `cov()`.

        The frame has the keys, then the columns. The covariance may be singular. A group that has
        no estimates gets nulls.

        >>> by_species.sample(1000, seed=0).shape
        (3000, 5)
        """
        return sampling.sample(self._state, n, seed, covariance, within)

    def project(
        self,
        n_components: int,
        *,
        on: Basis = "cov",
        covariance: Covariance = "separate",
        within: Selection | None = None,
    ) -> pl.Expr:
        """An `Array` of the row's scores on the first components of its group's `pca`.

        Rows are centred on their group's mean, and with "corr" also scaled to variance 1. The
        covariance may be singular. Nulls are as in `mahalanobis_squared`.

        >>> iris.select(by_species.rollup().project(2)).to_series().to_numpy()[0].round(3)
        array([-2.684,  0.319])
        """
        return components.project(self._state, n_components, on, covariance, within)

    def reconstruction_error(
        self,
        n_components: int,
        *,
        on: Basis = "cov",
        covariance: Covariance = "separate",
        within: Selection | None = None,
    ) -> pl.Expr:
        """The row's squared distance from the subspace of `project`, also known as Q or SPE.

        With "corr" it is measured in the columns' standard deviations.

        >>> iris.select(by_species.rollup().reconstruction_error(2).round(5)).row(0)
        (0.00078,)
        """
        return components.reconstruction_error(self._state, n_components, on, covariance, within)
