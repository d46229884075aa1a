"""Ratios of means as further columns, by the delta method."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polars_mvn.arrays import Floats, Ints, diagonal
from polars_mvn.core.exact import quotient
from polars_mvn.core.moments import Moments
from polars_mvn.core.scatter import Scatter
from polars_mvn.formulas.skewness import assumed_skewness, third_moment
from polars_mvn.runtime.blocks import blockwise

# From this many rows in a denominator, the delta method needs no correction.
FEW_ROWS = 50


def with_ratios(moments: Moments, top: Ints, bottom: Ints, at: Floats | None = None) -> Moments:
    """Append for each `top` / `bottom` the linear variable that has its value and its variance.

    It takes the skewness of its main column, the one that gives it more variance. `at` (G, p)
    holds the means about which to expand the variance, if they are not the group's own.
    """
    if not len(top):
        return moments
    p, added = moments.p, moments.p + np.arange(len(top))

    def work(rows: slice) -> tuple[Floats, ...]:
        part = moments.take(rows)
        occupied, point = part.n[:, None] > 0, part.mean if at is None else at[rows]
        base = np.where(occupied, point[:, bottom], 1)
        weights = np.tile(np.eye(p + len(top), p), (len(part), 1, 1))
        weights[:, added, top] += 1 / base
        weights[:, added, bottom] -= point[:, top] / base / base
        scatter = Scatter(part.scatter, part.noise, part.dof).mapped(weights)
        ratio, residual = quotient(
            part.mean[:, top],
            part.residual[:, top],
            np.where(occupied, part.mean[:, bottom], 1),
            part.residual[:, bottom],
        )
        gamma = assumed_skewness(part)
        # A small denominator, like a large numerator, raises both the ratio and its variance.
        sides = gamma[:, top], gamma[:, bottom] * np.sign(ratio)
        main = np.where(np.greater_equal(*_contributions(part, top, bottom)), *sides)
        gamma = np.hstack([gamma, main * np.sign(base)])
        return (
            np.hstack([part.mean, ratio]),
            np.hstack([part.residual, residual]),
            scatter.noise,
            scatter.matrix,
            third_moment(gamma, diagonal(scatter.matrix), part.weight),
            # Only dropped rows need the maps again.
            weights[:, :, : p * (part.dropped_moments is not None)],
        )

    mean, residual, noise, scatter, third, maps = blockwise(work, len(moments), (p + len(top)) ** 2)
    image = replace(
        moments, mean=mean, residual=residual, noise=noise, scatter=scatter, third=third
    )
    return replace(image, dropped_moments=moments.mapped_dropped(maps, image))


class Support(NamedTuple):
    """What each column of `with_ratios`' result rests on. Both are (G, p).

    Attributes:
        squares: the sum of squares of its main column alone.
        rows: the group's size. For a ratio whose denominator x is concentrated in a few rows it
            is (Σx)² / Σx², such as the number of orders behind an average order value.
    """

    squares: Floats
    rows: Floats

    @classmethod
    def of(cls, moments: Moments, top: Ints, bottom: Ints) -> Support:
        squares, n = moments.own_squares, moments.n_effective[:, None]
        with np.errstate(all="ignore"):
            main = np.maximum(*_contributions(moments, top, bottom))
            variance = squares[:, bottom] / moments.dof[:, None] * (n - 1) / n
            rows = n / (1 + variance / moments.mean[:, bottom] ** 2)
        rows, p = np.where(rows < np.minimum(n / 2, FEW_ROWS), rows, n), moments.p - len(top)
        return cls(np.hstack([squares[:, :p], main]), np.hstack([n.repeat(p, axis=1), rows]))

    def take(self, groups: Ints, columns: Ints) -> Support:
        return Support(*(values[groups][:, columns] for values in self))


def _contributions(moments: Moments, top: Ints, bottom: Ints) -> tuple[Floats, Floats]:
    squares, base = moments.own_squares, moments.mean[:, bottom]
    ratio = moments.mean[:, top] / base
    return squares[:, top] / base**2, squares[:, bottom] * (ratio / base) ** 2
