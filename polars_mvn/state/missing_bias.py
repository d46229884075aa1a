"""Saying what dropping incomplete rows did to a fit."""

import numpy as np

from polars_mvn.arrays import Floats, Ints
from polars_mvn.core.moments import ColumnMoments
from polars_mvn.errors import listing
from polars_mvn.formulas.missing_bias import Shifts
from polars_mvn.state.state import State

# A column is blamed if it is missing this often, compared with the one that is missing most.
BLAME_SHARE = 0.05
WAYS_OUT = (
    "Leave the columns with missing values out with columns=, or use every value with "
    "fit_pairwise or fit_em. To describe only the complete rows, fit with missing='drop'."
)


def in_deviations(shifts: Shifts) -> Floats:
    """(G, p), the size of each significant shift in standard deviations."""
    return np.abs(shifts.counted) / np.where(shifts.significant, shifts.deviation, 1)


def describe_shift(state: State, shifts: Shifts, groups: Ints) -> str:
    """Both means behind the largest shift among `groups`, and the columns that caused it."""
    moments, sizes = state.moments, in_deviations(shifts)[groups]
    if moments.dropped_moments is None or not sizes.any():
        return "dropping the rows with missing values moved the means."
    row, column = np.unravel_index(sizes.argmax(), sizes.shape)
    group = int(groups[row])
    present = ColumnMoments.of(moments.dropped_moments).weight[group]
    lacking = (present.max() if moments.weighted else moments.dropped[group]) - present
    ranked = np.argsort(-lacking, kind="stable")
    culprits = ranked[lacking[ranked] > BLAME_SHARE * lacking.max()]
    cause = f" in {listing(state.columns[j] for j in culprits)}" if len(culprits) else ""
    complete, shift = moments.mean[group, column], shifts.size[group, column]
    # Enough digits to tell the two means apart, however far they lie from zero.
    digits = min(4 + int(np.log10(max(abs(complete / shift), 1))), 17)
    return (
        f"in {state.label(group)}, the mean of {state.columns[column]!r} is {complete:.{digits}g} "
        f"in the {moments.n[group]:,} complete rows, but {complete - shift:.{digits}g} in all the "
        f"rows that have it. Missing values{cause} dropped {moments.dropped[group]:,} rows that "
        "are unlike the rest."
    )
