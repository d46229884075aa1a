"""Mardia's and Doornik and Hansen's tests, from sums of powers of standardised rows."""

import numpy as np

from polars_mvn.arrays import Array, Floats, diagonal
from polars_mvn.core.linalg import correlation, dot, transposed
from polars_mvn.core.spectra import eigenvectors

# The transformations of skewness and kurtosis are defined from here on.
MIN_ROWS = 8
TESTS = ("mardia_skewness", "mardia_kurtosis", "doornik_hansen")


def standardiser(cov: Floats) -> Floats:
    """R^−½·D⁻¹ (G, p, p): the whitening that Doornik and Hansen define. Mardia's take any."""
    values, vectors = eigenvectors(correlation(cov))
    root: Floats = transposed(vectors / np.sqrt(values)[:, :, None]) @ vectors
    return root / np.sqrt(diagonal(cov))[:, None, :]


def power_count(p: int) -> int:
    """The length of a row of `power_sums`."""
    return 3 * p + 1 + p * (p + 1) * (2 * p + 1) // 6


def power_sums(y: Floats, weights: Floats | None) -> Floats:
    """For groups (k, p, rows): Σy, Σy², Σy⁴, Σ|y|⁴, then for each j the matrix Σ yⱼ·y·yᵀ over
    the columns from j on.
    """
    k, p, rows = y.shape
    w = np.ones((1, 1, rows)) if weights is None else weights[:, None]
    squares = y * y
    length = squares.sum(axis=1, keepdims=True)
    weighted = y if weights is None else y * w
    parts = [y @ transposed(w), squares @ transposed(w)]
    parts += [dot(x, x if weights is None else x * w) for x in (squares, length)]
    for j in range(p):
        np.multiply(y[:, j:], weighted[:, j, None], out=squares[:, j:])
        parts.append(squares[:, j:] @ y[:, j:].swapaxes(1, 2))
    return np.concatenate([part.reshape(k, -1) for part in parts], axis=1)


def normality_tests(sums: Floats, n: Floats, p: int) -> list[dict[str, Array]]:
    """The fields of each of `TESTS`."""
    means = sums / n[:, None]
    fourth, b2, third = means[:, 2 * p : 3 * p], means[:, 3 * p], means[:, 3 * p + 1 :]
    # An entry of matrix j stands for itself, or for three by symmetry; on its first row or
    # column off the corner, the three are shared between two entries.
    counts = [np.full((size, size), 3.0) for size in range(p, 0, -1)]
    for count in counts:
        count[0], count[:, 0], count[0, 0] = 1.5, 1.5, 1
    b1 = third**2 @ np.concatenate([count.ravel() for count in counts])
    skewness = third[:, np.cumsum([0, *(count.size for count in counts[:-1])])]
    z = (b2 - p * (p + 2)) / np.sqrt(8 * p * (p + 2) / n)
    omnibus = (
        _skewness_z(skewness, n[:, None]) ** 2 + _kurtosis_z(skewness**2, fourth, n[:, None]) ** 2
    ).sum(axis=1)
    ones = np.ones(len(n))
    return [
        _test(b1, n * b1 / 6, n * b1 / 6, ones * p * (p + 1) * (p + 2) / 6),
        _test(b2, z, z * z, ones),
        _test(ones * np.nan, omnibus, omnibus, ones * 2 * p),
    ]


def _test(estimate: Floats, statistic: Floats, chi2: Floats, df: Floats) -> dict[str, Array]:
    return {"estimate": estimate, "statistic": statistic, "chi2": chi2, "df1": df}


def _skewness_z(skewness: Floats, n: Floats) -> Floats:
    """D'Agostino's transformation."""
    # β − 3, expanded so that nothing cancels at large n.
    excess = 36 * (n - 7) * (n * n + 2 * n - 5) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    stretch = 2 * excess / (np.sqrt(4 + 2 * excess) + 2)
    y = skewness * np.sqrt(stretch * (n + 1) * (n + 3) / (12 * (n - 2)))
    z: Floats = np.arcsinh(y) / np.sqrt(np.log1p(stretch) / 2)
    return z


def _kurtosis_z(b1: Floats, b2: Floats, n: Floats) -> Floats:
    """Kurtosis given skewness as a gamma variable, made normal by Wilson and Hilferty's root."""
    common = (n + 5) * (n + 7) / (6 * (n - 3) * (n + 1) * (n * n + 15 * n - 4))
    shape = common * ((n - 2) * (n * n + 27 * n - 70) + b1 * (n - 7) * (n * n + 2 * n - 5))
    value = np.maximum(b2 - 1 - b1, 0) * common * (n**3 + 37 * n * n + 11 * n - 313)
    z: Floats = (np.cbrt(value / (2 * shape)) - 1 + 1 / (9 * shape)) * np.sqrt(9 * shape)
    return z
