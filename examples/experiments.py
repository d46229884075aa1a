"""Many A/B experiments at once: which moved at all, and then which metric moved."""

import numpy as np
import polars as pl

import polars_mvn as mvn

rng, users = np.random.default_rng(0), 600_000
experiment, arm = rng.integers(0, 200, users), rng.choice(["control", "a", "b"], users)
# Only arm b of every fiftieth experiment does anything: it raises the click rate.
works = (experiment % 50 == 0) & (arm == "b")
habit = rng.gamma(4, 5, users)
views = rng.poisson(habit) + 1
log = pl.DataFrame(
    {
        "experiment": experiment,
        "arm": arm,
        "views_before": rng.poisson(habit),
        "views": views,
        "clicks": rng.binomial(views, 0.10 + 0.02 * works),
        "minutes": rng.normal(habit, 4),
    }
)

fit = mvn.fit(log, group_by=["experiment", "arm"])

overall = fit.hotelling_pairwise("control", within="experiment", covariates="views_before")
moved = overall.filter(pl.col("p_adjusted") < 1e-4).select("experiment", "group_a", "p_adjusted")
print(moved)

metrics = fit.differences(
    "control",
    within="experiment",
    ratios={"ctr": ("clicks", "views")},
    covariates=dict.fromkeys(["views", "clicks", "minutes"], "views_before"),
)
print(
    metrics.join(moved, ["experiment", "group_a"], "semi")
    .filter(pl.col("p_adjusted") < 0.01)
    .select("experiment", "group_a", "variable", "lift", "lift_lower", "lift_upper")
)
