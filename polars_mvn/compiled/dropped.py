"""Setting aside the rows that have a missing value, and summing the values that they do have."""

import numpy as np

from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import Pointer, offset, read_flag

# What is kept for each group and column. The origin is its first value.
WEIGHT, ORIGIN, SUM, SQUARES = range(SUMS := 4)


@kernel()
def list_incomplete(incomplete: Pointer, count: int, listed: Pointer) -> int:
    """List the positions of the flagged rows, and say how many there are."""
    # Without a branch, since missing values fall at random.
    lost = 0
    for i in range(count):
        listed[lost] = i
        lost += incomplete[i]
    return lost


@kernel()
def add_dropped(
    row: Pointer, p: int, at: int, masks: Pointer, weight: float, sums: Pointer, spare: int
) -> None:
    """Add the p values of the batch's row `at` to its group's `sums` (p, 4).

    `masks` (p, 2) has the address and stride of the flags that mark each column's missing values.
    """
    for j in range(p):
        absent = np.int64(read_flag(masks[2 * j], at * masks[2 * j + 1]))
        # What lies under a missing value goes to unused sums, `spare` further on, without a branch.
        own = offset(sums, j * SUMS + absent * spare)
        if own[WEIGHT] == 0:
            own[ORIGIN] = row[j]
        d = row[j] - own[ORIGIN]
        own[WEIGHT] += weight
        own[SUM] += weight * d
        own[SQUARES] += weight * d * d
