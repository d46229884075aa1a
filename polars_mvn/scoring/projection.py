"""The product M·(x − m) for each row x of a batch, through whichever kernel suits it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from polars_mvn.arrays import Array, Floats
from polars_mvn.core.moments import Moments
from polars_mvn.scan.batch import Batch, UnscreenedError
from polars_mvn.scan.deviations import deviations
from polars_mvn.scan.engines.savings import prefers_compiled_distances
from polars_mvn.scoring.squares import matrices_of, squared_length
lazy from polars_mvn.compiled.distances import PackedMatrices


@dataclass(frozen=True)
class Projection:
    """The groups' means m, with `matrices` M (G, k, p), or (1, k, p) if they share one.

    Attributes:
        output: the product's k "values", their k "squares", or the sum of those, "length".
        lower: whether the matrices are square and lower triangular, which halves the work.
    """

    moments: Moments
    matrices: Floats
    output: Literal["values", "squares", "length"]
    lower: bool = False

    def __reduce__(self) -> tuple[type[Projection], tuple[Any, ...]]:
        # Without the packed form and its working space.
        return Projection, (self.moments, self.matrices, self.output, self.lower)

    def of(self, batch: Batch, ids: Array, order: Literal["C", "F"] = "C") -> Floats:
        """(k, rows), or (1, rows) for "length". Rows with the id −1 get any value.

        An unscreened batch raises, unless the compiled kernel found nothing doubtful in it.
        """
        shape = (1 if self.output == "length" else self.matrices.shape[1], len(batch))
        if prefers_compiled_distances(batch, len(self.moments)):
            out = np.empty(shape, order=order)
            doubtful = self._packed.write([column.values for column in batch.columns], ids, out)
            if not (doubtful and batch.screen):
                return out
        if batch.screen:
            raise UnscreenedError
        out = np.zeros(shape, order=order)
        for groups, rows, values in deviations(
            batch, ids, self.moments.mean, self.moments.residual
        ):
            matrices = matrices_of(self.matrices, groups)
            if self.output == "length":
                out[0, rows] = squared_length(matrices, values).ravel()
            else:
                mapped = (matrices @ values.swapaxes(1, 2)).swapaxes(0, 1).reshape(len(out), -1)
                out[:, rows] = np.square(mapped) if self.output == "squares" else mapped
        return out

    @cached_property
    def _packed(self) -> PackedMatrices:
        moments = self.moments
        return PackedMatrices(
            moments.mean, moments.residual, self.matrices, self.output, lower=self.lower
        )
