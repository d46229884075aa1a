"""Merging each group with those that come before it along a key."""

from dataclasses import replace
from datetime import timedelta
from numbers import Integral
from typing import Literal

import numpy as np
import polars as pl

from polars_mvn.core.merge import merge_windows
from polars_mvn.core.moments import Moments
from polars_mvn.errors import InputError, InputTypeError, check_choice
from polars_mvn.state.combine import require_state_memory
from polars_mvn.state.keys import index, subset, unnamed
from polars_mvn.state.selection import choose_names
from polars_mvn.state.state import State

type Closed = Literal["right", "left", "both", "none"]
type Period = str | int | timedelta
# The windows that hold the group at which they end.
INCLUSIVE = ("right", "both")


def rolling(
    state: State, key: str, period: Period, closed: Closed, min_samples: int | None
) -> State:
    state.require_scatter("rolling")
    check_choice("closed", closed, Closed)
    if not isinstance(key, str) or not isinstance(period, str | int | np.integer | timedelta):
        raise InputTypeError(
            f"rolling takes a key's name and a period such as '7d' or 3; got {key!r} and "
            f"{period!r}."
        )
    if min_samples is not None and (not isinstance(min_samples, Integral) or int(min_samples) < 0):
        raise InputError(f"min_samples must be a number of rows; got {min_samples!r}.")
    ordered = _ordered(state, key)
    span = f"{period}i" if isinstance(period, int | np.integer) else period
    try:
        windows = (
            ordered.rolling("along", period=span, closed=closed, group_by="series")
            .agg(pl.len())
            .sort("series", "along")
        )
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"Cannot roll {key!r} ({ordered['along'].dtype}) over period {period!r}: {error}"
        ) from None
    require_state_memory(len(state), len(state.columns), pooled_only=False, copies=4)
    order = ordered["group"].to_numpy().astype(np.int64)
    places = np.argsort(order)
    lengths = windows["len"].to_numpy().astype(np.int64)[places]
    starts = places + (closed in INCLUSIVE) - lengths
    moments = merge_windows(state.moments.take(order), starts, lengths)
    if min_samples:
        moments = moments.take_or_empty(
            np.where(moments.n < min_samples, -1, np.arange(len(moments)))
        )
    return _as_windows(state, key, closed, moments)


def require_own_window(state: State, *, fitted: bool) -> None:
    """Refuse to take a row for `fitted` in the window of its own key, or for new, if it is not."""
    closed = {key: state.notes.closed.get(key, "right") for key in state.windowed}
    excluding = [key for key, side in closed.items() if side not in INCLUSIVE]
    if fitted and excluding:
        raise InputError(
            f"The windows over {excluding[0]!r} have closed={closed[excluding[0]]!r}, so no row is "
            "in its own window. Pass rows='new', or make the windows with closed='right'."
        )
    if not fitted and closed and not excluding:
        key = state.windowed[-1]
        raise InputError(
            f"The windows over {key!r} have closed={closed[key]!r}, so each row is in its own "
            "window, and is not new to it. Make the windows with closed='left', or pass "
            "rows='fitted'. To score later rows against one window, pick it with group() or to=."
        )


def _ordered(state: State, key: str) -> pl.DataFrame:
    """Each `group`, sorted by the `series` that its other keys put it in, and `along` the key."""
    choose_names(state.keys.schema, [key], "rolling")
    others = [name for name in state.keys.columns if name != key]
    state.require_disjoint(others)
    along = unnamed(state.keys, key)
    if not (along.dtype.is_integer() or along.dtype in (pl.Date, pl.Datetime)):
        raise InputTypeError(f"rolling needs a date or integer key; {key!r} is {along.dtype}.")
    if along.has_nulls():
        raise InputError(f"The key {key!r} has a null, which is in no window. Filter it out.")
    _, series = index(subset(state.keys, others), len(state))
    along = along.cast(pl.Int64) if along.dtype.is_integer() else along
    frame = pl.DataFrame({"series": series, "along": along})
    return frame.with_row_index("group").sort("series", "along")


def _as_windows(state: State, key: str, closed: Closed, moments: Moments) -> State:
    return replace(
        state,
        moments=moments,
        windowed=(*(other for other in state.windowed if other != key), key),
        notes=replace(state.notes, closed=state.notes.closed | {key: closed}),
    )
