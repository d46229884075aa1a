"""Keep a fit up to date while a lake gains a month, has one corrected, and drops its oldest."""

import tempfile
from pathlib import Path

import polars as pl

import polars_mvn as mvn

flights = pl.read_parquet("data/flights.parquet")

with tempfile.TemporaryDirectory() as folder:
    lake, cache = Path(folder, "flights"), Path(folder, "summaries")

    def deliver(month, rows):
        rows.filter(month=month).write_parquet(lake / f"{month:02}.parquet", mkdir=True)

    def report(event):
        fit = mvn.fit(lake, ["dep_delay", "arr_delay"], group_by="origin", cache=cache)
        overall = fit.rollup()
        print(f"{event:<32} {overall.n:>7,} flights, {overall.mean[1]:5.2f} minutes late")
        return fit

    for month in range(1, 12):
        deliver(month, flights)
    report("January to November")

    # By mistake, December's delays are in seconds.
    deliver(12, flights.with_columns(pl.col("dep_delay", "arr_delay").cast(pl.Float64) * 60))
    report("December arrives")

    # Merging saved fits would count December twice. The cache replaces its summary.
    deliver(12, flights)
    report("December is corrected")

    (lake / "01.parquet").unlink()
    print(report("January expires").corr()[:, 0, 1].round(3))
