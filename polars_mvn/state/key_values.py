"""Keys as Python values, also where a date or time is beyond Python's range or precision."""

from typing import Any

import numpy as np
import polars as pl

PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
DAY = 86_400
# In days from 1970: the years 1 to 9999.
FIRST_DAY, LAST_DAY = -719_162, 2_932_896
MAX_TIMEDELTA_DAYS = 999_999_999


def python_values(key: pl.Series) -> list[Any]:
    """`key.to_list()`, with text for a time that it would round or panic on."""
    key, dtype = key.alias(""), key.dtype
    if not _holds_times(dtype):
        return key.to_list()
    if isinstance(dtype, pl.Struct):
        names = key.struct.fields
        rows = zip(key.is_null(), *map(python_values, key.struct.unnest()), strict=True)
        return [None if null else dict(zip(names, row, strict=True)) for null, *row in rows]
    if dtype.is_nested():
        return [None if row is None else python_values(row) for row in key]
    ticks = key.to_physical().cast(pl.Int64)
    odd = (~_fits_python(ticks, dtype)).arg_true()
    values = key.clone().scatter(odd, None).to_list() if len(odd) else key.to_list()
    for row, tick in zip(odd, ticks.gather(odd), strict=True):
        values[row] = _text(tick, dtype)
    return values


def _holds_times(dtype: Any) -> bool:
    if isinstance(dtype, pl.Struct):
        return any(_holds_times(field.dtype) for field in dtype.fields)
    return _holds_times(dtype.inner) if dtype in (pl.List, pl.Array) else dtype.is_temporal()


def _fits_python(ticks: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype == pl.Date:
        return ticks.is_between(FIRST_DAY, LAST_DAY)
    if (unit := getattr(dtype, "time_unit", "ns")) == "ns":
        return ticks % 1000 == 0
    days = ticks // (DAY * PER_SECOND[unit])
    if dtype == pl.Duration:
        return days.abs() <= MAX_TIMEDELTA_DAYS
    # A time zone can move the date by a day.
    margin = getattr(dtype, "time_zone", None) is not None
    return days.is_between(FIRST_DAY + margin, LAST_DAY - margin)


def _text(tick: int, dtype: pl.DataType) -> str:
    unit: Any = "D" if dtype == pl.Date else getattr(dtype, "time_unit", "ns")
    if dtype == pl.Duration:
        return f"{tick}{unit}"
    # DuckDB and PostgreSQL store an infinite date as the largest integer.
    if abs(tick) >= 2 ** (31 if dtype == pl.Date else 63) - 1:
        return "infinity" if tick > 0 else "-infinity"
    text = str(np.datetime64(tick, unit)).replace("T", " ")
    if dtype == pl.Time:
        return text.split()[1]
    return text + "+00:00" * (getattr(dtype, "time_zone", None) is not None)
