"""Whether matrices from outside are covariances at all."""

import numpy as np

from polars_mvn.arrays import Array, Floats, diagonal, outer
from polars_mvn.core.linalg import factorise
from polars_mvn.runtime.blocks import blockwise

# On the correlation scale. Far above rounding, far below any real asymmetry or indefiniteness.
SLACK = 1e-9
FAULTS = ("", "has a negative variance", "is not symmetric", "is not positive semidefinite")


def covariance_fault(matrices: Floats, noise: Floats) -> tuple[int, str] | None:
    """The first of `matrices` (G, p, p) that is no covariance, and why.

    Columns whose variance is not finite are passed over, as they stand for non-finite data.
    """
    p = matrices.shape[-1]

    def work(rows: slice) -> dict[str, Array]:
        stack = matrices[rows].copy()
        negative = (diagonal(stack) < 0).any(axis=1)
        if (broken := ~np.isfinite(diagonal(stack))).any():
            stack[broken[:, None] | broken[:, :, None]] = 0
        variance = diagonal(stack)
        variance += np.nan_to_num(noise[rows], posinf=0) * p + SLACK * variance
        constant = variance == 0
        variance[constant] = np.finfo(float).tiny
        scale = np.sqrt(variance)
        skewed = (np.abs(stack - stack.swapaxes(1, 2)) > SLACK * outer(scale, scale)).any(
            axis=(1, 2)
        )
        return {"fault": np.select([negative, skewed, factorise(stack).status > 0], [1, 2, 3])}

    faults = blockwise(work, len(matrices), p * p)["fault"]
    faulty = np.flatnonzero(faults)
    return (int(faulty[0]), FAULTS[faults[faulty[0]]]) if len(faulty) else None
