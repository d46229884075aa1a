"""The four MANOVA statistics, with the F approximations that R uses."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from polars_mvn.arrays import Array, Floats
from polars_mvn.core.linalg import factorise, trace_of_product, transposed
from polars_mvn.core.result import Result
from polars_mvn.core.spectra import singular_values, singular_vectors
from polars_mvn.core.status import Status, flag
from polars_mvn.core.tails import f_tail
from polars_mvn.formulas.difference import residual_weights
from polars_mvn.formulas.roy import log_tail, uneven_log_tail
from polars_mvn.formulas.unequal_covariances import Dofs
from polars_mvn.runtime.blocks import blockwise

type Roy = Literal["auto", "bound"]
TESTS = ("pillai", "wilks", "hotelling_lawley", "roy")


class Roots(NamedTuple):
    """The eigenvalues `values` (..., k) of E⁻¹H, largest first and zero past the first s.

    H has q degrees of freedom and E has ν, in p columns. Neither need be a whole number.
    `unevenness` is as in `uneven_log_tail`, if H is only nearly a Wishart matrix.
    """

    values: Floats
    s: Array
    p: Array
    q: Array
    nu: Array
    unevenness: Floats | None = None

    @classmethod
    def of(cls, values: Floats, p: Array | int, q: Array, nu: Array) -> Roots:
        """For a hypothesis of rank q."""
        return cls(values, np.minimum(p, q), np.asarray(p), q, nu)

    def rescaled(self, dofs: Dofs, unevenness: Floats | None = None) -> Roots:
        """The roots of ν_H·H and ν_E·E, on those degrees of freedom."""
        q, nu = dofs
        return Roots(self.values * (q / nu)[..., None], self.s, self.p, q, nu, unevenness)


@dataclass(frozen=True, kw_only=True)
class MultivariateTest(Result):
    f: Floats
    df1: Array
    df2: Array
    log_p_value: Floats
    effect_size: Floats
    statistic: Floats
    p_value: Floats


def eigenvalues(root: Floats, whitener: Floats, rank: Array) -> Floats:
    """Those of E⁻¹H, (m, p), from H's `root` (m, r, p) and `rank` (m,), and E's `whitener`."""
    white, values = root @ transposed(whitener), np.zeros((len(root), root.shape[2]))
    if (rank <= 1).all():
        values[:, 0] = trace_of_product(white, white)
    else:
        sizes = blockwise(lambda rows: singular_values(white[rows]), len(white), white[0].size)
        values[:, : sizes.shape[1]] = sizes**2
    return values * (np.arange(root.shape[2]) < rank[:, None])


def pillai_test(roots: Roots) -> MultivariateTest:
    values, s, p, q, nu, _ = roots
    value = (values / (1 + values)).sum(axis=-1)
    # s − V, summed directly so that it keeps its digits when V is nearly s.
    rest = ((np.arange(values.shape[-1]) < s[..., None]) / (1 + values)).sum(axis=-1)
    return _test(value, value / rest, p * q, s * (nu + q) - p * q, value / s)


def wilks_test(roots: Roots) -> MultivariateTest:
    """With Rao's F."""
    values, s, p, q, nu, _ = roots
    # In this order no digits cancel when p or q is a whole number and the other nearly so.
    bottom = (np.minimum(p, q) ** 2 - 1) + (np.maximum(p, q) ** 2 - 4)
    t = np.where(bottom > 0, np.sqrt(((p * q) ** 2 - 4) / bottom), 1)
    log_inverse, df2 = np.log1p(values).sum(axis=-1), (nu - (p - q + 1) / 2) * t - (p * q - 2) / 2
    effect = -np.expm1(-log_inverse / s)
    return _test(np.exp(-log_inverse), np.expm1(log_inverse / t), p * q, df2, effect)


def hotelling_lawley_test(roots: Roots) -> MultivariateTest:
    values, count, p, q, nu, _ = roots
    s, value = np.minimum(p, q), values.sum(axis=-1)
    return _test(value, value / s, p * q, s * (nu - p - 1) + 2, value / (value + count))


def roy_test(roots: Roots, calibration: Roy) -> MultivariateTest:
    """Its F is an upper bound, which gives the p-value only if `calibration` is "bound"."""
    values, _, p, q, nu, unevenness = roots
    value, df1 = values[..., 0], np.maximum(p, q)
    test = _test(value, value, df1, nu - df1 + q, value / (1 + value))
    if calibration == "bound":
        return test
    log_p = log_tail(value, p, q, nu, test.log_p_value)
    if unevenness is not None:
        log_p = np.maximum(log_p, uneven_log_tail(value, p, q, nu, unevenness))
    p_value = np.where(log_p == test.log_p_value, test.p_value, np.exp(log_p))
    return replace(test, log_p_value=log_p, p_value=p_value)


def all_tests(roots: Roots, calibration: Roy) -> MultivariateTest:
    """The `TESTS` side by side, (..., 4)."""
    tests = [
        pillai_test(roots),
        wilks_test(roots),
        hotelling_lawley_test(roots),
        roy_test(roots, calibration),
    ]
    return MultivariateTest(
        **{name: np.stack([vars(test)[name] for test in tests], axis=-1) for name in vars(tests[0])}
    )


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


def _test(value: Floats, odds: Floats, df1: Array, df2: Array, effect: Floats) -> MultivariateTest:
    f = odds * df2 / df1
    return MultivariateTest(
        status=flag(~(df2 > 0), Status.TOO_FEW_ROWS),
        f=f,
        df1=df1,
        df2=df2,
        effect_size=effect,
        statistic=value,
        **f_tail(f, df1, df2),
    )
