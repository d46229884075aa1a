"""Hotelling's T² chart for the means of rational subgroups."""

from dataclasses import dataclass

from polars_mvn.arrays import Array, Floats
from polars_mvn.core.linalg import Factor, apply
from polars_mvn.core.moments import Moments
from polars_mvn.core.result import Result
from polars_mvn.core.status import Status, first_failure, flag
from polars_mvn.formulas.outliers import residual_map, t2_limit, t2_tail


@dataclass(frozen=True, kw_only=True)
class SubgroupTest(Result):
    t2: Floats
    upper: Floats
    p_value: Floats
    log_p_value: Floats
    contributions: Floats


def subgroup_test(
    subgroups: Moments,
    whole: Moments,
    covariance: Factor,
    nu: Array | None,
    alpha: float,
    *,
    included: bool,
) -> SubgroupTest:
    """T² = n·dᵀS⁻¹d, where d is each subgroup's mean less that of the `whole` baseline.

    With N rows in the baseline, d has the covariance Σ/n times 1 + n/N, or times 1 − n/N if the
    subgroup is `included` there. Either way it is independent of the S within subgroups.
    """
    n, d = subgroups.n_effective, subgroups.minus(whole)
    variance = 1 + n / whole.n_effective - 2 * included * subgroups.weight / whole.weight
    t2 = n * covariance.quadratic(d)
    alone = flag((subgroups.n == whole.n) & included, Status.TOO_FEW_ROWS)
    return SubgroupTest(
        t2=t2,
        upper=variance * t2_limit(alpha, subgroups.p, nu),
        **t2_tail(t2 / variance, subgroups.p, nu),
        contributions=n[:, None] * apply(residual_map(covariance), d) ** 2,
        status=first_failure(subgroups.usable(1), whole.usable(1), covariance.status, alone),
    )
