"""`fit_robust` against a plain fit, scikit-learn, statsmodels and robustbase."""

import shutil
import subprocess
import warnings

import numpy as np
from sklearn.covariance import MinCovDet
from statsmodels.robust.covariance import CovDetMCD

import polars_mvn as mvn
from benchmarks.harness import apart, best, peak_memory, row, table, timed, wanted
from benchmarks.workloads import M, Workload

# A peer's loop is timed on this many groups, and scaled up to all.
TIMED_GROUPS = 20
COV_MCD = """
groups <- replicate({count}, matrix(rnorm({rows} * {p}), {rows}), simplify = FALSE)
invisible(robustbase::covMcd(groups[[1]]))
cat(system.time(for (x in groups) robustbase::covMcd(x))[["elapsed"]])
"""


def against_plain_fit(workload):
    path, keys = workload.path(), workload.keys or None
    plain = best(lambda: mvn.fit(path, group_by=keys))[0]
    ours = best(lambda: mvn.fit_robust(path, group_by=keys), budget=20)[0]
    row(workload.name, plain, ours, ours / plain)


def against_scikit_learn(rows, p):
    x = np.random.default_rng(0).normal(size=(rows, p))
    x[: rows // 10] += 5
    ours, found = best(lambda: mvn.fit_robust(x), budget=20)
    theirs, expected = best(lambda: MinCovDet(random_state=0).fit(x))
    np.testing.assert_allclose(found.mean, expected.location_, atol=3 / np.sqrt(rows))
    row(f"{rows:,} × {p}", ours, theirs, theirs / ours)


def cov_mcd_seconds(count, rows, p):
    """None without R and its robustbase."""
    if not shutil.which("Rscript"):
        return None
    script = COV_MCD.format(count=count, rows=rows, p=p)
    done = subprocess.run(["Rscript", "-e", script], capture_output=True, text=True, check=False)
    return None if done.returncode else float(done.stdout)


def against_loops(groups, rows, p):
    data = Workload(groups * rows, p, 1).frame().with_columns(g=np.arange(groups * rows) % groups)
    ours = best(lambda: mvn.fit_robust(data, group_by="g"), budget=20)[0]
    some = [part.to_numpy() for part in data.partition_by("g", include_key=False)[:TIMED_GROUPS]]
    with warnings.catch_warnings(action="ignore"):
        peers = {
            "scikit-learn": timed(lambda: [MinCovDet(random_state=0).fit(x) for x in some])[0],
            "statsmodels": timed(lambda: [CovDetMCD(x).fit((rows + p + 1) // 2) for x in some])[0],
            "robustbase": cov_mcd_seconds(len(some), rows, p),
        }
    for name, seconds in peers.items():
        if seconds is not None:
            loop = seconds * groups / len(some)
            row(f"{groups:,} groups of {rows:,} × {p}", name, ours, loop, loop / ours)


def peak(path, keys):
    with peak_memory() as highest:
        mvn.fit_robust(path, group_by=keys or None)
    return highest[0]


def main(m=M):
    table("From Parquet, seconds", "rows", "fit", "fit_robust", "ratio")
    for groups in (1, 10) * wanted("plain"):
        against_plain_fit(Workload(3 * m, 10, groups))

    table("One group in memory, seconds", "rows", "ours", "MinCovDet", "ratio")
    if wanted("scikit-learn"):
        against_scikit_learn(m // 10, 8)

    table("Many groups, seconds", "rows", "peer", "ours", "its loop", "ratio")
    for p in (3, 8) * wanted("groups"):
        against_loops(m // 1000, 1000, p)

    table("Peak memory from Parquet, MB", "rows", "fit_robust")
    for rows in (10 * m, 50 * m) * wanted("memory"):
        workload = Workload(rows, 8, 10)
        row(workload.name, apart(peak, workload.path(), workload.keys))
