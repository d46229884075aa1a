import duckdb
import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import SIZE, A, B, R, assert_same_fit, close, experiments, frame, grouped, sample

STATS = f"mvn_stats('birds', {SIZE}, group_by := ['species'])"


@pytest.fixture
def con(penguins):
    with duckdb.connect() as con:
        con.from_arrow(penguins.to_arrow()).create("birds")
        mvn.sql.register(con)
        yield con


def column(con, query):
    return [value for (value,) in con.sql(query).fetchall()]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


@pytest.mark.parametrize("keys", [[], ["species"], ["sex", "year"]])
def test_the_macro_is_plain_sql_and_gives_the_fit(penguins, keys):
    with duckdb.connect() as plain:
        plain.register("birds", penguins)
        plain.execute(mvn.sql.macro())
        found = mvn.from_stats(plain.sql(f"FROM mvn_stats('birds', {SIZE}, group_by := {keys})"))
    assert_same_fit(found, mvn.fit(penguins, SIZE, group_by=keys))


def test_the_macro_treats_awkward_groups_as_fit_does(con):
    n = np.nan
    tenth = np.column_stack([np.full(7000, 0.1), np.arange(7000)])
    data = grouped(
        a=[*B, [n, 100]], constant=tenth, empty=[[n, 1]], infinite=[*B, [np.inf, 1]], one=B[:1]
    )
    con.register("data", data)
    found, expected = (
        mvn.from_stats(con.sql("FROM mvn_stats('data', ['x', 'y'], group_by := ['g'])")),
        data.mvn.fit(group_by="g"),
    )
    assert repr(found) == repr(expected)
    close(found.scatter[0], A)
    summed = (
        sample(0, [999], 2)
        .select(pl.col("x", "y") + 1000)
        .with_columns(z=pl.col("x") + pl.col("y"))
    )
    for rows in (
        summed.cast(pl.Float32),
        summed.select(pl.col("x", "y") + 1e9).with_columns(z=pl.col("x") + pl.col("y")),
    ):
        con.register("data", rows)
        assert (
            mvn.from_stats(con.sql("FROM mvn_stats('data', ['x', 'y', 'z'])")).status == "singular"
        )


def test_functions_match_r_on_the_macro_and_on_a_saved_fit(con, species, tmp_path):
    species.save(tmp_path / "fit.parquet")
    for source in (STATS, f"read_parquet('{tmp_path / 'fit.parquet'}')"):
        con.execute(f"CREATE OR REPLACE TABLE s AS FROM {source} ORDER BY species")
        close(column(con, "SELECT mvn_cov(s) FROM s"), R["cov"])
        close(column(con, "SELECT mvn_corr(s) FROM s"), R["corr"])
        close(column(con, "SELECT mvn_log_likelihood(s) FROM s"), R["max_log_likelihood"])
        close(
            column(
                con,
                "SELECT mvn_log_likelihood(s, [44, 17, 200, 4200], "
                f"{R['pooled_cov']}::DOUBLE[][]) FROM s",
            ),
            R["log_likelihood"],
        )
        close(
            column(con, "SELECT mvn_hotelling_one_sample(s, [44, 17.0, 200, 4200]).t2 FROM s"),
            np.array(R["one_sample"])[:, 0],
        )
        pairs = "FROM s a JOIN s b ON a.species < b.species ORDER BY a.species, b.species"
        close(
            column(con, f"SELECT mvn_hotelling_two_sample(a, b, 'pooled').f {pairs}"),
            np.array(R["two_sample"])[:, 1],
        )
        close(
            column(con, f"SELECT mvn_hotelling_two_sample(a, b, 'separate').log_p_value {pairs}"),
            np.array(R["separate"])[:, 3],
        )


def test_two_sample_in_sql_chooses_its_test_as_python_does(con):
    fit = experiments(0, 50, [15, 60], 3, [1.1, 1]).mvn.fit(group_by=["e", "g"])
    con.register("arms", fit.stats())
    found = con.sql(
        """SELECT unnest(mvn_hotelling_two_sample(a, b))
        FROM arms a JOIN arms b ON a.e = b.e AND a.g < b.g ORDER BY a.e"""
    ).pl()
    expected = fit.hotelling_two_sample(0, 1, within="e")
    assert set(found["method"]) == {"pooled", "separate"}
    assert found["method"].equals(expected["method"])
    close(found["p_value"], expected["p_value"])


def test_functions_give_status_and_null_across_many_vectors(con):
    con.execute(
        "CREATE TABLE t AS SELECT (range // 3) AS g, CASE WHEN g % 2 = 0 THEN range END AS x "
        "FROM range(15000)"
    )
    rows = con.sql(
        """SELECT mvn_hotelling_one_sample(s, [3 * g]).status, mvn_cov(s),
        mvn_cov(CASE WHEN g > 2 THEN s END) IS NULL
        FROM mvn_stats('t', ['x'], group_by := ['g']) s ORDER BY g"""
    ).fetchall()
    assert rows == [
        ("too_few_rows", None, True) if g % 2 else ("ok", [[1.0]], g <= 2) for g in range(5000)
    ]
    assert column(
        con, "SELECT mvn_cov(s) FROM mvn_stats('t', ['x'], group_by := ['g']) s WHERE g = 1"
    ) == [None]
    with pytest.raises(duckdb.Error, match="'mu' must hold 4 numbers"):
        column(con, f"SELECT mvn_hotelling_one_sample(s, [0]) FROM {STATS} s")


@pytest.mark.parametrize(
    "name",
    [
        'a"b',
        "it's",
        "two words",
        "a.b",
        "select",
        "x; DROP TABLE birds; --",
        "名前",
        "*",
        "^a$",
        "n",
        "Mean",
        "ok",
        "x1",
        "t",
        "pooled_n",
    ],
)
def test_names_stay_names(con, name):
    plain = sample(0, [20, 30], 2)
    expected = plain.mvn.fit(group_by="g")
    con.execute(f"CREATE SCHEMA {quoted(name + '_')}")
    con.register("plain", plain)
    for listed, columns, key in [
        (f"x AS {quoted(name)}, y, g", [name, "y"], "g"),
        (f"x, y, g AS {quoted(name)}", ["x", "y"], name),
    ]:
        table = f"{quoted(name + '_')}.{quoted(name)}"
        con.execute(f"CREATE OR REPLACE TABLE {table} AS SELECT {listed} FROM plain")
        fit = mvn.fit(con.sql(f"FROM {table}"), columns, group_by=key)
        close(fit.scatter, expected.scatter)
        call = "mvn_stats($1, $2, group_by := $3, schema := $4)"
        assert_same_fit(
            mvn.from_stats(con.sql(f"FROM {call}", params=[name, columns, [key], name + "_"])),
            fit,
        )
        close(sum(column(con, f"SELECT {mvn.sql.mahalanobis_squared(fit)} FROM {table}")), 2 * 48)
    assert column(con, "SELECT count(*) FROM birds") == [344]


def test_registering_twice_or_read_only_stores_nothing(tmp_path):
    duckdb.connect(tmp_path / "a.db").execute(
        "CREATE TABLE t AS SELECT range AS x FROM range(3)"
    ).close()
    with duckdb.connect(tmp_path / "a.db", read_only=True) as con:
        for connection in (con, con, con.cursor()):
            mvn.sql.register(connection)
            assert column(connection, "SELECT mvn_cov(s) FROM mvn_stats('t', ['x']) s") == [[[1.0]]]


def test_a_relation_keeps_its_types(engine, con):
    relation = con.sql(
        """SELECT (['b', 'a'])[range % 2 + 1]::ENUM('b', 'z', 'a') AS e,
        (range / 4)::DECIMAL(9, 2) AS d,
        range::UHUGEINT + (1::UHUGEINT << 127) AS huge, range::HUGEINT + (1::HUGEINT << 70) AS big,
        [range, -range]::DOUBLE[2] AS v, INTERVAL 1 DAY AS gap, uuid() AS id FROM range(10)"""
    )
    fit = mvn.fit(relation, group_by="e")
    assert fit.groups["e"].to_list() == ["b", "a"]
    assert fit.columns == ("d", "huge", "big", "v[0]", "v[1]")
    close(np.diag(fit.cov()[0]), [10 / 16, 10, 10, 10, 10])
    close(fit.mean[0, 1], 2.0**127)


def test_the_connection_outlives_errors(con, batch_rows):
    batch_rows(1000)
    with pytest.raises(mvn.InputError) as kept:
        mvn.fit(con.sql("SELECT nullif(range, 5000) AS x FROM range(100000000)"), missing="raise")
    assert column(con, "SELECT 1") == [1]
    with pytest.raises(mvn.ReadError, match="boom"):
        mvn.fit(
            con.sql(
                "SELECT CASE WHEN range = 900000 THEN error('boom') ELSE range END AS x FROM "
                "range(1000000)"
            )
        )
    assert kept.traceback
    assert column(con, "SELECT 2") == [2]


def test_every_result_frame_is_queryable(con, penguins, species):
    em = mvn.fit_em(penguins.with_columns(pl.col(SIZE[0]).shift(3)), SIZE, group_by="species")
    reserved = set(
        column(
            con, "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category = 'reserved'"
        )
    )
    for result in [
        species.stats(),
        species.mle(),
        species.to_frame("cov", long=True),
        species.hotelling_pairwise(),
        species.mean_intervals(),
        species.differences("Adelie"),
        species.manova(),
        species.repeated_measures(),
        species.box_m(),
        species.mauchly(),
        species.pca(),
        species.discriminants(),
        species.divergence("Adelie"),
        species.control_limit(0.01, rows="new"),
        mvn.normality(penguins, SIZE),
        em.mle(),
        em.patterns(),
        em.little_mcar(),
    ]:
        assert not reserved & set(result.columns)
        assert (
            con.sql(f"SELECT {', '.join(result.columns)} FROM result").pl().rows() == result.rows()
        )


@pytest.mark.parametrize(
    "options", [{}, {"to": ("Gentoo", "male", 2008)}, {"covariance": "separate", "shrinkage": 0.1}]
)
def test_the_distance_in_sql_equals_the_expression(con, penguins, options):
    fit = mvn.fit(penguins, SIZE, group_by=["species", "sex", "year"])
    found = np.array(
        column(con, f"SELECT {mvn.sql.mahalanobis_squared(fit, **options)} FROM birds"), float
    )
    np.testing.assert_allclose(
        found, penguins.select(fit.mahalanobis_squared(**options)).to_series(), 1e-9
    )


def test_the_distance_in_sql_for_embeddings_and_quoted_keys(con):
    x = np.random.default_rng(0).normal(size=(400, 40))
    data = pl.DataFrame({"e": x, "g": ["it's", '"; --'] * 200})
    con.register("data", data)
    close(
        sum(
            column(
                con, f"SELECT {mvn.sql.mahalanobis_squared(data.mvn.fit(group_by='g'))} FROM data"
            )
        ),
        40 * 398,
    )
    with pytest.raises(mvn.TooLargeError, match="limit"):
        mvn.sql.mahalanobis_squared(frame(np.tile(x, 10)).mvn.fit(), shrinkage=0.5)


def test_an_unmatched_row_of_an_outer_join_gives_null(con):
    wanted = "(VALUES ('Adelie'), ('Emperor')) v(species)"
    query = f"SELECT mvn_cov(s) IS NULL FROM {wanted} LEFT JOIN {STATS} s USING (species)"
    assert column(con, query + " ORDER BY species") == [False, True]
