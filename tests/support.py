"""Reference answers and small data that several test files use."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
from numpy.testing import assert_allclose

ROOT = Path(__file__).parents[1]
R = json.loads((ROOT / "tests/oracle/answers.json").read_text())
SIZE = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
# Four rows with mean (3, 3) and this scatter.
B = np.array([[1.0, 2], [2, 1], [4, 5], [5, 4]])
A = np.array([[10.0, 8], [8, 10]])


def frame(rows, **keys):
    rows = np.asarray(rows)
    names = "xyzuvw" if rows.shape[1] <= 6 else [f"x{j}" for j in range(rows.shape[1])]
    return pl.DataFrame(dict(zip(names, rows.T, strict=False)) | keys)


def grouped(**groups):
    return pl.concat([frame(rows).with_columns(g=pl.lit(name)) for name, rows in groups.items()])


def sample(seed, sizes, p, shift=0.0):
    """Correlated normal rows in groups 0, 1, ... of the given sizes, shuffled."""
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    mix = np.eye(p) + rng.uniform(-0.6, 0.6, (p, p)) / np.sqrt(p)
    return frame(rng.normal(size=(len(g), p)) @ mix + shift * g[:, None], g=g)


def experiments(seed, count, sizes, p, scales=None):
    """`count` independent experiments `e` under the null, each with arms `g` of these sizes."""
    rng = np.random.default_rng(seed)
    g = np.tile(np.repeat(np.arange(len(sizes)), sizes), count)
    rows = rng.normal(size=(len(g), p)) * np.asarray(scales or [1] * len(sizes))[g, None]
    return frame(rows, e=np.repeat(np.arange(count), sum(sizes)), g=g)


def assert_rate(hits, rate=0.05, slack=0.0):
    """Within four standard errors of `rate`, plus `slack` for a law that is only approximate."""
    hits = np.asarray(hits)
    assert abs(hits.mean() - rate) < 4 * np.sqrt(rate * (1 - rate) / len(hits)) + slack


def exact_moments(rows, weights=None):
    """The mean and scatter in rational arithmetic."""
    x = np.array([[Fraction(v) for v in row] for row in np.asarray(rows).tolist()])
    w = np.array([int(v) for v in (np.ones(len(x)) if weights is None else weights)], object)
    mean = w @ x / w.sum()
    return mean, ((x - mean) * w[:, None]).T @ (x - mean)


def assert_scatter(found, exact, tolerance=1e-12):
    """Relative to √(Aᵢᵢ·Aⱼⱼ), so a constant column must be exactly zero."""
    exact = np.asarray(exact, float)
    root = np.sqrt(np.diagonal(exact, axis1=-2, axis2=-1))
    assert (np.abs(found - exact) <= tolerance * root[..., :, None] * root[..., None, :]).all()


def assert_same_fit(found, expected, pooled_only=False):
    assert found.columns == expected.columns
    assert found.groups.rows() == expected.groups.rows()
    assert np.array_equal(found.n, expected.n)
    assert np.array_equal(found.n_dropped, expected.n_dropped)
    assert_allclose(found.mean, expected.mean, rtol=1e-13, atol=1e-13)
    name = "pooled_scatter" if pooled_only else "scatter"
    assert_scatter(getattr(found, name), getattr(expected, name))


def close(found, expected, tolerance=1e-9):
    found = found.to_numpy() if isinstance(found, pl.DataFrame | pl.Series) else found
    assert_allclose(found, expected, rtol=tolerance, equal_nan=False)
