"""The sufficient statistics of each group, and their linear maps."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from polars_mvn.arrays import Array, Bools, Floats, Ints, Rows, diagonal, gather, two_sum
from polars_mvn.core.column_maps import combined_variance, combined_weight, mapped_third
from polars_mvn.core.exact import linear_map
from polars_mvn.core.linalg import apply
from polars_mvn.core.scatter import Scatter, mapped_noise, mapped_scatter
from polars_mvn.core.status import Codes, Status, flag
from polars_mvn.errors import InputError
from polars_mvn.runtime.blocks import blockwise

# An effective size this close to a whole number is one, so that equal weights count as rows do.
WHOLE = 1e-13
# Weights that cost a smaller share of the sample size differ by no more than rounding can hide.
EVEN = 1e-10
# With less, one row has nearly all the weight, and n_effective − 1 has lost half of its digits.
MIN_DOF = 1e-8


class ColumnMoments(NamedTuple):
    """Each column's own moments, (G, p), in the rows that have a value for it."""

    weight: Floats
    mean: Floats
    residual: Floats
    squares: Floats

    @classmethod
    def of(cls, stacked: Floats) -> ColumnMoments:
        """Views of an array (G, 4, p), or of `Moments.pairs`."""
        return cls(*stacked.swapaxes(0, 1))


@dataclass(frozen=True)
class Moments:
    """Count, mean and scatter of G groups in p columns. An empty group is all zeros.

    Attributes:
        n: (G,) rows used. A row with a frequency weight counts that many times.
        dropped: (G,) rows left out for a missing value.
        weight, weight_squares: (G,), Σw and Σw². Both equal `n` without `weights=`.
        dof: (G,), the divisor of the covariance: `n_effective` − 1, unless an estimator sets it.
        status: (G,), why an iterative estimator found no estimate.
        mean: (G, p), rounded to float64.
        residual: (G, p), the true mean less `mean`.
        noise: (G, p), the summed squares of the source values' rounding errors, at most.
        scatter: (G, p, p), Σw·d·dᵀ about the mean; or (p, p), their sum, when `pooled_only`.
        third: (G, p), Σw·d³. NaN where it is unknown, and None if it is everywhere.
        dropped_moments: (G, 4, p), the `ColumnMoments` of the dropped rows, if any are kept.
        pairs: (G, 4, p, p), only in a pairwise fit: at [i, j], the `ColumnMoments` of column i in
            the rows that have both i and j. `n` then counts incomplete rows too, and each entry of
            the other vectors and of `scatter` is of the rows that have its own columns.
    """

    n: Ints
    dropped: Ints
    weight: Floats
    weight_squares: Floats
    dof: Floats
    status: Codes
    mean: Floats
    residual: Floats
    noise: Floats
    scatter: Floats
    third: Floats | None = None
    dropped_moments: Floats | None = None
    pairs: Floats | None = None
    pooled_only: bool = False

    @classmethod
    def of(cls, n: Ints, mean: Floats, scatter: Floats, **given: Any) -> Moments:
        """Fields that are not `given` are those of unweighted, exact, complete rows."""
        size = len(n)
        defaults = {
            "dropped": np.zeros(size, np.int64),
            "weight": n.astype(float),
            "weight_squares": n.astype(float),
            "status": np.zeros(size, np.uint8),
            "residual": np.zeros(mean.shape),
            "noise": np.zeros(mean.shape),
        }
        fields: dict[str, Any] = defaults | given
        if "dof" not in fields:
            fields["dof"] = degrees_of_freedom(fields["weight"], fields["weight_squares"])
        return cls(n=n, mean=mean, scatter=scatter, **fields)

    @classmethod
    def zeros(
        cls,
        size: int,
        p: int,
        *,
        pooled_only: bool,
        with_dropped: bool = False,
        pairwise: bool = False,
    ) -> Moments:
        return cls.of(
            np.zeros(size, np.int64),
            np.zeros((size, p)),
            np.zeros((p, p) if pooled_only else (size, p, p)),
            third=None if pooled_only else np.zeros((size, p)),
            dropped_moments=np.zeros((size, 4, p)) if with_dropped else None,
            pairs=np.zeros((size, 4, p, p)) if pairwise else None,
            pooled_only=pooled_only,
        )

    def __len__(self) -> int:
        return len(self.n)

    @property
    def p(self) -> int:
        return int(self.mean.shape[1])

    @property
    def width(self) -> int:
        """The number of values kept for each group."""
        return values_per_group(self.p, pooled_only=self.pooled_only, pairwise=self.pairwise)

    @property
    def pairwise(self) -> bool:
        return self.pairs is not None

    @property
    def column_weight(self) -> Floats:
        """The Σw behind each column's mean: (G, 1), or (G, p) in a pairwise fit."""
        return self.weight[:, None] if self.pairs is None else diagonal(self.pairs[:, 0])

    @property
    def size(self) -> int:
        """The number of values kept in all."""
        return len(self) * self.width + self.p**2 * self.pooled_only

    @property
    def weighted(self) -> bool:
        return not ((self.weight == self.n).all() and (self.weight_squares == self.n).all())

    @property
    def n_effective(self) -> Floats:
        """(G,), (Σw)² / Σw². It is the sample size in every formula, and `n` without weights."""
        return effective_size(self.weight, self.weight_squares)

    @property
    def evenly_weighted(self) -> bool:
        """Whether all the rows have one weight, so that the weights change no answer."""
        total = effective_size(self.weight.sum()[None], self.weight_squares.sum()[None])
        return not self.weighted or bool(total[0] >= (1 - EVEN) * self.n.sum())

    @property
    def weight_unit(self) -> Floats:
        """(G,), Σw²/Σw: the weight of each of `n_effective` equal rows."""
        return _ratio(self.weight_squares, self.weight, empty=1)

    @property
    def max_rank(self) -> Floats:
        """(G,), the highest rank of each scatter. Uneven weights lower `dof`, and leave this."""
        return np.where((self.weight_squares == self.n) | (self.dof == 0), self.dof, self.n - 1)

    @property
    def own_scatter(self) -> Scatter:
        """Each group's scatter, on the scale at which it is `dof` times the covariance."""
        self.require_one_sample()
        scatter = Scatter(self.scatter, self.noise, self.dof)
        if (self.weight == self.weight_squares).all():
            return scatter
        return scatter.divided(self.weight_unit)

    @property
    def per_group(self) -> dict[str, Array]:
        """The fields that have a group axis, by name."""
        arrays = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return {k: v for k, v in arrays.items() if k != "scatter" or not self.pooled_only}

    @property
    def finite(self) -> Bools:
        """(G, p), false for a column that held an infinity or whose scatter overflowed."""
        finite: Bools = np.isfinite(self.mean)
        return finite if self.pooled_only else finite & np.isfinite(diagonal(self.scatter))

    def require_one_sample(self) -> None:
        """Refuse to take a pairwise scatter for that of the group's rows."""
        if self.pairwise:
            raise InputError(
                "A pairwise fit is no distribution, since the entries of its covariance rest on "
                "different rows. Use fit or fit_em here."
            )

    def usable(self, rows: int) -> Codes:
        """Whether each group has finite estimates and at least `rows` rows."""
        finite = self.finite
        broken = flag(np.False_ if finite.all() else ~finite.all(axis=1), Status.NON_FINITE)
        found = np.maximum(flag(self.n < rows, Status.TOO_FEW_ROWS), broken)
        # An empty group stands in nobody's way, whatever an estimator made of it.
        return np.where(self.status * (self.n > 0), self.status, found)

    def take(self, rows: Rows) -> Moments:
        """Some of the groups. A pooled scatter belongs to none of them, so it becomes zero."""
        taken: dict[str, Any] = {k: gather(values, rows) for k, values in self.per_group.items()}
        if self.pooled_only:
            taken["scatter"] = np.zeros_like(self.scatter)
        return Moments(**taken, pooled_only=self.pooled_only)

    def take_or_empty(self, rows: Ints) -> Moments:
        """As `take`, with an empty group wherever `rows` is −1."""
        taken = self.take(rows)
        if (absent := rows < 0).any():
            for values in taken.per_group.values():
                values[absent] = 0
        return taken

    def minus(self, other: Moments) -> Floats:
        """The differences of the means, taken part by part so that no digits cancel."""
        return (self.mean - other.mean) + (self.residual - other.residual)

    def offset_from(self, point: Floats) -> Floats:
        """The means less `point`, (p,) or (G, p)."""
        return (self.mean - point) + self.residual

    def select(self, columns: Ints) -> Moments:
        vectors: dict[str, Any] = {
            name: values.take(columns, axis=-1)
            for name, values in self.per_group.items()
            if values.ndim > 1 and name != "scatter"
        }
        if self.pairwise:
            vectors["pairs"] = vectors["pairs"].take(columns, axis=-2)
        flat = self.scatter.reshape(*self.scatter.shape[:-2], self.p**2)
        return replace(self, **vectors, scatter=flat.take(columns[:, None] * self.p + columns, -1))

    def mapped(self, weights: Floats, *further: Floats) -> Moments:
        """The moments of weights · x, for `weights` (k, p); then of each `further` map of that."""
        if further and self.pooled_only:
            return self.mapped(weights).mapped(*further)

        def work(rows: slice) -> tuple[Floats, ...]:
            part = self.take(rows)
            mean, residual = linear_map(part.mean, part.residual, weights)
            if self.pooled_only:
                return mean, residual, mapped_noise(part.noise, self.squares(rows), weights)
            scatter = Scatter(part.scatter, part.noise, part.dof).mapped(weights)
            for step in further:
                (mean, residual), scatter = linear_map(mean, residual, step), scatter.mapped(step)
            return mean, residual, scatter.noise, scatter.matrix

        mean, residual, noise, *own = blockwise(work, len(self), max(self.width, len(weights) ** 2))
        image = replace(
            self,
            mean=mean,
            residual=residual,
            noise=noise,
            scatter=own[0] if own else mapped_scatter(self.scatter, weights),
            third=None,
            dropped_moments=None,
        )
        whole = reduce(lambda first, step: step @ first, further, weights)
        with np.errstate(all="ignore"):
            third = None if self.third is None else mapped_third(self.third, whole)
        if third is not None:
            # An empty group is all zeros, so that merging with it loses nothing.
            third[self.n == 0] = 0
        return replace(image, third=third, dropped_moments=self.mapped_dropped(whole, image))

    def mapped_dropped(self, weights: Floats, image: Moments) -> Floats | None:
        """`dropped_moments` for the `image` of these moments under `weights`, (k, p) or (G, k, p).

        They are exact for a multiple of one column. Otherwise they are an estimate, under which a
        combination's shift is that combination of the columns' shifts.
        """
        if (stacked := self.dropped_moments) is None:
            return None
        squares, new_squares = self.squares(), image.squares()

        def work(rows: slice) -> Floats:
            lost, kept = ColumnMoments.of(stacked[rows]), self.weight[rows, None]
            maps = weights if weights.ndim == 2 else weights[rows]
            weight = combined_weight(lost.weight, kept[:, 0], maps)
            gap = (lost.mean - self.mean[rows]) + (lost.residual - self.residual[rows])
            shift = np.nan_to_num(gap * lost.weight / (kept + lost.weight), posinf=0, neginf=0)
            step = apply(maps, shift) * (kept + weight) / weight
            incomplete = lost.weight != self.dropped[rows, None]
            variance = combined_variance(
                lost.squares / lost.weight,
                squares[rows] / kept,
                new_squares[rows] / kept,
                maps,
                together=apply(np.abs(maps), incomplete * 1.0) == 0,
                odds=weight / np.where(kept > 0, kept, np.inf),
            )
            mean, residual = two_sum(image.mean[rows], image.residual[rows] + step)
            fields = np.stack([weight, mean, residual, variance * weight], axis=1)
            return np.where(weight[:, None] > 0, fields, 0)

        return blockwise(work, len(self), self.p * image.p)

    @property
    def own_squares(self) -> Floats:
        """(G, p), `squares` on the scale of `own_scatter`."""
        return self.squares() / self.weight_unit[:, None]

    def squares(self, rows: slice = slice(None)) -> Floats:
        """(G, p), the scatter's diagonal. A pooled one is shared out by weight."""
        if not self.pooled_only:
            return diagonal(self.scatter[rows])
        return np.outer(self.weight[rows] / (self.weight.sum() or 1), diagonal(self.scatter))


def values_per_group(p: int, *, pooled_only: bool, pairwise: bool = False) -> int:
    return 5 + 3 * p + (0 if pooled_only else p + p * p) + 4 * p * p * pairwise


def effective_size(weight: Floats, weight_squares: Floats) -> Floats:
    if np.array_equal(weight, weight_squares):
        return weight.copy()
    size = weight * _ratio(weight, weight_squares, empty=0)
    whole = np.rint(size)
    return np.where(np.abs(size - whole) <= WHOLE * whole, whole, size)


def degrees_of_freedom(weight: Floats, weight_squares: Floats) -> Floats:
    dof = effective_size(weight, weight_squares) - 1
    return np.where(dof < MIN_DOF, 0, dof)


def rounding_noise(weight: Array, mean: Floats, squares: Array, epsilon: Floats) -> Floats:
    """Σ w·(x·ε/2)² for each group and column, where ε (p,) is that of the source's dtype.

    `weight` is (G,), or has an axis for the columns too.
    """
    weight = weight[:, None] if weight.ndim == 1 else weight
    return weight * (epsilon / 2 * mean) ** 2 + (epsilon / 2) ** 2 * squares


def _ratio(top: Floats, bottom: Floats, *, empty: float) -> Floats:
    ratio = np.full(len(top), float(empty))
    np.divide(top, bottom, out=ratio, where=bottom > 0)
    return ratio
