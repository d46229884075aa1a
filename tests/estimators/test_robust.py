import json
from itertools import combinations

import duckdb
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal
from scipy import stats

import polars_mvn as mvn
from polars_mvn.formulas import mcd
from polars_mvn.scan import row_sample
from polars_mvn.scan.thread_scan import ThreadScan
from tests.support import ROOT, assert_scatter, exact_moments, frame, grouped

R = json.loads((ROOT / "tests/oracle/robust.json").read_text())


def classic(name):
    return pl.read_csv(ROOT / f"data/{name}.csv")[:, : len(R[name]["center"])]


def shifted(seed, n, p, share=0.4, by=12.0):
    """Standard normal rows, of which the first are shifted along the diagonal."""
    x = np.random.default_rng(seed).normal(size=(n, p))
    x[: int(share * n)] += by / np.sqrt(p)
    return x


def flagged(fit, data):
    d2 = data.select(fit.mahalanobis_squared()).to_series().to_numpy()
    return d2 > stats.chi2.ppf(0.975, len(fit.columns))


def assert_same(found, expected, tolerance=1e-12):
    assert_array_equal(found.n, expected.n)
    assert_array_equal(found.n_outliers, expected.n_outliers)
    assert_allclose(found.mean, expected.mean, rtol=tolerance, atol=tolerance)
    assert_scatter(found.cov(), expected.cov(), tolerance)


@pytest.fixture
def small_sample(monkeypatch):
    """Groups of over 512 rows take the passes over all rows."""
    monkeypatch.setattr(row_sample, "MAX_ROWS", 512)


@pytest.fixture
def passes(monkeypatch):
    made, run = [], ThreadScan.run
    monkeypatch.setattr(ThreadScan, "run", lambda scan, make: made.append(make) or run(scan, make))
    return made


def test_hawkins_bradu_kass_has_robustbases_estimates(engine):
    fit = mvn.fit_robust(data := classic("hbk"))
    assert_allclose(fit.mean, R["hbk"]["center"], rtol=1e-12)
    assert_allclose(fit.cov(), R["hbk"]["cov"], rtol=1e-12)
    assert (fit.n, fit.n_outliers) == (75, 14)
    assert flagged(mvn.fit(data), data).sum() == 2


@pytest.mark.parametrize("name", ["hbk", "stars"])
def test_it_flags_the_rows_that_robustbase_flags(name):
    data = classic(name)
    assert (np.flatnonzero(flagged(data.mvn.fit_robust(), data)) + 1).tolist() == R[name]["flagged"]


def test_among_twenty_rows_of_wood_it_flags_the_four_that_were_planted():
    data = classic("wood")
    assert (np.flatnonzero(flagged(data.mvn.fit_robust(), data)) + 1).tolist() == [4, 6, 8, 19]


@pytest.mark.parametrize("name", R)
def test_the_determinant_is_as_low_as_robustbases(engine, name):
    x, best = classic(name).to_numpy(), np.array(R[name]["best"]) - 1
    found = mcd.best_subset((x - np.median(x, axis=0)).T[None], len(best), 0)[0]
    assert found.sum() == len(best)
    assert np.linalg.det(np.cov(x[found].T)) <= np.linalg.det(np.cov(x[best].T)) * (1 + 1e-9)


def test_the_search_finds_the_least_determinant_of_all_subsets(engine):
    x = np.random.default_rng(0).standard_t(3, size=(12, 2, 11))
    every = np.array(list(combinations(range(11), 7)))
    deviations = x[:, :, every] - x[:, :, every].mean(axis=3, keepdims=True)
    best = every[np.linalg.det(np.einsum("gisr,gjsr->gsij", deviations, deviations)).argmin(axis=1)]
    found = mcd.best_subset(x - np.median(x, axis=2, keepdims=True), 7, 0)
    assert_array_equal(np.nonzero(found)[1].reshape(12, 7), best)


@pytest.mark.parametrize(("n", "p"), [(200, 2), (2000, 10), (40_000, 4)])
def test_it_withstands_forty_percent_of_shifted_rows_at_the_start(n, p):
    x = shifted(1, n, p)
    fit, clean = mvn.fit_robust(data := frame(x)), x[int(0.4 * n) :]
    assert flagged(fit, data)[: int(0.4 * n)].all()
    assert_allclose(fit.mean, clean.mean(axis=0), atol=0.05)
    assert_allclose(fit.cov(), np.cov(clean.T), atol=0.15)


@pytest.mark.parametrize("bad", [210, 400])
def test_a_shift_that_only_breaks_correlations_is_found_among_twenty_columns(bad):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(1000, 20))
    x[:bad, 0] += 40
    mix = np.diag(np.linspace(0.01, 1, 20)) @ stats.ortho_group.rvs(20, random_state=rng)
    assert flagged(mvn.fit_robust(data := frame(x @ mix)), data)[:bad].all()


def test_a_million_clean_rows_give_the_identity_in_three_passes(passes):
    fit = mvn.fit_robust(np.random.default_rng(3).normal(size=(1_000_000, 3)))
    assert_allclose(fit.cov(), np.eye(3), atol=0.01)
    assert_allclose(fit.mean, 0, atol=0.005)
    assert fit.n_outliers / fit.n == pytest.approx(0.025, abs=0.002)
    assert len(passes) == 3


def test_passes_over_all_rows_remove_most_of_a_small_samples_error(monkeypatch):
    data = frame(shifted(4, 30_000, 3, share=0.1))
    whole = mvn.fit_robust(data)
    monkeypatch.setattr(row_sample, "MAX_ROWS", 2048)
    assert_allclose(mvn.fit_robust(data).cov(), whole.cov(), atol=0.02)


@pytest.mark.parametrize(("n", "p"), [(11, 2), (33, 5), (120, 3)])
def test_clean_small_groups_lose_about_the_nominal_share(n, p):
    rows = n * (9000 // n)
    data = frame(np.random.default_rng(5).normal(size=(rows, p)), g=np.arange(rows) // n)
    fit = mvn.fit_robust(data, group_by="g")
    assert fit.n_outliers.sum() / rows == pytest.approx(0.025, abs=0.01)
    assert flagged(fit, data).mean() == pytest.approx(0.025, abs=0.01)


def test_units_and_offsets_do_not_matter():
    x = np.round(shifted(6, 400, 3, share=0.2) * 64) / 64
    scale, offset = np.array([2.0**-40, 1, 1e9]), np.array([0, 1e12, -3e9])
    fit, moved = mvn.fit_robust(frame(x)), mvn.fit_robust(data := frame(x * scale + offset))
    assert_array_equal(flagged(moved, data), flagged(fit, frame(x)))
    assert_scatter(moved.cov(), fit.cov() * np.outer(scale, scale))


@pytest.mark.parametrize("n", [300, 1500])
@pytest.mark.parametrize("offset", [10**12, 2**62])
def test_the_kept_rows_moments_are_exact_far_from_zero(engine, small_sample, n, offset):
    # A box has no tails to cut, so the rows kept are known.
    x = np.random.default_rng(7).integers(-500, 500, (n, 2))
    x[: n // 5] += 50_000
    fit, clean = mvn.fit_robust(frame(x + offset)), x[n // 5 :]
    assert fit.n_outliers == n // 5
    factor = 0.975 / stats.chi2.cdf(stats.chi2.ppf(0.975, 2), 4)
    assert_scatter(fit.cov(), exact_moments(clean)[1].astype(float) / (len(clean) - 1) * factor)


def test_order_batches_sources_and_engines_do_not_change_the_answer(
    small_sample, batch_rows, monkeypatch, tmp_path
):
    data = grouped(a=shifted(8, 3000, 3, 0.25), b=shifted(9, 90, 3, 0.1))
    expected = mvn.fit_robust(data, group_by="g")
    batch_rows(700)
    data.sample(fraction=1, shuffle=True, seed=0).write_parquet(
        path := tmp_path / "rows.parquet", row_group_size=450
    )
    for engine, source in [
        ("numpy", path),
        ("compiled", data.reverse().lazy()),
        ("compiled", duckdb.read_parquet(str(path))),
    ]:
        monkeypatch.setenv("POLARS_MVN_ENGINE", engine)
        assert_same(mvn.fit_robust(source, group_by="g"), expected)
    assert_same(mvn.fit_robust(data.filter(g="a")), expected.group("a"))
    assert not np.array_equal(mvn.fit_robust(data, group_by="g", seed=1).mean, expected.mean)


@pytest.mark.parametrize("n", [60, 2000])
def test_a_frequency_weight_is_so_many_copies_of_its_row(small_sample, n):
    data = frame(shifted(10, n, 2, 0.2), w=np.arange(n) % 4)
    repeated = data[np.repeat(np.arange(n), data["w"])].drop("w")
    assert_same(mvn.fit_robust(data, fweights="w"), mvn.fit_robust(repeated))


@pytest.mark.parametrize("n", [200, 2000])
@pytest.mark.parametrize("sentinel", [-9999.0, 1e200, 3.4e38])
def test_copies_of_a_sentinel_are_outliers(engine, small_sample, n, sentinel):
    x = np.random.default_rng(11).uniform(size=(n, 2))
    x[: n // 5] = sentinel
    fit = mvn.fit_robust(frame(x))
    assert fit.n_outliers == n // 5
    assert_allclose(fit.mean, x[n // 5 :].mean(axis=0), rtol=1e-12)


def planes(n):
    x = np.random.default_rng(12).normal(size=(n, 3))
    most = np.arange(n) % 5 < 3
    yield np.c_[x[:, :2], most], ["z"]
    yield np.c_[np.where(most, 0, x[:, 0]), x[:, 1:]], ["x"]
    yield np.c_[x[:, :2], np.where(most, 3 * x[:, 0] + 0.1, x[:, 2])], ["x", "z"]
    yield np.where(most[:, None], 7.0, x), ["x", "y", "z"]


@pytest.mark.parametrize("n", [100, 3000])
def test_half_a_group_on_a_plane_is_singular_and_names_its_columns(engine, small_sample, n):
    rows, blamed = zip(*planes(n), strict=True)
    fit = mvn.fit_robust(
        grouped(**dict(zip("abcd", rows, strict=True)), e=shifted(0, n, 3)), group_by="g"
    )
    assert fit.status.tolist() == ["singular"] * 4 + ["ok"]
    assert fit.summary()["singular_columns"].to_list() == [*blamed, []]
    assert "plane in 'z', 'x', 'y'" in repr(fit)
    with pytest.raises(mvn.SingularError, match=r"on a plane.*collinear columns 'x', 'z'"):
        mvn.fit_robust(frame(rows[2]))


def test_small_and_broken_groups_do_not_stop_the_others(small_sample, tmp_path):
    good, endless = shifted(13, 900, 2), shifted(14, 900, 2)
    endless[5, 1] = np.inf
    data = grouped(a=good, b=good[:4], c=endless, d=np.full((3, 2), np.nan), e=np.ones((9, 2)))
    fit = mvn.fit_robust(data, group_by="g")
    assert fit.status.tolist() == ["ok", "too_few_rows", "non_finite", "too_few_rows", "singular"]
    assert_same(fit.group("a"), mvn.fit_robust(frame(good)))
    assert np.isnan(fit.mean[1:]).all()
    assert np.isnan(fit.cov()[1:]).all()
    assert data.select(fit.mahalanobis_squared().count()).item() == 900
    fit.save(tmp_path / "fit.parquet")
    for again in mvn.load(tmp_path / "fit.parquet"), mvn.from_stats(fit.stats()[[4, 2, 0, 1, 3]]):
        assert isinstance(again, mvn.RobustFit)
        assert_frame_equal(again.summary(), fit.summary(), check_exact=True)


def test_when_no_group_can_answer_the_error_says_why():
    with pytest.raises(mvn.TooFewRowsError, match="needs 7 complete rows in a group"):
        mvn.fit_robust(shifted(0, 6, 3))
    with pytest.raises(mvn.NonFiniteError, match="'y' holds an infinity"):
        mvn.fit_robust(frame(np.vstack([shifted(0, 30, 2), [0, np.inf]])))
    with pytest.raises(mvn.TooLargeError, match="at most 100 columns"):
        mvn.fit_robust(np.zeros((500, 101)))
    with pytest.raises(mvn.InputError, match="seed"):
        mvn.fit_robust(shifted(0, 30, 2), seed=-1)


def test_a_stream_is_refused_unread():
    stream = frame(shifted(0, 30, 2)).to_arrow().to_reader()
    with pytest.raises(mvn.InputError, match="only once"):
        mvn.fit_robust(stream)
    assert stream.read_all().num_rows == 30


def test_a_source_that_changes_between_passes_is_refused(small_sample):
    data, sizes = frame(shifted(0, 900, 2)), iter(range(900, 0, -1))
    with pytest.raises(mvn.ReadError, match="changed between two passes"):
        mvn.fit_robust(pl.defer(lambda: data.head(next(sizes)), schema=data.schema))


@pytest.mark.parametrize("n", [300, 2000])
def test_incomplete_rows_and_row_counters_are_left_out_as_in_a_plain_fit(small_sample, n):
    data = frame(shifted(15, n, 2, 0.2), number=np.arange(n))
    holed = data.with_columns(pl.when(pl.col("number") % 20 > 0).then("x"))
    fit = mvn.fit_robust(holed)
    assert (fit.columns, fit.left_out) == (("x", "y"), {"number": "row counter"})
    assert (fit.n, fit.n_dropped) == (0.95 * n, 0.05 * n)
    assert_allclose(fit.mean, mvn.fit_robust(holed.drop_nulls().drop("number")).mean, atol=0.02)


@pytest.mark.filterwarnings("ignore::polars_mvn.DroppedRowsWarning")
def test_a_refusal_for_missing_values_carries_the_robust_fit():
    data = frame(shifted(16, 500, 2, 0)).with_columns(pl.when(pl.col("x") > 0).then("y"))
    with pytest.raises(mvn.BiasedByMissingError) as caught:
        mvn.fit_robust(data)
    assert_same(caught.value.fit, mvn.fit_robust(data, missing="drop"))


def test_the_density_is_that_of_the_reported_estimates_whatever_ddof():
    fit = mvn.fit_robust(data := classic("hbk"))
    expected = stats.multivariate_normal(fit.mean, fit.cov()).logpdf(data.to_numpy())
    for ddof in 0, 1:
        assert_allclose(data.select(fit.log_density(ddof=ddof)).to_series(), expected, rtol=1e-10)


def test_a_small_robust_baseline_gives_about_the_nominal_alarm_rates():
    rng = np.random.default_rng(17)
    old, new = (frame(rng.normal(size=(200 * n, 4)), g=np.arange(200 * n) % 200) for n in (30, 200))
    fit = mvn.fit_robust(old, group_by="g")
    (limit,) = fit.control_limit(0.01, rows="new")["upper"].unique()
    assert 0.006 < new.select((fit.mahalanobis_squared() > limit).mean()).item() < 0.014
    (limit,) = fit.control_limit(0.0027, rows="fitted")["upper"].unique()
    assert 0.0005 < old.select((fit.mahalanobis_squared() > limit).mean()).item() < 0.005
    (limit,) = fit.mewma_limit(200, smoothing=1)["upper"].unique()
    assert 0.003 < new.select((fit.mahalanobis_squared() > limit).mean()).item() < 0.007
