"""New states from old, with no rescan."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from polars_mvn.arrays import Floats
from polars_mvn.core.merge import merge_by, merge_windows
from polars_mvn.core.moments import Moments
from polars_mvn.errors import InputError, InputTypeError
from polars_mvn.state import keys as group_keys
from polars_mvn.state.combine import require_state_memory
from polars_mvn.state.frames import result_frame
from polars_mvn.state.selection import (
    Selection,
    choose,
    choose_fitted,
    choose_names,
    expressions,
    names_of,
)
from polars_mvn.state.state import State

type Combinations = Mapping[str, Mapping[str, float]]


def one_group(state: State, group: group_keys.Group) -> State:
    state.require_scatter("group")
    found = np.flatnonzero(group_keys.matching(state.keys, group))
    return replace(state.take(found), keys=pl.DataFrame(), windowed=())


def filter_groups(state: State, predicates: tuple[pl.Expr, ...]) -> State:
    state.require_scatter("filter", "Filter the rows before fitting")
    if not state.grouped:
        raise InputError("filter picks among groups, and this fit has no group_by.")
    frame = result_frame(state.keys, {"n": state.moments.n, "n_dropped": state.moments.dropped})
    masks = [choose(frame.schema, [predicate], "filter") for predicate in predicates]
    if not masks or any(d != pl.Boolean for m in masks for c in m for d in c.dtypes.values()):
        raise InputTypeError("filter takes Boolean expressions of the keys, n and n_dropped.")
    keep = frame.with_columns(pl.all_horizontal(predicates).alias(frame.columns[-1]))
    return state.take(np.flatnonzero(keep.to_series(-1).fill_null(False).to_numpy()))


def select(state: State, columns: Selection) -> State:
    if not (names := choose_fitted(state.columns, columns, "select")):
        raise InputError("select matched no columns.")
    return state.select(names)


def transform(state: State, combinations: Combinations) -> State:
    return mapped(state, tuple(combinations), combination_weights(state, combinations))


def mapped(state: State, names: tuple[str, ...], *maps: Floats) -> State:
    """The state of the columns `names`, which are x under each of the linear `maps` in turn."""
    require_state_memory(len(state), len(names), pooled_only=state.moments.pooled_only)
    return replace(state, columns=names, moments=state.moments.mapped(*maps))


def combination_weights(state: State, combinations: Combinations) -> Floats:
    """The matrix (k, p) that `{name: {column: weight}}` stands for."""
    shaped = isinstance(combinations, Mapping) and all(
        isinstance(name, str) and isinstance(row, Mapping) for name, row in combinations.items()
    )
    if not shaped or not combinations:
        raise InputTypeError(f"Expected {{name: {{column: weight}}}}; got {combinations!r}.")
    weights = np.zeros((len(combinations), len(state.columns)))
    for row, combination in zip(weights, combinations.values(), strict=True):
        if (given := finite_array(list(combination.values()), "weights")).ndim > 1:
            raise InputTypeError(f"Each weight must be one number; got {combination!r}.")
        row[state.positions(combination)] = given
    return weights


def finite_array(values: Any, option: str) -> Floats:
    try:
        array = np.array(values, dtype=float)
    except TypeError, ValueError:
        raise InputTypeError(f"{option} must be an array of numbers; got {values!r}.") from None
    if not np.isfinite(array).all():
        raise InputError(f"{option} must be finite; got {values!r}.")
    return array


def rollup(state: State, keys: Selection | None) -> State:
    chosen = choose(state.keys.schema, keys, "rollup")
    kept = names_of(item for item in chosen if item.expr is None)
    state.require_disjoint(kept)
    coarse = pl.DataFrame()
    if chosen and not names_of(chosen):
        raise InputError("rollup matched no keys. To merge all groups, call rollup().")
    if chosen:
        try:
            coarse = group_keys.subset(
                state.keys.with_columns(expressions(chosen)), names_of(chosen)
            )
        except pl.exceptions.PolarsError as error:
            raise InputError(f"rollup cannot evaluate its keys: {error}") from None
    distinct, ids = group_keys.index(coarse, len(state))
    moments = merge_by(state.moments, ids)
    if not chosen and not len(state):
        moments = Moments.zeros(1, moments.p, pooled_only=moments.pooled_only)
    if not chosen and moments.pooled_only:
        # The pooled scatter of a single group is that group's own.
        moments = replace(moments, scatter=moments.scatter[None], pooled_only=False)
    windowed = tuple(key for key in state.windowed if key in kept)
    return replace(state, keys=distinct, moments=moments, windowed=windowed)


def rolling(state: State, key: str, period: str | int | timedelta) -> State:
    state.require_scatter("rolling")
    if not isinstance(key, str) or not isinstance(period, str | int | np.integer | timedelta):
        raise InputTypeError(
            f"rolling takes a key's name and a period such as '7d' or 3; got {key!r} and "
            f"{period!r}."
        )
    choose_names(state.keys.schema, [key], "rolling")
    others = [name for name in state.keys.columns if name != key]
    state.require_disjoint(others)
    along = group_keys.unnamed(state.keys, key)
    if not (along.dtype.is_integer() or along.dtype in (pl.Date, pl.Datetime)):
        raise InputTypeError(f"rolling needs a date or integer key; {key!r} is {along.dtype}.")
    if along.has_nulls():
        raise InputError(f"The key {key!r} has a null, which is in no window. Filter it out.")
    _, series = group_keys.index(group_keys.subset(state.keys, others), len(state))
    along = along.cast(pl.Int64) if along.dtype.is_integer() else along
    ordered = (
        pl.DataFrame({"series": series, "along": along})
        .with_row_index("group")
        .sort("series", "along")
    )
    span = f"{period}i" if isinstance(period, int | np.integer) else period
    try:
        windows = (
            ordered.with_row_index("end")
            .rolling("along", period=span, group_by="series")
            .agg(pl.col("end").last(), pl.len())
            .sort("end")
        )
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"Cannot roll {key!r} ({along.dtype}) over period {period!r}: {error}"
        ) from None
    require_state_memory(len(state), len(state.columns), pooled_only=False, copies=4)
    order = ordered["group"].to_numpy().astype(np.int64)
    ends, lengths = np.argsort(order), windows["len"].to_numpy().astype(np.int64)
    moments = merge_windows(state.moments.take(order), ends - lengths[ends] + 1, lengths[ends])
    return replace(state, moments=moments, windowed=(*(k for k in state.windowed if k != key), key))
