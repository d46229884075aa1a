"""An element whose SD is below the resolution of the largest is constant."""

import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import close


def embeddings(sd, seed=0, dtype=np.float32):
    values = np.random.default_rng(seed).normal(size=(200, 3)) * [1, 2, sd]
    return pl.DataFrame({"e": values.astype(dtype), "g": np.arange(200) % 2})


@pytest.mark.parametrize("dtype", [pl.Array(pl.Float32, 3), pl.List(pl.Float32)])
@pytest.mark.parametrize("pooled_only", [False, True])
def test_a_dead_element_is_named_as_constant(engine, tmp_path, dtype, pooled_only):
    fit = mvn.fit(embeddings(1e-33).cast({"e": dtype}), group_by="g", pooled_only=pooled_only)
    fit.merge(fit).save(tmp_path / "fit.parquet")
    for found in (fit, mvn.load(tmp_path / "fit.parquet"), mvn.from_stats(fit.stats())):
        with pytest.raises(mvn.SingularError, match=r"'e\[2\]'.* constant|constant.*'e\[2\]'"):
            found.mahalanobis_squared(covariance="pooled")


def test_with_shrinkage_a_dead_element_adds_nothing_to_a_distance():
    dead, zero = (mvn.fit(embeddings(sd), "e") for sd in (1e-33, 0))
    close(
        embeddings(1e-30, seed=1).select(dead.mahalanobis_squared(shrinkage="oas")),
        embeddings(0, seed=1).select(zero.mahalanobis_squared(shrinkage="oas")).to_numpy(),
    )


@pytest.mark.parametrize(("sd", "dtype"), [(1e-6, np.float32), (1e-14, np.float64)])
def test_an_element_above_the_resolution_varies(sd, dtype):
    assert mvn.fit(embeddings(sd, dtype=dtype), "e").status == "ok"
    assert mvn.fit(embeddings(sd / 100, dtype=dtype), "e").status == "singular"


def test_separate_columns_have_their_own_units():
    data = embeddings(1e-33).select(pl.col("e").arr.get(j).alias(f"e[{j}]") for j in range(3))
    assert mvn.fit(data).status == "ok"
    small = np.random.default_rng(2).normal(size=(200, 2)) * 1e-30
    assert mvn.fit(embeddings(1).with_columns(f=small), ["e", "f"]).status == "ok"


def test_em_finds_a_dead_element():
    with pytest.raises(mvn.SingularError, match=r"constant columns 'e\[2\]'"):
        mvn.fit_em(embeddings(1e-33), "e")
