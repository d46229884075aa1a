"""`mvn_merge` is `rollup`, and its rows are statistics like any other."""

from dataclasses import fields

import duckdb
import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from polars_mvn.state.stats_frame import FIELDS
from tests.support import SIZE, assert_same_fit, close, sample

MERGED = "SELECT g, unnest(mvn_merge(list(s))) FROM s GROUP BY g"
# The columns that version 0.3.0's macro gave, in its order.
OLD = "g, day, n, n_dropped, columns, mean, scatter, noise, 1 AS format_version"


def days(offset=0.0):
    rows = sample(0, [200, 300], 2).with_columns(day=pl.int_range(500) % 5)
    gaps = pl.when(pl.int_range(500) % 17 > 0).then(pl.col("y").exp())
    return rows.with_columns(x=pl.col("x") + offset, y=gaps)


def assert_same_moments(found, expected):
    assert found._state.notes == expected._state.notes
    for field in fields(expected._state.moments):
        ours, theirs = (getattr(fit._state.moments, field.name) for fit in (found, expected))
        if isinstance(theirs, np.ndarray):
            np.testing.assert_allclose(ours, theirs, 1e-12, 1e-12, err_msg=field.name)


def test_merging_keeps_all_of_the_state_far_from_zero(db):
    fit = mvn.fit(days(1e12).with_columns(user_id=7), group_by=["g", "day"])
    db.register("s", fit.stats())
    assert_same_moments(mvn.from_stats(db.sql(MERGED)), fit.rollup("g"))


def test_merging_keeps_weights(db):
    fit = mvn.fit(days(), ["x", "y"], group_by=["g", "day"], weights=pl.col("x").abs() + 1)
    db.register("s", fit.stats())
    assert_same_moments(mvn.from_stats(db.sql(MERGED)), fit.rollup("g"))


def test_a_merged_row_has_every_field_of_a_plain_fit(db):
    db.register("s", mvn.fit(days(), group_by=["g", "day"]).stats())
    others = {"pooled_scatter", "pooled_n", "pair_moments", "pair_scatter", "fit_details"}
    assert set(db.sql(MERGED).columns) == {"g", *FIELDS} - others


def test_merged_rows_can_be_stored_and_merged_again_flat_or_as_structs(db):
    db.register("t", rows := days())
    db.execute("""
        CREATE TABLE weeks AS SELECT g, day // 2 AS week, mvn_merge(list(s)) AS stats
        FROM mvn_stats('t', ['x', 'y'], group_by := ['g', 'day']) s GROUP BY ALL;
        CREATE TABLE flat AS SELECT g, week, unnest(stats) FROM weeks
    """)
    expected = mvn.fit(rows, ["x", "y"], group_by="g")
    for row, table in [("stats", "weeks"), ("weeks", "weeks"), ("flat", "flat")]:
        merged = f"mvn_merge(list({row}))"
        found = mvn.from_stats(db.sql(f"SELECT g, unnest({merged}) FROM {table} GROUP BY g"))
        assert_same_fit(found, expected)
        close(found.skewness, expected.skewness)
        cov = db.sql(f"SELECT mvn_cov({merged}) FROM {table} GROUP BY g ORDER BY g").fetchall()
        close(np.array(cov)[:, 0], expected.cov())


def test_a_query_can_refer_to_a_result_by_its_alias_and_in_having(db):
    db.register("s", (fit := mvn.fit(days(), group_by=["g", "day"])).stats())
    found = db.sql("""
        SELECT mvn_merge(list(s)) AS m, m['n'] AS size, mvn_cov(m) AS cov FROM s GROUP BY g
        HAVING mvn_merge(list(s)).n > 200
    """).pl()
    assert found["size"].to_list() == [fit.rollup("g").n[1]]
    close(found["cov"].to_list(), fit.rollup("g").cov()[1:])


def test_a_window_of_rows_gives_rolling_statistics(db):
    fit = mvn.fit(days(), group_by=["g", "day"])
    db.register("s", fit.stats())
    window = "PARTITION BY g ORDER BY day RANGE 2 PRECEDING"
    found = db.sql(f"SELECT g, day, unnest(mvn_merge(list(s) OVER ({window}))) FROM s")
    close(mvn.from_stats(found).cov(), fit.rolling("day", 3).cov())


def test_null_rows_and_empty_groups_are_passed_over(db):
    db.register("t", rows := days().with_columns(x=pl.when(pl.col("day") > 0).then("x")))
    first, second = (rows.filter(g=g)["x"].count() for g in (0, 1))
    found = db.sql("""
        SELECT mvn_merge(list(s)).n, mvn_merge(list(s) FILTER (day = 0)).n
        FROM range(3) r(k) LEFT JOIN mvn_stats('t', ['x'], group_by := ['g', 'day']) s ON k = g
        GROUP BY k ORDER BY k
    """).fetchall()
    assert found == [(first, 0), (second, 0), (None, None)]


def test_each_list_may_have_its_own_columns_and_notes(db):
    fits = [days().mvn.fit(c, group_by="day") for c in ("x", pl.col("x").exp(), ["y", "x"])]
    for k, fit in enumerate(fits):
        db.register(f"s{k}", fit.stats().with_columns(k=k))
    lists = "* REPLACE (mean::DOUBLE[] AS mean, scatter::DOUBLE[][] AS scatter)"
    used = "k, n, columns, mean, scatter, fit_notes"
    stacked = " UNION ALL ".join(f"SELECT {lists} FROM (SELECT {used} FROM s{k})" for k in range(3))
    found = db.sql(f"SELECT mvn_merge(list(s)) FROM ({stacked}) s GROUP BY k ORDER BY k").fetchall()
    for (row,), fit in zip(found, fits, strict=True):
        close(row["scatter"], fit.rollup().scatter)
        assert row["fit_notes"] == fit.stats()["fit_notes"][0]
    with pytest.raises(duckdb.Error, match="mvn_merge: The rows disagree on 'columns'"):
        db.sql(f"SELECT mvn_merge(list(s)) FROM ({stacked}) s").fetchall()


def test_windows_merge_only_with_those_that_end_together(db):
    windows = mvn.fit(days(), group_by=["g", "day"]).rolling("day", 3)
    db.register("s", windows.stats())
    db.execute("CREATE TABLE m AS SELECT day, mvn_merge(list(s)) AS stats FROM s GROUP BY day")
    found = mvn.from_stats(db.sql("SELECT day, unnest(stats) FROM m"))
    assert found._state.windowed == ("day",)
    close(found.cov(), windows.rollup("day").cov())
    close(db.sql("SELECT mvn_cov(stats) FROM m WHERE day = 4").fetchall()[0][0], found.cov()[4])


@pytest.mark.parametrize(
    "query",
    [
        MERGED,
        "SELECT mvn_merge(list(m)) FROM (SELECT mvn_merge(list(s)) AS m FROM s GROUP BY day)",
        "SELECT mvn_differences(a, b) FROM s a JOIN s b ON a.day = b.day + 1",
        "SELECT mvn_hotelling_two_sample(a, b) FROM s a JOIN s b ON a.day = b.day + 1",
    ],
)
def test_windows_that_share_rows_are_refused(db, query):
    db.register("s", mvn.fit(days(), group_by=["g", "day"]).rolling("day", 3).stats())
    with pytest.raises(duckdb.Error, match="Rolling windows over 'day' share rows"):
        db.sql(query).fetchall()


@pytest.mark.parametrize(
    "steps",
    [
        "CREATE TABLE s AS FROM old UNION ALL BY NAME FROM new",
        """CREATE TABLE s AS FROM old;
        ALTER TABLE s ADD COLUMN third_moment DOUBLE[];
        ALTER TABLE s ADD COLUMN dropped_moments DOUBLE[][];
        INSERT INTO s FROM new""",
    ],
)
def test_tables_of_version_1_take_new_rows(db, steps):
    db.register("t", rows := days())
    db.execute(f"""
        CREATE TABLE every AS FROM mvn_stats('t', ['x', 'y'], group_by := ['g', 'day']);
        CREATE TABLE old AS SELECT {OLD} FROM every WHERE day < 2;
        CREATE TABLE new AS FROM every WHERE day >= 2; {steps}
    """)
    daily = mvn.fit(rows, group_by=["g", "day"])
    assert_same_fit(mvn.from_stats(db.table("s")), daily)
    assert_same_fit(mvn.from_stats(db.sql("FROM s WHERE day < 2")), daily.filter(pl.col("day") < 2))
    assert_same_fit(merged := mvn.from_stats(db.sql(MERGED)), daily.rollup("g"))
    assert np.isnan(merged.skewness).all()
    pairs = "FROM s a JOIN s b ON a.day = b.day AND a.g > b.g ORDER BY a.day"
    found = db.sql(f"SELECT mvn_differences(a, b, 'separate')[1].p_value {pairs}").pl().to_series()
    close(found, daily.differences(0, within="day", covariance="separate")["p_value"][::2])


def test_a_key_may_have_a_statistics_name(db, penguins):
    db.register("t", penguins.rename({"species": "n", "year": "mean"}))
    stats = f"mvn_stats('t', {SIZE}, group_by := ['n', 'mean'])"
    found = db.sql(f"SELECT mvn_merge(list(s)).n FROM {stats} s GROUP BY s.n ORDER BY s.n")
    assert found.fetchall() == [(151,), (68,), (123,)]
