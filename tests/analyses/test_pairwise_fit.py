"""What a `PairwiseFit` answers: estimates, tests, the algebra and the stored form."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal

import polars_mvn as mvn

R = json.loads((Path(__file__).parents[1] / "oracle/pairwise.json").read_text())
AIR = pl.DataFrame(R["air"], strict=False).cast(pl.Float64).cast({"Month": pl.Int64})
MEASURED = AIR.columns[:4]
SPARSE = np.array(R["sparse"], float).T


@pytest.fixture(scope="module")
def by_month():
    return AIR.mvn.fit_pairwise(group_by="Month")


def assert_same_fit(found, rows):
    expected = rows.mvn.fit_pairwise(found.columns, group_by=found.groups.columns or None)
    assert_array_equal(found.n, expected.n)
    for estimate in ("mean", "cov", "corr"):
        assert_frame_equal(
            found.to_frame(estimate), expected.to_frame(estimate), rel_tol=1e-12, abs_tol=0
        )


def assert_as_in_r(found, answers):
    expected = pl.DataFrame(answers)
    assert_frame_equal(
        found[expected.columns], expected, check_dtypes=False, rel_tol=1e-10, abs_tol=0
    )


def test_estimates_equal_r(engine):
    fit = AIR.mvn.fit_pairwise(MEASURED)
    assert_allclose(fit.cov(), R["cov"], rtol=1e-13)
    assert_allclose(fit.corr(), R["corr"], rtol=1e-13)
    assert_allclose(fit.cov(0), np.array(R["cov"]) * (fit.n - 1) / fit.n, rtol=1e-13)


def test_corr_test_equals_r():
    found = AIR.mvn.fit_pairwise(MEASURED).corr_test()
    assert_as_in_r(found, R["corr_test"])
    assert found["n"].to_list() == [111, 116, 116, 146, 146, 153]


def test_complete_rows_give_the_tests_of_fit(iris, by_species):
    fit = iris.mvn.fit_pairwise(group_by="species")
    assert_frame_equal(fit.corr_test(), by_species.corr_test(), rel_tol=1e-10, abs_tol=0)
    assert_frame_equal(
        fit.differences("setosa"), by_species.differences("setosa"), rel_tol=1e-10, abs_tol=0
    )


def test_each_pair_that_has_no_test_says_why():
    frame = pl.DataFrame(
        {
            "x": [1, 2, 4, 3, 7],
            "twice": [2, 4, 8, 6, None],
            "rare": [1, 3, None, None, None],
            "flat": [0.3, 0.1 + 0.2, 0.3, None, None],
            "y": [None, 1, 5, 2, 2],
        },
        strict=False,
    )
    found = frame.mvn.fit_pairwise().corr_test()["status"].to_list()
    assert found[:4] == ["perfect_fit", "too_few_rows", "singular", "ok"]
    with pytest.raises(mvn.TooFewRowsError, match="'x', 'rare' are too few, with n = 2"):
        frame.mvn.fit_pairwise(["x", "rare"]).corr_test()
    with pytest.raises(mvn.SingularError, match="'x', 'flat' leave a column constant"):
        frame.mvn.fit_pairwise(["x", "flat"]).corr_test()


def test_differences_equal_welchs_test_in_r(by_month):
    found = by_month.differences(5, covariance="separate").filter(group_a=6)
    assert_as_in_r(found, R["welch"])
    assert found.select("n_a", "n_b").rows() == [(9, 26), (30, 27), (30, 31), (30, 31)]


@pytest.mark.parametrize("covariance", ["auto", "separate", "pooled", "pooled_all"])
def test_differences_are_those_of_each_metric_fitted_alone(covariance):
    rows = AIR.with_columns(windy=pl.col("Wind") > 12).filter(
        ~(pl.col("windy") & (pl.col("Month") == 8))
    )
    options = {"covariance": covariance, "within": "windy", "adjust": "bonferroni"}
    found = rows.mvn.fit_pairwise(MEASURED, group_by=["windy", "Month"]).differences(5, **options)
    for name in MEASURED:
        alone = (
            rows.drop_nulls(name)
            .mvn.fit(name, group_by=["windy", "Month"])
            .differences(5, **options)
        )
        own = found.filter(variable=name)
        assert_frame_equal(own.drop("p_adjusted"), alone.drop("p_adjusted"), rel_tol=1e-10)
    family = pl.col("p_value") * pl.col("p_value").count().over("windy")
    assert_allclose(found["p_adjusted"], found.select(family.clip(0, 1)).to_series())


def test_a_small_arm_that_missed_a_rare_value_is_no_discovery():
    converted = np.r_[np.zeros(200), np.ones(500), np.zeros(99_500), np.full(1000, np.nan)]
    frame = pl.DataFrame({"arm": np.arange(len(converted)) < 200, "converted": converted})
    found = frame.mvn.fit_pairwise(group_by="arm").differences(False)
    assert found["method"].item() == "pooled"
    assert found["p_value"].item() == pytest.approx(0.316, abs=0.001)


def test_a_metric_that_one_arm_lacks_gets_a_status():
    fit = AIR.with_columns(pl.when(pl.col("Month") == 5).then("Ozone")).mvn.fit_pairwise(
        group_by="Month"
    )
    assert fit.differences(5)["status"].to_list()[:2] == ["too_few_rows", "ok"]
    assert np.isnan(fit.mean[1:, 0]).all()
    with pytest.raises(mvn.TooFewRowsError, match="'Ozone' are too few, with n = 0"):
        fit.select("Ozone").differences(5)


def test_nearest_matrices_equal_r():
    fit = mvn.fit_pairwise(SPARSE)
    assert np.linalg.eigvalsh(fit.corr())[0] < -0.1
    assert_allclose(fit.corr(nearest=True), R["nearest_corr"], atol=1e-10)
    assert_allclose(fit.cov(nearest=True), R["nearest_cov"], atol=1e-10)
    assert_array_equal(np.diag(fit.cov(nearest=True)), np.diag(fit.cov()))


def test_nearest_matrices_meet_the_conditions_for_a_minimum():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((1200, 25)) < 0.4, np.nan, rng.normal(size=(1200, 25)))
    fit = (
        pl.DataFrame(values)
        .with_columns(key=pl.int_range(1200) // 40)
        .mvn.fit_pairwise(group_by="key")
    )
    x = fit.corr(nearest=True)
    # X − A − diag(y) must be positive semidefinite, and its product with X must be zero.
    gap = x - fit.corr()
    gap -= np.eye(25) * (gap * x).sum(axis=2, keepdims=True)
    assert_allclose(gap @ x, 0, atol=1e-9)
    assert np.linalg.eigvalsh(gap).min() > -1e-9
    assert np.linalg.eigvalsh(x).min() > -1e-13
    assert_array_equal(x, x.mT)


def test_a_valid_matrix_is_its_own_nearest(by_month):
    assert_array_equal(by_month.rollup().cov(nearest=True), by_month.rollup().cov())


def test_nearest_passes_over_columns_without_a_variance():
    wider = np.column_stack([SPARSE, np.full(16, np.nan), np.ones(16)])
    found = mvn.fit_pairwise(wider).corr(nearest=True)
    assert_allclose(found[:6, :6], R["nearest_corr"], atol=1e-10)
    assert np.isnan(found[6:]).all()


def test_nearest_needs_every_other_pair():
    frame = pl.DataFrame(
        {"k": [0] * 4 + [1] * 2, "x": [1, 2, None, None, 1, 2], "y": [None, None, 1, 2, 2, 1]}
    )
    fit = frame.mvn.fit_pairwise(group_by="k")
    assert_allclose(fit.corr(nearest=True), [np.full((2, 2), np.nan), [[1, -1], [-1, 1]]])
    assert list(fit.status) == ["too_few_rows", "ok"]
    with pytest.raises(mvn.TooFewRowsError, match="'x', 'y' are too few, with n = 0"):
        fit.group(0).cov(nearest=True)


def test_the_algebra_equals_fitting_again(by_month):
    early, late = (part.mvn.fit_pairwise(group_by="Month") for part in (AIR[:70], AIR[70:]))
    assert_same_fit(early.merge(late.select(MEASURED[::-1])), AIR)
    assert_same_fit(by_month.select("Temp", "Ozone"), AIR)
    assert_same_fit(by_month.rollup(), AIR)
    assert_same_fit(
        by_month.rollup(late=pl.col("Month") > 6), AIR.with_columns(late=pl.col("Month") > 6)
    )
    assert_same_fit(by_month.group(6), AIR.filter(Month=6))
    assert_same_fit(by_month.filter(pl.col("n") == 30), AIR.filter(pl.col("Month").is_in([6, 9])))
    assert_array_equal(by_month.filter(Month=1).rollup().n, np.zeros((4, 4)))
    assert by_month.filter(Month=1).corr(nearest=True).shape == (0, 4, 4)


def test_windows_equal_fitting_their_rows(engine, by_month):
    windows = by_month.rolling("Month", 3, closed="left")
    assert_same_fit(windows.group(9), AIR.filter(pl.col("Month").is_between(6, 8)))
    assert not windows.group(5).n.any()
    with pytest.raises(mvn.InputError, match="share rows"):
        windows.differences(6)


def test_what_needs_one_set_of_rows_is_refused(by_month):
    complete = AIR.drop_nulls().mvn.fit(group_by="Month")
    with pytest.raises(mvn.InputError, match="cannot be transformed"):
        by_month.transform({"sum": {"Ozone": 1, "Wind": 1}})
    with pytest.raises(mvn.InputError, match="Use rolling"):
        by_month.ewm("Month", 2)
    for first, second in ((by_month, complete), (complete, by_month)):
        with pytest.raises(mvn.InputError, match="different estimators"):
            first.merge(second)
    with pytest.raises(mvn.FormatError, match="different estimators"):
        mvn.from_stats(pl.concat([by_month.stats(), complete.stats()], how="diagonal"))


def test_a_pairwise_fit_does_not_pass_for_a_distribution(by_month):
    complete = AIR.drop_nulls().mvn.fit(group_by="Month")
    for use in (
        lambda: complete.subgroup_t2(reference=by_month.rollup()),
        lambda: mvn.sql.mahalanobis_squared(by_month),
        lambda: mvn.sql.mahalanobis_squared(by_month, covariance="pooled"),
    ):
        with pytest.raises(mvn.InputError, match="no distribution"):
            use()


def test_a_saved_fit_comes_back_bit_for_bit(by_month, tmp_path):
    by_month.save(tmp_path / "fit.parquet")
    copies = (
        mvn.load(tmp_path / "fit.parquet"),
        mvn.from_stats(by_month.stats().sort("Month", descending=True)),
    )
    for copy in (*copies, pickle.loads(pickle.dumps(by_month))):
        assert isinstance(copy, mvn.PairwiseFit)
        assert_frame_equal(copy.stats(), by_month.stats(), check_exact=True)


def test_saved_parts_open_as_one_fit(tmp_path):
    for i, part in enumerate(AIR.iter_slices(40)):
        part.mvn.fit_pairwise(group_by="Month").save(tmp_path / f"{i}.parquet")
    assert_same_fit(mvn.from_stats(tmp_path / "*.parquet"), AIR)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda stats: stats.with_columns(n=3), "impossible counts"),
        (lambda stats: stats.with_columns(pl.col("pair_scatter") * 2), "contradict 'pair_scatter'"),
        (lambda stats: stats.with_columns(pl.col("mean") * 2), "contradict 'mean'"),
        (lambda stats: stats.drop("fit_notes"), "needs both"),
        (lambda stats: stats.drop("pair_moments"), "not the statistics"),
    ],
)
def test_statistics_that_contradict_each_other_are_refused(by_month, change, message):
    with pytest.raises(mvn.FormatError, match=message):
        mvn.from_stats(change(by_month.stats()))


@pytest.mark.parametrize(
    "options", [{"ddof": -1}, {"min_samples": 0.5}, {"estimate": "n", "nearest": True}]
)
def test_bad_options_are_named(by_month, options):
    with pytest.raises(mvn.InputError, match=list(options)[-1]):
        by_month.to_frame(**{"estimate": "cov"} | options)


def test_a_printed_fit_shows_the_fewest_shared_rows(by_month):
    lines = [line.split() for line in repr(by_month).splitlines()]
    assert lines[0][:5] == ["Pairwise", "fit", "of", "153", "rows"]
    assert lines[2:5] == [
        ["Month", "n", "n_min", "status"],
        ["5", "31", "24", "ok"],
        ["6", "30", "9", "ok"],
    ]
