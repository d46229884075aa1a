"""EM for the normal model, on moments kept by group and pattern of missing values."""

from dataclasses import dataclass

import numpy as np

from polars_mvn.arrays import Array, Bools, Floats, Ints, diagonal, outer
from polars_mvn.core.linalg import apply, congruent, dot, factorise, trace_of_product
from polars_mvn.core.result import Result
from polars_mvn.core.segments import segment_sum
from polars_mvn.core.status import Codes, Status
from polars_mvn.core.tails import chi2_tail
from polars_mvn.formulas.likelihood import normal_log_likelihood
from polars_mvn.runtime.blocks import each_block

# Nearly collinear columns put a floor under the step, in proportion to their variance
# inflation. The ceiling keeps a slide towards a singular matrix from passing for convergence.
STEP_NOISE, MAX_STEP_NOISE = 4e-15, 1e-6


@dataclass(frozen=True)
class Cells:
    """The C combinations of group and pattern, sorted by group. Zero where not `observed`.

    Attributes:
        group, n: (C,).
        observed, mean: (C, p); the mean is measured from an origin of the group's.
        scatter: (C, p, p).
    """

    group: Ints
    n: Ints
    observed: Bools
    mean: Floats
    scatter: Floats


@dataclass(frozen=True)
class Solution:
    """Each group's estimates, and Little's statistic at them."""

    mean: Floats
    cov: Floats
    log_likelihood: Floats
    little: Floats
    iterations: Ints
    status: Codes


@dataclass(frozen=True, kw_only=True)
class LittleTest(Result):
    chi2: Floats
    df1: Array
    p_value: Floats
    log_p_value: Floats


def little_test(chi2: Floats, df: Array, status: Codes) -> LittleTest:
    return LittleTest(chi2=chi2, df1=df, **chi2_tail(chi2, df), status=status)


def completion(precision: Floats, observed: Bools) -> tuple[Floats, Floats, Floats]:
    """For each pattern: the map from x − μ to its expectation given the observed part, the
    covariance left in the rest, and log det of that covariance's inverse.
    """
    hidden = (~observed).astype(float)
    mask = outer(hidden, hidden)
    block = precision * mask
    diagonal(block)[...] += observed
    factor = factorise(block)
    left = factor.inverse() * mask
    fill = left @ precision
    fill *= np.where(observed, -1.0, 0.0)[:, None, :]
    diagonal(fill)[...] += observed
    return fill, left, factor.log_det


def step(
    cells: Cells, active: Ints, mean: Floats, precision: Floats, log_det: Floats
) -> dict[str, Array]:
    """One EM step for the sorted groups `active`, and the likelihood before it."""
    chosen, p = np.flatnonzero(np.isin(cells.group, active)), mean.shape[1]
    owners = np.searchsorted(active, cells.group[chosen])

    def work(rows: slice) -> tuple[Ints, dict[str, Array]]:
        at, owner = chosen[rows], owners[rows]
        n, observed, inverse = cells.n[at].astype(float), cells.observed[at], precision[owner]
        fill, left, gained = completion(inverse, observed)
        offset = apply(fill, cells.mean[at] - mean[owner])
        products = congruent(fill, cells.scatter[at]) + outer(offset * n[:, None], offset)
        d2 = trace_of_product(inverse, products)
        sums = {
            "n": n,
            "offset": offset * n[:, None],
            "products": products + left * n[:, None, None],
            "log_likelihood": normal_log_likelihood(
                n, observed.sum(axis=1), log_det[owner] + gained, d2
            ),
            "little": n * dot(offset, apply(inverse, offset)),
        }
        starts = np.flatnonzero(np.diff(owner, prepend=-1))
        return owner[starts], {name: np.add.reduceat(x, starts) for name, x in sums.items()}

    ids, blocks = zip(*each_block(work, len(chosen), 4 * p * p), strict=True)
    total = {
        name: segment_sum(
            np.concatenate([block[name] for block in blocks]), np.concatenate(ids), len(active)
        )
        for name in blocks[0]
    }
    shift = total["offset"] / total["n"][:, None]
    cov = total["products"] / total["n"][:, None, None] - outer(shift, shift)
    return total | {"mean": mean + shift, "cov": (cov + cov.swapaxes(1, 2)) / 2}


def solve(
    cells: Cells, variance: Floats, noise: Floats, status: Codes, tolerance: float, most: int
) -> Solution:
    """Iterate from independent columns of the given `variance`, for groups whose status is OK.

    A group has converged when a step moves no parameter by `tolerance`, in coordinates where
    its covariance is the identity. So units do not matter.
    """
    size, p = variance.shape
    result = Solution(
        np.zeros((size, p)),
        variance[:, :, None] * np.eye(p),
        np.zeros(size),
        np.zeros(size),
        np.zeros(size, np.int64),
        status.copy(),
    )
    active = np.flatnonzero(status == Status.OK)
    for _ in range(most):
        factor = factorise(result.cov[active], noise[active])
        result.status[active] = factor.status
        active, factor = active[factor.status == Status.OK], factor.take(factor.status == Status.OK)
        if not len(active):
            break
        mean, cov, precision = result.mean[active], result.cov[active], factor.inverse()
        new = step(cells, active, mean, precision, factor.log_det)
        for name in ("mean", "cov", "log_likelihood", "little"):
            getattr(result, name)[active] = new[name]
        result.iterations[active] += 1
        moved = np.maximum(
            np.abs(factor.whiten(new["mean"] - mean)).max(axis=1),
            np.abs(factor.sandwich(new["cov"] - cov)).max(axis=(1, 2)),
        )
        floor = np.minimum(
            STEP_NOISE * (diagonal(precision) * diagonal(cov)).max(axis=1), MAX_STEP_NOISE
        )
        active = active[~(moved <= np.maximum(tolerance, floor))]
    result.status[active] = Status.NOT_CONVERGED
    return result
