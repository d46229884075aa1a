"""Scatter matrices with their degrees of freedom, and the covariance estimates they give."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np

from polars_mvn.arrays import Array, Floats, Ints, Rows, diagonal, outer
from polars_mvn.core.linalg import (
    ARITHMETIC_NOISE,
    Factor,
    apply,
    congruent,
    factorise,
    trace_of_product,
)
from polars_mvn.core.status import Codes, Status, flag
from polars_mvn.errors import InputError

type Shrinkage = Literal["oas"] | float | None


@dataclass(frozen=True)
class Scatter:
    """Scatter matrices, with what it takes to tell whether they have an inverse.

    Attributes:
        matrix: (G, p, p).
        noise: (G, p), the part of each diagonal entry that may be rounding.
        dof: (G,), the degrees of freedom, and so the highest possible rank.
    """

    matrix: Floats
    noise: Floats
    dof: Array

    def __add__(self, other: Scatter) -> Scatter:
        return Scatter(self.matrix + other.matrix, self.noise + other.noise, self.dof + other.dof)

    @property
    def p(self) -> int:
        return int(self.noise.shape[1])

    def take(self, rows: Rows) -> Scatter:
        return Scatter(self.matrix[rows], self.noise[rows], self.dof[rows])

    def select(self, columns: Ints) -> Scatter:
        return Scatter(self.matrix[:, columns[:, None], columns], self.noise[:, columns], self.dof)

    def block(self, columns: slice) -> Scatter:
        return Scatter(self.matrix[:, columns, columns], self.noise[:, columns], self.dof)

    def divided(self, divisor: Array) -> Scatter:
        """Each matrix over its divisor (G,); NaN, with no degrees of freedom, unless positive."""
        usable = divisor > 0
        divisor = np.where(usable, divisor, np.nan)
        return Scatter(
            self.matrix / divisor[:, None, None], self.noise / divisor[:, None], self.dof * usable
        )

    def mapped(self, weights: Floats) -> Scatter:
        """The spread of weights · x, for `weights` (k, p) or (G, k, p)."""
        noise = mapped_noise(self.noise, diagonal(self.matrix), weights)
        return Scatter(mapped_scatter(self.matrix, weights), noise, self.dof)

    def shrunk(self, shrinkage: Shrinkage) -> Scatter:
        """(1 − λ)·A + λ·tr(A)/p·I, whose rank the degrees of freedom no longer limit."""
        if shrinkage is None:
            return self
        level = diagonal(self.matrix).mean(axis=1)
        share = self._oas(level) if shrinkage == "oas" else np.full(len(level), shrinkage)
        scatter = self.matrix * (1 - share)[:, None, None]
        diagonal(scatter)[...] += (share * level)[:, None]
        dof = np.where((share > 0) & (self.dof > 0), np.inf, self.dof)
        return Scatter(scatter, self.noise * (1 - share)[:, None], dof)

    def usable(self, needed: int) -> Codes:
        """Whether each matrix is finite and has `needed` degrees of freedom."""
        broken = ~np.isfinite(diagonal(self.matrix)).all(axis=1) & (self.dof > 0)
        return np.maximum(
            flag(self.dof < needed, Status.TOO_FEW_ROWS), flag(broken, Status.NON_FINITE)
        )

    def factor(self) -> Factor:
        """Factorise each matrix, or say why it has no inverse."""
        factor = factorise(self.matrix, self.noise)
        if (short := self.dof < self.p).any():
            factor.status[short] = self.take(short).usable(self.p)
            factor.whitener[short] = factor.log_det[short] = np.nan
        return factor

    def _oas(self, level: Floats) -> Floats:
        """The oracle approximating λ (Chen and others, 2010), without its 2/p terms."""
        relative = self.matrix / level[:, None, None]
        square = trace_of_product(relative, relative) / self.p**2
        bottom = (self.dof + 2) * (square - 1 / self.p)
        return np.where(bottom > square + 1, (square + 1) / bottom, 1.0)


def check_shrinkage(shrinkage: object) -> None:
    number = isinstance(shrinkage, Real) and not isinstance(shrinkage, bool)
    if not (0 <= float(shrinkage) <= 1 if number else shrinkage is None or str(shrinkage) == "oas"):  # type: ignore[arg-type]
        raise InputError(f"shrinkage must be 'oas' or a number from 0 to 1; got {shrinkage!r}.")


def mapped_noise(noise: Floats, variance: Array, weights: Floats) -> Floats:
    """The noise of weights · x.

    A combination can cancel to nothing but rounding, so this takes in the arithmetic error of
    the variances that went into it.
    """
    total = noise + ARITHMETIC_NOISE * variance
    total[~np.isfinite(total)] = 0
    return apply(weights**2, total)


def mapped_scatter(scatter: Floats, weights: Floats) -> Floats:
    """C·A·Cᵀ, exactly symmetric, and NaN only where it draws on a non-finite column."""
    broken = ~np.isfinite(diagonal(scatter))
    if any_broken := broken.any():
        scatter = np.where(broken[..., None] | broken[..., None, :], 0, scatter)
    mapped = congruent(weights, scatter)
    mapped = (mapped + mapped.swapaxes(-1, -2)) / 2
    # Rounding can leave a cancelled variance just below zero.
    keep = (diagonal(mapped) > 0).astype(float)
    if any_broken:
        keep[(broken[..., None, :] & (weights != 0)).any(axis=-1)] = np.nan
    return mapped if (keep == 1).all() else mapped * outer(keep, keep)
