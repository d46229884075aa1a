"""The sufficient statistics of each group, and their linear maps."""

from dataclasses import dataclass, replace

import numpy as np

from polars_mvn.arrays import Array, Bools, Floats, Ints, Rows, diagonal, gather
from polars_mvn.core.exact import linear_map
from polars_mvn.core.scatter import Scatter, mapped_noise, mapped_scatter
from polars_mvn.core.status import Codes, Status, flag
from polars_mvn.runtime.blocks import blockwise


@dataclass(frozen=True)
class Moments:
    """Count, mean and scatter of G groups in p columns. An empty group is all zeros.

    Attributes:
        n: (G,) rows used.
        dropped: (G,) rows left out for a missing value.
        mean: (G, p), rounded to float64.
        residual: (G, p), the true mean less `mean`.
        noise: (G, p), the summed squares of the source values' rounding errors, at most.
        scatter: (G, p, p); or (p, p), their sum alone, when `pooled_only`.
    """

    n: Ints
    dropped: Ints
    mean: Floats
    residual: Floats
    noise: Floats
    scatter: Floats

    @classmethod
    def zeros(cls, size: int, p: int, *, pooled_only: bool) -> Moments:
        return cls(
            n=np.zeros(size, np.int64),
            dropped=np.zeros(size, np.int64),
            mean=np.zeros((size, p)),
            residual=np.zeros((size, p)),
            noise=np.zeros((size, p)),
            scatter=np.zeros((p, p) if pooled_only else (size, p, p)),
        )

    def __len__(self) -> int:
        return len(self.n)

    @property
    def p(self) -> int:
        return int(self.mean.shape[1])

    @property
    def pooled_only(self) -> bool:
        return self.scatter.ndim == 2

    @property
    def width(self) -> int:
        """The number of values kept for each group."""
        return values_per_group(self.p, pooled_only=self.pooled_only)

    @property
    def size(self) -> int:
        """The number of values kept in all."""
        return sum(values.size for values in vars(self).values())

    @property
    def own_scatter(self) -> Scatter:
        return Scatter(self.scatter, self.noise, np.maximum(self.n - 1, 0))

    @property
    def per_group(self) -> dict[str, Array]:
        """The fields that have a group axis, by name."""
        return {k: v for k, v in vars(self).items() if k != "scatter" or not self.pooled_only}

    @property
    def finite(self) -> Bools:
        """(G, p), false for a column that held an infinity or whose scatter overflowed."""
        finite: Bools = np.isfinite(self.mean)
        return finite if self.pooled_only else finite & np.isfinite(diagonal(self.scatter))

    def usable(self, rows: int) -> Codes:
        """Whether each group is finite and has at least `rows` rows."""
        finite = self.finite
        broken = flag(np.False_ if finite.all() else ~finite.all(axis=1), Status.NON_FINITE)
        return np.maximum(flag(self.n < rows, Status.TOO_FEW_ROWS), broken)

    def take(self, rows: Rows) -> Moments:
        """Some of the groups. A pooled scatter belongs to none of them, so it becomes zero."""
        taken = {name: gather(values, rows) for name, values in self.per_group.items()}
        if self.pooled_only:
            taken["scatter"] = np.zeros_like(self.scatter)
        return Moments(**taken)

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
        return replace(
            self,
            mean=self.mean.take(columns, axis=1),
            residual=self.residual.take(columns, axis=1),
            noise=self.noise.take(columns, axis=1),
            scatter=self.scatter.reshape(*self.scatter.shape[:-2], self.p**2).take(
                columns[:, None] * self.p + columns, axis=-1
            ),
        )

    def mapped(self, weights: Floats, *further: Floats) -> Moments:
        """The moments of weights · x, for `weights` (k, p); then of each `further` map of that."""
        if further and self.pooled_only:
            return self.mapped(weights).mapped(*further)

        def work(rows: slice) -> dict[str, Array]:
            part = self.take(rows)
            mean, residual = linear_map(part.mean, part.residual, weights)
            if self.pooled_only:
                noise = mapped_noise(part.noise, np.outer(part.n, variance), weights)
                return {"mean": mean, "residual": residual, "noise": noise}
            scatter = part.own_scatter.mapped(weights)
            for step in further:
                (mean, residual), scatter = linear_map(mean, residual, step), scatter.mapped(step)
            return {
                "mean": mean,
                "residual": residual,
                "noise": scatter.noise,
                "scatter": scatter.matrix,
            }

        variance = diagonal(self.scatter) / max(int(self.n.sum()), 1) if self.pooled_only else 0
        fields = blockwise(work, len(self), max(self.width, len(weights) ** 2))
        if self.pooled_only:
            fields["scatter"] = mapped_scatter(self.scatter, weights)
        return replace(self, **fields)


def values_per_group(p: int, *, pooled_only: bool) -> int:
    return 2 + 3 * p + (0 if pooled_only else p * p)


def rounding_noise(n: Ints, mean: Floats, scatter_diagonal: Array, epsilon: Floats) -> Floats:
    """Σ (x·ε/2)² for each group and column, where ε (p,) is that of the source's dtype."""
    return n[:, None] * (epsilon / 2 * mean) ** 2 + (epsilon / 2) ** 2 * scatter_diagonal
