import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_mvn as mvn
from polars_mvn.formulas.mewma import known_limit
from tests.support import assert_rate, close, experiments, frame, sample


def by_hand(fit, rows, smoothing):
    z, found = np.zeros_like(fit.mean), []
    for *x, g in rows.iter_rows():
        if None in x or g >= len(z):
            found.append(np.nan)
            continue
        z[g] = smoothing * (x - fit.mean[g]) + (1 - smoothing) * z[g]
        found.append(z[g] @ np.linalg.solve(fit.cov()[g], z[g]) * (2 - smoothing) / smoothing)
    return np.array(found)


@pytest.fixture(scope="module")
def fit():
    return sample(0, [50, 60, 70], 3, shift=5).mvn.fit(group_by="g")


@pytest.mark.parametrize("smoothing", [0.1, 0.7, 1])
def test_each_group_has_its_own_average_and_unscored_rows_leave_it_alone(engine, fit, smoothing):
    rows = sample(1, [40, 40, 90, 9], 3, shift=5)
    rows = rows.with_columns(pl.when(pl.row_index() % 7 > 0).then("y"))
    found = rows.select(fit.mewma(smoothing=smoothing)).to_series()
    expected = by_hand(fit, rows, smoothing)
    assert (found.is_null().to_numpy() == np.isnan(expected)).all()
    close(found.drop_nulls(), expected[~np.isnan(expected)])


def test_order_survives_streaming_filters_and_many_groups():
    rows = sample(0, [3] * 70_000, 1)
    fit = rows.mvn.fit(group_by="g")
    d = (pl.col("x") - pl.mean("x")) / pl.std("x")
    z = 0.5 * (d + 0.5 * d.shift(1, fill_value=0) + 0.25 * d.shift(2, fill_value=0))
    query = rows.lazy().with_columns(fit.mewma(smoothing=0.5), expected=(3 * z**2).over("g"))
    found = query.filter(pl.col("x") > 0).collect(engine="streaming")
    assert (found["mewma"] - found["expected"]).abs().max() < 1e-9


def test_over_restarts_the_average(fit):
    rows = sample(1, [30, 30], 3).with_columns(day=pl.row_index() // 20)
    expected = pl.concat(day.select(fit.mewma()) for day in rows.partition_by("day"))
    close(rows.select(fit.mewma().over("day")), expected)


def test_an_infinity_stays_in_its_own_group(fit):
    rows = sample(1, [20, 20], 3).sort("g", maintain_order=True)
    expected = rows.select(fit.mewma()).to_series()
    rows[10, "x"] = np.inf
    found = rows.select(fit.mewma()).to_series()
    assert found[10:20].is_infinite().all()
    close(found[20:], expected[20:])


def test_an_offset_costs_no_digits():
    rows = sample(0, [80], 2).select((pl.col("x", "y") * 64).round() / 64)
    near, far = (data.select(data.mvn.fit().mewma()) for data in (rows, rows + 1e12))
    close(far, near, 1e-12)


def test_a_contribution_is_the_fall_without_that_column(fit):
    rows = sample(1, [30, 30, 30], 3, shift=5)
    fall = fit.mewma() - fit.select(["x", "z"]).mewma()
    assert rows.select((fit.mewma_contributions().struct["y"] - fall).abs().max()).item() < 1e-10


def test_the_known_limit_is_the_published_one():
    # Prabhu and Runger print 8.64, from a Markov chain.
    limit = sample(0, [9], 2).drop("g").mvn.fit().mewma_limit(200, method="known")["upper"].item()
    assert abs(limit - 8.64) < 0.01


@pytest.mark.parametrize(("run_length", "p"), [(1.5, 1), (200, 3), (1e9, 40)])
def test_without_smoothing_the_limit_is_chi2(run_length, p):
    close(known_limit(run_length, p, 1.0), stats.chi2.isf(1 / run_length, p), 1e-7)


@pytest.mark.parametrize(("p", "smoothing"), [(1, 0.02), (3, 0.4), (25, 0.1)])
def test_simulated_runs_have_the_length_asked_for(p, smoothing):
    rng, limit = np.random.default_rng(0), known_limit(40, p, smoothing)
    z, rows = np.zeros((runs := 10_000, p)), 0
    while len(z):
        rows += len(z)
        z = smoothing * rng.normal(size=z.shape) + (1 - smoothing) * z
        z = z[(z * z).sum(axis=1) * (2 - smoothing) / smoothing <= limit]
    assert abs(rows / runs - 40) < 4 * 40 / np.sqrt(runs)


def test_small_baselines_pass_the_default_limit_as_often_as_the_truth_passes_the_known_one():
    fit = experiments(0, 6000, [20], 2).drop("g").mvn.fit(group_by="e")
    settled = experiments(1, 6000, [25], 2).select(fit.mewma(smoothing=0.2))[24::25].to_series()
    known = fit.mewma_limit(50, smoothing=0.2, method="known")["upper"]
    assert_rate(settled > fit.mewma_limit(50, smoothing=0.2)["upper"], stats.chi2.sf(known[0], 2))
    assert (settled > known).mean() > 2 * stats.chi2.sf(known[0], 2)


def test_without_smoothing_the_default_limit_is_that_of_new_rows(fit):
    expected = fit.control_limit(0.005, rows="new")["upper"]
    close(fit.mewma_limit(200, smoothing=1)["upper"], expected, 1e-8)


def test_a_group_that_cannot_answer_has_no_limit():
    found = sample(0, [9, 2], 2).mvn.fit(group_by="g").mewma_limit(200)
    assert found.select(pl.col("upper").is_null(), "status").rows() == [
        (False, "ok"),
        (True, "too_few_rows"),
    ]


def test_bad_options_are_refused(fit):
    for smoothing in (0, 1.5, "0.1", np.nan):
        with pytest.raises(mvn.InputError, match="smoothing"):
            fit.mewma(smoothing=smoothing)
    for run_length in (0.0027, 1, np.inf, None):
        with pytest.raises(mvn.InputError, match="run_length"):
            fit.mewma_limit(run_length)
    with pytest.raises(mvn.TooLargeError, match="larger one"):
        frame(np.eye(3)[:, :2]).mvn.fit().mewma_limit(1e9, smoothing=1e-9)
