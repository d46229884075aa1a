"""`distributed.fit` against Dask's own `groupby.cov`, on one cluster."""

import dask.dataframe as dd
import numpy as np
from distributed import Client, LocalCluster

import polars_mvn as mvn
from benchmarks.harness import best, row, table
from benchmarks.workloads import M, Workload


def compare(workload):
    frame = dd.read_parquet(path := workload.path(), split_row_groups=2)
    # Left to choose `split_out` for many partitions, Dask fails.
    peer, expected = best(lambda: frame.groupby("g").cov(split_out=1).compute(), 2, 6)
    seconds = []
    for source in (path, frame):
        took, fit = best(lambda: mvn.distributed.fit(source, group_by="g", progress=False), 4, 5)
        np.testing.assert_allclose(fit.cov().sum(), expected.to_numpy().sum(), 1e-8)
        seconds.append(took)
    row(workload.name, peer, *seconds, *(peer / took for took in seconds))


def main():
    table(
        "Two workers of one thread, seconds",
        "workload",
        "groupby.cov",
        "paths",
        "Dask dataframe",
        "ratio, paths",
        "ratio, dataframe",
    )
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**options) as cluster, Client(cluster):
        # `groupby.cov` loses its workers at 20M rows, and raises at 16 columns.
        compare(Workload(2 * M, 8, 100))
