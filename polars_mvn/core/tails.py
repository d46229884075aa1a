"""Upper tails that stay right far past underflow, and their quantiles."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import special

from polars_mvn.arrays import Floats
from polars_mvn.runtime.blocks import blockwise

# SciPy's tails lose accuracy, then return 0, well before underflow; below this we use our own.
FAR_TAIL = 1e-100
# So far out the continued fractions settle in a few dozen terms; this only bounds the loop.
MAX_TERMS = 1000
SETTLED = 1e-15
# From these on, a series of this degree gives t's quantile to within 1e-12.
SMOOTH_DF, SMOOTH_ALPHA, CURVE_DEGREE = 2, 1e-4, 24
# For this many t statistics a series is faster, and within these bounds it is right to 1e-13.
MANY, SERIES_DF, SERIES_REACH, SERIES_TERMS = 1024, 14, 0.5, 12
# Whole degrees of freedom below those have a finite sum, which cancels in tails smaller than this.
FINITE_SUM_TAIL = 1e-2


class Tail(TypedDict):
    """An upper tail, as the two fields that every test's result has."""

    p_value: Floats
    log_p_value: Floats


def f_tail(f: ArrayLike, df1: ArrayLike, df2: ArrayLike) -> Tail:
    """`p_value` and `log_p_value` of F statistics. The arguments broadcast; NaN stays NaN."""
    return _tail(_near_f_tail, _log_f_tail, f, df1, df2)


def chi2_tail(chi2: ArrayLike, df: ArrayLike) -> Tail:
    """`p_value` and `log_p_value` of χ² statistics. The arguments broadcast; NaN stays NaN."""
    return _tail(lambda x, a: special.chdtrc(a, x), _log_chi2_tail, chi2, df)


def f_critical(alpha: float, df1: ArrayLike, df2: ArrayLike) -> Floats:
    """The value that F(df1, df2) exceeds with probability `alpha`; NaN unless both are positive."""
    first, second = np.broadcast_arrays(np.asarray(df1, float), np.asarray(df2, float))
    # The inversion is slow, and a million groups have few distinct sizes.
    pairs, back = np.unique(first + 1j * second, return_inverse=True)
    a, b = pairs.real, pairs.imag

    def work(rows: slice) -> Floats:
        x = special.betainccinv(a[rows] / 2, b[rows] / 2, alpha)
        rest = 1 - x
        # Near 1, x has too few digits left to give 1 − x.
        near = x > 0.5
        rest[near] = special.betaincinv(b[rows][near] / 2, a[rows][near] / 2, alpha)
        return np.where((a[rows] > 0) & (b[rows] > 0), b[rows] * x / (a[rows] * rest), np.nan)

    return blockwise(work, len(pairs), 64)[back].reshape(first.shape)


def t_critical(alpha: float, df: Floats) -> Floats:
    """The value that |t| exceeds with probability `alpha`; NaN unless df is positive."""
    critical = np.empty_like(df)
    # Welch's degrees of freedom all differ, and inverting millions of tails takes minutes.
    smooth = (df >= SMOOTH_DF) & (df.size > 8 * CURVE_DEGREE) & (alpha >= SMOOTH_ALPHA)
    if smooth.any():
        critical[smooth] = np.exp(_log_t_curve(alpha)(1 / df[smooth]))
    critical[~smooth] = np.sqrt(f_critical(alpha, 1, df[~smooth]))
    return critical


@lru_cache
def _log_t_curve(alpha: float) -> Callable[[Floats], Floats]:
    """log t as a Chebyshev series in 1/df."""
    return np.polynomial.Chebyshev.interpolate(
        lambda x: np.log(f_critical(alpha, 1, 1 / x)) / 2, CURVE_DEGREE, [0, 1 / SMOOTH_DF]
    )


def _tail(near: Callable[..., Any], far: Callable[..., Floats], *arguments: ArrayLike) -> Tail:
    arrays = np.broadcast_arrays(*(np.asarray(argument, float) for argument in arguments))
    flat = [array.reshape(-1) for array in arrays]

    def work(rows: slice) -> tuple[Floats, Floats]:
        statistic, *dfs = (array[rows] for array in flat)
        p = near(np.maximum(statistic, 0), *dfs)
        log_p = np.log(p)
        if (beyond := (p < FAR_TAIL) & np.isfinite(statistic)).any():
            log_p[beyond] = far(statistic[beyond], *(df[beyond] for df in dfs))
            p[beyond] = np.exp(log_p[beyond])
        return p, log_p

    p, log_p = (tail.reshape(arrays[0].shape) for tail in blockwise(work, len(flat[0]), 16))
    return {"p_value": p, "log_p_value": log_p}


def _near_f_tail(f: Floats, df1: Floats, df2: Floats) -> Floats:
    if len(f) < MANY or not (df1 == 1).all():
        return np.asarray(special.fdtrc(df1, df2, f), float)
    p, w = np.zeros(len(f)), np.log1p(f / df2)
    near = (df2 >= SERIES_DF) & (w <= SERIES_REACH)
    whole = (df2 >= 1) & (df2 < SERIES_DF) & (df2 == np.floor(df2))
    p[near], p[whole] = _t_tail(w[near], df2[near]), _whole_t_tail(f[whole], df2[whole])
    rest = ~(near | (p >= FINITE_SUM_TAIL))
    p[rest] = special.fdtrc(1, df2[rest], f[rest])
    return p


def _whole_t_tail(square: Floats, df: Floats) -> Floats:
    """Both tails of t at t², for whole `df`, by a finite sum in cos²θ, where tan θ = t/√df.

    The central share is sin θ·(1 + ½·cos²θ + ...) for even df, and for odd df it is
    (θ + sin θ·cos θ·(1 + ⅔·cos²θ + ...))·2/π. Each sum has ⌊df/2⌋ terms.
    """
    odd, tangent = df.astype(np.int8) & 1, np.sqrt(square / df)
    cosine_squared, total = df / (df + square), np.zeros(len(df))
    for k in range(int(df.max(initial=0)) // 2, 0, -1):
        total *= cosine_squared * (1 - 1 / (2.0 * k + odd))
        total += df >= 2 * k
    of_odd = (np.arctan(tangent) + tangent * cosine_squared * total) * (2 / np.pi)
    return 1 - np.where(odd, of_odd, tangent * np.sqrt(cosine_squared) * total)


def _t_tail(w: Floats, df: Floats) -> Floats:
    """Both tails of t at w = log(1 + t²/df), in a third of SciPy's time.

    They are the share beyond w of ∫ e^(−rs)·s^−½·φ(s) ds, with r = df/2 − 1/4 and φ(s) =
    (sinh(s/2) / (s/2))^−½. Each power in φ's series gives an incomplete gamma function.
    """
    rate = df / 2 - 1 / 4
    gamma, edge = special.erfc(np.sqrt(rate * w)), np.sqrt(rate * w / np.pi) * np.exp(-rate * w)
    total, whole, spread = gamma.copy(), [1.0], 1 / rate
    for n, coefficient in enumerate(_phi_series()[1:], 1):
        for k in (2 * n - 2, 2 * n - 1):
            gamma *= k + 1 / 2
            gamma += edge
            gamma *= spread
            edge *= w
        total += coefficient * gamma
        whole.append(coefficient * math.gamma(2 * n + 1 / 2) / math.sqrt(math.pi))
    share: Floats = np.minimum(total / np.polynomial.polynomial.polyval(spread**2, whole), 1)
    return share


@cache
def _phi_series() -> list[float]:
    """The coefficients of φ in s², by Euler's rule for a power of a series."""
    base, series = [1 / (4**k * math.factorial(2 * k + 1)) for k in range(SERIES_TERMS)], [1.0]
    for n in range(1, SERIES_TERMS):
        series.append(sum((k / 2 - n) * base[k] * series[n - k] for k in range(1, n + 1)) / n)
    return series


def _log_f_tail(f: Floats, df1: Floats, df2: Floats) -> Floats:
    """log Iₓ(a, b) at x = df2 / (df2 + df1·f), by DLMF 8.17.22."""
    a, b, odds = df2 / 2, df1 / 2, f * (df1 / df2)
    x = 1 / (1 + odds)

    def term(k: int) -> tuple[Floats, Floats | float]:
        m = k // 2
        top = -(a + m) * (a + b + m) if k % 2 else m * (b - m)
        return top * x / ((a + k - 1) * (a + k)), 1.0

    front = -a * np.log1p(odds) - b * np.log1p(1 / odds) - np.log(a) - special.betaln(a, b)
    log_p: Floats = front - np.log(_continued_fraction(np.ones_like(x), term))
    return log_p


def _log_chi2_tail(chi2: Floats, df: Floats) -> Floats:
    """log Q(a, x), by the even part of Legendre's continued fraction (DLMF 8.9.2)."""
    a, x = df / 2, chi2 / 2
    fraction = _continued_fraction(x + 1 - a, lambda k: (k * (a - k), x + 2 * k + 1 - a))
    log_p: Floats = a * np.log(x) - x - special.gammaln(a) - np.log(fraction)
    return log_p


def _continued_fraction(
    first: Floats, term: Callable[[int], tuple[Floats, Floats | float]]
) -> Floats:
    """first + a₁/(b₁ + a₂/(b₂ + ...)) with (aₖ, bₖ) = term(k), by Lentz's method."""
    value, c, d = first, first, np.zeros_like(first)
    moving = np.ones(len(first), bool)
    for k in range(1, MAX_TERMS):
        a, b = term(k)
        c, d = b + a / c, 1 / (b + a * d)
        value = np.where(moving, value * (c * d), value)
        # Even terms of the beta fraction can be tiny long before it has settled.
        if k % 2 and not (moving := moving & (np.abs(c * d - 1) > SETTLED)).any():
            break
    return value
