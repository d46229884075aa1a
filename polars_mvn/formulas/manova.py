"""The four MANOVA statistics, with the F approximations that R uses."""

import numpy as np

from polars_mvn.arrays import Array, Floats
from polars_mvn.core.linalg import factorise, transposed
from polars_mvn.core.spectra import singular_vectors
from polars_mvn.formulas.difference import residual_weights

type Test = dict[str, Array]


def pillai(roots: Floats, p: Array, q: Array, nu: Array) -> Test:
    """`roots` (..., k) are the eigenvalues of E⁻¹H, zero past the first min(p, q).

    H has q degrees of freedom and E has ν, in p columns.
    """
    s, value = np.minimum(p, q), (roots / (1 + roots)).sum(axis=-1)
    # s − V, summed directly so that it keeps its digits when V is nearly s.
    rest = ((np.arange(roots.shape[-1]) < s[..., None]) / (1 + roots)).sum(axis=-1)
    return _test(value, value / rest, p * q, s * (nu - p + s), value / s)


def wilks(roots: Floats, p: Array, q: Array, nu: Array) -> Test:
    """With Rao's F."""
    log_inverse, bottom = np.log1p(roots).sum(axis=-1), p**2 + q**2 - 5
    t = np.where(bottom > 0, np.sqrt(((p * q) ** 2 - 4) / bottom), 1)
    df2 = (nu - (p - q + 1) / 2) * t - (p * q - 2) / 2
    effect = -np.expm1(-log_inverse / np.minimum(p, q))
    return _test(np.exp(-log_inverse), np.expm1(log_inverse / t), p * q, df2, effect)


def hotelling_lawley(roots: Floats, p: Array, q: Array, nu: Array) -> Test:
    s, value = np.minimum(p, q), roots.sum(axis=-1)
    return _test(value, value / s, p * q, s * (nu - p - 1) + 2, value / (value + s))


def roy(roots: Floats, p: Array, q: Array, nu: Array) -> Test:
    """Its F is an upper bound, and so its p-value a lower one."""
    value, df1 = roots[..., 0], np.maximum(p, q)
    return _test(value, value, df1, nu - df1 + q, value / (1 + value))


TESTS = (pillai, wilks, hotelling_lawley, roy)


def adjusted_root(root: Floats, error: Floats, covariates: int) -> Floats:
    """The root of what adding H = rootᵀ·root to E adds to the later columns' scatter about their
    fit on the first few.
    """
    z = slice(covariates)
    factor = factorise(error[:, z, z])
    residuals = root @ transposed(residual_weights(error, factor.inverse()))
    # Along a direction in which the covariates are out of balance, the slopes' error blurs them.
    padding = ((0, 0), (0, 0), (0, max(root.shape[1] - covariates, 0)))
    directions, imbalance, _ = singular_vectors(
        np.pad(root[:, :, z] @ transposed(factor.whitener), padding)
    )
    adjusted: Floats = transposed(directions) @ residuals / np.hypot(1, imbalance)[:, :, None]
    return adjusted


def _test(value: Floats, odds: Floats, df1: Array, df2: Array, effect: Floats) -> Test:
    return {
        "statistic": value,
        "f": odds * df2 / df1,
        "df1": df1,
        "df2": df2,
        "effect_size": effect,
    }
