"""`missing="auto"`: dropping rows is checked, in fits and in tests of means."""

import pickle

import duckdb
import numpy as np
import polars as pl
import pytest
from distributed import Client

import polars_mvn as mvn
from polars_mvn.formulas.missing_bias import Shifts
from tests.support import assert_same_fit, close, frame

pytestmark = pytest.mark.filterwarnings("ignore::polars_mvn.DroppedRowsWarning")
WIND = ["wind_speed", "wind_gust", "temp"]


def visits(bounce=(0.05, 0.1), rows=40_000):
    """Visitors who bounce have no dwell time, and spend nothing."""
    rng = np.random.default_rng(0)
    arm = np.arange(rows) % 2
    stays = rng.random(rows) > np.take(bounce, arm)
    return pl.DataFrame(
        {
            "arm": arm,
            "day": rng.integers(400, size=rows),
            "revenue": rng.exponential(10, rows) * stays,
            "dwell": np.where(stays, rng.normal(60, 10, rows), np.nan),
            "age": rng.normal(40, 10, rows),
        }
    )


def by_arm(data, *keys, **options):
    return mvn.fit(data, ["revenue", "dwell", "age"], group_by=["arm", *keys], **options)


def statuses(fit, **options):
    return dict(fit.differences(0, **options)["variable", "status"].rows())


@pytest.mark.parametrize("covariance", ["auto", "pooled", "separate"])
def test_discriminants_are_checked_as_the_one_way_manova_is(covariance):
    with pytest.raises(mvn.BiasedByMissingError, match=r"discriminants.*'revenue'") as refusal:
        by_arm(visits()).discriminants(covariance=covariance)
    assert refusal.value.fit.discriminants()["status"].to_list() == ["ok"]
    sites = [visits((0.05, 0.05)).with_columns(site=0), visits().with_columns(site=1)]
    found = by_arm(pl.concat(sites), "site").discriminants(covariance=covariance, within="site")
    assert found["status"].to_list() == ["ok", "biased_by_missing"]
    assert found["p_value"].is_null().to_list() == [False, True]


@pytest.mark.parametrize("covariance", ["separate", "pooled"])
def test_a_regression_is_refused_when_another_column_dropped_rows_off_its_line(covariance):
    data = visits().with_columns(half=pl.col("day") % 2)
    fit = mvn.fit(data, ["revenue", "dwell", "age", "arm"], group_by="half")
    found = fit.regress(["revenue", "age"], "arm", covariance=covariance)
    assert set(found["variable", "status"].rows()) == {
        ("revenue", "biased_by_missing"),
        ("age", "ok"),
    }
    with pytest.raises(mvn.BiasedByMissingError, match=r"the regression.*'revenue'") as refusal:
        fit.regress("revenue", "arm", covariance=covariance)
    assert set(refusal.value.fit.regress("revenue", "arm")["status"]) == {"ok"}


def test_a_subgroup_that_loses_more_rows_than_its_baseline_is_not_called_in_control():
    baseline = mvn.fit(visits((0.05, 0.05)), ["revenue", "dwell", "age"])
    found = by_arm(visits()).subgroup_t2(reference=baseline)
    assert found["status"].to_list() == ["ok", "biased_by_missing"]


@pytest.mark.parametrize("lacking", ["x", "y", "other"])
def test_rows_that_go_missing_according_to_a_predictor_do_not_spoil_a_regression(lacking):
    x, noise, other = np.random.default_rng(0).normal(size=(3, 100_000))
    data = pl.DataFrame(
        {"g": np.arange(len(x)) % 50, "x": x, "y": 2 * x + noise * (1 + abs(x)), "other": other}
    ).with_columns(pl.when(pl.col("x") < 1.6).then(lacking))
    found = mvn.fit(data, group_by="g").regress("y", "x")
    assert set(found["status"]) == {"ok"}


@pytest.mark.parametrize("options", [{}, {"pooled_only": True}, {"fweights": "month"}])
def test_a_fit_of_only_the_windy_hours_is_refused(weather, options):
    with pytest.raises(mvn.BiasedByMissingError, match="3 groups are affected") as refusal:
        mvn.fit(weather, WIND, group_by="origin", **options)
    carried = pickle.loads(pickle.dumps(refusal.value)).fit
    dropped = mvn.fit(weather, WIND, group_by="origin", missing="drop", **options)
    assert_same_fit(carried, dropped, "pooled_only" in options)
    assert carried.differences("EWR")["status"].unique().to_list() == ["ok"]


@pytest.mark.parametrize(
    "ask", [mvn.fit, mvn.normality, lambda data: data.lazy().mvn.stats().collect()]
)
def test_the_refusal_gives_both_means_the_cause_and_the_ways_out(weather, ask):
    data = weather[WIND]
    complete, everything = data.drop_nulls()["wind_speed"].mean(), data["wind_speed"].mean()
    message = (
        f"'wind_speed' is {complete:.4g} in the 5,337 complete rows, but {everything:.4g} in all.*"
        "Missing values in 'wind_gust' dropped 20,778 rows.*fit_pairwise or fit_em.*missing='drop'"
    )
    with pytest.raises(mvn.BiasedByMissingError, match=message) as refusal:
        ask(data)
    assert refusal.value.fit.n == 5337


def test_a_shift_is_exact_far_from_zero(engine):
    data = visits().with_columns((pl.col("revenue") * 64).round() / 64)
    means = [d.group_by("arm").mean().sort("arm")["revenue"] for d in (data.drop_nans(), data)]
    shifts = Shifts.of(by_arm(data.with_columns(pl.col("revenue") + 1e12))._state.moments)
    close(shifts.counted[:, 0], means[0] - means[1], 1e-12)
    assert not shifts.counted[:, 1:].any()


@pytest.mark.parametrize(("rows", "share"), [(6, 0.3), (30, 0.5), (200, 0.1), (200, 0.9)])
def test_values_that_are_missing_at_random_cause_no_shift(rows, share):
    """Each of the 1,000 groups is judged as if it were the whole fit."""
    rng, size = np.random.default_rng(0), 1000 * rows
    y = rng.normal(size=size)
    columns = [
        y + rng.normal(size=size) / 10,
        y,
        rng.lognormal(0, 2, size),
        rng.random(size) < 0.03,
    ]
    values = np.column_stack(columns)
    values[rng.random(size) < share, 0] = np.nan
    fit = frame(values, g=np.arange(size) // rows).mvn.fit(group_by="g")
    for asked in (fit, fit.transform({"change": {"x": 1, "y": -1}})):
        moments = asked._state.moments
        assert not any(Shifts.of(moments.take(slice(g, g + 1))) for g in range(len(moments)))


def test_a_row_counter_is_no_reason_to_refuse():
    data = frame(np.random.default_rng(0).normal(size=(400, 2)), line=np.arange(400))
    assert data.with_columns(pl.when(pl.col("line") > 200).then("x")).mvn.fit().n == 199


def test_arms_that_lose_different_rows_get_no_answer():
    expected = {"revenue": "biased_by_missing", "dwell": "ok", "age": "ok"}
    assert statuses(by_arm(visits())) == expected
    assert statuses(by_arm(visits(), pooled_only=True)) == expected
    assert statuses(by_arm(visits(), missing="drop"))["revenue"] == "ok"
    with pytest.raises(mvn.BiasedByMissingError, match=r"arm=1.*'revenue'") as refusal:
        by_arm(visits()).select("revenue").differences(0)
    assert statuses(refusal.value.fit) == {"revenue": "ok"}


def test_arms_that_lose_the_same_rows_are_compared():
    assert statuses(by_arm(visits((0.1, 0.1))))["revenue"] == "ok"


def test_the_check_survives_the_algebra_and_sql():
    daily = by_arm(visits(), "day")
    combined = {"net": {"revenue": 2, "dwell": -0.1}, "age": {"age": 1}}
    con = duckdb.connect()
    con.execute(mvn.sql.macro())
    con.register("visits", visits())
    query = "FROM mvn_stats('visits', ['revenue', 'dwell', 'age'], group_by := ['arm'])"
    for fit in (
        daily.rollup("arm").transform(combined),
        daily.transform(combined).rollup("arm"),
        mvn.from_stats(mvn.from_stats(con.sql(query)).transform(combined).stats()),
    ):
        assert statuses(fit) == {"net": "biased_by_missing", "age": "ok"}


def test_the_check_reaches_ratios_covariates_and_small_strata():
    options = {"ratios": {"rate": ("revenue", "age")}, "covariates": "age"}
    expected = {"revenue": "biased_by_missing", "dwell": "ok", "rate": "biased_by_missing"}
    assert statuses(by_arm(visits()), **options) == expected
    assert statuses(by_arm(visits(), "day"), strata="day", **options) == expected


def test_adjusting_for_what_decided_the_dropping_repairs_it():
    data = visits((0, 0)).with_columns(pl.col("revenue") + pl.col("age"))
    data = data.with_columns(pl.when((pl.col("arm") == 0) | (pl.col("age") > 25)).then("dwell"))
    assert statuses(by_arm(data))["revenue"] == "biased_by_missing"
    assert statuses(by_arm(data), covariates="age") == {"revenue": "ok", "dwell": "ok"}


def test_a_cluster_checks_as_one_machine_does(weather):
    parts = [part.lazy() for part in weather.iter_slices(9000)]
    with pytest.raises(mvn.BiasedByMissingError) as local:
        mvn.fit(weather, WIND)
    options = {
        "processes": False,
        "n_workers": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with (
        Client(protocol="tcp://", **options) as client,
        pytest.raises(mvn.BiasedByMissingError) as remote,
    ):
        mvn.distributed.fit(parts, WIND, client=client)
    assert str(remote.value) == str(local.value)
    close(remote.value.fit.skewness, local.value.fit.skewness, 1e-12)
