import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_mvn as mvn
from tests.support import assert_rate, close, frame, sample


def heavy(seed, groups, rows, p):
    values = np.random.default_rng(seed).standard_t(3, size=(groups * rows, p))
    return frame(values, g=np.repeat(np.arange(groups), rows))


def test_an_empirical_limit_is_an_order_statistic_to_within_its_bin(engine, batch_rows):
    batch_rows(4096)
    rows = heavy(0, 3, 9999, 2)
    fit = rows.mvn.fit(group_by="g")
    found = fit.control_limit(0.01, rows="fitted", method="empirical", source=rows.lazy())
    d2 = np.sort(rows.select(fit.mahalanobis_squared()).to_numpy().reshape(3, -1))
    ratio = found["upper"].to_numpy() / d2[:, 9899]
    assert ((ratio > 1 - 1e-12) & (ratio < 1.002)).all()
    assert found.select("n", "method").row(0) == (9999, "empirical")


@pytest.mark.parametrize("source_is_fitted", [True, False])
def test_new_heavy_tailed_rows_pass_an_empirical_limit_at_rate_alpha(source_is_fitted):
    history = heavy(0, 4000, 39, 6)
    fit = history.mvn.fit(group_by="g")
    source = history if source_is_fitted else heavy(1, 4000, 39, 6)
    limit = fit.control_limit(0.05, rows="new", source=source)["upper"]
    assert_rate(heavy(2, 4000, 1, 6).select(fit.mahalanobis_squared()).to_series() > limit)


@pytest.mark.parametrize("covariance", ["separate", "pooled"])
def test_for_new_rows_a_fitted_row_is_measured_from_the_others(covariance):
    rows = heavy(0, 2, 19, 2).with_row_index()
    fit = rows.mvn.fit(["x", "y"], group_by="g")
    d2 = fit.mahalanobis_squared(covariance=covariance)
    worst = rows.filter(g=0).top_k(1, by=d2)
    others = rows.join(worst, "index", "anti").mvn.fit(["x", "y"], group_by="g")
    found = fit.control_limit(0.05, rows="new", covariance=covariance, source=rows)
    close(found["upper"][0], worst.select(others.mahalanobis_squared(covariance=covariance)).item())


def test_too_few_rows_for_alpha_is_a_status_or_a_refusal():
    rows = sample(0, [99, 98, 50], 2)
    fit = rows.mvn.fit(group_by="g")
    found = fit.control_limit(0.01, rows="fitted", source=rows.filter(pl.col("g") < 2))
    assert found["status"].to_list() == ["ok", "too_few_rows", "too_few_rows"]
    assert found["n"].to_list() == [99, 98, 0]
    with pytest.raises(mvn.TooFewRowsError, match=r"needs 999 rows .* g=0 has the most, 99"):
        fit.control_limit(0.001, rows="fitted", source=rows)
    with pytest.raises(mvn.NonFiniteError, match="infinite"):
        fit.control_limit(0.01, rows="new", source=rows.with_columns(x=np.inf))
    with pytest.raises(mvn.TooFewRowsError, match="247 with a key that the fit never saw"):
        fit.control_limit(0.01, rows="new", source=rows.with_columns(g=9))


def test_a_fit_that_is_not_wishart_has_no_exact_limit():
    rows = sample(0, [200], 3).drop("g")
    em = mvn.fit_em(rows)
    found = em.control_limit(0.01, rows="new")
    assert found["method"].item() == "chi2"
    close(found["upper"], stats.chi2.isf(0.01, 3))
    assert em.control_limit(0.01, rows="new", source=rows)["method"].item() == "empirical"
    with pytest.raises(mvn.InputError, match="own mean and covariance"):
        em.control_limit(0.01, rows="new", method="exact")


@pytest.mark.parametrize("options", [{"method": "empirical"}, {"method": "chi2", "source": "a"}])
def test_a_source_goes_with_the_empirical_method(species, options):
    with pytest.raises(mvn.InputError, match="both or neither"):
        species.control_limit(0.01, rows="new", **options)
