"""Embedding drift by day, from one pass and against a reference week."""

from datetime import date

import numpy as np
import polars as pl

import polars_mvn as mvn

rng, per_day, width = np.random.default_rng(0), 2000, 64
days = pl.date_range(date(2024, 3, 1), date(2024, 3, 14), eager=True)
vectors = rng.normal(size=(len(days), per_day, width)).astype(np.float32)
# The mean moves on the 11th, and the spread on the 13th.
vectors[10:, :, :8] += 0.3
vectors[12:, :, 8:16] *= 1.5
table = pl.DataFrame(
    {"day": np.repeat(days.to_numpy(), per_day), "embedding": vectors.reshape(-1, width)}
)

daily = mvn.fit(table, "embedding", group_by="day")
first_week = pl.col("day") <= date(2024, 3, 7)
reference = daily.filter(first_week).rollup()

drift = daily.filter(~first_week).divergence(reference)
# Sampling alone keeps `kl` above zero, while `kl_unbiased` is near zero until something moves.
print(drift.select("day", "kl_mean", "kl_cov", "kl", "kl_unbiased"))
