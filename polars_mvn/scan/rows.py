"""Running a function of a fit's columns and keys inside a Polars query."""

from collections.abc import Callable, Sequence
from itertools import groupby

import polars as pl
import polars.selectors as cs

from polars_mvn.core.arrays import each_block
from polars_mvn.core.threads import single_threaded_blas
from polars_mvn.errors import InputError, NotFoundError
from polars_mvn.scan.batch import Batch, Key, either
from polars_mvn.scan.numbers import Numbers, screened, to_numbers
from polars_mvn.scan.plan import Column, element_count, require_numeric
from polars_mvn.state.keys import unnamed
from polars_mvn.state.selection import split_element

# A batch is split among threads only into parts this many times the usual block.
BLOCKS_PER_PART = 16


def row_expression(
    name: str,
    dtype: pl.DataType,
    columns: Sequence[str],
    keys: Sequence[str],
    compute: Callable[[Batch], pl.Series],
) -> pl.Expr:
    """An elementwise expression, matched to a frame by name. Polars calls it from several threads."""
    elements = [column for column in columns if split_element(column)]
    needed = cs.by_name(list(dict.fromkeys([*(c for c in columns if not split_element(c)), *keys])))
    # An embedding may come whole, or as a column for each element.
    optional = dict.fromkeys(
        elements + [element[0] for c in elements if (element := split_element(c))]
    )

    def evaluate(rows: pl.Series) -> pl.Series:
        if rows.is_empty():
            return pl.Series(name, dtype=dtype)
        frame = rows.struct.unnest()

        def work(part: slice) -> pl.Series:
            return compute(_batch(frame[part].rechunk(), columns, keys))

        with single_threaded_blas():
            return pl.concat(each_block(work, frame.height, len(columns) // BLOCKS_PER_PART))

    inputs = needed | cs.by_name(list(optional), require_all=False) if optional else needed
    return pl.struct(inputs).map_batches(evaluate, dtype, is_elementwise=True).alias(name)


def _batch(frame: pl.DataFrame, columns: Sequence[str], keys: Sequence[str]) -> Batch:
    present, numbers = set(frame.columns), []
    located = [
        (name, None) if name in present else split_element(name) or (name, None) for name in columns
    ]
    for name, run in groupby(located, lambda item: item[0]):
        if name not in present:
            raise NotFoundError(
                f"The fit has elements of the column {name!r}, which the frame lacks."
            )
        series, at = frame.get_column(name), [j for _, j in run if j is not None]
        require_numeric([Column(name, name, series.dtype)])
        fitted = [j for other, j in located if other == name and j is not None] if at else []
        numbers.append(screened(_elements(series, at, fitted) if at else to_numbers(series)))
    gaps = either(column.gaps for column in numbers)
    return Batch(numbers, [Key(key, unnamed(frame, key)) for key in keys], gaps)


def _elements(series: pl.Series, at: list[int], fitted: list[int]) -> Numbers:
    """Elements `at` of an embedding, of which the fit has those in `fitted`."""
    least = max(fitted) + 1
    width = element_count(series.dtype) or next(
        (len(row) for row in series.alias("").drop_nulls().head(1)), least
    )
    if width < least or (width > least == len(fitted)):
        raise InputError(
            f"The column {series.name!r} has {width} elements in this frame and {least} in the "
            "fit. If the fit is of its first elements only, slice it to those."
        )
    whole = to_numbers(series, width)
    if at == list(range(width)):
        return whole
    return Numbers(*(None if part is None else part.take(at, axis=1) for part in whole))  # type: ignore[arg-type]
