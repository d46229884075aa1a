"""A Polars column as NumPy numbers, without a copy where its layout allows."""

from typing import NamedTuple

import numpy as np
import polars as pl

from polars_mvn.arrays import EXACT_INTEGERS, Array, Bools, Floats, two_sum
from polars_mvn.errors import InputError, listing
from polars_mvn.scan.default_columns import element_dtype, is_integer
from polars_mvn.sources.buffers import NATIVE, stored_values

# Without its last 48 bits, an integer of up to 101 bits is an exact float.
LOW_BITS = 2**48


class Numbers(NamedTuple):
    """One column, of width 1 unless it is an embedding.

    Attributes:
        values: (rows, width), C-contiguous; arbitrary where missing.
        missing: (rows, width), true for null or NaN; None if nothing is.
        low: (rows, width), what float64 rounds away from integers beyond 2⁵³; usually None.
    """

    values: Array
    missing: Bools | None = None
    low: Floats | None = None

    @property
    def incomplete(self) -> Bools | None:
        """(rows,), the rows that lack a value."""
        if self.missing is None:
            return None
        return self.missing[:, 0] if self.missing.shape[1] == 1 else self.missing.any(axis=1)


def to_numbers(series: pl.Series, width: int = 1) -> Numbers:
    """`width` is the length of an embedding. The result knows its nulls, and is not `screened`."""
    rows, dtype, name, series = len(series), series.dtype, series.name, series.alias("")
    if width != 1 or dtype.is_nested():
        series = _elements(series, name, width)
        dtype = series.dtype
    if type(dtype) in NATIVE and not series.has_nulls():
        return Numbers(series.to_numpy().reshape(rows, width))
    low = None
    if type(dtype) not in NATIVE and not is_integer(dtype):
        series = series.cast(pl.Float64)
    elif type(dtype) not in NATIVE:
        series, low = _exact_integers(series)
    values, missing = values_and_nulls(series, NATIVE[type(series.dtype)])
    shape = (rows, width)
    return Numbers(
        values.reshape(shape),
        None if missing is None else missing.reshape(shape),
        None if low is None else low.reshape(shape),
    )


def screened(numbers: Numbers) -> Numbers:
    """With what only reading every value reveals: NaN, and integers beyond 2⁵³."""
    values, missing, _ = numbers
    if values.dtype.kind == "f" and np.isnan(values.min(initial=0)):
        return numbers._replace(
            missing=np.isnan(values) if missing is None else np.isnan(values) | missing
        )
    if (
        values.dtype == np.int64
        and max(-int(values.min(initial=0)), values.max(initial=0)) > EXACT_INTEGERS
    ):
        high, low = _split(pl.Series(values.ravel()))
        return Numbers(high.reshape(values.shape), missing, low.reshape(values.shape))
    return numbers


def values_and_nulls(series: pl.Series, dtype: type[np.generic]) -> tuple[Array, Bools | None]:
    """The stored values of a flat column, whatever lies under its nulls, and the nulls."""
    if not series.has_nulls():
        return series.to_numpy(), None
    return stored_values(series.to_arrow(), dtype)


def epsilon(dtype: pl.DataType) -> float:
    """The relative spacing of the values that a column of `dtype` can hold."""
    dtype = element_dtype(dtype)
    if dtype == pl.Float16 or dtype == pl.Float32:
        return float(np.finfo(np.float16 if dtype == pl.Float16 else np.float32).eps)
    return (
        0.0 if is_integer(dtype) or dtype in (pl.Boolean, pl.Null) else float(np.finfo(float).eps)
    )


def _exact_integers(series: pl.Series) -> tuple[pl.Series, Floats | None]:
    if series.dtype.is_decimal():
        series = series.to_physical()
    if series.dtype in (pl.Int8, pl.Int16, pl.UInt8, pl.UInt16):
        return series.cast(pl.Int32), None
    ends = (series.min(), series.max())
    if all(abs(end) <= EXACT_INTEGERS for end in ends if isinstance(end, int)):
        return series.cast(pl.Int64), None
    high, low = _split(series)
    return pl.Series(high, nan_to_null=True), low


def _split(integers: pl.Series) -> tuple[Floats, Floats]:
    rest = integers % pl.Series([LOW_BITS], dtype=integers.dtype)
    return two_sum((integers - rest).cast(pl.Float64).to_numpy(), rest.cast(pl.Float64).to_numpy())


def _elements(series: pl.Series, name: str, width: int) -> pl.Series:
    """An embedding's elements in row order; a null row gives `width` nulls."""
    if series.dtype == pl.Null:
        return pl.repeat(None, len(series) * width, dtype=pl.Float64, eager=True)
    if isinstance(series.dtype, pl.List):
        lengths = {series.list.len().min(), series.list.len().max()} - {None}
    else:
        lengths = {series.dtype.size if isinstance(series.dtype, pl.Array) else 1}
    if lengths - {width}:
        raise InputError(
            f"The column {name!r} must hold lists of one length, {width}; found length "
            f"{listing(lengths - {width})}. Filter those rows out, or leave it out with columns=."
        )
    if not series.has_nulls():
        return series.explode(empty_as_null=False)
    present = series.is_not_null().to_numpy()
    at = pl.Series(np.cumsum(np.repeat(present, width)) - 1)
    flat = series.drop_nulls().explode(empty_as_null=False)
    return flat.gather(at.set(pl.Series(np.repeat(~present, width)), None))
