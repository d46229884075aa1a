"""Picking and naming columns, whatever their names.

Polars reads names such as `*` and `^a$` as patterns, even in the methods of a Series that has
one. So work runs on columns without their names, and `frame_of` puts the names back.
"""

from collections.abc import Iterable, Sequence

import polars as pl

from polars_mvn.arrays import Array


def frame_of(names: Iterable[str], columns: Iterable[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(names, columns, strict=True)))


def unnamed(frame: pl.DataFrame, name: str) -> pl.Series:
    return frame.get_column(name).alias("")


def positional(keys: pl.DataFrame) -> pl.DataFrame:
    return frame_of(map(str, range(keys.width)), keys.get_columns())


def subset(keys: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    return frame_of(names, map(keys.get_column, names))


def rows_of(keys: pl.DataFrame, rows: Array) -> pl.DataFrame:
    return keys[rows] if keys.width else keys
