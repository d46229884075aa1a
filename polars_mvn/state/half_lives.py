"""Reading a half-life, in rows or in the units of a key."""

import re
from datetime import timedelta
from math import inf
from numbers import Real
from typing import Literal

import polars as pl

from polars_mvn.errors import InputError, InputTypeError

type HalfLife = str | float | timedelta
NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6}
DAY = 86_400 * 10**9


def check_half_life(half_life: object, expected: str) -> float:
    if not isinstance(half_life, Real) or isinstance(half_life, bool):
        raise InputTypeError(f"half_life must be {expected}; got {half_life!r}.")
    if not 0 < float(half_life) < inf:
        raise InputError(f"half_life must be positive and finite; got {half_life!r}.")
    return float(half_life)


def in_key_units(half_life: HalfLife, key: str, dtype: pl.DataType) -> float:
    """The half-life as a difference between the integers that store a key of this `dtype`."""
    if dtype.is_integer():
        if isinstance(half_life, str) and re.fullmatch(r"[0-9]+i", half_life):
            half_life = int(half_life[:-1])
        return check_half_life(half_life, f"a number, since the key {key!r} is {dtype}")
    if not isinstance(half_life, str | timedelta):
        raise InputTypeError(
            f"half_life must be a duration such as '7d', since the key {key!r} is {dtype}; got "
            f"{half_life!r}."
        )
    if (length := _nanoseconds(half_life)) <= 0:
        raise InputError(f"half_life must be positive; got {half_life!r}.")
    return length / (NANOSECONDS[dtype.time_unit] if isinstance(dtype, pl.Datetime) else DAY)


def _nanoseconds(duration: str | timedelta) -> int:
    if isinstance(duration, timedelta):
        return duration // timedelta(microseconds=1) * 1000
    if re.search("mo|q|y|i", duration):
        raise InputError(
            f"half_life must have a fixed length, such as '30d' or '12h'; got {duration!r}."
        )
    # Nanoseconds would overflow after three centuries.
    unit: Literal["ns", "us"] = "ns" if "ns" in duration else "us"
    try:
        later = pl.Series([0]).cast(pl.Datetime(unit)).dt.offset_by(duration)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot read half_life {duration!r}: {error}") from None
    return int(later.to_physical().item()) * NANOSECONDS[unit]
