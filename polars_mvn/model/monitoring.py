"""Control limits and the statistics that control charts show."""

import polars as pl

from polars_mvn.analyses.subgroups import AnyFit, Subgroups
from polars_mvn.estimators.control_limits import LimitMethod, MewmaMethod, mewma_limits, row_limits
from polars_mvn.formulas.outliers import RowKind
from polars_mvn.model.base import Grouped
from polars_mvn.model.missing_bias import carrying_fit
from polars_mvn.scoring import distances, mewma
from polars_mvn.sources.opening import Data
from polars_mvn.state.covariance_set import Covariance
from polars_mvn.state.keys import Group
from polars_mvn.state.selection import Selection


class Monitoring(Grouped):
    """What every kind of fit has."""

    def control_limit(
        self,
        alpha: float,
        *,
        rows: RowKind,
        covariance: Covariance = "separate",
        method: LimitMethod = "auto",
        source: Data | None = None,
    ) -> pl.DataFrame:
        """Each group's `upper` limit: the squared distance that the share `alpha` of rows exceed.

        `rows` says whether those are "new" or were "fitted". The `method` "exact" holds for normal
        rows and a plain fit, and "chi2" for normal rows and a large fit of any kind. "empirical"
        holds for any distribution: it is a quantile of the distances in `source`, which needs
        1 / `alpha` − 1 rows in a group. "auto" is "empirical" if there is a `source`, and otherwise
        "exact" where that exists, or for a robust fit an approximation that allows for its size.

        >>> by_species.control_limit(0.0027, rows="new")["upper"].round(2).to_list()
        [20.67, 20.67, 20.67]
        >>> by_species.control_limit(0.1, rows="fitted", source=iris)["upper"].round(1).to_list()
        [9.7, 7.1, 8.8]
        """
        return row_limits(self._state, alpha, rows, covariance, method, source).frame()

    def mewma(self, *, smoothing: float = 0.1, covariance: Covariance = "separate") -> pl.Expr:
        """The T² of each group's exponentially weighted moving average, in row order.

        With λ = `smoothing`, z = λ·(x − mean) + (1 − λ)·z starts at 0 in each group, and the value
        is zᵀS⁻¹z·(2 − λ)/λ. It finds small lasting shifts that single rows hide. A row with a
        missing value or an unseen key gives null and leaves z as it was. Polars holds the fit's
        columns in memory for this expression.

        >>> iris.select(by_species.mewma().round(3)).head(3).to_series().to_list()
        [0.085, 0.526, 0.84]
        """
        return mewma.mewma(self._state, smoothing, covariance)

    def mewma_contributions(
        self, *, smoothing: float = 0.1, covariance: Covariance = "separate"
    ) -> pl.Expr:
        """A struct of how much `mewma` would fall without each column.

        >>> iris.select(by_species.mewma_contributions().struct.unnest()).columns
        ['sepal_length', 'sepal_width', 'petal_length', 'petal_width']
        """
        return mewma.mewma_contributions(self._state, smoothing, covariance)

    def mewma_limit(
        self,
        run_length: float,
        *,
        smoothing: float = 0.1,
        covariance: Covariance = "separate",
        method: MewmaMethod = "estimated",
    ) -> pl.DataFrame:
        """Each group's `upper` limit for `mewma` of new rows: a false alarm in `run_length` rows.

        The `method` "known" gives the limit in published tables, whose average run length is right
        if the fit is the truth. "estimated" widens it for the fit's own error, so that the same
        share of rows exceed it. The two agree for a large fit.

        >>> sepals = mvn.fit(iris, ["sepal_length", "sepal_width"])
        >>> sepals.mewma_limit(200, method="known")["upper"].round(2).item()
        8.63
        >>> sepals.mewma_limit(200)["upper"].round(2).item()
        10.08
        """
        return mewma_limits(self._state, run_length, smoothing, covariance, method).frame()


class ExactMonitoring(Grouped):
    """What needs a Wishart matrix, or the rows' own means."""

    def outlier_p_value(
        self, *, rows: RowKind, to: Group = None, covariance: Covariance = "separate"
    ) -> pl.Expr:
        """The chance that a row of the group lies at least this far out, by the exact distribution.

        `rows` says whether the scored rows are "new" (an F distribution), or were "fitted" and so
        drew the estimates towards themselves (a beta distribution).

        >>> iris.filter(by_species.outlier_p_value(rows="fitted") < 0.01).height
        4
        """
        return distances.outlier_p_value(self._state, rows, to, covariance)

    @carrying_fit
    def subgroup_t2(
        self,
        alpha: float = 0.0027,
        *,
        reference: AnyFit | None = None,
        within: Selection | None = None,
    ) -> pl.DataFrame:
        """H₀: each group, as a subgroup of a control chart, has the baseline's mean.

        `t2` is n·dᵀS⁻¹d, for the group's mean less the baseline's and the covariance within the
        baseline's groups. It exceeds `upper` with probability `alpha`. `contributions` has how much
        it would fall without each column, and `variable` names the largest.

        The baseline is this fit (phase I), or the `reference`, a fit of other rows (phase II). Each
        value of the keys `within` has its own. Those default to the reference's keys, if this fit
        has them and more.

        >>> by_species.subgroup_t2()["t2"].round().to_list()
        [2896.0, 193.0, 1685.0]
        """
        return Subgroups.of(self._state, alpha, reference, within).frame()
