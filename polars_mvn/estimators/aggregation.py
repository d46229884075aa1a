"""The plain fit as a Polars aggregation. Polars hands over all its groups' rows at once."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from polars_mvn.arrays import Array
from polars_mvn.core.moments import Moments
from polars_mvn.errors import InputError, InputTypeError, check_choice, listing
from polars_mvn.estimators.missing_values import require_unbiased
from polars_mvn.scan.batcher import Batcher
from polars_mvn.scan.embeddings import mark_constant_elements
from polars_mvn.scan.moments_reducer import MomentsReducer
from polars_mvn.scan.plan import Column, Missing, Plan, require_numeric
from polars_mvn.scan.thread_scan import ThreadScan
from polars_mvn.sources.frames import Eager
from polars_mvn.state.by_name import frame_of
from polars_mvn.state.frames import free_name
from polars_mvn.state.selection import Selection, flattened
from polars_mvn.state.state import State


def aggregation(
    columns: Selection, missing: Missing, finish: Callable[[State], pl.Series]
) -> pl.Expr:
    """`finish` gives a value for each group of a state."""
    check_choice("missing", missing, Missing)
    inputs = _inputs(columns)

    def evaluate(lists: pl.Series) -> pl.Series:
        state = _summarised(lists, missing)
        computed = {name: name for name in _kept_names(inputs, state.columns)}
        return finish(replace(state, notes=replace(state.notes, computed=computed)))

    return on_groups(inputs, evaluate, pl.Float64())


def on_groups(
    columns: Selection, evaluate: Callable[[pl.Series], pl.Series], stand_in: pl.DataType
) -> pl.Expr:
    """`evaluate` gets a struct with a list for each column, and gives a value for each group.

    A query that must fail plans `stand_in`.
    """

    def check(lists: pl.Series) -> pl.Series:
        _require_fixed_width(group_rows(lists.clear()).schema)
        return lists

    def checked(lists: pl.Series) -> pl.Series:
        try:
            check(lists)
        except InputTypeError:
            # Polars finds the result's dtype by a trial on made-up rows, and hides any error in
            # that. The step before this one raises it when the query runs.
            return pl.Series([None] * len(lists), dtype=stand_in)
        return evaluate(lists.alias(""))

    return (
        # Polars gathers column by column twice as fast as it gathers a struct.
        pl.struct([column.implode() for column in _inputs(columns)])
        .map_batches(check, pl.self_dtype(), is_elementwise=True)
        .map_batches(checked, is_elementwise=True)
    )


def _inputs(columns: Selection) -> list[pl.Expr]:
    if not (items := flattened([columns])):
        raise InputError("columns is empty. Name at least one column.")
    return [pl.col(item) if isinstance(item, str) else item for item in items]


def _require_fixed_width(schema: pl.Schema) -> None:
    require_numeric([Column(name, name, dtype) for name, dtype in schema.items()])
    if ragged := [name for name, dtype in schema.items() if isinstance(dtype, pl.List)]:
        raise InputTypeError(
            f"The result's shape must be known before any row is read, and {listing(ragged)} is a "
            "List. Make it an Array with list.to_array(length)."
        )


def group_rows(lists: pl.Series) -> pl.DataFrame:
    """The rows of all groups, one group after another."""
    columns = lists.alias("").struct.unnest()
    flat = (c.alias("").explode(empty_as_null=False, keep_nulls=False) for c in columns)
    return frame_of(columns.columns, flat)


def group_lengths(lists: pl.Series) -> Array:
    columns = lists.alias("").struct.unnest()
    first, *others = (column.alias("").list.len().fill_null(0) for column in columns)
    if not all(map(first.equals, others)):
        raise InputError(
            f"The columns {listing(columns.columns)} differ in length. Filter them all alike."
        )
    return first.to_numpy()


def _summarised(lists: pl.Series, missing: Missing) -> State:
    """A group for each list of rows, in their order."""
    lengths, rows = group_lengths(lists), group_rows(lists)
    key, groups = free_name("position", rows.columns), np.arange(len(lists), dtype=np.int32)
    owners = pl.Series(np.repeat(groups, lengths))
    source = Eager(frame_of([key, *rows.columns], [owners, *rows.get_columns()]))
    plan = Plan.of(source, rows.columns, key, missing=missing)
    scan = ThreadScan(source, plan, progress=False)
    found = scan.run(partial(MomentsReducer, with_dropped=missing == "auto"))
    keys, names = frame_of([key], [pl.Series(groups)]), Batcher(plan).columns
    if found is None:
        return State(keys, names, Moments.zeros(len(groups), len(names), pooled_only=False))
    mark_constant_elements(found, plan.measured)
    require_unbiased(found)
    if len(found) == len(groups):
        return found
    places = np.full(len(groups), -1)
    places[found.keys.to_series().to_numpy()] = np.arange(len(found))
    return State(keys, names, found.moments.take_or_empty(places))


def _kept_names(inputs: list[pl.Expr], columns: tuple[str, ...]) -> set[str]:
    """The columns that may be computed, and yet have a source column's name."""
    names: set[str] = set()
    for expr in inputs:
        if not expr.meta.is_column_selection(allow_aliasing=True):
            if not expr.meta.has_multiple_outputs():
                names |= {expr.meta.output_name()} & set(expr.meta.root_names())
            elif expr.meta.undo_aliases().meta.eq(expr):
                names |= set(columns)
    return names
