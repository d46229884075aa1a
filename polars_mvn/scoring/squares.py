"""The squares of M·(x − m) for each row x of a batch, through whichever kernel suits it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_mvn.arrays import Array, Floats, Ints
from polars_mvn.core.moments import Moments
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.deviations import deviations
from polars_mvn.scan.engines.choice import prefers_compiled_distances
lazy from polars_mvn.compiled.distances import PackedMatrices


@dataclass(frozen=True)
class SquaredProjection:
    """The groups' means m, with `matrices` M (G, p, p), or (1, p, p) if they share one.

    If `summed`, the matrices are lower triangular and a row's squares are added up.
    """

    moments: Moments
    matrices: Floats
    summed: bool

    def __reduce__(self) -> tuple[type[SquaredProjection], tuple[Moments, Floats, bool]]:
        # Without the packed form and its working space.
        return SquaredProjection, (self.moments, self.matrices, self.summed)

    def squares(self, batch: Batch, ids: Array) -> Floats:
        """(1, rows) if `summed`, otherwise (p, rows). Rows with the id −1 get any value."""
        if prefers_compiled_distances(batch, len(self.moments)):
            return self._packed.squares([column.values for column in batch.columns], ids)
        out = np.zeros((1 if self.summed else batch.p, len(batch)))
        for groups, rows, values in deviations(
            batch, ids, self.moments.mean, self.moments.residual
        ):
            matrices = matrices_of(self.matrices, groups)
            if self.summed:
                out[0, rows] = squared_length(matrices, values).ravel()
            else:
                mapped = matrices @ values.swapaxes(1, 2)
                out[:, rows] = np.square(mapped.swapaxes(0, 1)).reshape(batch.p, -1)
        return out

    @cached_property
    def _packed(self) -> PackedMatrices:
        return PackedMatrices(
            self.moments.mean, self.moments.residual, self.matrices, summed=self.summed
        )


def matrices_of(matrices: Floats, groups: Ints) -> Floats:
    """(k, p, p), or (1, p, p) without a copy if there is one group or one matrix for all."""
    if len(matrices) == 1:
        return matrices
    return matrices[groups[0], None] if len(groups) == 1 else matrices[groups]


def squared_length(matrices: Floats, values: Floats) -> Floats:
    """|M·d|² (k, rows) for matrices M (k, p, p) and deviations (k, rows, p)."""
    mapped = matrices @ values.swapaxes(1, 2)
    total: Floats = np.einsum("kjr,kjr->kr", mapped, mapped)
    return total
