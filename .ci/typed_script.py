"""A user's script, which CI checks with mypy and pyright."""

from pathlib import Path
from typing import assert_type

import duckdb
import numpy as np
import polars as pl
import polars.selectors as cs
from numpy.typing import NDArray

import polars_mvn as mvn

fit = mvn.fit(pl.scan_parquet("data/penguins.parquet"), cs.float(), group_by=["species"])
assert_type(fit, mvn.Fit)
assert_type(fit.pooled_cov(), NDArray[np.float64])
assert_type(fit.filter(pl.col("n") > 9).hotelling_pairwise(adjust="bh"), pl.DataFrame)
assert_type(fit.merge(mvn.fit([Path("a"), "b"])).group("Adelie"), mvn.Fit)
assert_type(fit.outlier_p_value(rows="new"), pl.Expr)
assert_type(mvn.fit_em(duckdb.connect().table("t")).impute(), pl.Expr)
assert_type(mvn.sql.mahalanobis_squared(fit), str)
assert_type(mvn.distributed.fit("runs"), mvn.Fit)
