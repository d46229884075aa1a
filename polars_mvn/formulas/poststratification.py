"""Weighted means over strata, in the form of ordinary groups."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polars_mvn.arrays import Array, Floats, Ints, diagonal, reciprocal, two_sum
from polars_mvn.core.moments import ColumnMoments, Moments
from polars_mvn.core.scatter import Scatter
from polars_mvn.core.segments import segment_sum
from polars_mvn.formulas.skewness import assumed_skewness, third_moment


@dataclass(frozen=True)
class Cells:
    """The rows of `size` arms, split by stratum.

    Attributes:
        moments: C cells, none of them empty.
        arm: (C,), each cell's arm.
        share: (C,), its stratum's weight. These add up to 1 in each arm.
    """

    moments: Moments
    arm: Ints
    share: Floats
    size: int

    def sum(self, values: Array) -> Array:
        """Add up `values` (C, ...) within each arm."""
        return segment_sum(values, self.arm, self.size)

    def scatter(self) -> Scatter:
        """Each arm's scatter within strata."""
        own = self.moments.own_scatter
        return Scatter(self.sum(own.matrix), self.sum(own.noise), self.sum(own.dof))

    def poststratified(self) -> Moments:
        """For each arm, a group whose mean is Σ share·mean, with the same sampling error.

        Its covariance over its size is Σ share²·S/n. A cell of one row has no S, and takes the
        average of the others.
        """
        cells, own = self.moments, self.moments.own_scatter
        weight, dof = reciprocal(self.sum(self._leverage)), reciprocal(self._inverse_dof)
        scale = self._variance_share * reciprocal(own.dof) * dof[self.arm]
        scatter = self.sum(own.matrix * scale[:, None, None])
        # Any of an arm's means is near enough to subtract first.
        anchor = np.zeros((self.size, cells.p))
        anchor[self.arm] = cells.mean
        step = self.sum(cells.offset_from(anchor[self.arm]) * self.share[:, None])
        mean, residual = two_sum(anchor, step)
        arms = Moments.of(
            self.sum(cells.n),
            mean,
            scatter,
            dropped=self.sum(cells.dropped),
            weight=weight,
            weight_squares=weight,
            dof=dof,
            residual=residual,
            noise=self.sum(own.noise * scale[:, None]),
            third=third_moment(self._skewness(), diagonal(scatter), weight),
        )
        return replace(arms, dropped_moments=self._dropped(arms))

    def dof_factors(self, variances: Floats) -> Floats:
        """(size, k), how columns with these `variances` (C, k) change the degrees of freedom.

        `poststratified` gives Satterthwaite's for equal variances in all strata.
        """
        dof = self.moments.dof[:, None]
        parts = np.where(dof > 0, self._variance_share[:, None] * variances, 0)
        parts = parts * reciprocal(self.sum(parts))[self.arm]
        inverse = self.sum(parts**2 * reciprocal(dof))
        return np.where(inverse > 0, self._inverse_dof[:, None] / inverse, 1)

    @cached_property
    def _leverage(self) -> Floats:
        return self.share**2 / self.moments.n_effective

    @cached_property
    def _variance_share(self) -> Floats:
        return self._normalised(self._leverage * (self.moments.dof > 0))

    @cached_property
    def _inverse_dof(self) -> Floats:
        return self.sum(self._variance_share**2 * reciprocal(self.moments.dof))

    def _normalised(self, weights: Floats) -> Floats:
        return weights * reciprocal(self.sum(weights))[self.arm]

    def _skewness(self) -> Floats:
        """Within strata, from unbiased cumulants: small cells would otherwise hide it."""
        cells, n = self.moments, self.moments.n_effective
        share = self._normalised(self._leverage * (n > 2)) * n * reciprocal(n - 1)
        m2 = cells.squares() / cells.weight[:, None]
        k3 = assumed_skewness(cells) * m2**1.5 * (share * n * reciprocal(n - 2))[:, None]
        return self.sum(k3) * reciprocal(self.sum(m2 * share[:, None]) ** 1.5)

    def _dropped(self, arms: Moments) -> Floats | None:
        """Dropped rows under which each arm's shift is Σ share·shift, with the same noise."""
        cells = self.moments
        if cells.dropped_moments is None:
            return None
        lost = ColumnMoments.of(cells.dropped_moments)
        fraction = lost.weight / (lost.weight + cells.weight[:, None])
        gap = (lost.mean - cells.mean) + (lost.residual - cells.residual)
        overall = self.sum(fraction * self._normalised(self._leverage)[:, None])
        step = self.sum(gap * fraction * self.share[:, None]) * reciprocal(overall)
        weight = arms.weight[:, None] * overall / (1 - overall)
        around = lost.squares + lost.weight * (gap - step[self.arm]) ** 2
        squares = weight * self.sum(around) * reciprocal(self.sum(lost.weight))
        return np.stack([weight, *two_sum(arms.mean, arms.residual + step), squares], axis=1)
