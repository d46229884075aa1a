"""`mvn.expr.cov` inside `group_by().agg`, against `pl.cov` for every pair."""

import numpy as np
import polars as pl

import polars_mvn as mvn
from benchmarks.contenders import pairs
from benchmarks.harness import best, row, table, wanted
from benchmarks.workloads import M, Workload


def main():
    table("Covariances in a group_by, seconds", "rows", "mvn.expr.cov", "pl.cov", "ratio")
    for shape in [(2 * M, p, groups) for p in (8, 16) for groups in (10, 100_000)]:
        if not wanted((workload := Workload(*shape, stored="in memory")).name):
            continue
        groups = workload.frame().lazy().group_by("g")
        covs = [pl.cov(a, b).alias(f"{a} {b}") for a, b in pairs(workload)]
        queries = groups.agg(mvn.expr.cov(workload.columns)), groups.agg(covs)
        queries[0].collect()
        (ours, found), (peer, expected) = (
            min(
                (best(lambda: query.collect(engine=e), 4, 1) for e in ("streaming", "in-memory")),
                key=lambda run: run[0],
            )
            for query in queries
        )
        total = np.nansum(found["cov"].to_numpy()[:, 0, 1])
        np.testing.assert_allclose(total, expected["x0 x1"].sum(), 1e-9)
        row(workload.name, ours, peer, peer / ours)
