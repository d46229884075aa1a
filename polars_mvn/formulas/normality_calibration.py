"""The distributions of the normality statistics in n normal rows of p columns.

Mardia's b1 and b2 are polynomials in the rows' hat matrix, which under normality is a uniformly
random projection. The moments here are exact: they follow from expanding those polynomials in
zonal polynomials. They need n ≥ p + 2, since with fewer rows b1 and b2 are constants.
"""

import numpy as np

from polars_mvn.arrays import Floats

# Anscombe and Glynn's curve ends at a finite b2, which two-valued columns can pass. This is the
# most by which it may lower a z score, so that the logarithm of the p-value stays finite.
MAX_Z_CORRECTION = 5
# Its formula needs a positive skewness, which b2 lacks in four rows.
MIN_SKEWNESS = 1e-6
# n, and the mean and variance of one column's term in Doornik and Hansen's statistic. They are
# simulated by `benchmarks/calibration_covariances.py`, and tend to those of χ²(2).
OMNIBUS_MOMENTS = (
    (np.inf, 2.0, 4.0),
    (2048, 1.997, 4.14),
    (512, 1.986, 4.47),
    (256, 1.960, 4.58),
    (128, 1.937, 4.53),
    (64, 1.914, 4.36),
    (32, 1.915, 4.22),
    (24, 1.918, 4.09),
    (16, 1.941, 3.94),
    (12, 1.967, 3.83),
)


def b1_moments(n: Floats, p: int) -> tuple[Floats, Floats]:
    """The mean and variance of Mardia's skewness."""
    mean = p * (p + 2) * ((n + 1) * (p + 1) - 6) / ((n + 1) * (n + 3))
    top = (
        p * p * np.polyval([5, 48, 134, 144, 53], n)
        + p * np.polyval([1, 41, 214, 230, -215, -271], n)
        + np.polyval([1, 30, -170, -1116, -599, 1470], n)
    )
    return mean, 12 * _common(n, p) * top / ((n - 1) * (n + 2) * (n + 3) * (n + 7) * (n + 9))


def b2_moments(n: Floats, p: int) -> tuple[Floats, Floats, Floats]:
    """The mean, variance and third central moment of Mardia's kurtosis."""
    top = p * (n - p - 1) * (n * n - 20 * n - 45) + 4 * (n + 1) * (2 * n * n - n - 9)
    bottom = (n - 1) * (n + 1) * (n + 2) * (n + 7) * (n + 9)
    third = 64 * _common(n, p) * (n * n - 5 * n + 2) * top / bottom
    return p * (p + 2) * (n - 1) / (n + 1), 8 * _common(n, p) * (n - 3), third


def b1_as_chi2(b1: Floats, n: Floats, p: int) -> tuple[Floats, Floats]:
    """b1 as a χ² value and its degrees of freedom, by a gamma with the exact mean and variance.

    As p nears n, b1 becomes a constant plus a multiple of b2, and more skewed than that gamma. The
    gamma is then shifted to have the skewness that b1 takes from its regression on b2.
    """
    (mean, variance), (_, b2_variance, b2_third) = b1_moments(n, p), b2_moments(n, p)
    covariance = 24 * _common(n, p) * (n * p + 2 * n + p - 10) / (n + 7)
    third = np.fmax(2 * variance**2 / mean, (covariance / b2_variance) ** 3 * b2_third)
    df = 8 * variance**3 / third**2
    return np.maximum(df + (b1 - mean) * np.sqrt(2 * df / variance), 0), df


def b2_as_z(b2: Floats, n: Floats, p: int) -> Floats:
    """Anscombe and Glynn's transformation to a normal score, on b2's exact first three moments."""
    mean, variance, third = b2_moments(n, p)
    z, skewness = (b2 - mean) / np.sqrt(variance), np.maximum(third / variance**1.5, MIN_SKEWNESS)
    a = 6 + 8 / skewness * (2 / skewness + np.sqrt(1 + 4 / skewness**2))
    root = np.cbrt((1 - 2 / a) / np.maximum(1 + z * np.sqrt(2 / (a - 4)), 0))
    curve = (1 - 2 / (9 * a) - root) / np.sqrt(2 / (9 * a))
    score: Floats = np.maximum(curve, np.minimum(z, 0) - MAX_Z_CORRECTION)
    return score


def omnibus_as_chi2(omnibus: Floats, n: Floats, p: int) -> tuple[Floats, Floats]:
    """Doornik and Hansen's statistic as a χ² value and its degrees of freedom, by a gamma."""
    sizes, *moments = np.transpose(OMNIBUS_MOMENTS)
    mean, variance = (np.interp(1 / n, 1 / sizes, values) for values in moments)
    return omnibus * 2 * mean / variance, p * 2 * mean**2 / variance


def _common(n: Floats, p: int) -> Floats:
    """A factor of every central moment."""
    return p * (p + 2) * (n - p - 1) * (n - p + 1) / ((n + 1) ** 2 * (n + 3) * (n + 5))
