"""NumPy's products of groups' matrices with stacks of their rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from polars_mvn.arrays import Array, Floats, Ints
from polars_mvn.core.moments import Moments
from polars_mvn.scan.batch import Batch
lazy from polars_mvn.scoring.projection import Projection


def matrices_of(matrices: Floats, groups: Ints) -> Floats:
    """Those groups' matrices, or one without a copy if there is one group or one for all."""
    if len(matrices) == 1:
        return matrices
    return matrices[groups[0], None] if len(groups) == 1 else matrices[groups]


def squared_length(matrices: Floats, values: Floats) -> Floats:
    """|M·d|² (groups, rows) for matrices M (groups, k, p) and deviations (groups, rows, p)."""
    mapped = matrices @ values.swapaxes(1, 2)
    total: Floats = np.einsum("kjr,kjr->kr", mapped, mapped)
    return total


@dataclass(frozen=True)
class SquaredProjection:
    """The squared length of each row under lower triangular `matrices`, or its squares."""

    moments: Moments
    matrices: Floats
    summed: bool

    def squares(self, batch: Batch, ids: Array) -> Floats:
        return self._projection.of(batch, ids)

    @cached_property
    def _projection(self) -> Projection:
        output: Literal["length", "squares"] = "length" if self.summed else "squares"
        return Projection(self.moments, self.matrices, output, lower=self.summed)
