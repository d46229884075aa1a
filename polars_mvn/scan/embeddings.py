"""Elements of an embedding that vary too little, beside the others, to mean anything."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from polars_mvn.arrays import Bools
from polars_mvn.runtime.blocks import each_block
from polars_mvn.scan.numbers import epsilon
from polars_mvn.scan.plan import Column
from polars_mvn.state.selection import split_element
from polars_mvn.state.state import State


def mark_constant_elements(
    state: State, measured: Sequence[Column], observed: Bools | None = None
) -> None:
    """Count as noise all that an element varies, if its SD is below the resolution of the largest.

    The elements of one column share their units, so that their SDs can be compared. `observed`
    (G, p) is false where the moments are of missing values.
    """
    resolutions = {c.name: epsilon(c.dtype) for c in measured if c.dtype.is_nested()}
    if not resolutions:
        return
    plain = {column.name for column in measured} - set(resolutions)
    wholes = [None if k in plain else (split_element(k) or [None])[0] for k in state.columns]
    moments, spans, stop = state.moments, [], 0
    for whole, run in groupby(wholes):
        start, stop = stop, stop + len(list(run))
        if whole is not None:
            spans.append((slice(start, stop), resolutions[whole]))
    all_squares = moments.squares()

    def work(rows: slice) -> None:
        for elements, resolution in spans:
            squares, noise = all_squares[rows, elements], moments.noise[rows, elements]
            usable = np.isfinite(squares) & (True if observed is None else observed[rows, elements])
            floor = resolution**2 * squares.max(axis=1, where=usable, initial=0, keepdims=True)
            np.maximum(noise, floor, out=noise, where=squares < floor)

    each_block(work, len(moments), moments.p)
