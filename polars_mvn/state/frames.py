"""Building result frames: keys first, then fields, with nulls where there is no answer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod

import numpy as np
import polars as pl

from polars_mvn.arrays import Array, Ints
from polars_mvn.core.status import STATUS_NAMES, Codes
from polars_mvn.runtime.blocks import each_block
from polars_mvn.state.by_name import frame_of, rows_of

type Field = Array | pl.Series | str
SUFFIX = "_mvn"
# The rows past which a query costs less than repeating a text.
LONG = 1 << 16
_STATUS = pl.Series(STATUS_NAMES)


def result_frame(keys: pl.DataFrame, fields: Mapping[str, Field]) -> pl.DataFrame:
    """The keys, then each field. NaN becomes null, and `status` codes become their names."""
    size = next(len(values) for values in fields.values() if not isinstance(values, str))
    names = {name: free_name(name, keys.columns) for name in fields}
    # Polars stores a literal once, where a Series of text takes 16 bytes a row.
    constants = _constants(fields) if size > LONG else {}

    def column(name: str) -> pl.Series:
        if name in constants:
            # It only keeps the column's place.
            return pl.Series([None]).new_from_index(0, size)
        return _series(name, fields[name], size)

    results = _each_column(column, list(fields), size)
    frame = frame_of([*keys.columns, *names.values()], keys.get_columns() + results)
    literals = [pl.lit(value).alias(names[name]) for name, value in constants.items()]
    return frame.with_columns(literals) if literals else frame


def long_frame(
    keys: pl.DataFrame, fields: Mapping[str, Field], *, groups: int, each: int
) -> pl.DataFrame:
    """As `result_frame`, with `each` rows a group.

    An array is (groups, each, ...), or (groups,) to repeat it. A Series holds `each` labels.
    """
    owners = np.repeat(np.arange(groups, dtype=np.uint32), each)

    def lengthen(name: str, values: Field) -> Field:
        if isinstance(values, str):
            return values
        if isinstance(values, pl.Series):
            return values[np.tile(np.arange(each, dtype=np.uint32), groups)]
        return (
            np.repeat(values, each)
            if values.ndim == 1
            else values.reshape(groups * each, *values.shape[2:])
        )

    long = _each_column(lambda name: lengthen(name, fields[name]), list(fields), groups * each)
    return result_frame(rows_of(keys, owners), dict(zip(fields, long, strict=True)))


def _constants(fields: Mapping[str, Field]) -> dict[str, str]:
    """The fields that are the same text in every row."""
    found = {name: value for name, value in fields.items() if isinstance(value, str)}
    codes = fields.get("status")
    if isinstance(codes, np.ndarray) and codes.dtype == np.uint8 and not codes.any():
        found["status"] = STATUS_NAMES[0]
    return found


def _each_column[T](work: Callable[[str], T], names: list[str], size: int) -> list[T]:
    """The results of `work`, from threads if columns of this `size` repay them."""
    blocks = each_block(lambda some: [work(name) for name in names[some]], len(names), size)
    return [result for block in blocks for result in block]


def free_name(name: str, keys: Iterable[str]) -> str:
    """`name`, with the suffix if a key has that name. DuckDB ignores case, so we do too."""
    taken = stored_name(name, [key.lower() for key in keys], name.lower())
    return name if taken is None else name + taken[len(name) :] + SUFFIX


def stored_name(name: str, columns: Iterable[str], spelled: str | None = None) -> str | None:
    """Which of a result frame's `columns` holds the field `name`: the most suffixed."""
    stem = name if spelled is None else spelled
    forms = [c for c in columns if c.startswith(stem) and not c[len(stem) :].replace(SUFFIX, "")]
    return max(forms, key=len, default=None)


def status_codes(names: pl.Series) -> Codes:
    """The codes behind a `status` column."""
    return names.cast(pl.Enum(STATUS_NAMES)).to_physical().to_numpy().astype(np.uint8)


def nested(values: Array) -> pl.Series:
    """An array (G, ...) as a Series of `Array` dtype, without a copy."""
    return pl.Series(values.reshape(-1)).reshape((-1, *values.shape[1:]))


def floats(values: Array) -> pl.Series:
    """A vector, with null for NaN."""
    return pl.Series(values, nan_to_null=bool(np.isnan(values.min(initial=0))))


def struct_of(names: Sequence[str], values: Array, absent: Array) -> pl.Series:
    """A struct with a field for each row of `values`, null where `absent`."""
    return null_where(frame_of(names, map(pl.Series, values)).to_struct(), absent)


def lists_of(values: pl.Series, owners: Ints, size: int) -> pl.Series:
    """`size` lists, each with the `values` that have its position among `owners`."""
    lists = pl.DataFrame({"owner": owners, "values": values}).group_by("owner").agg("values")
    every = pl.DataFrame({"owner": np.arange(size)}, schema={"owner": lists["owner"].dtype})
    joined = every.join(lists, "owner", "left", maintain_order="left")["values"]
    return joined.fill_null(values.clear().implode())


def null_where(series: pl.Series, absent: Array) -> pl.Series:
    if not absent.any():
        return series
    return pl.select(pl.when(pl.Series(~absent)).then(series)).to_series()


def labels(keys: pl.DataFrame, rows: Ints | None = None) -> pl.Series:
    """One column that identifies groups: the key itself, or a struct of several."""
    keys = keys if rows is None else rows_of(keys, rows)
    return keys.to_series().alias("") if keys.width == 1 else keys.to_struct()


def text(values: Sequence[str]) -> pl.Series:
    return pl.Series(values, dtype=pl.String)


def _series(name: str, values: Field, size: int) -> pl.Series:
    if isinstance(values, pl.Series):
        return values
    if isinstance(values, str):
        return text([values]).new_from_index(0, size)
    if name == "status" and values.dtype == np.uint8:
        return _STATUS[values.astype(np.uint32)]
    if values.ndim == 1:
        return floats(values) if values.dtype.kind == "f" else pl.Series(values)
    return array_column(values)


def array_column(values: Array) -> pl.Series:
    """As `nested`, with null for a row that is all NaN."""
    absent = np.isnan(values.reshape(len(values), prod(values.shape[1:]))[:, 0])
    absent[absent] = np.isnan(values[absent]).all(axis=tuple(range(1, values.ndim)))
    return null_where(nested(values), absent)
