"""A window is the fit of the rows in it, and knows whether a row is in its own."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import assert_scatter, close, sample

DAYS = np.array([0, 1, 2, 3, 5, 9, 10])
DATA = sample(0, [70, 70], 2).with_columns(day=np.tile(DAYS, 20))
DAILY = mvn.fit(DATA, group_by=["day", "g"])


@pytest.mark.parametrize("closed", ["right", "left", "both", "none"])
@pytest.mark.parametrize(("period", "min_samples"), [(1, None), (3, None), (4, 25)])
def test_a_window_holds_the_rows_between_its_ends(engine, closed, period, min_samples):
    windows = DAILY.rolling("day", period, closed=closed, min_samples=min_samples)
    assert windows.groups.equals(DAILY.groups)
    for i, (day, g) in enumerate(DAILY.groups.rows()):
        rows = DATA.filter(pl.col("day").is_between(day - period, day, closed), g=g)
        rows = rows.select("x", "y").to_numpy()
        assert windows.n[i] == (len(rows) if len(rows) >= (min_samples or 0) else 0)
        if windows.n[i]:
            assert_scatter(windows.scatter[i], np.cov(rows.T) * (len(rows) - 1))


def test_a_new_row_is_scored_against_the_days_before_it():
    windows = DAILY.rolling("day", 3, closed="left")
    today = DATA.filter(day=3, g=0)
    before = mvn.fit(DATA.filter(pl.col("day") < 3, g=0), ["x", "y"])
    close(*(today.select(f.outlier_p_value(rows="new")).to_numpy() for f in (windows, before)))
    assert DATA.filter(day=0).select(windows.mahalanobis_squared()).to_series().is_null().all()


@pytest.mark.parametrize(
    ("closed", "right", "wrong"),
    [("right", "fitted", "new"), ("both", "fitted", "new"), ("left", "new", "fitted")],
)
def test_the_kind_of_rows_must_agree_with_the_windows(tmp_path, closed, right, wrong):
    DAILY.rolling("day", 3, closed=closed).save(tmp_path / "fit.parquet")
    windows = mvn.load(tmp_path / "fit.parquet").filter(g=0).rollup("day").select("x")
    for ask in (
        lambda rows: windows.outlier_p_value(rows=rows),
        lambda rows: windows.control_limit(0.01, rows=rows),
        lambda rows: windows.plot.control_chart(DATA, rows=rows),
    ):
        ask(right)
        with pytest.raises(mvn.InputError, match=f"closed='{closed}'"):
            ask(wrong)


def test_one_window_scores_later_rows():
    windows = DAILY.rolling("day", 3)
    scores = DATA.select(
        a=windows.outlier_p_value(rows="new", to={"day": 3, "g": 0}),
        b=windows.group(day=3, g=0).outlier_p_value(rows="new"),
    )
    close(scores["a"], scores["b"].to_numpy())


def test_windows_with_different_ends_do_not_stack():
    left = DAILY.filter(g=0).rolling("day", 3, closed="left")
    with pytest.raises(mvn.FormatError, match="differ in closed="):
        mvn.from_stats(pl.concat([left.stats(), DAILY.filter(g=1).rolling("day", 3).stats()]))


@pytest.mark.parametrize("options", [{"closed": "open"}, {"min_samples": -1}, {"min_samples": 0.5}])
def test_bad_options_are_named(options):
    with pytest.raises(mvn.InputError, match=next(iter(options))):
        DAILY.rolling("day", 3, **options)


def test_a_month_back_may_start_before_the_last_window_did(engine):
    times = pl.datetime_range(datetime(2023, 2, 20), datetime(2023, 4, 3), "7h", eager=True)
    data = sample(0, [len(times)], 2).drop("g").with_columns(t=times)
    windows = mvn.fit(data, group_by="t").rolling("t", "1mo")
    expected = data.rolling("t", period="1mo").agg(pl.len(), pl.col("x").mean())
    assert np.array_equal(windows.n, expected["len"])
    close(windows.mean[:, 0], expected["x"].to_numpy())


def test_an_infinity_spoils_only_the_windows_that_hold_it(engine):
    data = DATA.with_columns(x=pl.when(pl.col("day") == 2).then(np.inf).otherwise("x"))
    found = mvn.fit(data, group_by=["day", "g"]).rolling("day", 3)
    clear = ~np.isin(found.groups["day"], [2, 3])
    assert np.array_equal(np.isfinite(found.mean[:, 0]), clear)
    assert_scatter(found.scatter[clear], DAILY.rolling("day", 3).scatter[clear])


def test_a_fit_without_groups_has_no_windows(engine):
    assert len(DAILY.filter(g=9).rolling("day", 3).n) == len(DAILY.filter(g=9).ewm("day", 3).n) == 0
