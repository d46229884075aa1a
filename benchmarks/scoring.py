"""Row expressions against SciPy and scikit-learn, and the control charts."""

from functools import partial

import numpy as np
import polars as pl
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.mixture import GaussianMixture

import polars_mvn as mvn
from benchmarks.harness import best, figure, row, table, wanted
from benchmarks.workloads import M, Workload
from polars_mvn.formulas.mewma import known_limit


def log_density(workload):
    data = workload.frame()
    x = np.ascontiguousarray(data["e"].to_numpy() if "e" in data else data.to_numpy(), float)
    fit = mvn.fit(data)
    law, mixture = (
        stats.multivariate_normal(fit.mean, fit.cov(ddof=0)),
        GaussianMixture(reg_covar=0).fit(x[:5000]),
    )
    seconds, found = best(lambda: data.select(fit.log_density(ddof=0)))
    (scipy, expected), (scikit, _) = (
        best(lambda: law.logpdf(x), 3),
        best(lambda: mixture.score_samples(x), 3),
    )
    np.testing.assert_allclose(found.to_series(), expected, 1e-9)
    row(workload.name, seconds, scipy, scikit, min(scipy, scikit) / seconds)


def first_and_again(data, make):
    """A new expression factorises and indexes the groups, which one used again has done."""
    first, kept = best(lambda: data.select(make()))[0], make()
    return f"{figure(first)} ({figure(best(lambda: data.select(kept))[0])})"


def control_charts(data, fits):
    """`fits` have no keys, few groups and many; `data` has all their keys."""
    table("Control charts of those rows, seconds", "call", "no groups", "few groups", "many groups")
    for name, call in {
        "empirical control_limit": lambda fit: fit.control_limit(0.05, rows="new", source=data),
        "mewma_limit": lambda fit: (known_limit.cache_clear(), fit.mewma_limit(370)),
        "subgroup_t2": lambda fit: fit.subgroup_t2(reference=fits[0]),
        "plot.control_chart": lambda fit: fit.plot.control_chart(data, rows="fitted"),
        "plot.mewma": lambda fit: fit.plot.mewma(data),
        "plot.qq": lambda fit: fit.plot.qq(data),
        "plot.subgroup_t2": lambda fit: fit.plot.subgroup_t2(reference=fits[0]),
    }.items():
        if wanted(name):
            row(name, *(best(partial(call, fit), 3)[0] for fit in fits))


def main():
    table("log_density, seconds", "rows", "ours", "SciPy", "scikit-learn", "faster peer ÷ ours")
    for workload in (
        Workload(10 * M, 8, 1, stored="in memory"),
        Workload(M, 64, 1, stored="in memory"),
        Workload(200_000, 384, 1, values="embedding", stored="in memory"),
    ):
        if wanted(workload.name):
            log_density(workload)

    table(
        "Every row expression, 10M × 8 in memory: seconds in all (and when it is used again)",
        *("expression", "no groups", "10 groups", "100,000 groups", "100,000 text keys"),
    )
    data = Workload(10 * M, 8, 100_000).frame().with_columns(few=pl.col("g") % 10)
    data, columns = data.with_columns(text=pl.format("site-{}", "g")), data.columns[:8]
    fits = [mvn.fit(data, columns, group_by=keys) for keys in (None, "few", "g", "text")]
    for name, make in {
        "mahalanobis_squared": lambda fit: fit.mahalanobis_squared(),
        "log_density": lambda fit: fit.log_density(),
        "outlier_p_value": lambda fit: fit.outlier_p_value(rows="new"),
        "contributions": lambda fit: fit.contributions(),
        "mewma": lambda fit: fit.mewma(),
        "mewma_contributions": lambda fit: fit.mewma_contributions(),
    }.items():
        if wanted(name):
            row(name, *(first_and_again(data, partial(make, fit)) for fit in fits))
    control_charts(data, fits[:3])

    table(
        "Classifying 2M × 8 into 10 groups, seconds", "expression", "ours", "scikit-learn", "ratio"
    )
    data, fit = data.head(2 * M), fits[1]
    x = np.ascontiguousarray(data[columns].to_numpy())
    for covariance, model in [
        ("pooled", LinearDiscriminantAnalysis()),
        ("separate", QuadraticDiscriminantAnalysis()),
    ]:
        model.fit(x[:5000], data["few"][:5000])
        for name in filter(wanted, ("predict", "predict_proba")):
            ours = best(lambda: data.select(getattr(fit, name)(covariance)), 3)[0]
            peer = best(lambda: getattr(model, name)(x), 3)[0]
            row(f"{name}, {covariance}", ours, peer, peer / ours)
