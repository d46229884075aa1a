"""The estimates of a fit that was found by iteration, and not from the rows' own moments."""

from typing import Any, Literal

import polars as pl

from polars_mvn.analyses import estimates, labelled
from polars_mvn.arrays import Floats
from polars_mvn.errors import check_choice
from polars_mvn.model.distribution import Distribution


class IterativeFit(Distribution):
    @property
    def status(self) -> Any:
        """(G,): as `Fit.status`, or `not_converged`, or `not_identified`."""
        return self._named(self._state.moments.status)

    @property
    def mean(self) -> Floats:
        """The estimated means, (G, p)."""
        return self._floats(estimates.mean(self._state))

    def cov(self) -> Floats:
        """The estimated covariances, (G, p, p)."""
        return self._floats(estimates.cov(self._state))

    def corr(self) -> Floats:
        """The correlations of `cov()`, (G, p, p)."""
        return self._floats(estimates.corr(self._state))

    def to_frame(
        self, estimate: Literal["mean", "cov", "corr"], *, long: bool = False
    ) -> pl.DataFrame:
        """An estimate labelled by variable, as `Fit.to_frame` gives it."""
        check_choice("estimate", estimate, ("mean", "cov", "corr"))
        return labelled.to_frame(self._state, estimate, long, 1, None)
