import json

import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import ROOT, B, close, frame, grouped, sample

R = json.loads((ROOT / "tests/oracle/regression.json").read_text())


def values(data, expression):
    return data.select(expression).to_series().to_numpy()


@pytest.mark.parametrize("on", ["cov", "corr"])
def test_scores_and_errors_match_prcomp(iris, by_species, on, engine):
    rows, expected = iris.group_by("species", maintain_order=True).head(3), R["prcomp"][on]
    scores = values(rows, by_species.project(3, on=on)).reshape(3, 3, 3)
    expected = np.array(expected)
    close(scores * np.sign(scores[:, :1] * expected[:, :1, :3]), expected[:, :, :3])
    errors = values(rows, by_species.reconstruction_error(2, on=on))
    close(errors, (expected[:, :, 2:] ** 2).sum(axis=2).ravel())


@pytest.mark.parametrize("estimate", [mvn.fit, mvn.fit_em])
@pytest.mark.parametrize("covariance", ["separate", "pooled"])
def test_scores_use_the_loadings_of_pca(estimate, covariance, engine):
    data = sample(0, [5000, 300], 7, shift=4)
    fit, g = estimate(data, group_by="g"), data["g"].to_numpy()
    loadings = fit.pca(n_components=5, covariance=covariance)["loadings"].to_numpy()
    loadings = np.broadcast_to(loadings.reshape(-1, 5, 7), (2, 5, 7))
    expected = np.einsum("rkp,rp->rk", loadings[g], data.drop("g").to_numpy() - fit.mean[g])
    found = values(data, fit.project(5, covariance=covariance))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize(("p", "k"), [(6, 2), (70, 2), (70, 20)])
@pytest.mark.parametrize("on", ["cov", "corr"])
def test_tiny_errors_keep_their_digits_with_fewer_rows_than_columns(p, k, on, engine):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(40, k)) @ rng.normal(size=(k, p)) + 1e-6 * rng.normal(size=(40, p))
    d = (x - x.mean(axis=0)) / (x.std(axis=0, ddof=1) if on == "corr" else 1)
    left, sizes, _ = np.linalg.svd(d, full_matrices=False)
    data = pl.DataFrame({"embedding": x})
    found = values(data, data.mvn.fit().reconstruction_error(k, on=on))
    close(found, ((left * sizes)[:, k:] ** 2).sum(axis=1), 1e-6)


def test_a_row_that_cannot_be_scored_is_null(engine):
    fit = grouped(a=B, few=B[:2]).mvn.fit(group_by="g")
    rows = pl.DataFrame({"x": [5.0, None, 1, 1], "y": 3.0, "g": ["a", "a", "few", "new"]})
    found = rows.lazy().select(fit.project(2), fit.reconstruction_error(2)).collect()
    assert found.schema["project"] == pl.Array(pl.Float64, 2)
    assert found.rows() == [(pytest.approx([2**0.5] * 2), 0), *[(None, None)] * 3]
    infinite = rows.head(1).with_columns(x=np.inf, y=np.inf)
    assert infinite.select(fit.reconstruction_error(1)).item() == np.inf


def test_too_many_components_are_refused():
    with pytest.raises(mvn.InputError, match=r"n_components must be .* from 1 to 2; got 3"):
        frame(B).mvn.fit().project(3)
    with pytest.raises(mvn.TooFewRowsError, match="2 principal components"):
        frame(B[:2]).mvn.fit().reconstruction_error(2)
    with pytest.raises(mvn.SingularError, match="constant columns 'z'"):
        frame(B).with_columns(z=1.0).mvn.fit().project(1, on="corr")
