"""Each way to get covariances by group. A contender prepares, untimed, and returns the work.

The work gives a function for the checksum that answers are compared by: the sum over the groups
of the first two columns' covariance.
"""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import polars as pl

import polars_mvn as mvn


def loaded(workload):
    data = pl.read_parquet(workload.path()).rechunk()
    if workload.stored == "many chunks":
        return pl.concat(
            [part[np.arange(len(part))] for part in data.iter_slices(5000)], rechunk=False
        )
    return data


def lazy(workload):
    if workload.in_memory:
        return loaded(workload).lazy()
    return (pl.scan_ipc if workload.stored == "Arrow IPC" else pl.scan_parquet)(workload.path())


def connected(workload):
    """A connection with the rows as `t`; in DuckDB's own storage if they are in memory."""
    import duckdb

    con, path = duckdb.connect(), workload.path()
    con.execute("SET preserve_insertion_order = false; SET enable_progress_bar = false")
    if workload.stored == "Arrow IPC":
        import pyarrow.dataset as ds

        con.register("t", ds.dataset(path, format="ipc"))
    else:
        relation = con.read_parquet(str(path / "*" if path.is_dir() else path))
        (relation.create if workload.in_memory else relation.create_view)("t")
    return con


def _fit(workload, source):
    fit = mvn.fit(source, workload.columns, group_by=workload.keys, progress=False)
    return lambda: np.nansum(fit.cov()[..., 0, 1])


def ours(workload):
    if workload.stored == "DuckDB table":
        return partial(_fit, workload, connected(workload).table("t"))
    return partial(_fit, workload, loaded(workload) if workload.in_memory else workload.path())


def ours_lazy(workload):
    return partial(_fit, workload, lazy(workload))


def read_polars(workload):
    query = lazy(workload)
    return lambda: deque(query.collect_batches(maintain_order=False), 0)


def read_arrow(workload):
    import pyarrow.parquet as pq

    if workload.stored == "DuckDB table":
        relation = connected(workload).table("t")
        return lambda: deque(relation.to_arrow_reader(1 << 18), 0)

    def read(path, metadata=None, groups=None):
        file = pq.ParquetFile(
            path, metadata=metadata, read_dictionary=workload.keys, pre_buffer=False
        )
        deque(file.iter_batches(1 << 18, groups, use_threads=False), 0)

    def work():
        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            if path.is_dir():
                return deque(pool.map(read, path.iterdir()), 0)
            metadata = pq.read_metadata(path)
            groups = np.array_split(
                range(metadata.num_row_groups), min(16, metadata.num_row_groups)
            )
            return deque(pool.map(partial(read, path, metadata), [g.tolist() for g in groups]), 0)

    path = workload.path()
    return work


def pairs(workload):
    return list(combinations_with_replacement(workload.columns, 2))


def has_missing(workload):
    return workload.values in ("5% null", "flights")


def polars(workload, engine="streaming"):
    query = lazy(workload).drop_nulls() if has_missing(workload) else lazy(workload)
    covs = [(pl.var(a) if a == b else pl.cov(a, b)).alias(f"{a} {b}") for a, b in pairs(workload)]
    fields = [pl.len(), pl.col(workload.columns).mean(), *covs]
    query = query.group_by(workload.keys).agg(fields) if workload.keys else query.select(fields)
    return lambda: query.collect(engine=engine)["x0 x1"].fill_nan(None).sum


def means(workload):
    """Less than the job: the counts and means alone."""
    query = lazy(workload).drop_nulls() if has_missing(workload) else lazy(workload)
    fields = [pl.len(), pl.col(workload.columns).mean()]
    query = query.group_by(workload.keys).agg(fields) if workload.keys else query.select(fields)
    return partial(query.collect, engine="streaming")


def covar_samp(workload):
    """Hand-written SQL for the counts, means and covariances."""
    covs = [f'covar_samp({a}, {b}) AS "{a} {b}"' for a, b in pairs(workload)]
    fields = [*workload.keys, "count(*)", *(f"avg({x})" for x in workload.columns), *covs]
    complete = (
        " AND ".join(f"{x} IS NOT NULL" for x in workload.columns)
        if has_missing(workload)
        else "true"
    )
    return f"SELECT {', '.join(fields)} FROM t WHERE {complete} GROUP BY ALL"


def duckdb(workload):
    con = connected(workload)

    def work():
        result = con.sql(covar_samp(workload)).to_arrow_table()
        return lambda: pl.Series(result["x0 x1"]).sum()

    return work


def pandas(workload):
    import pandas as pd

    read = partial(
        pd.read_feather if workload.stored == "Arrow IPC" else pd.read_parquet, workload.path()
    )
    held = read() if workload.in_memory else None

    def work():
        data = read() if held is None else held
        data = data.dropna() if has_missing(workload) else data
        covs = (
            data.groupby(workload.keys, observed=True, sort=False) if workload.keys else data
        ).cov()
        return lambda: np.nansum(covs.to_numpy()[:: workload.p, 1])

    return work


def numpy(workload):
    query = lazy(workload).drop_nulls() if has_missing(workload) else lazy(workload)
    if workload.stored == "DuckDB table":
        relation = connected(workload).table("t")

    def work():
        data = relation.pl() if workload.stored == "DuckDB table" else query.collect()
        parts = (
            data.partition_by(workload.keys, include_key=False, maintain_order=False)
            if workload.keys
            else [data]
        )
        arrays = (
            part["e"].to_numpy() if "e" in part else part.to_numpy()
            for part in parts
            if len(part) > 1
        )
        covs = [np.cov(x, rowvar=False) for x in arrays]
        return lambda: sum(cov[0, 1] for cov in covs)

    return work


def polars_in_memory(workload):
    return polars(workload, "in-memory")
