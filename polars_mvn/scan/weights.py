"""Choosing a column of weights, and checking its values."""

from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mvn.arrays import Bools, Floats
from polars_mvn.errors import InputError, InputTypeError, listing
from polars_mvn.scan.numbers import Numbers, screened
from polars_mvn.state.combine import require_countable
from polars_mvn.state.selection import Chosen, choose, names_of
from polars_mvn.state.state import State

# Between these, a weight's square leaves room in float64 for sums and for powers of the data.
# The lower one holds for a group's total, since single weights may decay to nothing.
MIN_TOTAL, MAX_WEIGHT = 1e-100, 1e100
# No group's total can feel this weight, and its reciprocal is finite.
NEGLIGIBLE = 1e-200
RESCALE = "Only their ratios matter, so divide them by the largest"


class Weights(NamedTuple):
    """`values` (rows,) hold a stand-in where they are `missing`. `zeros` says if any is zero."""

    values: Floats
    missing: Bools | None
    zeros: bool


def choose_weight(
    schema: pl.Schema, weights: str | pl.Expr | None, fweights: str | pl.Expr | None
) -> list[Chosen]:
    """The one column that either option picks, or none."""
    if weights is not None and fweights is not None:
        raise InputError(
            "Give weights or fweights, not both: fweights count repeated rows, and weights say how "
            "much each row matters. Fits made with each can be merged."
        )
    option, given = ("fweights", fweights) if weights is None else ("weights", weights)
    chosen = choose(schema, given, option)
    if given is not None and len(names_of(chosen)) != 1:
        raise InputError(f"{option} must be one column; got [{listing(names_of(chosen))}].")
    if nested := [dtype for item in chosen for dtype in item.dtypes.values() if dtype.is_nested()]:
        raise InputTypeError(f"{option} must hold one number a row; found {nested[0]}.")
    return chosen


def read_weights(numbers: Numbers, name: str, *, repeats: bool) -> Weights:
    """The column `name` as weights. Ordinary ones are not copied, and only their range is read."""
    values, missing = numbers.values[:, 0].astype(float, copy=False), None
    if numbers.missing is not None or np.isnan(low := values.min(initial=1)):
        holes = screened(numbers).missing
        missing = None if holes is None else holes[:, 0]
        # Such a row is dropped. It counts once, and says nothing of what dropping rows did.
        values = np.where(
            False if missing is None else missing, 1 if repeats else NEGLIGIBLE, values
        )
        low = values.min(initial=1)
    if repeats:
        _require_counts(values, name)
    elif (high := values.max(initial=1)) == np.inf or low < 0:
        raise InputError(
            f"The weights in {name!r} must be finite and not negative; found "
            f"{low if low < 0 else high:g}. Correct those rows, or filter them out."
        )
    elif high > MAX_WEIGHT:
        raise InputError(
            f"The weights in {name!r} reach {high:g}, and the limit is {MAX_WEIGHT:g}. {RESCALE}."
        )
    elif 0 < low < NEGLIGIBLE:
        values = np.maximum(values, NEGLIGIBLE)
    return Weights(values, missing, zeros=low == 0)


def require_weight(state: State, name: str) -> None:
    """Refuse a group whose weights are all so small that their squares may have vanished."""
    moments = state.moments
    if (light := (moments.n > 0) & (moments.weight < MIN_TOTAL)).any():
        raise InputError(
            f"The weights in {name!r} add up to less than {MIN_TOTAL:g} in "
            f"{state.label(int(light.argmax()))}. {RESCALE} in each group, or filter those "
            "rows out."
        )


def _require_counts(values: Floats, name: str) -> None:
    if (wrong := (values < 0) | (values != np.floor(values)) | np.isinf(values)).any():
        raise InputError(
            f"fweights count repeated rows, so {name!r} must hold whole numbers that are not "
            f"negative; found {values[wrong][0]:g}. For fractions, use weights=."
        )
    require_countable(values.sum())
