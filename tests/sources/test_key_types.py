"""Groups are those of the source's own engine, whatever the key's type."""

import duckdb
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from polars.testing.parametric import series

import polars_mvn as mvn
from tests.support import close

FLOATS = ["0.0", "-0.0", "nan", "-nan", "inf", "1e-40"]
STAMPS = ["infinity", "-infinity", "1970-01-01 00:00:01", "1969-12-31"]
# For each DuckDB type, values that a careless conversion would merge or split.
VALUES = {
    "BOOLEAN": ["true", "false"],
    "UBIGINT": [2**64 - 1, 2**64 - 2, 0],
    "HUGEINT": [2**127 - 1, 2**127 - 2, -(2**127) + 1, 0],
    "UHUGEINT": [2**128 - 1, 2**128 - 2, 0],
    "BIGNUM": [10**20, 10**20 + 1, -(10**20), 0],
    "DECIMAL(38, 30)": ["0.1", "0.100000000000000000000000000001", "-0.1"],
    "DOUBLE": FLOATS,
    "FLOAT": FLOATS,
    "VARCHAR": ["", " ", "a", "A", "thirteen byte", "thirteen bytf"],
    "JSON": ["[1]", "[ 1]"],
    "BLOB": ["", r"\x00", r"\x00\x00"],
    "BIT": ["1", "01", "001", "0"],
    "UUID": [f"{first}{'0' * 31}" for first in "078f"],
    "ENUM('z', 'a')": ["z", "a"],
    "DATE": ["infinity", "-infinity", "1970-01-01", "99999-01-01"],
    "TIME_NS": ["00:00:00.000001", "00:00:00.000001001"],
    "TIMETZ": ["10:00:00+01", "10:00:00+02", "09:00:00+00"],
    "TIMESTAMP_S": STAMPS,
    "TIMESTAMP": STAMPS,
    "TIMESTAMP_NS": [*STAMPS, "1970-01-01 00:00:01.000000001"],
    "TIMESTAMPTZ": [*STAMPS, "1970-01-01 01:00:01+01"],
    "DOUBLE[]": ["[0.0]", "[-0.0]", "[nan]", "[-nan]", "[]", "[NULL]"],
    "HUGEINT[2]": [f"[{10**20}, 1]", f"[{10**20 + 1}, 1]", "[NULL, NULL]"],
    "STRUCT(a DOUBLE, b DATE)": ["{a: 0.0}", "{a: -0.0}", "{a: NULL}", "{b: infinity}"],
    "MAP(INT, INT)": ["{1=2, 3=4}", "{3=4, 1=2}", "{}"],
}


@pytest.fixture(scope="module")
def con():
    return duckdb.connect()


def keyed(con, kind, seed=0):
    """Shuffled rows whose key `k` takes each of `VALUES[kind]`, and null."""
    texts = pl.Series([*map(str, VALUES[kind]), None])
    rng = np.random.default_rng(seed)
    picks = rng.permutation(np.arange(6 * len(texts)) % len(texts))
    con.register("texts", pl.DataFrame({"k": texts[picks], "x": rng.normal(size=len(picks))}))
    return con.sql(f"SELECT k::{kind} k, x FROM texts")


@pytest.mark.parametrize("kind", VALUES)
def test_groups_are_those_of_duckdb(engine, batch_rows, con, kind):
    batch_rows(11)
    con.execute(f"SET arrow_lossless_conversion = {engine == 'compiled'}")
    fit = mvn.fit(relation := keyed(con, kind), group_by="k")
    expected = relation.aggregate("avg(x) mean", "k").order("mean").fetchnumpy()["mean"]
    close(np.sort(fit.mean[:, 0]), expected)


@pytest.mark.parametrize("kind", [kind for kind in VALUES if "MAP" not in kind])
def test_the_distance_in_sql_finds_each_row_its_own_group(con, kind):
    con.execute("SET arrow_lossless_conversion = false")
    relation = keyed(con, kind)
    distance = mvn.sql.mahalanobis_squared(mvn.fit(relation, group_by="k"))
    expected = "pow(x - avg(x) OVER (PARTITION BY k), 2) / var_samp(x) OVER (PARTITION BY k)"
    close(*np.array(relation.project(f"{distance}, {expected}").fetchall(), float).T)


@settings(max_examples=60)
@given(
    values=series(min_size=1, max_size=5, excluded_dtypes=[pl.Object], allow_chunks=False),
    seed=st.integers(0, 9),
)
def test_groups_are_those_of_polars(engine, batch_rows, values, seed):
    batch_rows(11)
    rng = np.random.default_rng(seed)
    data = pl.DataFrame({"k": values[rng.integers(0, len(values), 30)], "x": rng.normal(size=30)})
    fit = mvn.fit(data, "x", group_by="k")
    expected = data.group_by("k").agg(pl.mean("x")).sort("x")
    order = np.argsort(fit.mean[:, 0])
    assert_frame_equal(fit.groups[order], expected.select("k"), check_exact=True)
    close(fit.mean[order, 0], expected["x"])
