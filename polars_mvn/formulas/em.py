"""The E step for the normal model, on moments kept by group and pattern of missing values."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_mvn.arrays import Array, Bools, Floats, Ints, Rows, diagonal, outer
from polars_mvn.core.linalg import (
    Factor,
    apply,
    congruent,
    dot,
    factorise,
    trace_of_product,
    transposed,
)
from polars_mvn.core.result import Result
from polars_mvn.core.status import Codes
from polars_mvn.core.tails import chi2_tail
from polars_mvn.formulas.likelihood import normal_log_likelihood
from polars_mvn.runtime.blocks import each_block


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

    @cached_property
    def length(self) -> Ints:
        """(C,), the number of columns up to the last one observed."""
        length: Ints = self.observed.shape[1] - self.observed[:, ::-1].argmax(axis=1)
        return length

    def take(self, rows: Rows) -> Cells:
        return Cells(*(getattr(self, field.name)[rows] for field in fields(self)))


class Expectation(NamedTuple):
    """Sums over the cells that share a `group` and a `length`, sorted by those.

    Attributes:
        group: positions among the active groups.
        offset, products: (K, p) and (K, p, p), the expected Σd and Σd·dᵀ for d = x − μ.
        little: the terms of Little's statistic.
    """

    group: Ints
    length: Ints
    n: Floats
    offset: Floats
    products: Floats
    log_likelihood: Floats
    little: Floats

    def by_group(self, values: Floats) -> Floats:
        return np.add.reduceat(values, np.flatnonzero(np.diff(self.group, prepend=-1)))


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
    whitener = factor.whitener * mask
    # Multiplying by the finished inverse would lose far more digits for nearly collinear columns.
    left, fill = transposed(whitener) @ whitener, transposed(whitener) @ (whitener @ precision)
    fill *= np.where(observed, -1.0, 0.0)[:, None, :]
    diagonal(fill)[...] += observed
    return fill, left, factor.log_det


def expect(cells: Cells, active: Ints, mean: Floats, factor: Factor) -> Expectation:
    """The E step for the sorted groups `active`, at their `mean` and factored covariance."""
    chosen, p = np.flatnonzero(np.isin(cells.group, active)), mean.shape[1]
    owners, precision = np.searchsorted(active, cells.group[chosen]), factor.inverse()
    keys = owners * p + cells.length[chosen] - 1

    def work(rows: slice) -> tuple[Array, ...]:
        at, owner = chosen[rows], owners[rows]
        n, observed, inverse = cells.n[at].astype(float), cells.observed[at], precision[owner]
        fill, left, gained = completion(inverse, observed)
        offset = apply(fill, cells.mean[at] - mean[owner])
        total = offset * n[:, None]
        products = congruent(fill, cells.scatter[at]) + outer(total, offset)
        log_likelihood = normal_log_likelihood(
            n,
            observed.sum(axis=1),
            factor.log_det[owner] + gained,
            trace_of_product(inverse, products),
        )
        products += left * n[:, None, None]
        terms = n, total, products, log_likelihood, dot(total, apply(inverse, offset))
        starts = np.flatnonzero(np.diff(keys[rows], prepend=-1))
        return keys[rows][starts], *(np.add.reduceat(term, starts) for term in terms)

    blocks = each_block(work, len(chosen), 4 * p * p)
    found, *parts = map(np.concatenate, zip(*blocks, strict=True))
    distinct, starts = np.unique(found, return_index=True)
    return Expectation(
        distinct // p, distinct % p + 1, *(np.add.reduceat(part, starts) for part in parts)
    )
