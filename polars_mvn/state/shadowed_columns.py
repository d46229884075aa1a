"""Computed columns that kept a source column's name.

Rows are scored by column name, so nothing says whether such a column is raw or computed.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from polars_mvn.errors import InputError
from polars_mvn.state.by_name import frame_of, subset, unnamed
from polars_mvn.state.key_dtypes import common_dtype
from polars_mvn.state.keys import describe, positions, python_rows
from polars_mvn.state.selection import Chosen, split_element
from polars_mvn.state.state import Notes, State


def shadowing(chosen: Iterable[Chosen], schema: pl.Schema) -> dict[str, pl.Expr]:
    """The outputs that have the name of a column in `schema` but not its values, and how."""
    return {
        name: item.expr
        for item in chosen
        if item.expr is not None and (names := [name for name in item.dtypes if name in schema])
        if not _only_casts(item.expr, list(item.dtypes), schema)
        for name in names
    }


def noting_keys(state: State, keys: dict[str, pl.Expr], schema: pl.Schema) -> Notes:
    """The state's notes, with those of its `keys` that shadow a column of `schema`."""
    found = {
        name: _is_idempotent(expr, subset(state.keys, [name]))
        for name, expr in keys.items()
        if _are_comparable(state.keys.schema[name], schema[name])
    }
    # A key that was computed twice is too far from its source to tell.
    found |= {name: False for name in state.notes.computed_keys if name in keys}
    return replace(state.notes, computed_keys=state.notes.computed_keys | found)


def origin(state: State, column: str) -> str | None:
    """The source column that this measurement, or one that it derives from, is named after."""
    computed, element = state.notes.computed, split_element(column)
    return computed.get(column, computed.get(element[0]) if element else None)


def require_scorable(state: State, keys: Sequence[str]) -> None:
    """Refuse to look for the state's columns, and these of its keys, in other rows by name."""
    for column in state.columns if state.notes.computed else ():
        if (name := origin(state, column)) is not None:
            derived = f"{column!r}, from " * (column != name)
            raise _ambiguous(f"The fit has {derived}a computed column {name!r}", name)
    for name in keys:
        if state.notes.computed_keys.get(name) is False:
            raise _ambiguous(f"The fit has a computed key {name!r}", name)


def require_known_keys(computed: pl.DataFrame, rows: pl.DataFrame) -> None:
    """Refuse `rows` if a key has a value that is not among the `computed` ones: it may be raw."""
    for name in computed.columns:
        known = frame_of([name], [unnamed(computed, name).unique()])
        given = unnamed(rows, name).drop_nulls().unique(maintain_order=True)
        if (unseen := positions(known, frame_of([name], [given])) < 0).any():
            value = describe({name: python_rows(given.filter(unseen).head(1).to_frame())[0][0]})
            raise _ambiguous(f"No group has {value}. The fit has a computed key {name!r}", name)


def _ambiguous(finding: str, name: str) -> InputError:
    return InputError(
        f"{finding}, which kept the name of the source's own column, so scoring cannot tell raw "
        "values from computed ones. Give it a new name when fitting, as in "
        f".alias({name + '_2'!r}), and compute it again under that name in the rows to score."
    )


def _are_comparable(*dtypes: pl.DataType) -> bool:
    """If not, scoring refuses raw values for their dtype, as it does a date for a month."""
    try:
        common_dtype("", dtypes)
    except InputError:
        return False
    return True


def _is_idempotent(expr: pl.Expr, key: pl.DataFrame) -> bool:
    """Whether computing the key again leaves it unchanged, as truncating a date does."""
    try:
        again = key.lazy().select(expr).collect()
    except pl.exceptions.PolarsError:
        return False
    return expr.meta.is_row_separable(schema=key.schema) and again.equals(key)


def _only_casts(expr: pl.Expr, names: list[str], schema: pl.Schema) -> bool:
    """Whether `expr` gives the columns `names` themselves, at most in another dtype."""
    expr = expr.meta.undo_aliases()
    dtypes = pl.LazyFrame(schema=schema).select(expr).collect_schema()
    if expr.meta.is_column_selection():
        return dtypes.names() == names
    return any(
        expr.meta.eq(cast) and _only_casts(inner, names, schema)
        for inner in expr.meta.pop()
        for dtype in dtypes.dtypes()[:1]
        for cast in _casts(inner, dtype)
    )


def _casts(expr: pl.Expr, dtype: pl.DataType) -> Iterator[pl.Expr]:
    # A class, such as pl.Categorical or pl.Decimal, need not make the same cast as an instance.
    targets: list[Any] = [dtype] if dtype.is_nested() or dtype == pl.Enum else [dtype, type(dtype)]
    for target in targets:
        yield expr.cast(target)
        yield expr.cast(target, strict=False)
        yield expr.cast(target, wrap_numerical=True)
    if isinstance(dtype, pl.Array):
        yield expr.list.to_array(dtype.size)
