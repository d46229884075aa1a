"""What becomes of the moments that are kept column by column when columns are combined."""

import numpy as np

from polars_mvn.arrays import Bools, Floats
from polars_mvn.core.linalg import apply


def mapped_third(third: Floats, weights: Floats) -> Floats:
    """The third moments (G, k) of weights · x: known for a multiple of one column, else NaN."""
    source = np.abs(weights).argmax(axis=1)
    scale = np.where(np.count_nonzero(weights, axis=1) <= 1, weights.sum(axis=1), np.nan)
    mapped: Floats = third[:, source] * scale**3
    return mapped


def combined_weight(lost: Floats, kept: Floats, weights: Floats) -> Floats:
    """(G, k), the weight of the dropped rows that say something about each combination.

    `lost` (G, p) is the dropped weight that has each column, and `kept` (G,) the group's own.
    Without complete rows nothing can stand in for a missing column, so all must be there.
    """
    used, each = weights != 0, lost[:, None, :]
    most = np.where(used, each, 0).max(axis=-1)
    return np.where(kept[:, None] > 0, most, np.where(used, each, most[..., None]).min(axis=-1))


def combined_variance(
    lost: Floats, kept: Floats, combined: Floats, weights: Floats, together: Bools, odds: Floats
) -> Floats:
    """(G, k), a variance for combinations in the dropped rows, whose covariances are unknown.

    `lost` and `kept` (G, p) are the columns' variances, and `combined` (G, k) the combinations'
    in the kept rows. Columns that are `together` in every dropped row keep their correlations.
    Others get the worst case, which grows with the `odds` of a row being dropped, so that values
    that go missing at random never pass for a shift.
    """
    in_lost, in_kept = (
        apply(np.abs(weights), np.sqrt(np.nan_to_num(variance, posinf=0))) ** 2
        for variance in (lost, kept)
    )
    cancelling = np.where(in_kept > 0, np.minimum(combined / in_kept, 1), 1)
    return np.where(together, in_lost * cancelling, in_lost + in_kept * (1 - cancelling) * odds)
