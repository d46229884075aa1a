"""Running a function of a fit's columns and keys inside a Polars query."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby
from operator import itemgetter

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_mvn.errors import InputError, NotFoundError, TooLargeError
from polars_mvn.runtime.blocks import each_block
from polars_mvn.runtime.engine import repeated
from polars_mvn.runtime.memory import require_memory
from polars_mvn.runtime.threads import single_threaded_blas
from polars_mvn.scan.batch import Batch, Key, UnscreenedError, any_mask
from polars_mvn.scan.numbers import Numbers, screened, to_numbers
from polars_mvn.scan.plan import Column, element_count, require_numeric
from polars_mvn.state.by_name import subset, unnamed
from polars_mvn.state.selection import split_element
from polars_mvn.state.shadowed_columns import require_known_keys, require_scorable
from polars_mvn.state.state import State

# A batch is split among threads only into parts this many times the usual block.
BLOCKS_PER_PART = 16
# Polars does not say how many rows a query has. A batch this long is taken for one of so many.
MORSEL, STREAMED = 50_000, 16
# Polars may be working on another batch meanwhile, or copy this one to join its parts.
OUTPUT_COPIES = 2
WAY_OUT = "Score fewer rows at a time, or filter the fit to fewer groups or columns."


def row_expression(
    name: str,
    dtype: pl.DataType,
    state: State,
    keys: Sequence[str],
    compute: Callable[[Batch], pl.Series],
    *,
    elementwise: bool = True,
    unread: Sequence[str] = (),
    projected: bool = False,
) -> pl.Expr:
    """An expression that finds the state's columns, and those `keys`, by name.

    If `elementwise`, it runs on several threads. Otherwise `compute` gets all rows in one batch.
    `unread` are further columns of the fit, which an embedding may hold beside the state's.
    If `projected`, `compute` reads values only through a `Projection`, which screens them as it
    goes. That spares a pass over them.
    """
    require_scorable(state, keys)
    columns = state.columns
    computed_keys = subset(state.keys, [key for key in keys if key in state.notes.computed_keys])
    outputs = _values_in(dtype)
    elements = {column: element for column in columns if (element := split_element(column))}
    fitted = [*elements.values(), *filter(None, map(split_element, unread))]
    inputs = cs.by_name(list(dict.fromkeys([*(c for c in columns if c not in elements), *keys])))
    if elements:
        # An embedding may come whole, or as a column for each element.
        inputs |= cs.by_name(
            [*elements, *{whole for whole, _ in elements.values()}], require_all=False
        )

    def evaluate(rows: pl.Series) -> pl.Series:
        if rows.is_empty():
            return pl.Series(name, dtype=dtype)
        frame = rows.alias("").struct.unnest()
        present = set(frame.columns)
        located = [
            elements[c] if c in elements and c not in present else (c, None) for c in columns
        ]
        runs = [
            (whole, [j for _, j in run if j is not None])
            for whole, run in groupby(located, itemgetter(0))
        ]
        if absent := [whole for whole, _ in runs if whole not in present]:
            raise NotFoundError(f"The fit has elements of {absent[0]!r}, which the frame lacks.")
        require_known_keys(computed_keys, frame)
        what = f"{name} for {frame.height:,} rows × {outputs:,} values"
        require_memory(OUTPUT_COPIES * 8 * outputs * frame.height, what, WAY_OUT)

        def work(part: slice) -> pl.Series:
            batch = _batch(frame[part].rechunk(), runs, fitted, keys)
            with suppress(UnscreenedError):
                if projected:
                    return compute(batch)
            return compute(batch.screened())

        width = max(len(columns), outputs) // BLOCKS_PER_PART + 1
        try:
            with single_threaded_blas(), repeated(STREAMED if frame.height >= MORSEL else 1):
                if elementwise:
                    return pl.concat(each_block(work, frame.height, width))
                with np.errstate(all="ignore"):
                    return work(slice(None))
        except TooLargeError:
            raise
        except MemoryError:
            # Polars makes the error again from its text, which NumPy's own does not allow.
            raise TooLargeError(f"{what} ran out of memory. {WAY_OUT}") from None

    return pl.struct(inputs).map_batches(evaluate, dtype, is_elementwise=elementwise).alias(name)


def _values_in(dtype: pl.DataType) -> int:
    """How many values the result has in each row."""
    return len(dtype.fields) if isinstance(dtype, pl.Struct) else element_count(dtype) or 1


def _batch(
    frame: pl.DataFrame,
    runs: list[tuple[str, list[int]]],
    elements: list[tuple[str, int]],
    keys: Sequence[str],
) -> Batch:
    """Each run is a column, with the elements to take if it is an embedding.

    `elements` are all those that the fit has.
    """
    numbers = []
    for name, at in runs:
        series = frame.get_column(name)
        require_numeric([Column(name, name, series.dtype)])
        fitted = [j for whole, j in elements if whole == name] if at else []
        numbers.append(_elements(series, at, fitted) if at else to_numbers(series))
    incomplete = any_mask(column.incomplete for column in numbers)
    return Batch(
        numbers, [Key(key, unnamed(frame, key)) for key in keys], incomplete, screen=_screened
    )


def _screened(batch: Batch) -> Batch:
    numbers = [screened(column) for column in batch.columns]
    return Batch(numbers, batch.keys, any_mask(column.incomplete for column in numbers))


def _elements(series: pl.Series, at: list[int], fitted: list[int]) -> Numbers:
    """Elements `at` of an embedding, of which the fit has those in `fitted`."""
    least = max(fitted) + 1
    width = element_count(series.dtype) or next(
        (len(row) for row in series.alias("").drop_nulls().head(1)), least
    )
    if width <= max(at) or (width > least == len(fitted)):
        raise InputError(
            f"The column {series.name!r} has {width} elements in this frame and {least} in the "
            "fit. If the fit is of its first elements only, slice it to those."
        )
    whole = to_numbers(series, width)
    if at == list(range(width)):
        return whole
    return Numbers(*(None if part is None else part.take(at, axis=1) for part in whole))  # type: ignore[arg-type]
