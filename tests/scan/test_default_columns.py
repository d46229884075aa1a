"""Row labels, identifiers and row counters are left out by default, and the fit says so."""

import duckdb
import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import assert_same_fit, sample

COUNTER = {"row": "row counter"}
pytestmark = pytest.mark.filterwarnings("ignore::polars_mvn.DroppedRowsWarning")


def numbered(rows=120, start=0):
    data = sample(0, [rows // 2, rows - rows // 2], 2)
    return data.insert_column(1, pl.Series("row", range(start, start + rows), pl.Int64))


def with_gaps(data):
    return data.with_columns(pl.when(pl.int_range(pl.len()) % 7 > 0).then("x"))


@pytest.mark.parametrize(
    ("names", "dtype", "reason"),
    [
        (["rownames", "index", "", "Unnamed: 0", "Unnamed: 0.1"], pl.Float64, "row label"),
        (["id", "Id", "ID", "user_id", "userId", "SUBJID", "plot.id"], pl.Int32, "identifier"),
        (["USER_ID"], pl.Decimal(38, 0), "identifier"),
        (["flag"], pl.Boolean, "Boolean"),
        (["day"], pl.Date, "not numeric"),
        (["paid", "lipid", "AMOUNT_PAID", "COVID", "id_count", "indexes"], pl.Int64, None),
        (["id", "pipe_ID"], pl.Float64, None),
    ],
)
def test_columns_are_left_out_by_name_and_dtype(names, dtype, reason):
    values = pl.Series([1, 0, 7, 3]).cast(dtype)
    data = pl.DataFrame({"x": [1.0, 2, 4, 3]} | dict.fromkeys(names, values))
    fit = mvn.fit(data)
    assert fit.left_out == (dict.fromkeys(names, reason) if reason else {})
    assert fit.columns == ("x", *([] if reason else names))


def test_a_named_column_is_always_fitted():
    fit = numbered().with_columns(user_id=3).mvn.fit(["row", "user_id"])
    assert (fit.columns, fit.left_out) == (("row", "user_id"), {})


def test_nothing_but_identifiers_is_an_error_that_names_them():
    with pytest.raises(mvn.InputError, match="leaves out 'user_id': name them in columns="):
        mvn.fit(pl.DataFrame({"user_id": [1, 5, 9], "name": list("abc")}))


@pytest.mark.parametrize("start", [0, -60, 2**62])
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"group_by": "g"}, {"group_by": "g", "pooled_only": True}], ids=str
)
def test_a_row_counter_is_left_out(engine, start, gaps, options):
    data = numbered(start=start).sample(fraction=1, shuffle=True, seed=1)
    data = with_gaps(data) if gaps else data
    fit = mvn.fit(data, missing="drop", **options)
    assert fit.left_out == COUNTER
    expected = mvn.fit(data.drop("row"), missing="drop", **options)
    assert_same_fit(fit, expected, "pooled_only" in options)


def test_a_counter_of_each_groups_rows_is_left_out():
    data = numbered().with_columns(row=pl.int_range(pl.len()).over("g"))
    assert mvn.fit(data, group_by="g").left_out == COUNTER
    assert mvn.fit(data.head(80), group_by="g").left_out == {}


@pytest.mark.parametrize(
    "row",
    [
        pl.col("row") * 2,
        pl.col("row") // 2,
        pl.col("row").cast(pl.Float64),
        pl.col("row").replace(5, 6),
        pl.when(pl.col("row") > 0).then("row"),
    ],
)
def test_other_integers_are_measurements(row):
    assert "row" in mvn.fit(numbered().with_columns(row=row), missing="drop").columns


def test_a_counter_needs_fifty_rows_and_another_column():
    assert mvn.fit(numbered(50)).left_out == COUNTER
    assert mvn.fit(numbered(49)).left_out == {}
    assert mvn.fit(numbered().select("row")).columns == ("row",)


def test_the_values_of_a_frequency_table_are_measurements():
    table = pl.DataFrame({"age": range(18, 90), "x": np.sin(range(72)), "count": range(1, 73)})
    assert mvn.fit(table, fweights="count").columns == ("age", "x")


def test_every_route_leaves_out_the_same(tmp_path):
    data = with_gaps(numbered()).with_columns(user_id=pl.col("row") * 3, flag=True)
    data.write_parquet(path := tmp_path / "rows.parquet")
    options = {"group_by": "g", "missing": "drop"}
    expected = mvn.fit(data, ["x", "y"], **options)
    sources = [data.lazy(), path, data.to_pandas(), data.to_arrow(), duckdb.read_parquet(str(path))]
    lazy = data.lazy().mvn.stats(**options)
    assert lazy.collect().schema == lazy.collect_schema()
    for fit in [*(mvn.fit(source, **options) for source in sources), mvn.from_stats(lazy)]:
        assert fit.left_out == COUNTER | {"user_id": "identifier", "flag": "Boolean"}
        assert_same_fit(fit, expected)
    assert mvn.normality(data, **options).equals(mvn.normality(data, ["x", "y"], **options))


def test_partition_keys_are_listed(tmp_path):
    numbered().write_parquet(tmp_path / "lake", partition_by="g")
    assert mvn.fit(tmp_path / "lake").left_out == COUNTER | {"g": "partition, index or category"}


@pytest.mark.parametrize("sizes", [(100, 20), (20, 100), (40, 40, 40), (30, 60, 30)])
def test_daily_fits_merge_to_the_fit_of_all_rows(sizes, tmp_path):
    data = numbered()
    days = [data.slice(sum(sizes[:i]), size) for i, size in enumerate(sizes)]
    first, *others = fits = [mvn.fit(day, group_by="g") for day in days]
    for i, fit in enumerate(fits):
        fit.save(tmp_path / f"{i}.parquet")
    stacked = pl.concat(day.lazy().mvn.stats(group_by="g") for day in days)
    for merged in (first.merge(*others), mvn.from_stats(stacked), mvn.from_stats(tmp_path)):
        assert merged.left_out == COUNTER
        assert_same_fit(merged, mvn.fit(data, group_by="g"))


def test_a_merge_never_leaves_out_a_named_column():
    named = mvn.fit(numbered(), ["x", "row", "y"], group_by="g")
    with pytest.raises(mvn.InputError, match="different columns: 'row'"):
        mvn.fit(numbered(), group_by="g").merge(named)


def test_a_saved_fit_prints_what_was_left_out_and_dropped(tmp_path):
    data = with_gaps(numbered()).with_columns(pl.lit("a").alias("<b>"), id=1)
    mvn.fit(data, group_by="g", missing="drop").save(tmp_path / "fit.parquet")
    fit = mvn.load(tmp_path / "fit.parquet")
    assert repr(fit).splitlines()[2:4] == [
        "Left out: '<b>' (not numeric); 'id' (identifier); 'row' (row counter)",
        "18 dropped for missing values, of 120 rows (15.0%)",
    ]
    assert "&lt;b&gt;&#x27; (not numeric)" in fit._repr_html_()
    assert "18 dropped" in fit._repr_html_()
    assert fit.rollup().select("x").left_out == fit.left_out


@pytest.mark.parametrize("keys", [None, "g"])
def test_em_leaves_out_the_same(keys):
    # The rows without y lack x too, and have only their number.
    data = with_gaps(numbered()).with_columns(pl.when(pl.col("row") % 21 > 0).then("y"), id=1)
    fit = mvn.fit_em(data, group_by=keys)
    expected = mvn.fit_em(data.drop("row", "id"), group_by=keys)
    assert fit.left_out == COUNTER | {"id": "identifier"}
    assert fit.stats().drop("fit_notes").equals(expected.stats().drop("fit_notes"))
