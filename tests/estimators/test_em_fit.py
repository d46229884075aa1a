"""What an `EmFit` shares with every other fit: scores, components, drift, plots and files."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import polars_mvn as mvn
from tests.support import close, sample

COLUMNS = ["x", "y", "z"]


@pytest.fixture(scope="module")
def rows():
    return sample(0, [200, 100, 60, 2], 3, shift=1.0)


@pytest.fixture(scope="module")
def em(rows):
    """Group 2 never has x beside y, and group 3 has two rows."""
    i, apart = pl.row_index(), pl.col("g") == 2
    return rows.with_columns(
        pl.when(pl.when(apart).then(i % 2 == 0).otherwise(i % 5 > 0)).then("x"),
        pl.when(pl.when(apart).then(i % 2 == 1).otherwise(i % 7 > 0)).then("y"),
    ).mvn.fit_em(group_by="g")


@pytest.fixture(scope="module")
def good(em):
    return em.filter(pl.col("g") < 2)


def test_rows_are_scored_by_the_estimates_of_groups_that_have_them(em, rows):
    assert em.status.tolist() == ["ok", "ok", "not_identified", "too_few_rows"]
    scored = rows.with_columns(em.log_density(), em.mahalanobis_squared())
    for g in (0, 1):
        part, normal = scored.filter(g=g), stats.multivariate_normal(em.mean[g], em.cov()[g])
        close(part["log_density"], normal.logpdf(part[COLUMNS]))
        close(part["mahalanobis_squared"], 2 * (normal.logpdf(em.mean[g]) - part["log_density"]))
    assert scored.filter(pl.col("g") > 1)["log_density"].is_null().all()


def test_the_pooled_covariance_weights_the_estimates_by_their_rows(good, rows):
    pooled = np.average(good.cov(), axis=0, weights=good.n)
    close(good.pca(covariance="pooled")["eigenvalue"], np.linalg.eigvalsh(pooled)[::-1])
    scores = [stats.multivariate_normal(mean, pooled).logpdf(rows[COLUMNS]) for mean in good.mean]
    expected = np.argmax(scores + np.log(good.n)[:, None], axis=0)
    assert rows.select(good.predict()).to_series().to_list() == expected.tolist()


def test_a_group_without_estimates_is_never_pooled_or_predicted(em):
    for use in (
        lambda: em.pca(covariance="pooled"),
        lambda: em.mahalanobis_squared(covariance="pooled"),
        lambda: em.predict(),
        lambda: em.predict("separate"),
    ):
        with pytest.raises(mvn.MvnError, match=r"g=2|too few rows"):
            use()


def test_components_and_divergences_carry_each_groups_status(em):
    components, drift = em.pca(n_components=1), em.divergence(0)
    assert components["status"].to_list() == em.status.tolist()
    close(components["eigenvalue"][:2], np.linalg.eigvalsh(em.cov()[:2])[:, -1])
    assert drift["status"].to_list() == em.status[1:].tolist()
    assert drift["frechet"].is_null().to_list() == [False, True, True]
    same = mvn.from_moments(n=em.n[:2], mean=em.mean[:2], cov=em.cov()[:2], groups={"g": [0, 1]})
    close(drift["kl", "frechet"].head(1), same.divergence(0)["kl", "frechet"].to_numpy())


def test_a_saved_fit_comes_back_bit_for_bit(em, rows, tmp_path):
    em.save(path := tmp_path / "em.parquet")
    for back in (mvn.load(path), mvn.from_stats(path), mvn.from_stats(em.stats()[[2, 0, 3, 1]])):
        assert isinstance(back, mvn.EmFit)
        for method in ("mle", "patterns", "little_mcar", "stats"):
            assert_frame_equal(getattr(back, method)(), getattr(em, method)(), check_exact=True)
        assert rows.select(back.log_density()).equals(rows.select(em.log_density()))


def test_some_groups_keep_their_own_patterns(em):
    for part in (em.filter(pl.col("g") == 1), mvn.from_stats(em.stats().filter(g=1))):
        assert_frame_equal(part.patterns(), em.patterns().filter(g=1))
        assert_frame_equal(part.little_mcar(), em.little_mcar().filter(g=1))
    assert em.group(1).iterations == em.iterations[1]


def test_estimates_cannot_be_merged(good):
    with pytest.raises(mvn.MvnError, match="'em' estimates"):
        mvn.from_stats(pl.concat([good.stats()] * 2))


def test_plots_of_the_estimates_leave_out_groups_that_have_none(em, rows):
    drawn = em.plot.ellipses().data
    assert set(drawn["group"]) == {"0", "1"}
    for chart in (em.plot.correlation(), em.plot.scree(), em.plot.qq(rows)):
        assert chart.to_dict()["datasets"]


def test_plots_that_need_a_wishart_matrix_are_not_drawn(good, rows):
    assert not hasattr(good.plot, "differences")
    with pytest.raises(mvn.InputError, match="confidence ellipse"):
        good.plot.ellipses(kind="confidence")
    with pytest.raises(mvn.InputError, match="exact"):
        good.plot.control_chart(rows, rows="new", method="exact")
    assert good.plot.control_chart(rows, rows="new").to_dict()["datasets"]
