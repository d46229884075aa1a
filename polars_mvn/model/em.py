"""The result of `fit_em`."""

from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from polars_mvn.analyses import patterns
from polars_mvn.analyses.labelled import labelled
from polars_mvn.arrays import Array, Floats
from polars_mvn.core.linalg import correlation
from polars_mvn.core.status import answered
from polars_mvn.errors import check_choice
from polars_mvn.estimators.em import Completed
from polars_mvn.model.base import Grouped
from polars_mvn.model.display import Display
from polars_mvn.state.frames import result_frame


@dataclass(frozen=True, eq=False, repr=False)
class EmFit(Grouped):
    """Each group's maximum-likelihood mean and covariance from incomplete rows.

    The estimates are not Wishart, so there are no Hotelling tests and no `merge`. They are NaN
    for a group whose `status` is not `ok`. Only rows without any value count as dropped.
    """

    _completed: Completed

    @property
    def status(self) -> Any:
        """(G,): as `Fit.status`, or `not_converged`, or `not_identified`."""
        return self._named(self._completed.status)

    @property
    def iterations(self) -> Any:
        """The EM steps taken, (G,)."""
        return self._per_group(self._completed.iterations)

    @property
    def log_likelihood(self) -> Any:
        """The maximised log-likelihood of the observed values, (G,)."""
        return self._per_group(self._estimates()["log_likelihood"])

    @property
    def mean(self) -> Floats:
        """The MLE of the mean, (G, p)."""
        return self._floats(self._estimates()["mean"])

    def cov(self) -> Floats:
        """The MLE of the covariance, (G, p, p). On complete rows its divisor is n."""
        return self._floats(patterns.covariance(self._completed))

    def corr(self) -> Floats:
        """The correlations of `cov()`, (G, p, p)."""
        return self._floats(correlation(patterns.covariance(self._completed)))

    def to_frame(
        self, estimate: Literal["mean", "cov", "corr"], *, long: bool = False
    ) -> pl.DataFrame:
        """An estimate labelled by variable, as `Fit.to_frame` gives it."""
        check_choice("estimate", estimate, ("mean", "cov", "corr"))
        values = self.mean if estimate == "mean" else getattr(self, estimate)()
        return labelled(
            self._state.keys,
            self.columns,
            values if self._state.grouped else values[None],
            long=long,
        )

    def mle(self) -> pl.DataFrame:
        """A row for each group: `n`, `mean`, `cov`, `log_likelihood`, `iterations`, `status`."""
        found, fields = self._completed, self._estimates()
        first = {
            "n": self._state.moments.n,
            "mean": fields["mean"],
            "cov": patterns.covariance(found),
        }
        last = {
            "log_likelihood": fields["log_likelihood"],
            "iterations": found.iterations,
            "status": found.status,
        }
        return result_frame(self._state.keys, first | last)

    def patterns(self) -> pl.DataFrame:
        """A row for each group and list of `missing` columns, commonest first: `n` and `share`.

        >>> mvn.fit_em(weather, ["temp", "wind_gust"]).patterns()["missing"].to_list()
        [['wind_gust'], []]
        """
        return patterns.patterns(self._completed)

    def little_mcar(self) -> pl.DataFrame:
        """H₀: values are missing completely at random, so each pattern has the same means.

        >>> mvn.fit_em(weather, ["wind_speed", "wind_gust"]).little_mcar()["p_value"].item()
        0.0
        """
        return patterns.little(self._completed)

    def impute(self) -> pl.Expr:
        """A struct of the columns, with each missing value filled by its conditional mean.

        A value stays null for an unseen key or a group without estimates. Filled values vary less
        than real ones, so estimate covariances from this fit and not from them.

        >>> em = mvn.fit_em(weather, ["wind_speed", "wind_gust"])
        >>> weather.select(em.impute()).unnest("imputed").null_count().row(0)
        (0, 0)
        """
        return patterns.impute(self._completed)

    def _display(self) -> Display:
        return Display.of("EM fit", self._state, lambda shown: self._completed.status[shown])

    def _estimates(self) -> dict[str, Array]:
        found = self._completed
        return answered(
            found.status, mean=self._state.moments.mean, log_likelihood=found.log_likelihood
        )
