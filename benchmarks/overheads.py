"""Small fits, start-up, and how time grows with rows, groups and threads."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import polars_mvn as mvn
from benchmarks import contenders
from benchmarks.fit import measure
from benchmarks.harness import FOLDER, ROOT, apart, best, row, table, timed, wanted
from benchmarks.workloads import M, Workload

MAIN, MIDDLING = Workload(10 * M, 10, 100), Workload(100_000, 5, 12, stored="in memory")
PROGRAMS = {
    "mvn.fit(path)": """
import polars_mvn as mvn
mvn.fit(path, group_by="g", progress=False).cov()""",
    "scan_parquet(path).mvn.fit": """
import polars as pl, polars_mvn
pl.scan_parquet(path).mvn.fit(group_by="g", progress=False).cov()""",
    "Polars": """
import polars as pl
covs = [pl.cov(f"x{i}", f"x{j}").alias(f"{i} {j}") for i in range(10) for j in range(i + 1)]
query = pl.scan_parquet(path).group_by("g").agg(pl.len(), pl.all().mean(), *covs)
query.collect(engine="streaming")""",
    "DuckDB": f"""
import duckdb
duckdb.read_parquet(path).create_view("t")
duckdb.sql({contenders.covar_samp(MAIN)!r}).fetchall()""",
    "pandas": """
import pandas as pd
pd.read_parquet(path).groupby("g").cov()""",
    "NumPy": """
import polars as pl, numpy as np
[np.cov(x.to_numpy().T) for x in pl.read_parquet(path).partition_by("g", include_key=False)]""",
}
# Pausing the process for each sample would make its threads queue for the GIL.
SAMPLING = "--nonblocking --duration 20 --rate 100 --format raw"
IMPORT = """
import polars, numpy, time
start = time.perf_counter()
import polars_mvn
print(time.perf_counter() - start)"""
FOREVER = """
import polars_mvn as mvn
while True:
    mvn.fit(path, group_by="g", progress=False)
    print(flush=True)"""


def python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command,
        check=True,
        stdout=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        env=os.environ | environment,
    ).stdout


def small(key):
    data = Workload(1000, 4, 3, key).frame()
    seconds = best(lambda: data.mvn.fit(group_by="g").hotelling_pairwise(), 50)[0]
    return seconds * 1000, "numba" in sys.modules


def start_up():
    table("Small inputs and imports", "measure", "ms")
    for key in ("integer", "text"):
        milliseconds, compiled = apart(small, key)
        row(
            f"1,000 × 4, {key} keys: fit and pairwise tests, {'with' if compiled else 'without'} "
            "Numba",
            milliseconds,
        )
    row(
        "import polars_mvn, after Polars and NumPy",
        min(float(python(IMPORT)) for _ in range(7)) * 1000,
    )
    row(f"{MIDDLING.name}: fit", apart(measure, contenders.ours, MIDDLING)[0] * 1000)
    table(f"A new process on {MAIN.name}", "program", "seconds")
    opening = f"path = {str(MAIN.path())!r}"
    for name, program in PROGRAMS.items():
        row(name, best(lambda: python(opening + program), 5, 9)[0])
    table("The first fit ever, seconds", "workload", "in all", "compiling: that less a second run")
    for workload in [MAIN]:
        program = f"path = {str(workload.path())!r}" + PROGRAMS["mvn.fit(path)"]
        with tempfile.TemporaryDirectory() as cache:
            first, second = (timed(lambda: python(program, NUMBA_CACHE_DIR=cache))[0] for _ in "12")
        row(workload.name, first, first - second)


def gil():
    """py-spy samples the process, once counting every running thread and once only the GIL's."""
    if not (spy := shutil.which("py-spy", path=Path(sys.executable).parent)):
        print("\npy-spy is not installed, so the GIL was not measured.")
        return
    table("Share of the threads' running time that holds the GIL", "workload", "%")
    for workload in (MAIN, Workload(5 * M, 32, 100, "text")):
        code = f"path = {str(workload.path())!r}" + FOREVER
        with subprocess.Popen(
            [sys.executable, "-c", code], stdout=subprocess.PIPE, cwd=ROOT
        ) as child:
            child.stdout.readline()
            samples = []
            for option in ([], ["--gil"]):
                out = FOLDER / "samples.txt"
                command = [
                    spy,
                    "record",
                    "-p",
                    str(child.pid),
                    "-o",
                    out,
                    *SAMPLING.split(),
                    *option,
                ]
                subprocess.run(command, check=True, capture_output=True)
                samples.append(
                    sum(int(line.rsplit(" ", 1)[1]) for line in out.read_text().splitlines())
                )
            child.kill()
        row(workload.name, 100 * samples[1] / samples[0])


def scaling():
    table("Threads", "workload", "one, s", "two, s", "ratio")
    for workload in (MAIN, Workload(5 * M, 32, 100), Workload(20 * M, 8, 100, stored="in memory")):
        one, two = (
            apart(measure, contenders.ours, workload, POLARS_MAX_THREADS=threads)[0]
            for threads in "12"
        )
        row(workload.name, one, two, one / two)
    table("Ten times as much, 8 columns in memory", "from", "to", "ratio of times")
    for sizes in [
        ((2 * M, 100), (20 * M, 100)),
        ((10 * M, 1000), (10 * M, 10_000)),
        ((10 * M, 100_000), (10 * M, M)),
        ((M, 100_000), (10 * M, M)),
    ]:
        workloads = [Workload(rows, 8, groups) for rows, groups in sizes]
        before, after = (
            best(lambda: mvn.fit(data, group_by="g"), 8)[0]
            for data in map(Workload.frame, workloads)
        )
        row(*(f"{w.rows:,} rows, {w.groups:,} groups" for w in workloads), after / before)


def main():
    for part in (start_up, scaling, gil):
        if wanted(part.__name__):
            part()
