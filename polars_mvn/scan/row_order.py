"""Refusing measurements that would carry values from one group's rows into another's.

Polars does not say whether an expression depends on row order. So each part of it that looks across
rows is run on two blocks of made-up rows, in either order: it must give each row the same value.
"""

import re
from collections.abc import Collection, Iterator
from itertools import product

import numpy as np
import polars as pl

from polars_mvn.arrays import Array
from polars_mvn.errors import InputError
from polars_mvn.state.by_name import positional

# The blocks differ in length, so that reversing the rows is not the same as swapping them.
FIRST_ROWS, ROWS = 700, 1500
# Summing in another order moves a mean or a variance by far less, even in Float32.
TOLERANCE = 1e-4
# Swapping rows does not show a window along another column, nor one longer than the blocks.
_WINDOWS = re.compile(r"\.(rolling\w*|ewm_\w+|cum_\w+|interpolate_by|shift|diff|pct_change)\(")


def require_within_groups(expr: pl.Expr, schema: pl.Schema, keys: list[str]) -> None:
    if (part := _ordered_part(expr, schema)) is not None:
        raise InputError(
            f"The measurement {part} depends on the order of the rows, so it would run from one "
            f"group into the next. Add .over({', '.join(map(repr, keys))}) to keep it within each "
            "group. If it is meant to cross groups, compute it as a column first."
        )


def _ordered_part(expr: pl.Expr, schema: pl.Schema) -> pl.Expr | None:
    """The innermost part of `expr` that depends on row order, outside any `over`."""
    if _is_separable(expr, schema) or _partitions(expr):
        return None
    inputs = expr.meta.pop()
    # An aggregate or a subset is judged by the part that uses it, as sort().mean() has no order.
    rowwise = [part for part in inputs if not _is_summary(part, schema)]
    for part in rowwise:
        if (found := _ordered_part(part, schema)) is not None:
            return found
    if inputs and _WINDOWS.match(str(expr).removeprefix(str(inputs[-1]))):
        return expr
    windows = list(_overs(expr))
    fixed = {name for w in windows for key in _partitions(w) for name in key.meta.root_names()}
    # A partition that spans both blocks makes the test say nothing about what is outside it.
    if any(_changes(window, schema, fixed) for window in windows):
        return None
    if (changes := _changes(expr, schema, fixed)) is None:
        changes = all(_is_separable(part, schema) for part in inputs)
    return expr if changes else None


def _is_separable(expr: pl.Expr, schema: pl.Schema) -> bool:
    return expr.meta.is_row_separable(schema=schema)


def _is_summary(expr: pl.Expr, schema: pl.Schema) -> bool:
    return not expr.meta.is_length_preserving(schema=schema)


def _partitions(expr: pl.Expr) -> list[pl.Expr]:
    """The keys of `expr` if it ends in `over`, found by making it again from its inputs."""
    if len(inputs := expr.meta.pop()[::-1]) < 2:
        return []
    function, *keys = inputs
    if expr.meta.eq(function.over(keys)):
        return keys
    *keys, order = keys
    ordered = (
        function.over(keys, order_by=order, descending=descending, nulls_last=nulls_last)
        for descending, nulls_last in product([False, True], repeat=2)
    )
    return keys if keys and any(map(expr.meta.eq, ordered)) else []


def _overs(expr: pl.Expr) -> Iterator[pl.Expr]:
    if _partitions(expr):
        yield expr
    else:
        for part in expr.meta.pop():
            yield from _overs(part)


def _changes(expr: pl.Expr, schema: pl.Schema, fixed: Collection[str]) -> bool | None:
    """Whether swapping the blocks changes a row's value. None if the made-up rows cannot tell."""
    telling = False
    for with_nulls, dates in product([False, True], repeat=2):
        try:
            rows = _made_up(expr, schema, fixed, with_nulls=with_nulls, dates=dates)
            values = positional(rows.select(expr))
            swapped = _rotated(
                positional(_rotated(rows, FIRST_ROWS).select(expr)), ROWS - FIRST_ROWS
            )
        # The expression may hold any function of the user's, and these rows may not suit it.
        except Exception, pl.exceptions.PanicException:
            continue
        if not all(map(_same, values, swapped, strict=True)):
            return True
        telling |= len(values) == 1 or any(c.drop_nulls().n_unique() > 1 for c in values)
    return False if telling else None


def _rotated(rows: pl.DataFrame, first: int) -> pl.DataFrame:
    return pl.concat([rows[first:], rows[:first]])


def _same(a: pl.Series, b: pl.Series) -> bool:
    if not a.dtype.is_float():
        return a.equals(b)
    x, y = (series.cast(pl.Float64).to_numpy() for series in (a, b))
    scale = np.abs(x[np.isfinite(x)]).max(initial=0)
    return np.allclose(x, y, rtol=0, atol=TOLERANCE * scale, equal_nan=True)


def _made_up(
    expr: pl.Expr, schema: pl.Schema, fixed: Collection[str], *, with_nulls: bool, dates: bool
) -> pl.DataFrame:
    """Rows in which the `fixed` columns have one value in each block. Text is digits or `dates`."""
    rng, second = np.random.default_rng(0), np.arange(ROWS) >= FIRST_ROWS
    columns = {}
    for name in schema if expr.meta.has_multiple_outputs() else expr.meta.root_names():
        # Small enough for any dtype. The blocks share no value; one is commonest, and one unique.
        drawn: Array = rng.binomial(6 + 34 * second, 0.5) * 2 + 1 + second
        drawn[1] = 99
        if schema[name].is_float():
            # So that quantiles differ, only two values tie.
            drawn = drawn + rng.random(ROWS)
            drawn[2] = drawn[3]
        numbers = pl.Series(1 + second if name in fixed else drawn)
        dated = dates and schema[name] == pl.String
        series = _column(numbers.cast(pl.Date) if dated else numbers, schema[name])
        if with_nulls and name not in fixed:
            ends = np.isin(np.arange(ROWS), [0, FIRST_ROWS - 1, FIRST_ROWS, ROWS - 1])
            series = pl.select(pl.when(~pl.Series(ends)).then(series)).to_series()
        columns[name] = series
    return pl.DataFrame(columns or {"": second})


def _column(numbers: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Values of `dtype` that vary as `numbers` do; nulls if there is no such thing."""
    match dtype:
        case pl.Boolean():
            return numbers % 3 == 1
        case pl.Enum(categories=categories) if len(categories):
            return categories.gather(numbers % len(categories)).cast(dtype)
        case pl.Categorical():
            # Categories are shared by all frames, and these should not join them.
            return numbers.cast(pl.String)
        case pl.List() | pl.Array():
            element = _column(numbers, pl.Schema({"": dtype.inner})[""])
            repeated = pl.select(pl.lit(element).repeat_by(getattr(dtype, "size", 8)))
            return repeated.to_series().cast(dtype, strict=False)
        case pl.Struct(fields=fields):
            schema = pl.Schema({field.name: field.dtype for field in fields})
            return pl.DataFrame({k: _column(numbers, v) for k, v in schema.items()}).to_struct()
    if dtype.is_numeric() or dtype.is_temporal() or dtype == pl.String:
        return numbers.cast(dtype)
    return pl.repeat(None, len(numbers), eager=True)
