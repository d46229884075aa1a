"""Widely different scales, against 60-digit arithmetic; and fits with nothing to work on."""

import mpmath
import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import B, close, exact_moments, frame, grouped, sample


@pytest.fixture(autouse=True)
def digits():
    with mpmath.workdps(60):
        yield


def scatter(rows):
    return mpmath.matrix(
        [[mpmath.mpf(v.numerator) / v.denominator for v in row] for row in exact_moments(rows)[1]]
    )


def eigenvalues(matrix):
    return sorted((mpmath.re(v) for v in mpmath.eig(matrix, right=False)), reverse=True)


@pytest.mark.parametrize("units", [[1, 1, 1e9, 1], [1e-7, 1e8, 1, 1e4], [1, 1e3, 1e6, 1e9]])
def test_pca_and_frechet_with_mixed_units(engine, units):
    a, b = (sample(seed, [12], 4).drop("g").to_numpy() * units for seed in (0, 1))
    close(frame(a).mvn.fit().pca()["eigenvalue"], np.array(eigenvalues(scatter(a) / 11), float))
    # The largest column is shared, so that the distance comes from the others.
    b[:, np.argmax(units)] = a[:, np.argmax(units)]
    sa, sb, d = (
        scatter(a) / 11,
        scatter(b) / 11,
        (exact_moments(a)[0] - exact_moments(b)[0]).astype(float),
    )
    squared = sum(sa[j, j] + sb[j, j] for j in range(4)) - 2 * sum(
        map(mpmath.sqrt, eigenvalues(sa * sb))
    )
    fit = grouped(a=a, b=b).mvn.fit(group_by="g")
    close(fit.divergence("b")["frechet_squared"], float(squared) + d @ d, 1e-8)
    assert fit.divergence(fit)["frechet"].max() < 1e-14 * max(units)


@pytest.mark.parametrize("distance", [1e3, 1e8])
def test_one_distant_group_does_not_drown_the_other_roots(distance):
    data = sample(0, [12, 10, 9, 11], 3).with_columns(pl.col("z") + distance * (pl.col("g") == 2))
    total = scatter(data.drop("g").to_numpy())
    within = sum(
        (scatter(part.drop("g").to_numpy()) for part in data.partition_by("g")), mpmath.zeros(3)
    )
    shares = eigenvalues((total - within) * total**-1)
    fit = data.mvn.fit(group_by="g")
    close(fit.manova()["statistic"][0], float(sum(shares)), 1e-7)
    close(fit.discriminants()["canonical_corr"] ** 2, np.array(shares, float), 1e-6)
    wilks = mpmath.det(within) / within[2, 2] / (mpmath.det(total) / total[2, 2])
    close(
        fit.manova(covariates="z").filter(term="g", test="wilks")["statistic"], float(wilks), 1e-7
    )


def test_the_tail_of_a_vast_statistic_is_finite():
    found = frame(B * 1e100).mvn.fit().test_cov(np.eye(2))
    close(found["log_p_value"], -found["chi2"] / 2)


def test_a_null_value_given_by_group_is_never_ok():
    fit, mu = (
        grouped(a=B, b=B, c=B).mvn.fit(group_by="g"),
        np.array([[0, np.nan], [0, 0], [np.inf, 0]]),
    )
    for ask in (fit.hotelling_one_sample, lambda mean: fit.log_likelihood(mean, np.eye(2))):
        assert ask(mu)["status"].to_list() == ["non_finite", "ok", "non_finite"]
        with pytest.raises(mvn.InputError, match="must be finite"):
            ask(mu * np.nan)


def test_a_fit_without_groups_gives_no_rows_or_says_so():
    none = sample(0, [9, 9], 2).mvn.fit(group_by="g").filter(pl.col("n") > 99)
    assert none.mle().is_empty()
    assert none.hotelling_one_sample(0).is_empty()
    for ask in (
        none.hotelling_pairwise,
        none.manova,
        none.discriminants,
        none.mahalanobis_squared,
        none.predict,
    ):
        with pytest.raises(mvn.TooFewRowsError, match="no groups left"):
            ask()


def test_errors_name_the_true_cause():
    with pytest.raises(mvn.TooFewRowsError, match="no second group"):
        grouped(a=B).mvn.fit(group_by="g").manova()
    with pytest.raises(mvn.TooFewRowsError, match="smallest is group g='c'"):
        grouped(a=B, b=B, c=B[:2]).mvn.fit(group_by="g").box_m()
    with pytest.raises(mvn.NonFiniteError, match="g='b', 'x'"):
        grouped(a=B, b=[*B, [np.inf, 0]]).mvn.fit(group_by="g").repeated_measures()
    with pytest.raises(mvn.InputError, match="'x - y' more than once"):
        frame(B).mvn.fit().hotelling_paired(["x", "x"], ["y", "y"])


def test_rolling_windows_have_no_aic():
    assert sample(0, [9, 9], 2).mvn.fit(group_by="g").rolling("g", 2).mle()["aic"].is_null().all()
