"""A mistake in SQL gives one plain line that names it."""

import duckdb
import pytest

import polars_mvn as mvn
from tests.support import close, sample

ROWS = sample(0, [20, 30], 2)
PAIR = "FROM s a, s b"


@pytest.fixture(scope="module", params=["fit_em", "fit_robust"])
def iterative(request):
    return getattr(mvn, request.param)(ROWS, ["x", "y"])


def refusal(db, query):
    with pytest.raises(duckdb.Error) as caught:
        db.sql(query).fetchall()
    message = str(caught.value)
    assert len(message) < 300
    assert not any(text in message for text in (".py", "_mvn_", "covar_pop", "raw1"))
    # DuckDB follows its own errors with the names that are near.
    assert "\n" not in message or message.startswith(
        ("Binder", "Catalog", "Invalid Input Error: mvn_stats")
    )
    return message.splitlines()[0]


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("FROM mvn_stats('nope', ['x'])", "Table with name nope does not exist"),
        ("FROM mvn_stats('visits', ['w'])", '"visits" does not have a column named "w"'),
        ("FROM mvn_stats('visits', 'x', 'h')", '"visits" does not have a column named "h"'),
        ("FROM mvn_stats('visits', 'x', schema := 'lake')", "lake"),
        ("FROM mvn_stats('visits', ['x', 'it''s'])", 'column "it\'s" is not numeric'),
        ("FROM mvn_stats('visits', ['day'])", '"day" is not numeric. It has the DATE'),
        ("FROM mvn_stats('visits', [])", "at least one column"),
        ("FROM mvn_stats('visits', ['x', 'x'])", "each named once"),
        ("FROM mvn_stats('visits', ['x', NULL])", "each named once"),
        ("FROM mvn_stats('visits', ['x'], 3)", "group_by must be a list"),
        ("FROM mvn_stats('visits', ['x'], missing := 'em')", "missing must be 'auto' or 'drop'"),
        ("SELECT mvn_cov(n) FROM s", "mvn_cov: Pass a whole row"),
        ("SELECT mvn_cov(visits) FROM visits", "got the columns 'x', 'y', 'g'"),
        ("SELECT mvn_cov(u) FROM (SELECT n, columns, mean FROM s) u", "'scatter' missing"),
        ("SELECT mvn_cov(u) FROM (SELECT * REPLACE (2 AS n) FROM s) u", "too high a rank"),
        ("SELECT mvn_merge(s) FROM s", "as in mvn_merge(list(s))"),
        ("SELECT mvn_merge(list(n)) FROM s", "mvn_merge: Pass a whole row"),
        ("SELECT mvn_regress(s, 'w') FROM s", "mvn_regress: y: there is no column 'w'"),
        ("SELECT mvn_regress(s, 'x', ['x']) FROM s", "'x' cannot be in both"),
        ("SELECT mvn_regress(s, 1) FROM s", "got 1"),
        ("SELECT mvn_regress(s, 'x', level := 95) FROM s", "level must lie"),
        (f"SELECT mvn_differences(a, b, 'welch') {PAIR}", "covariance must be one of"),
        (f"SELECT mvn_differences(a, b, covariates := 'w') {PAIR}", "no column 'w'"),
        (f"SELECT mvn_differences(a, b, ratios := ['x', 'y']) {PAIR}", "ratios must be"),
        ("SELECT mvn_differences(s, u) FROM s, mvn_stats('visits', 'x') u", "different columns"),
        ("SELECT mvn_hotelling_two_sample(u, s) FROM s, mvn_stats('visits', 'x') u", "different"),
        ("SELECT mvn_hotelling_one_sample(s, 'x') FROM s", "'mu' must hold 2 numbers"),
        ("SELECT mvn_log_likelihood(s, [0, 0], [[1, 2], [2, 1]]) FROM s", "no covariance matrix"),
        ("SELECT mvn_hotelling_one_sample(s, INTERVAL 1 DAY) FROM s", "'mu' cannot have the type"),
        ("SELECT mvn_regress(s, '^(a$') FROM s", "mvn_regress: y: cannot evaluate"),
        (f"SELECT mvn_differences(a, b, ratios := {{r: [['x'], ['y']]}}) {PAIR}", "ratios must be"),
        ("SELECT mvn_adjust(['a'])", "must be numbers"),
        ("SELECT mvn_adjust(0.5)", "as in mvn_adjust(list(p_value))"),
        ("SELECT mvn_adjust([5])", "between 0 and 1"),
    ],
)
def test_mistakes_are_named(db, query, said):
    db.register("plain", ROWS)
    db.register("s", ROWS.mvn.fit(group_by="g").stats())
    db.execute("""CREATE VIEW visits AS SELECT *, 'a' AS "it's", today() AS day FROM plain""")
    assert said in refusal(db, query)


@pytest.mark.parametrize(
    "call",
    [
        "mvn_merge([s])",
        "mvn_log_likelihood(s)",
        "mvn_hotelling_one_sample(s, [0, 0])",
        "mvn_hotelling_two_sample(s, s)",
        "mvn_differences(s, s)",
        "mvn_regress(s, 'x')",
    ],
)
def test_em_and_robust_estimates_have_covariances_and_no_tests(db, iterative, call):
    db.register("s", iterative.stats())
    close(db.sql("SELECT mvn_cov(s) FROM s").fetchall()[0][0], iterative.cov())
    assert "estimates, which cannot be tested or merged" in refusal(db, f"SELECT {call} FROM s")


@pytest.mark.parametrize("kind", ["pooled_only", "pairwise"])
def test_fits_without_a_scatter_in_each_row_are_refused(db, kind):
    pooled = mvn.fit(ROWS, group_by="g", pooled_only=True)
    fit = pooled if kind == "pooled_only" else mvn.fit_pairwise(ROWS, group_by="g")
    db.register("s", fit.stats())
    assert f"A {kind} fit" in refusal(db, "SELECT mvn_cov(s) FROM s WHERE g = 1")


def test_tables_are_found_in_other_schemas_and_databases():
    with duckdb.connect() as con:
        con.execute(mvn.sql.macro())
        con.execute("""
            ATTACH ':memory:' AS "a.b"; CREATE SCHEMA "a.b".s; CREATE SCHEMA s;
            CREATE TABLE t AS FROM range(1); CREATE TABLE s.t AS FROM range(2);
            CREATE TABLE "a.b".t AS FROM range(3); CREATE TABLE "a.b".s.t AS FROM range(4)
        """)
        places = [
            "",
            ", schema := 's'",
            ", database := 'a.b'",
            ", database := 'a.b', schema := 's'",
        ]
        found = [con.sql(f"SELECT n FROM mvn_stats('t', 'range'{x})").fetchall()[0] for x in places]
    assert found == [(1,), (2,), (3,), (4,)]
