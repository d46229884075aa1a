"""`Fit`'s p-values and limits for single rows, which need a Wishart matrix."""

import polars as pl

from polars_mvn.formulas.outliers import RowKind
from polars_mvn.model.base import Grouped
from polars_mvn.scoring import distances
from polars_mvn.state.covariance_set import Covariance
from polars_mvn.state.keys import Group


class Monitoring(Grouped):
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

    def control_limit(
        self, alpha: float, *, rows: RowKind, covariance: Covariance = "separate"
    ) -> pl.DataFrame:
        """A frame of each group's `upper` limit: the squared distance whose p-value is `alpha`.

        >>> by_species.control_limit(0.0027, rows="new")["upper"].round(2).to_list()
        [20.67, 20.67, 20.67]
        """
        return distances.control_limit(self._state, alpha, rows, covariance)
