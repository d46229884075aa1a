"""Every kind of fit's expressions over rows."""

import polars as pl

from polars_mvn.model.base import Grouped
from polars_mvn.scoring import classification, distances
from polars_mvn.scoring.classification import Priors
from polars_mvn.state.covariance_set import Covariance
from polars_mvn.state.keys import Group
from polars_mvn.state.shrinkage import ShrinkageLike


class Scoring(Grouped):
    def mahalanobis_squared(
        self,
        to: Group = None,
        *,
        covariance: Covariance = "separate",
        shrinkage: ShrinkageLike = None,
    ) -> pl.Expr:
        """(x − mean)ᵀ S⁻¹ (x − mean), from the row's own group, the group `to`, or the "nearest".

        Columns and keys are found by name. The result is null for a missing value, an unseen key,
        or a group that cannot answer.

        >>> iris.select(by_species.mahalanobis_squared().round(3)).row(0)
        (0.449,)
        """
        return distances.mahalanobis_squared(self._state, to, covariance, shrinkage)

    def log_density(
        self,
        to: Group = None,
        *,
        covariance: Covariance = "separate",
        shrinkage: ShrinkageLike = None,
        ddof: int = 1,
    ) -> pl.Expr:
        """The normal log-density with `cov(ddof)`, in the group that `mahalanobis_squared` uses.

        >>> iris.select(by_species.log_density().round(3)).row(0)
        (2.633,)
        """
        return distances.log_density(self._state, to, covariance, shrinkage, ddof)

    def contributions(
        self,
        to: Group = None,
        *,
        covariance: Covariance = "separate",
        shrinkage: ShrinkageLike = None,
    ) -> pl.Expr:
        """A struct of each column's squared standardised residual given all the others.

        That is how much the squared distance would fall without the column, so the largest points
        to an alarm's cause. Each is about χ²(1) in control; they do not add up to the distance.

        >>> iris.select(by_species.contributions()).unnest("contributions").columns
        ['sepal_length', 'sepal_width', 'petal_length', 'petal_width']
        """
        return distances.contributions(self._state, to, covariance, shrinkage)

    def predict(
        self,
        covariance: Covariance = "pooled",
        priors: Priors = None,
        *,
        shrinkage: ShrinkageLike = None,
    ) -> pl.Expr:
        """The likeliest group's key, or a struct of its keys: LDA if "pooled", QDA if "separate".

        `priors` default to the groups' shares of the rows, or of the weights. They may be "equal",
        a mapping by group, or a sequence in the order of `groups`, and are scaled to add up to 1.

        >>> iris.filter(by_species.predict() != pl.col("species")).height
        3
        """
        return classification.predict(self._state, covariance, priors, shrinkage)

    def predict_proba(
        self,
        covariance: Covariance = "pooled",
        priors: Priors = None,
        *,
        shrinkage: ShrinkageLike = None,
    ) -> pl.Expr:
        """The posterior probabilities behind `predict`, as a struct with a field for each group.

        >>> iris.select(by_species.predict_proba()).unnest("predict_proba").columns
        ['setosa', 'versicolor', 'virginica']
        """
        return classification.predict_proba(self._state, covariance, priors, shrinkage)
