"""Each column's skewness, and when it is too great for a small group's variance to be trusted."""

import numpy as np

from polars_mvn.arrays import Bools, Floats
from polars_mvn.core.moments import Moments

# Normal data's skewness has a standard error of √(6/n). Within this many, it may be chance.
CHANCE_ERRORS = 3
# A mean is near enough normal from this many rows times γ² (Kohavi and others, 2014).
ROWS_PER_SQUARED_SKEWNESS = 355
# How much faster than on average a variance may fall with the mean.
SLOPE_MARGIN = 2
# How closely a variance must equal m·(1 − m) for its column to pass as zeros and ones.
BINARY_TOLERANCE = 1e-9


def skewness(moments: Moments) -> Floats:
    """γ = m₃ / m₂^1.5, (G, p). NaN for a constant column, or if the third moment is unknown."""
    if moments.third is None:
        return np.full(moments.mean.shape, np.nan)
    squares = moments.squares()
    with np.errstate(all="ignore"):
        gamma = moments.third / squares / np.sqrt(squares / moments.weight[:, None])
    return np.where((squares > moments.noise) & np.isfinite(gamma), gamma, np.nan)


def assumed_skewness(moments: Moments) -> Floats:
    """`skewness` where it is known. Otherwise that of a 0/1 column if the moments fit one, or 0."""
    gamma = skewness(moments)
    if not (unknown := np.isnan(gamma)).any():
        return gamma
    with np.errstate(all="ignore"):
        variance, share = moments.squares() / moments.weight[:, None], moments.mean
        binary = np.abs(variance - share * (1 - share)) < BINARY_TOLERANCE * variance
        return np.where(unknown, np.where(binary, (1 - 2 * share) / np.sqrt(variance), 0), gamma)


def third_moment(gamma: Floats, squares: Floats, weight: Floats) -> Floats:
    """The Σw·d³ (G, p) at which columns with these `squares` have skewness γ."""
    third: Floats = gamma * squares * np.sqrt(squares / np.where(weight > 0, weight, 1)[:, None])
    return third


def exceeds_limit(gamma: Floats, larger: Floats, smaller: Floats) -> Bools:
    """Whether γ (m, p), seen in `larger` (m,) rows, is too skewed for a group of `smaller` rows."""
    squared = gamma**2
    real = squared * larger[:, None] > 6 * CHANCE_ERRORS**2
    return real & (smaller[:, None] < ROWS_PER_SQUARED_SKEWNESS * squared)


def troubling_skewness(a: Moments, b: Moments) -> Floats:
    """(m, p), the larger group's γ where a column is too skewed to compare a with b, or else 0."""
    n_a, n_b = a.n_effective, b.n_effective
    gamma = np.where((n_a > n_b)[:, None], assumed_skewness(a), assumed_skewness(b))
    return np.where(exceeds_limit(gamma, np.maximum(n_a, n_b), np.minimum(n_a, n_b)), gamma, 0)


def too_skewed(a: Moments, b: Moments) -> Bools:
    """(m, p), whether the smaller group may look tight only because it missed the long tail."""
    skewed: Bools = troubling_skewness(a, b) != 0
    return skewed


def explained_by_skewness(
    gamma: Floats,
    larger: Floats,
    smaller: Floats,
    *,
    shortfall: Floats,
    variance_ratio: Floats,
    cancellation: Floats,
) -> Bools:
    """Whether too few values from a long tail could explain a smaller group's mean and variance.

    Args:
        gamma: (m, k), the skewness of the variable's main column in the group of `larger` rows.
        shortfall: that group's mean less the smaller one's, in its own standard deviations.
        variance_ratio: the smaller group's variance over the larger one's.
        cancellation: the main column's variance over the variable's. What a covariate or a
            denominator leaves of a column can be skewed either way without the column showing it.
    """
    chance = CHANCE_ERRORS * np.sqrt(6 / larger)[:, None]
    hidden = (np.abs(gamma) + chance) * np.maximum(cancellation**1.5 - 1, 0)
    tail = gamma * np.sign(shortfall) + hidden
    # A sample's variance falls with its mean, by a share of about γ·shortfall. A group that is
    # much tighter than that, and than chance allows, really is so.
    expected = 1 - SLOPE_MARGIN * tail * np.abs(shortfall)
    luck = np.exp(-CHANCE_ERRORS * np.sqrt(2 / smaller))[:, None]
    explained: Bools = (tail > 0) & (variance_ratio >= expected * luck)
    return explained & exceeds_limit(tail, larger, smaller)
