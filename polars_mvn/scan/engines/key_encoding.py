"""Spelling the values of a key as words for the hash table."""

import numpy as np
import polars as pl

from polars_mvn.arrays import Array, Ints
from polars_mvn.compiled.hash_table import HashTable
from polars_mvn.scan.numbers import values_and_nulls

# No value has these words: a number's two are equal, and a text's length is not negative.
NULL = (-1, 0)
# Arrow's string views hold text up to this many bytes in the view itself.
INLINE = 12
# How many rows tell whether long texts share their bytes.
SAMPLE = 4096


def views_of(series: pl.Series) -> Ints | None:
    """(rows, 2), Arrow's views of text or bytes; None for other dtypes."""
    if series.dtype not in (pl.String, pl.Binary):
        return None
    array = series.to_arrow(compat_level=pl.CompatLevel.newest())
    return np.frombuffer(array.buffers()[1], np.int64).reshape(-1, 2)[array.offset :][: len(array)]


def shared_text(views: Ints, series: pl.Series) -> tuple[pl.Series, Array] | None:
    """A dictionary and its codes, if many long texts are the very same bytes in memory.

    They are when Polars has decoded a dictionary or gathered, and so need no hash or comparison.
    """
    if len(views) <= SAMPLE or views[:SAMPLE].view(np.int32)[:, 0].max() <= INLINE:
        return None
    if 4 * len(HashTable().add(views[:SAMPLE])[1]) > 3 * SAMPLE:
        return None
    if series.has_nulls():
        views = views.copy()
        views[np.flatnonzero(series.is_null().to_numpy())] = NULL
    codes, firsts = HashTable().add(views)
    return series[firsts], codes


def encode(series: pl.Series, views: Ints | None) -> tuple[Ints, bool]:
    """Words (rows, 1 or 2) that are equal for equal values, and whether some are mere hashes."""
    physical, hashed = series if series.dtype.is_integer() else series.to_physical(), False
    nulls = None
    if views is not None:
        words, lengths = views, views.view(np.int32)[:, 0]
        if hashed := bool(lengths.max(initial=0) > INLINE):
            hashes = physical.hash().to_numpy().view(np.int64)
            words = np.stack([words[:, 0], np.where(lengths > INLINE, hashes, words[:, 1])], axis=1)
        nulls = physical.is_null().to_numpy() if physical.has_nulls() else None
    elif physical.dtype.is_float():
        values, nulls = values_and_nulls(physical.cast(pl.Float64), np.float64)
        # Polars groups −0 with 0, and every NaN together.
        words = np.where(np.isnan(values), np.nan, values + 0.0).view(np.int64)[:, None]
    elif physical.dtype.is_nested() or physical.dtype in (pl.Int128, pl.UInt128, pl.Null):
        words, hashed = physical.hash().to_numpy().view(np.int64)[:, None], True
    else:
        physical = physical.cast(pl.UInt8) if physical.dtype == pl.Boolean else physical
        values, nulls = values_and_nulls(physical, physical.clear().to_numpy().dtype.type)
        words = values.astype(np.int64, copy=False)[:, None]
    if nulls is not None:
        words = np.stack([words[:, 0], words[:, -1]], axis=1)
        words[np.flatnonzero(nulls)] = NULL
    return words, hashed
