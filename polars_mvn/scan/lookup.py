"""Finding each row's group among those of a fit."""

from contextlib import suppress

import numpy as np
import polars as pl

from polars_mvn.arrays import Array
from polars_mvn.runtime.engine import use_compiled
from polars_mvn.scan.batch import Batch, Key
from polars_mvn.state.key_dtypes import cast_key, shared_dtype
from polars_mvn.state.keys import positions
lazy from polars_mvn.scan.engines.group_ids import GroupIds, UnsuitedKeysError

# What a join costs for each row of either side.
JOIN_NANOSECONDS = 20


class Lookup:
    """Safe to call from several threads."""

    def __init__(self, keys: pl.DataFrame) -> None:
        self._keys = keys
        self._tables: dict[tuple[pl.DataType, ...], GroupIds] = {}

    def __reduce__(self) -> tuple[type[Lookup], tuple[pl.DataFrame]]:
        # An expression may be sent to another process, and the tables hold locks.
        return Lookup, (self._keys,)

    def ids(self, batch: Batch) -> Array:
        """(rows,) in int32, with −1 for a key that the fit has not seen."""
        if not self._keys.width or not self._keys.height:
            return np.full(len(batch), -bool(self._keys.width), np.int32)
        if use_compiled(JOIN_NANOSECONDS * (len(batch) + self._keys.height), "hash_table"):
            with suppress(UnsuitedKeysError):
                return self._from_table(batch)
        return positions(self._keys, batch.key_frame()).astype(np.int32)

    def _from_table(self, batch: Batch) -> Array:
        dtypes = tuple(shared_dtype(k.name, [self._keys[k.name], k.values]) for k in batch.keys)
        if (table := self._tables.get(dtypes)) is None:
            known = [
                Key(key.name, cast_key(key.name, key.alias(""), dtype).rechunk())
                for key, dtype in zip(self._keys, dtypes, strict=True)
            ]
            table = GroupIds(known)
            table.ids(known, self._keys.height, grow=True)
            self._tables[dtypes] = table
        keys = [
            key._replace(values=cast_key(key.name, key.values, dtype))
            for key, dtype in zip(batch.keys, dtypes, strict=True)
        ]
        return table.ids(keys, len(batch), grow=False)
