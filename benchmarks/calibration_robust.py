"""The table behind `fit_robust`'s finite-sample correction, and how well the fit is calibrated."""

import numpy as np
import polars as pl
from scipy import special

import polars_mvn as mvn
from benchmarks.harness import row, table, wanted
from polars_mvn.core.linalg import factorise
from polars_mvn.formulas import mcd
from polars_mvn.formulas.concentration import squared_distances, subset_moments
from polars_mvn.formulas.mcd_correction import TABLE, decay, simulated_sizes

ROWS, STACK = 60_000, 100


def factor(n, p, rows):
    """What the uncorrected cutoff must be multiplied by, for 2.5% of normal rows to pass it."""
    rng, h = np.random.default_rng([n, p]), int(mcd.subset_size(n, p))
    count, found = max(min(1500, int(rows / n / max(1, p / 12) ** 1.5)), 4), []
    for start in range(0, count, STACK):
        x = rng.normal(size=(min(STACK, count - start), p, n))
        x -= np.median(x, axis=2, keepdims=True)
        _, deviations, scatter = subset_moments(x, mcd.best_subset(x, h, 0))
        found.append(squared_distances(factorise(scatter / (h - 1)).whitener, deviations))
    cutoff = mcd.consistency_factor(h / n, p) * special.chdtri(p, 1 - mcd.COVERAGE)
    return np.quantile(np.concatenate(found), mcd.COVERAGE) / cutoff


def normal(n, p, rows, seed):
    groups = max(rows // n, 1)
    values = np.random.default_rng([seed, n, p]).normal(size=(groups * n, p))
    return pl.DataFrame(values).with_columns(g=np.arange(groups * n) // n)


def clean(n, p, rows):
    data, new = normal(n, p, rows, 1), normal(n, p, rows, 2)
    fit = mvn.fit_robust(data, group_by="g")

    def alarms(scored, alpha, kind):
        limited = scored.join(fit.control_limit(alpha, rows=kind).select("g", "upper"), "g")
        return limited.select((fit.mahalanobis_squared() > pl.col("upper")).mean()).item()

    shares = [
        fit.n_outliers.sum() / fit.n.sum(),
        *(alarms(data, alpha, "fitted") for alpha in (0.025, 0.0027)),
        *(alarms(new, alpha, "new") for alpha in (0.025, 0.0027)),
    ]
    variance = np.diagonal(fit.cov(), axis1=1, axis2=2).mean()
    row(n, p, *(f"{share:.2%}" for share in shares), variance)


def least_shift(p, share, n=2000, tries=5):
    """The least distance of a shifted cluster, among those tried, at which every fit ignores it."""
    rng = np.random.default_rng(p)
    for shift in (6, 8, 12, 16, 24, 32, 48, 64, 96, 128):
        x = rng.normal(size=(tries, n, p))
        x[:, : int(share * n)] += shift / np.sqrt(p)
        data = pl.DataFrame(x.reshape(-1, p)).with_columns(g=np.arange(tries * n) // n)
        pull = mvn.fit_robust(data, group_by="g").mean.sum(axis=1) / np.sqrt(p)
        if (pull < 0.2).all():
            return shift
    return "none"


def main(rows=ROWS):
    table("The finite-sample correction", "p", "row of mcd_correction.TABLE")
    for p in list(TABLE) * wanted("table"):
        sizes = simulated_sizes(p)
        levels = np.log([factor(n, p, rows) for n in sizes]) / decay(sizes, p)
        row(p, tuple(levels.round(2).tolist()))

    table(
        "Shares of normal rows that are flagged, and the average variance",
        *("n", "p", "n_outliers", "fitted, 2.5%", "fitted, 0.27%", "new, 2.5%", "new, 0.27%"),
        "variance",
    )
    sizes = [(15, 2), (30, 5), (50, 3), (100, 10), (300, 5), (1000, 8)]
    for n, p in sizes * wanted("clean"):
        clean(n, p, rows)

    table("The least shift that is withstood, in standard deviations", "p", "10%", "25%", "40%")
    for p in (2, 5, 10, 20, 40) * wanted("shift"):
        row(p, *(least_shift(p, share) for share in (0.1, 0.25, 0.4)))
