"""The two routes through DuckDB beside hand-written SQL, and the SQL functions beside Python."""

import duckdb
import numpy as np
import polars as pl

import polars_mvn as mvn
from benchmarks.contenders import connected, covar_samp
from benchmarks.harness import best, row, table, wanted
from benchmarks.workloads import M, Workload

COLUMNS = ["x0", "x1", "x2", "x3"]


def routes(con, columns):
    return {
        "macro": lambda: mvn.from_stats(
            con.sql(f"FROM mvn_stats('t', {columns}, group_by := ['g'])")
        ),
        "relation": lambda: mvn.fit(con.table("t"), columns, group_by="g"),
    }


def speed(workload):
    mvn.sql.register(con := connected(workload))
    by_hand, expected = best(lambda: con.sql(covar_samp(workload)).to_arrow_table(), 4, 6)
    seconds = []
    for route in routes(con, workload.columns).values():
        took, fit = best(route, 4, 6)
        np.testing.assert_allclose(fit.cov()[:, 0, 1].sum(), np.sum(expected["x0 x1"]), 1e-9)
        seconds.append(took)
    row(workload.name, by_hand, *seconds, seconds[0] / by_hand, by_hand / seconds[1])


def accuracy(offset):
    mvn.sql.register(con := duckdb.connect())
    x = np.random.default_rng(0).normal(size=(M, 2)) + offset
    con.register("t", pl.DataFrame({"x": x[:, 0], "y": x[:, 1], "g": 0}))
    exact = np.cov((x - offset).T)
    fits = [route() for route in routes(con, ["x", "y"]).values()]
    row(f"{offset:g} ± 1", *(f"{np.abs(fit.cov()[0] - exact).max():.0e}" for fit in fits))


PAIRS = "FROM s a JOIN s b ON a.site = b.site AND a.arm = 1 AND b.arm = 0"
# Each function's query, the Python call, and the field on which they must agree.
FUNCTIONS = {
    "mvn_merge": (
        "SELECT unnest(mvn_merge(list(s))) FROM s GROUP BY site",
        lambda fit: fit.rollup("site").stats(),
        "n",
    ),
    "mvn_hotelling_one_sample": (
        "SELECT unnest(mvn_hotelling_one_sample(s, [0, 0, 0, 0])) FROM s",
        lambda fit: fit.hotelling_one_sample(0),
        "p_value",
    ),
    "mvn_hotelling_two_sample": (
        f"SELECT unnest(mvn_hotelling_two_sample(a, b)) {PAIRS}",
        lambda fit: fit.hotelling_two_sample(1, 0, within="site"),
        "p_value",
    ),
    "mvn_differences": (
        f"SELECT unnest(mvn_differences(a, b), recursive := true) {PAIRS}",
        lambda fit: fit.differences(0, within="site"),
        "p_adjusted",
    ),
    "mvn_regress": (
        "SELECT unnest(mvn_regress(s, 'x0'), recursive := true) FROM s",
        lambda fit: fit.regress("x0"),
        "p_value",
    ),
}


def functions(groups):
    mvn.sql.register(con := duckdb.connect())
    group = np.arange(20 * groups) % groups
    rows = pl.DataFrame(np.random.default_rng(0).normal(size=(len(group), 4)), COLUMNS)
    con.register("t", rows.with_columns(site=group // 2, arm=group % 2))
    con.execute(f"CREATE TABLE s AS FROM mvn_stats('t', {COLUMNS}, group_by := ['site', 'arm'])")
    fit = mvn.from_stats(con.table("s"))
    for name, (query, call, field) in FUNCTIONS.items():
        if wanted(name):
            in_sql, found = best(lambda query=query: con.sql(query).to_arrow_table())
            at_hand, expected = best(lambda call=call: call(fit))
            opened, _ = best(lambda call=call: call(mvn.from_stats(con.table("s"))))
            np.testing.assert_allclose(np.sort(found[field]), np.sort(expected[field]), 1e-9)
            row(f"`{name}`", in_sql, at_hand, opened, in_sql / at_hand, in_sql / opened)


def main():
    table(
        "Seconds",
        "table",
        "covar_samp",
        "macro",
        "relation",
        "macro ÷ covar_samp",
        "covar_samp ÷ relation",
    )
    for rows, p in [(20 * M, 4), (5 * M, 16), (500_000, 64)]:
        if wanted((workload := Workload(rows, p, 100, stored="DuckDB table")).name):
            speed(workload)
    table("Largest error in S, 1M rows", "data", "macro", "relation")
    for offset in (0, 1e6, 1e12):
        accuracy(offset)
    table(
        "Seconds for 100,000 groups × 4 columns",
        *("function", "SQL", "Python", "Python with `from_stats`"),
        *("SQL ÷ Python", "SQL ÷ Python with `from_stats`"),
    )
    functions(100_000)
