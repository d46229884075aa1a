"""The share of true nulls that the tests of covariances and of normality reject at 5%.

Each cell is a percentage for the default, then in brackets for the classical χ².
"""

import numpy as np
import polars as pl

import polars_mvn as mvn
from benchmarks.harness import row, table, wanted
from polars_mvn.formulas.normality import TESTS, omnibus_terms
from polars_mvn.formulas.normality_calibration import OMNIBUS_MOMENTS

METHODS = ("auto", "chi2")
# Experiments are simulated a thousand at a time, and wide ones less often.
CHUNK, NARROW, WIDE = 1000, 10, 4


def chunks(p):
    return range(NARROW if p <= 10 else WIDE)


def wishart_fit(rng, sizes, p):
    """Experiments `e` with arms `g` of these sizes, drawn by Bartlett's decomposition."""
    n = np.tile(sizes, CHUNK)
    root = np.tril(rng.normal(size=(len(n), p, p)), -1)
    root[:, range(p), range(p)] = np.sqrt(rng.chisquare(n[:, None] - 1 - np.arange(p)))
    e, g = np.divmod(np.arange(len(n)), len(sizes))
    cov = root @ root.swapaxes(1, 2) / (n - 1)[:, None, None]
    return mvn.from_moments(n=n, mean=np.zeros((len(n), p)), cov=cov, groups={"e": e, "g": g})


def rejected(frame):
    return 100 * (frame["p_value"] < 0.05).mean()


def cells(runs):
    """From percentages (chunks, tests, methods)."""
    return [f"{default:.1f} ({classical:.1f})" for default, classical in np.mean(runs, axis=0)]


def box_m():
    table("Box's M", "rows in each group", "columns", "size")
    rng = np.random.default_rng(0)
    for sizes, p in [
        ([2, 2], 1),
        ([3, 3], 2),
        ([6] * 20, 4),
        ([50] * 3, 4),
        ([11, 1000], 10),
        ([12, 15, 40], 10),
        ([30] * 10, 10),
        ([500, 5000], 10),
        ([32, 32], 30),
        ([100, 300], 30),
    ]:
        fits = (wishart_fit(rng, sizes, p) for _ in chunks(p))
        runs = [[[rejected(fit.box_m(method=m, within="e")) for m in METHODS]] for fit in fits]
        label = f"{len(sizes)} × {sizes[0]}" if len(set(sizes)) == 1 else str(sizes)[1:-1]
        row(label, p, *cells(runs))


def structures():
    names = "spherical", "diagonal", "compound", "two blocks", "given", "`mauchly`"
    table("`test_cov` and `mauchly`", "rows", "columns", *names)
    rng = np.random.default_rng(1)
    for n, p in [(4, 3), (20, 3), (11, 10), (20, 10), (200, 10), (31, 30), (40, 30), (100, 30)]:
        runs, structures = [], [*names[:3], [p // 2, p - p // 2], np.eye(p)]
        for _ in chunks(p):
            fit = wishart_fit(rng, [n], p)
            run = [[rejected(fit.test_cov(s, method=m)) for m in METHODS] for s in structures]
            runs.append([*run, [rejected(fit.mauchly(method=m)) for m in METHODS]])
        row(n, p, *cells(runs))


def normality():
    table("`normality`", "rows", "columns", *(f"`{test}`" for test in TESTS))
    rng = np.random.default_rng(2)
    for n, p in [(10, 2), (20, 1), (50, 4), (500, 4), (12, 10), (50, 10), (32, 30), (100, 30)]:
        runs = []
        for _ in chunks(p):
            data = pl.DataFrame({"x": rng.normal(size=(CHUNK * n, p))})
            data = data.with_columns(e=pl.row_index() // n)
            found = [data.mvn.normality("x", group_by="e", method=m) for m in METHODS]
            runs.append([[rejected(f.filter(test=test)) for f in found] for test in TESTS])
        row(n, p, *cells(runs))


def omnibus_moments():
    """The simulation behind `OMNIBUS_MOMENTS`."""
    table("One column's term in Doornik and Hansen's statistic", "rows", "mean", "variance")
    rng = np.random.default_rng(0)
    for n, _, _ in OMNIBUS_MOMENTS[:0:-1]:
        terms = []
        for _ in range(min(200, 75_000 // n)):
            x = rng.standard_normal((2000, n), np.float32)
            x -= x.mean(axis=1, keepdims=True)
            squares = x * x
            variance = squares.mean(axis=1).astype(float)
            third, fourth = (np.einsum("ij,ij->i", squares, y) / n for y in (x, squares))
            terms.append(omnibus_terms(third / variance**1.5, fourth / variance**2, float(n)))
        row(n, f"{np.mean(terms):.3f}", f"{np.var(terms):.2f}")


def main():
    for part in (box_m, structures, normality, omnibus_moments):
        if wanted(part.__name__):
            part()
