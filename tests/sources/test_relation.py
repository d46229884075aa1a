"""DuckDB's types and collations."""

import duckdb
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import close


@pytest.fixture(scope="module", params=[False, True], ids=["default", "lossless"])
def con(request):
    return duckdb.connect(config={"arrow_lossless_conversion": request.param})


@pytest.mark.parametrize("kind", ["HUGEINT", "UHUGEINT", "BIGNUM", "DECIMAL(38, 0)"])
def test_no_wide_integer_vanishes(con, kind):
    value = f"({10**25} {'+' if kind == 'UHUGEINT' else '* -1 +'} range)::{kind}"
    relation = con.sql(f"SELECT {value} x, [{value}] e, range > 1 flag FROM range(4)")
    for source in (relation, relation.to_arrow_table()):
        fit = mvn.fit(source)
        assert fit.columns == ("x", "e[0]")
        close(fit.mean, [1e25 if kind == "UHUGEINT" else -1e25] * 2)
        close(fit.scatter, [[5, 5], [5, 5]], 1e-12)
        close(mvn.fit(source, "flag").mean, [0.5])


def test_a_hugeint_key_of_39_digits_is_saved_whole(con, tmp_path):
    fit = mvn.fit(con.sql(f"SELECT {2**127 - 1}::HUGEINT k, 1.0 x"), group_by="k")
    fit.save(tmp_path / "fit.parquet")
    assert mvn.load(tmp_path / "fit.parquet").groups["k"].to_list() == [2**127 - 1]


def test_an_integer_beyond_128_bits_is_measured_but_is_no_key(con):
    relation = con.sql(f"SELECT '{10**50}'::BIGNUM k, 1.0 x")
    close(mvn.fit(relation).mean, [1e50, 1])
    with pytest.raises(mvn.InputTypeError, match=r"'k'.*VARCHAR"):
        mvn.fit(relation, group_by="k")


@pytest.mark.parametrize(
    "key",
    [
        "INTERVAL 1 DAY",
        "1::VARIANT",
        "union_value(a := 1)",
        "['10:00:00+01'::TIMETZ]",
        "{'a': 'a' COLLATE NOCASE}",
        "TIME '24:00:00'",
    ],
)
def test_a_key_whose_groups_polars_cannot_follow_is_refused(con, key):
    relation = con.sql(f"SELECT {key} k, 1.0 x")
    assert mvn.fit(relation).columns == ("x",)
    with pytest.raises(mvn.InputTypeError, match="'k'"):
        mvn.fit(relation, group_by="k")


@pytest.mark.parametrize("collation", ["nocase", "noaccent", "nfc", "nocase.noaccent", "de", "C"])
@pytest.mark.parametrize("by_default", [False, True])
def test_groups_follow_a_collation(collation, by_default):
    con = duckdb.connect()
    if by_default:
        con.execute(f"SET default_collation = '{collation}'")
    con.execute(f"CREATE TABLE t (k VARCHAR {f'COLLATE {collation}' * (not by_default)}, x DOUBLE)")
    texts = ["e", "E", "é", "É", "e\u0301", "f", None]
    con.executemany("INSERT INTO t VALUES (?, ?)", [(k, 2**i) for i, k in enumerate(texts)])
    con.execute("CREATE VIEW v AS FROM t")
    fit = mvn.fit(con.view("v"), group_by="k")
    expected = con.sql("SELECT sum(x) s FROM v GROUP BY k ORDER BY s").fetchnumpy()["s"]
    close(sorted(fit.n * fit.mean[:, 0]), expected)


def test_an_expression_may_not_split_what_a_collation_equates(con):
    relation = con.sql("SELECT unnest(['a', 'A', 'b']) COLLATE NOCASE k, 1.0 x")
    with pytest.raises(mvn.InputError, match="equates 'A', 'a'"):
        mvn.fit(relation, group_by=pl.col("k") == "a")
    assert mvn.fit(relation.limit(1), group_by=pl.col("k") == "a").n.tolist() == [1]
