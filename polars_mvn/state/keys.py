"""Frames of group keys: partitioning, aligning, and finding a group by its values.

Polars reads names such as `*` and `^a$` as patterns, even in the methods of a Series that has
one. So work runs on columns without their names, and `frame_of` puts the names back.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_mvn.arrays import Array, Bools, Ints
from polars_mvn.errors import InputError, InputTypeError, NotFoundError, listing
from polars_mvn.state.key_values import python_values

# A key's value; or for several keys a tuple of values, or a mapping by key name.
type Group = Any
TEXT = (pl.String, pl.Categorical, pl.Enum)


def frame_of(names: Iterable[str], columns: Iterable[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(names, columns, strict=True)))


def unnamed(frame: pl.DataFrame, name: str) -> pl.Series:
    return frame.get_column(name).alias("")


def partition(keys: pl.DataFrame, height: int) -> tuple[pl.DataFrame, Ints, Ints]:
    """The sorted distinct keys, the rows in that order, and the rows that each key has."""
    if keys.width == 0:
        return keys, np.arange(height), np.array([height])
    first = keys.to_series()
    if keys.width == 1 and first.dtype.is_integer() and _fits_numpy(first):
        return _partition_integers(keys, first.to_numpy())
    named = positional(keys)
    grouped = (
        named.lazy()
        .with_row_index()
        .group_by(named.columns)
        .agg("index")
        .sort(named.columns)
        .collect(engine="in-memory")
    )
    *distinct, rows = grouped.get_columns()
    return (
        frame_of(keys.columns, distinct),
        rows.explode(empty_as_null=False).to_numpy().astype(np.int64),
        rows.list.len().to_numpy().astype(np.int64),
    )


def index(keys: pl.DataFrame, height: int) -> tuple[pl.DataFrame, Ints]:
    """The sorted distinct keys, and each row's position among them."""
    distinct, order, counts = partition(keys, height)
    ids = np.empty(height, np.int64)
    ids[order] = np.repeat(np.arange(len(counts)), counts)
    return distinct, ids


def positions(known: pl.DataFrame, wanted: pl.DataFrame) -> Ints:
    """Where each row of `wanted` is among the distinct rows of `known`, or −1."""
    left, right = (positional(frame) for frame in unified([wanted, known]))
    joined = left.join(
        right.with_row_index(), on=left.columns, how="left", nulls_equal=True, maintain_order="left"
    )
    return joined["index"].cast(pl.Int64).fill_null(-1).to_numpy()


def positional(keys: pl.DataFrame) -> pl.DataFrame:
    return frame_of(map(str, range(keys.width)), keys.get_columns())


def subset(keys: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    return frame_of(names, map(keys.get_column, names))


def rows_of(keys: pl.DataFrame, rows: Array) -> pl.DataFrame:
    return keys[rows] if keys.width else keys


def detached(key: pl.Series) -> pl.Series:
    """A copy of a few keys that no longer keeps alive all the text they were picked from."""
    if key.dtype not in (pl.String, pl.Binary) and not key.dtype.is_nested():
        return key
    return pl.read_ipc_stream(key.to_frame("key").write_ipc_stream(None).getvalue()).to_series()


def unified(frames: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    """The frames with the first one's column order, and one dtype for each key."""
    names = frames[0].columns
    if all(frame.schema == frames[0].schema for frame in frames):
        return list(frames)
    dtypes = {name: shared_dtype(name, [frame[name] for frame in frames]) for name in names}
    return [
        frame_of(names, (cast_key(name, unnamed(frame, name), dtypes[name]) for name in names))
        for frame in frames
    ]


def shared_dtype(name: str, parts: Sequence[pl.Series]) -> pl.DataType:
    """The `common_dtype` of those parts of the key `name` that have a value."""
    telling = [part for part in parts if not all_null(part)] or parts[:1]
    return common_dtype(name, [part.dtype for part in telling])


def cast_key(name: str, key: pl.Series, dtype: pl.DataType) -> pl.Series:
    """The unnamed values of the key `name` in `dtype`, which must hold them exactly."""
    if (cast := exactly(key, dtype)) is None:
        raise InputTypeError(
            f"The key {name!r} has dtypes that do not match: some of its {key.dtype} values would "
            f"change as {dtype}. Cast it to one dtype."
        )
    return cast


def all_null(key: pl.Series) -> bool:
    return key.null_count() == len(key)


def conformed(frame: pl.DataFrame, dtypes: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """Those columns of `frame`, in those dtypes."""
    return frame_of(dtypes, (unnamed(frame, name).cast(dtype) for name, dtype in dtypes.items()))


def exactly(series: pl.Series, dtype: pl.DataType) -> pl.Series | None:
    """An unnamed `series` in `dtype`, or None if that would change a value."""
    if series.dtype in (dtype, pl.Null):
        return series.cast(dtype)
    if all_null(series):
        return pl.Series(dtype=dtype).extend_constant(None, len(series))
    try:
        cast = series.cast(dtype)
        return cast if cast.cast(series.dtype).equals(series) else None
    except pl.exceptions.PolarsError:
        return None


def common_dtype(name: str, dtypes: Sequence[pl.DataType]) -> pl.DataType:
    """The dtype in which to compare values of the key `name`; `cast_key` checks each value."""
    kinds = list(dict.fromkeys(dtype for dtype in dtypes if dtype != pl.Null)) or [pl.Null()]
    if len(kinds) == 1:
        return kinds[0]
    if all(isinstance(dtype, TEXT) for dtype in kinds):
        return pl.String()
    if all(dtype.is_integer() for dtype in kinds) or all(dtype.is_float() for dtype in kinds):
        empty = [pl.DataFrame(schema={"key": dtype}) for dtype in kinds]
        return pl.concat(empty, how="vertical_relaxed").dtypes[0]
    if all(dtype.is_integer() or dtype.is_float() for dtype in kinds):
        return pl.Float64()
    if all(dtype.is_integer() or dtype.is_decimal() for dtype in kinds):
        scale = max(getattr(dtype, "scale", 0) for dtype in kinds)
        return pl.Decimal(38, scale) if scale else pl.Int128()
    stamps = [dtype for dtype in kinds if isinstance(dtype, pl.Datetime)]
    if len(stamps) == len(kinds) and len({dtype.time_zone is None for dtype in stamps}) == 1:
        finest = max(stamps, key=lambda dtype: ("ms", "us", "ns").index(dtype.time_unit))
        return pl.Datetime(finest.time_unit, stamps[0].time_zone)
    raise InputTypeError(
        f"The key {name!r} has dtypes that do not match: {listing(kinds)}. Cast it to one dtype."
    )


def matching(keys: pl.DataFrame, group: Group) -> Bools:
    """Which rows of `keys` hold `group`. At least one must."""
    wanted = group_values(keys.columns, group)
    found = np.ones(keys.height, bool)
    for name, value in wanted.items():
        key = unnamed(keys, name)
        try:
            found &= key.eq_missing(pl.Series([value], dtype=_literal_dtype(key, value))).to_numpy()
        except pl.exceptions.PolarsError, TypeError, ValueError, NotImplementedError:
            found[:] = False
    if not found.any():
        known = positional(subset(keys, list(wanted))).unique(maintain_order=True)
        shown = [row[0] if len(row) == 1 else row for row in python_rows(known.head(12))]
        more = f" and {known.height - len(shown):,} more" if known.height > len(shown) else ""
        raise NotFoundError(
            f"There is no group with {describe(wanted)}. The groups are {listing(shown)}{more}."
        )
    return found


def group_values(names: Sequence[str], group: Group) -> dict[str, Any]:
    """The value that `group` gives for each key in `names`."""
    if isinstance(group, Mapping):
        values = dict(group)
    elif isinstance(group, tuple) or (isinstance(group, list) and len(names) > 1):
        values = dict(zip(names, group, strict=True)) if len(group) == len(names) else {}
    else:
        values = dict.fromkeys(names[:1], group)
    if not names or set(values) != set(names):
        raise InputError(
            f"A group needs one value for each key, and the keys are [{listing(names)}]; "
            f"got {group!r}. Give a tuple or a mapping, or set keys aside with within=."
        )
    return values


def python_rows(keys: pl.DataFrame) -> list[tuple[Any, ...]]:
    """`keys.rows()` for labels and messages: a time that Python cannot hold comes as text."""
    return list(zip(*map(python_values, keys.get_columns()), strict=True))


def describe_row(keys: pl.DataFrame, row: int) -> str:
    """How a message names one row of `keys`."""
    return describe(dict(zip(keys.columns, *python_rows(keys.slice(row, 1)), strict=True)))


def describe(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def _literal_dtype(key: pl.Series, value: object) -> pl.DataType | None:
    """The key's dtype, where `value` would otherwise differ from it by representation alone."""
    same_kind = key.dtype.is_float() and isinstance(value, float)
    return key.dtype if value is None or same_kind or key.dtype.is_nested() else None


def _fits_numpy(key: pl.Series) -> bool:
    return not key.has_nulls() and key.dtype not in (pl.Int128, pl.UInt128)


def _partition_integers(keys: pl.DataFrame, values: Ints) -> tuple[pl.DataFrame, Ints, Ints]:
    """Sorting in NumPy spares a query, which is most of the time of a small fit."""
    if len(values) and int(values.max()) - int(low := values.min()) < 1 << 16:
        # NumPy sorts 16-bit integers in linear time.
        places = (values - low).view(f"u{values.itemsize}").astype(np.uint16)
        order, counts = np.argsort(places, kind="stable"), np.bincount(places)
        counts = counts[counts > 0]
        starts = np.cumsum(counts) - counts
    else:
        ordered = values[order := np.argsort(values)]
        starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1])[: len(values)])
        counts = np.diff(starts, append=len(values))
    return pl.Series(keys.columns[0], values[order[starts]]).to_frame(), order, counts
