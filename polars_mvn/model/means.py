"""`Fit`'s tests and intervals for means."""

from functools import partial

import polars as pl

from polars_mvn.analyses import differences, manova, one_sample, repeated_measures, two_sample
from polars_mvn.analyses.arguments import Contrast, Vector
from polars_mvn.analyses.differences import Covariates, DifferenceCovariance, Ratios
from polars_mvn.analyses.hypotheses import SsType
from polars_mvn.analyses.one_sample import IntervalMethod
from polars_mvn.analyses.pairs import PairCovariance, Pairs
from polars_mvn.formulas.hotelling import Skewness
from polars_mvn.formulas.manova import Roy
from polars_mvn.formulas.multiplicity import Adjust
from polars_mvn.formulas.unequal_covariances import ErrorCovariance
from polars_mvn.model.base import Grouped
from polars_mvn.model.missing_bias import carrying_fit
from polars_mvn.state.keys import Group
from polars_mvn.state.selection import Selection


class Means(Grouped):
    @carrying_fit
    def hotelling_one_sample(
        self, mu: Vector, contrast: Contrast | None = None, *, skewness: Skewness = "auto"
    ) -> pl.DataFrame:
        """H₀: the group's mean is `mu`, given as a sequence, a mapping by column, or one number.

        With a `contrast` C, as a matrix (k, p) or `{name: {column: weight}}`, H₀ is C·μ = `mu`.
        A column that is too skewed for its rows gets a larger variance if `mu` lies toward its long
        tail, and `method` is then "skew_adjusted". `skewness="ignore"` gives the classical test.

        >>> by_species.hotelling_one_sample([5.0, 3.4, 1.5, 0.25])["p_value"].round(3).to_list()
        [0.583, 0.0, 0.0]
        """
        return one_sample.one_sample(self._state, mu, contrast, skewness)

    @carrying_fit
    def hotelling_paired(
        self, first: Selection, second: Selection, *, mu: Vector = 0, skewness: Skewness = "auto"
    ) -> pl.DataFrame:
        """H₀: in the group, each column of `first` less its partner in `second` has mean `mu`.

        >>> sepal, petal = ["sepal_length", "sepal_width"], ["petal_length", "petal_width"]
        >>> by_species.hotelling_paired(sepal, petal)["df1"].to_list()
        [2.0, 2.0, 2.0]
        """
        return one_sample.paired(self._state, first, second, mu, skewness)

    @carrying_fit
    def hotelling_two_sample(
        self,
        a: Group,
        b: Group,
        covariance: PairCovariance = "auto",
        *,
        covariates: Selection | None = None,
        within: Selection | None = None,
    ) -> pl.DataFrame:
        """H₀: groups `a` and `b` have the same mean.

        "pooled" pools those two groups, "pooled_all" every group, and "separate" assumes no common
        covariance (Krishnamoorthy and Yu). "auto" pools the two unless their covariances would
        upset that test, and `method` says which it used. `covariates` are fitted columns to adjust
        for.

        >>> by_species.hotelling_two_sample("versicolor", "virginica")["t2"].round(2).item()
        355.47
        """
        return two_sample.compare(
            self._state, partial(Pairs.between, a=a, b=b), covariance, None, within, covariates
        )

    @carrying_fit
    def hotelling_pairwise(
        self,
        reference: Group = None,
        covariance: PairCovariance = "auto",
        adjust: Adjust = "holm",
        *,
        covariates: Selection | None = None,
        within: Selection | None = None,
    ) -> pl.DataFrame:
        """`hotelling_two_sample` for every pair, or for each group against a `reference`.

        `p_adjusted` accounts for the other pairs of the stratum, by "holm", "bonferroni", "bh"
        (Benjamini–Hochberg) or "none".

        >>> by_species.hotelling_pairwise(covariance="pooled_all")["d2"].round(2).to_list()
        [89.86, 179.38, 17.2]
        """
        choose = Pairs.every if reference is None else partial(Pairs.against, reference=reference)
        return two_sample.compare(self._state, choose, covariance, adjust, within, covariates)

    @carrying_fit
    def mean_intervals(
        self,
        level: float = 0.95,
        method: IntervalMethod = "simultaneous",
        *,
        contrast: Contrast | None = None,
        skewness: Skewness = "auto",
    ) -> pl.DataFrame:
        """Confidence intervals for each group's means, or for contrasts of them.

        "simultaneous" (T²) covers every linear combination at once, "bonferroni" the listed
        variables at once, and "individual" each alone. A column that is too skewed for its rows
        reaches further toward its long tail, unless `skewness` is "ignore".

        >>> by_species.mean_intervals().select(pl.col("lower", "upper").round(3)).row(0)
        (4.841, 5.171)
        """
        return one_sample.mean_intervals(self._state, level, method, contrast, skewness)

    @carrying_fit
    def differences(
        self,
        reference: Group,
        *,
        covariance: DifferenceCovariance = "auto",
        level: float = 0.95,
        adjust: Adjust = "holm",
        covariates: Covariates | None = None,
        ratios: Ratios | None = None,
        strata: Selection | None = None,
        within: Selection | None = None,
    ) -> pl.DataFrame:
        """H₀, for each group and variable: its mean equals the `reference` group's.

        `lift` is the estimate over the absolute value of the reference's mean. Its interval is
        Fieller's, and null if that mean may be zero. `p_adjusted` accounts for every group and
        variable that share the `within` keys; the intervals hold one at a time.

        Args:
            covariance: "separate" is Welch's t-test. "auto" is too, but pools the variance where
                a small group seems to have missed a long tail. `method` says which was used.
            covariates: fitted columns to adjust for, with slopes common to the groups; or
                `{outcome: covariates}`, which leaves the other outcomes unadjusted.
            ratios: `{name: (numerator, denominator)}` adds ratios of means, by the delta method.
            strata: keys inside which to compare, for one estimate that weights each stratum by
                its share of the rows. `n_strata_skipped` counts those that lack either group.

        >>> by_species.differences("setosa").select(pl.col("estimate", "lift").round(3)).row(0)
        (0.93, 0.186)
        """
        return differences.differences(
            self._state, reference, covariance, level, adjust, within, covariates, ratios, strata
        )

    @carrying_fit
    def manova(
        self,
        formula: str | None = None,
        ss_type: SsType = 2,
        *,
        covariance: ErrorCovariance = "auto",
        roy: Roy = "auto",
        contrast: Contrast | None = None,
        covariates: Selection | None = None,
        within: Selection | None = None,
    ) -> pl.DataFrame:
        """H₀, for each term: it has no effect on the means. A row for each `term` and `test`.

        Without a `formula` over the keys, such as "a * b", the groups are one factor. Type 3
        uses sum-to-zero coding. `covariates` are fitted columns that enter ahead of the factors.
        A `contrast` replaces the other columns, and adds an `intercept` term. `effect_size` is
        partial η².

        "pooled" assumes one covariance for all groups, and "separate" lets each have its own.
        "auto" pools unless that would upset a term's tests, and `method` says which it used.
        Roy's p-value is exact with one root, and otherwise Johnstone's approximation;
        `roy="bound"` gives the lower bound that R prints.

        >>> by_species.manova()["statistic"].round(4).to_list()
        [1.1919, 0.0234, 32.4773, 32.1919]
        """
        return manova.manova(
            self._state, formula, ss_type, covariance, roy, contrast, covariates, within
        )

    @carrying_fit
    def repeated_measures(
        self,
        formula: str | None = None,
        ss_type: SsType = 2,
        *,
        covariance: ErrorCovariance = "auto",
        contrast: Contrast | None = None,
        within: Selection | None = None,
    ) -> pl.DataFrame:
        """Univariate F tests, with the columns as the levels of a within-subject factor.

        `intercept` is that factor's own effect, and each other term its interaction with it. Each
        comes uncorrected, and with Greenhouse–Geisser's and Huynh–Feldt's degrees of freedom.
        `covariance` is as in `manova`, and the column of that name says which was used.

        >>> by_species.repeated_measures()["method"].to_list()[:3]
        ['uncorrected', 'greenhouse_geisser', 'huynh_feldt']
        """
        return repeated_measures.repeated_measures(
            self._state, formula, ss_type, covariance, contrast, within
        )
