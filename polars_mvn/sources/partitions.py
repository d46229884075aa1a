"""The one rule for Hive partitions, which are the `key=value` folders below the path given."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from math import isclose
from urllib.parse import unquote

import numpy as np
import polars as pl

from polars_mvn.state.by_name import frame_of

type Partition = dict[str, str | None]
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# DuckDB's spelling, which is also a possible text.
SQL_NULL = "NULL"


def shared_depth(folders: Iterable[str]) -> int:
    """How many leading parts `folders` share. Several paths stand for that common parent."""
    levels = zip(*(folder.split("/") for folder in set(folders)), strict=False)
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, levels))


def partition_of(folder: str, depth: int) -> Partition:
    """The keys and values in `folder`, past its first `depth` parts."""
    pairs = (part.split("=", 1) for part in folder.split("/")[depth:] if "=" in part)
    return {unquote(key): None if value == HIVE_NULL else unquote(value) for key, value in pairs}


def partition_values(partitions: Sequence[Partition]) -> pl.DataFrame:
    """A row of typed values for each partition; null where one lacks a key."""
    names = dict.fromkeys(name for partition in partitions for name in partition)
    texts = [pl.Series("", [each.get(name) for each in partitions], pl.String) for name in names]
    return frame_of(names, map(_typed, texts))


def repeats_folder(value: object, text: str | None) -> bool:
    """Whether a `value` in a file's own column only repeats its folder's `text`.

    Polars writes partition keys into the files too. Any other such column is the file's own data.
    """
    if text is None or value is None:
        return value is None and text in (None, SQL_NULL)
    with suppress(ValueError, TypeError):
        # A Float32 is written with its own shortest digits.
        return isclose(float(text), float(value), rel_tol=1e-7)  # type: ignore[arg-type]
    return text == str(value)


def _typed(text: pl.Series) -> pl.Series:
    """The first reading that suits every value, and under which no two become one."""
    known = text.replace(SQL_NULL, None)
    if known.null_count() == len(known):
        return text
    for read in (_integers, _floats, _booleans, _dates, _times):
        typed = read(known)
        if (typed.null_count(), typed.n_unique()) == (known.null_count(), known.n_unique()):
            return typed
    return text


def _integers(text: pl.Series) -> pl.Series:
    # Two digits, as in month=01, are a padded number. More, as in zip=01001, are a code.
    return text.str.extract(r"^(0\d?|-?[1-9]\d*)$").cast(pl.Int64, strict=False)


def _floats(text: pl.Series) -> pl.Series:
    numbers = zip(text, text.cast(pl.Float64, strict=False), strict=True)
    return pl.Series("", [x if _prints_as(x, given) else None for given, x in numbers], pl.Float64)


def _prints_as(number: float | None, text: str) -> bool:
    if number is None or not abs(number) < 2**53:
        return False
    return text in (repr(number), np.format_float_positional(number, trim="-"))


def _booleans(text: pl.Series) -> pl.Series:
    return text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None)


def _dates(text: pl.Series) -> pl.Series:
    return text.str.extract(r"^(\d{4}-\d\d-\d\d)$").str.to_date("%Y-%m-%d", strict=False)


def _times(text: pl.Series) -> pl.Series:
    return text.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)
