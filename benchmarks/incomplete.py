"""`fit_em` and `normality` against a plain fit, and EM against R."""

import shutil
import subprocess
import warnings

import numpy as np
import polars as pl

import polars_mvn as mvn
from benchmarks.harness import FOLDER, best, row, table, wanted
from benchmarks.workloads import M, Workload

R_ROWS = 200_000
LAVAAN = """
x <- read.csv(commandArgs(TRUE)[1]); suppressMessages(library(lavaan))
cat(system.time(lavCor(x, missing = "ml", output = "cov"))[["elapsed"]])
"""


def em():
    whole, rng = Workload(10 * M, 10, 1).frame(), np.random.default_rng(0)
    data = whole.select(
        pl.when(pl.Series(rng.random(len(whole)) > 0.1)).then(name) for name in whole.columns
    ).rechunk()
    FOLDER.mkdir(exist_ok=True)
    data.write_parquet(path := FOLDER / "incomplete.parquet")
    table(
        "10M × 10 with 10% of values missing, seconds", "source", "fit", "fit_em", "ratio", "impute"
    )
    for name, source, lazy in [
        ("zstd Parquet", path, pl.scan_parquet(path)),
        ("in memory", data, data.lazy()),
    ]:
        plain, (seconds, found) = best(lambda: mvn.fit(source))[0], best(lambda: mvn.fit_em(source))
        row(
            name,
            plain,
            seconds,
            seconds / plain,
            best(lambda: lazy.select(found.impute()).collect(), 2)[0],
        )
    if not shutil.which("Rscript"):
        print("\nR with lavaan is not installed, so it was not timed.")
        return
    data.head(R_ROWS).write_csv(path := FOLDER / "incomplete.csv")
    peer = (
        float(
            subprocess.run(["Rscript", "-e", LAVAAN, path], check=True, capture_output=True).stdout
        )
        / R_ROWS
    )
    table("Microseconds a row, in memory", "fit_em, 10M rows", f"lavaan, {R_ROWS:,} rows", "ratio")
    row(seconds / 10, peer * M, peer * M / (seconds / 10))


def normality():
    table("50M × 8 in 10 groups, seconds", "source", "fit", "normality", "ratio")
    path = Workload(50 * M, 8, 10).path()
    for name, source in [("zstd Parquet", path), ("in memory", pl.read_parquet(path))]:
        plain, tests = (
            best(lambda: entry(source, group_by="g"), 3)[0] for entry in (mvn.fit, mvn.normality)
        )
        row(name, plain, tests, tests / plain)


def main():
    warnings.simplefilter("ignore", mvn.DroppedRowsWarning)
    for part in (em, normality):
        if wanted(part.__name__):
            part()
