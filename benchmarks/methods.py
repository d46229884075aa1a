"""Every method of a fit, and the tests beside loops over statsmodels and pingouin."""

import warnings

import numpy as np
import polars as pl

import polars_mvn as mvn
from benchmarks.harness import FOLDER, best, row, table, timed, wanted
from benchmarks.workloads import M, Workload

METHODS = {
    "repr": repr,
    "status": lambda fit: fit.select(fit.columns).status,
    "cov": lambda fit: fit.cov(),
    "cov, shrunk": lambda fit: fit.cov(shrinkage="oas"),
    "corr": lambda fit: fit.corr(),
    "precision": lambda fit: fit.precision(),
    "partial_corr": lambda fit: fit.partial_corr(),
    "pooled_cov": lambda fit: fit.pooled_cov(),
    "between_scatter": lambda fit: fit.between_scatter,
    "to_frame": lambda fit: fit.to_frame("cov"),
    "mle": lambda fit: fit.mle(),
    "mle, pooled": lambda fit: fit.mle("pooled"),
    "log_likelihood": lambda fit: fit.log_likelihood(5, np.eye(8)),
    "hotelling_one_sample": lambda fit: fit.hotelling_one_sample(5),
    "hotelling_paired": lambda fit: fit.hotelling_paired(fit.columns[:4], fit.columns[4:]),
    "hotelling_two_sample": lambda fit: fit.hotelling_two_sample(0, 1),
    "hotelling_pairwise": lambda fit: fit.hotelling_pairwise(0),
    "hotelling_pairwise, separate": lambda fit: fit.hotelling_pairwise(0, "separate"),
    "mean_intervals": lambda fit: fit.mean_intervals(),
    "differences": lambda fit: fit.differences(0),
    "manova": lambda fit: fit.manova(),
    "repeated_measures": lambda fit: fit.repeated_measures(),
    "box_m": lambda fit: fit.box_m(),
    "test_cov": lambda fit: fit.test_cov("spherical"),
    "mauchly": lambda fit: fit.mauchly(),
    "discriminants": lambda fit: fit.discriminants(),
    "control_limit": lambda fit: fit.control_limit(0.01, rows="new"),
    "pca": lambda fit: fit.pca(),
    "divergence": lambda fit: fit.divergence(0),
    "group": lambda fit: fit.group(3),
    "filter": lambda fit: fit.filter(pl.col("g") % 2 == 0),
    "select": lambda fit: fit.select(fit.columns[:4]),
    "transform": lambda fit: fit.transform({"d": {"x0": 1, "x1": -1}}),
    "rollup": lambda fit: fit.rollup(pl.col("g") // 5),
    "rolling": lambda fit: fit.rolling("g", 7),
    "merge": lambda fit: fit.merge(fit),
    "stats": lambda fit: fit.stats(),
    "save": lambda fit: fit.save(saved(fit)),
    "load": lambda fit: mvn.load(saved(fit)),
}
EXPERIMENTS, ARMS, METRICS, ROWS, LOOPED = 10_000, 3, 12, 60, 100


def normal(groups, rows, p):
    x = np.random.default_rng(0).standard_normal((p, groups * rows)) + 5
    return pl.DataFrame({f"x{j}": x[j] for j in range(p)} | {"g": np.arange(groups * rows) // rows})


def saved(fit):
    return FOLDER / f"fit of {len(fit.n)}.parquet"


def every_method():
    FOLDER.mkdir(exist_ok=True)
    fits = [mvn.fit(normal(groups, 16, 8), group_by="g") for groups in (10, M)]
    table("Every method, 8 columns", "method", "10 groups, ms", "1M groups, s")
    for name, method in METHODS.items():
        if wanted(name):
            for fit in fits if name == "load" else ():
                fit.save(saved(fit))
            few, many = (best(lambda: method(fit), 3, 6)[0] for fit in fits)
            row(name, few * 1000, many)


def experiments():
    import pingouin
    from statsmodels.multivariate.manova import MANOVA
    from statsmodels.stats import multivariate, weightstats

    data = normal(EXPERIMENTS * ARMS, ROWS, METRICS).with_columns(
        e=pl.col("g") // ARMS, g=pl.col("g") % ARMS
    )
    fit, names = mvn.fit(data, group_by=["e", "g"]), data.columns[:METRICS]
    arms = data[names].to_numpy().reshape(EXPERIMENTS, ARMS, ROWS, METRICS)[:LOOPED].copy()
    design, frames = (
        np.kron([[1, 0, 0], [1, 1, 0], [1, 0, 1]], np.ones((ROWS, 1))),
        data.head(LOOPED * ARMS * ROWS).partition_by("e"),
    )
    frames = [frame.to_pandas() for frame in frames]
    tests = {
        "hotelling_pairwise": (
            lambda: fit.hotelling_pairwise(0, within="e"),
            lambda: [multivariate.test_mvmean_2indep(x[k], x[0]) for x in arms for k in (1, 2)],
            lambda: [pingouin.multivariate_ttest(x[k], x[0]) for x in arms for k in (1, 2)],
        ),
        "differences": (
            lambda: fit.differences(0, within="e"),
            lambda: [
                (c.ttest_ind(usevar="unequal"), c.tconfint_diff(usevar="unequal"))
                for x in arms
                for k in (1, 2)
                for c in [weightstats.CompareMeans.from_data(x[k], x[0])]
            ],
        ),
        "manova": (
            lambda: fit.manova(within="e"),
            lambda: [
                MANOVA(x.reshape(-1, METRICS), design).mv_test([("arm", np.eye(3)[1:])])
                for x in arms
            ],
        ),
        "box_m": (
            lambda: fit.box_m(within="e"),
            lambda: [
                multivariate.test_cov_oneway([np.cov(arm.T) for arm in x], [ROWS] * ARMS)
                for x in arms
            ],
            lambda: [pingouin.box_m(frame, names, "g") for frame in frames],
        ),
        "test_cov": (
            lambda: fit.test_cov("spherical"),
            lambda: [
                multivariate.test_cov_spherical(np.cov(arm.T), ROWS) for x in arms for arm in x
            ],
        ),
    }
    table(
        f"{EXPERIMENTS:,} experiments × {ARMS} arms × {METRICS} metrics",
        "test",
        "from the fit, s",
        f"fastest loop, s (scaled from {LOOPED})",
        "ratio",
    )
    for name, (ours, *loops) in tests.items():
        seconds, loop = (
            best(ours)[0],
            min(best(loop, 3)[0] for loop in loops) * EXPERIMENTS / LOOPED,
        )
        row(name, seconds, loop, loop / seconds)

    data = Workload(5 * M, 8, 5).frame()
    x, design = (
        data.drop("g").to_numpy(),
        np.column_stack([np.ones(len(data)), np.eye(5)[data["g"]][:, 1:]]),
    )
    seconds, found = best(lambda: mvn.fit(data, group_by="g").manova())
    peer, expected = timed(lambda: MANOVA(x, design).mv_test([("g", np.eye(5)[1:])]))
    np.testing.assert_allclose(
        found["statistic"][1], expected.results["g"]["stat"].iloc[0, 0], 1e-9
    )
    table("Fit and MANOVA, 5M × 8, 5 groups, in memory", "ours, s", "statsmodels, s", "ratio")
    row(seconds, peer, peer / seconds)


def many_factors():
    data, keys = normal(512, 4, 3), list("abcdefghi")
    data = data.with_columns(**{key: pl.col("g") // 2**i % 2 for i, key in enumerate(keys)})
    fit = mvn.fit(data, data.columns[:3], group_by=keys)
    table("MANOVA of nine two-level factors and all their interactions", "ss_type", "seconds")
    for ss_type in (1, 2, 3):
        row(ss_type, best(lambda: fit.manova(" * ".join(keys), ss_type), 2)[0])


def main():
    warnings.simplefilter("ignore")
    if wanted("factors"):
        many_factors()
    every_method()
    if wanted("experiments"):
        experiments()
