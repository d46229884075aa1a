"""The two routes through DuckDB beside hand-written SQL: time, and accuracy far from zero."""

import duckdb
import numpy as np
import polars as pl

import polars_mvn as mvn
from benchmarks.contenders import connected, covar_samp
from benchmarks.harness import best, row, table, wanted
from benchmarks.workloads import M, Workload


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
