"""The null distribution of the largest root of E⁻¹H."""

import numpy as np
lazy from scipy import special

from polars_mvn.arrays import Array, Floats
from polars_mvn.core.tails import chi2_tail, f_tail

# The moments of the Tracy–Widom distribution for real matrices. A shifted gamma distribution
# that shares them stands in for it (Chiani, 2014).
MEAN, VARIANCE, SKEWNESS = -1.2065335745820, 1.607781034581, 0.29346452408


def log_tail(root: Floats, p: Array, q: Array, nu: Array, lower_bound: Floats) -> Floats:
    """log P(largest root > `root`), in p columns with q and ν degrees of freedom for H and E.

    It is Johnstone's approximation (2009), held between two exact bounds. They meet when there is
    one root, and the upper one takes over far out, where the approximation is much too large.
    """
    root, p, q, nu = np.broadcast_arrays(root, p, q, nu)
    log_p, several = lower_bound.copy(), (np.minimum(p, q) > 1) & np.isfinite(lower_bound)
    given = [values[several] for values in (root, p, q, nu)]
    log_p[several] = np.maximum(log_p[several], np.fmin(_tracy_widom(*given), _upper_bound(*given)))
    return log_p


def uneven_log_tail(root: Floats, p: Array, q: Array, nu: Array, unevenness: Floats) -> Floats:
    """As `log_tail`, when H adds up parts with unequal shares w, of `unevenness` Σw³ / (Σw²)².

    The largest root follows the largest part. So H is taken as a constant plus a Wishart matrix on
    fewer degrees of freedom, which matches its third moment too. With equal shares it is −∞.
    """
    root, p, q, nu, unevenness = np.broadcast_arrays(root, p, q, nu, unevenness)
    log_p = np.full(root.shape, -np.inf)
    uneven = (p > 1) & (q > 1) & (unevenness > 1) & np.isfinite(root)
    root, p, q, nu = (values[uneven] for values in (root, p, q, nu))
    ratio = np.minimum(unevenness[uneven], np.sqrt(q))
    constant = (1 - 1 / ratio) * q / (nu - p + 1)
    root, q = np.maximum(root - constant, 0) / ratio, q / ratio**2
    df1, df2 = np.maximum(p, q), nu - np.maximum(p, q) + q
    log_p[uneven] = log_tail(root, p, q, nu, f_tail(root * df2 / df1, df1, df2)["log_p_value"])
    return log_p


def _tracy_widom(root: Floats, p: Array, q: Array, nu: Array) -> Floats:
    total = nu + q - 1
    gamma, phi = (
        2 * np.arcsin(np.sqrt((k - 0.5) / total)) for k in (np.minimum(p, q), np.maximum(p, q))
    )
    centre = 2 * np.log(np.tan((phi + gamma) / 2))
    scale = np.cbrt(16 / (total**2 * np.sin(phi + gamma) ** 2 * np.sin(phi) * np.sin(gamma)))
    standard = ((np.log(root) - centre) / scale - MEAN) / np.sqrt(VARIANCE)
    df = 8 / SKEWNESS**2
    return chi2_tail(df + standard * np.sqrt(2 * df), df)["log_p_value"]


def _upper_bound(root: Floats, p: Array, q: Array, nu: Array) -> Floats:
    """The roots' joint density has a factor θ₁ − θⱼ for each smaller root. With θ₁ in its place
    the others integrate out, which leaves a multiple of a beta density.
    """
    s, df1, df2 = np.minimum(p, q), p + q - 1, nu - p + 1

    def log_gammas(*doubled: Array) -> Floats:
        total: Floats = np.sum([special.gammaln(x / 2) for x in doubled], axis=0)
        return total

    multiple = np.log(np.pi) / 2 + log_gammas(nu + q - 1, df1, df2)
    multiple -= log_gammas(nu + q - s, np.maximum(p, q), nu - p + s, s)
    log_p: Floats = np.minimum(multiple + f_tail(root * df2 / df1, df1, df2)["log_p_value"], 0)
    return log_p
