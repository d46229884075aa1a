"""The main job: one pass over a Parquet file, then estimates and tests by group."""

import polars as pl

import polars_mvn  # noqa: F401

penguins = pl.scan_parquet("data/penguins.parquet")
fit = penguins.mvn.fit(pl.col("^.*_(mm|g)$"), group_by="species")

print(fit)
print(fit.to_frame("pooled_cov"))
print(fit.mle().select("species", "n", "log_likelihood", "aic"))
print(fit.hotelling_pairwise().select("group_a", "group_b", "t2", "log_p_value", "p_adjusted"))
