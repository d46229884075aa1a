"""pandas frames as sources."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from polars_mvn.sources.arrow import polars_schema, stream_pieces
from polars_mvn.sources.base import Pieces, Request, Source


class Pandas(Source):
    """The frame's columns, with its index's named levels and categories of numbers as labels."""

    def __init__(self, frame: Any) -> None:
        columns = [(str(name), column) for name, column in frame.items()]
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        columns += [(str(name), frame.index.get_level_values(name)) for name in levels]
        self.labels, self.expected_rows = frozenset(map(str, levels)), len(frame)
        self.labels |= {name for name, column in columns if _is_numbered_category(column)}
        self.columns = {name: _convertible(column) for name, column in columns}
        empty = [(name, pa.array(self.columns[name][:0]).type) for name, _ in columns]
        self.schema = polars_schema(pa.schema(empty))

    def pieces(self, request: Request) -> Pieces:
        arrays = {
            name: _to_arrow(self.columns[name], name in request.coded) for name in request.names
        }
        return stream_pieces(pa.table(arrays).to_batches(), request)


def _to_arrow(column: Any, is_key: bool) -> Any:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    # NaN is a missing measurement as it stands, so only keys need it turned into null.
    plain = isinstance(column.dtype, np.dtype) and column.dtype.kind == "f" and not is_key
    return pa.array(column, from_pandas=not plain)


def _is_numbered_category(column: Any) -> bool:
    return bool(column.dtype.name == "category" and column.dtype.categories.dtype.kind in "iuf")


def _convertible(column: Any) -> Any:
    """The column, unless only its values tell its Arrow type."""
    if column.dtype != object:
        with suppress(pa.ArrowException, TypeError):
            pa.array(column[:0])
            return column
    return _from_objects(column.astype(float) if column.dtype.kind in "iuf" else column)


def _from_objects(column: Any) -> Any:
    try:
        return pa.array(np.asarray(column), from_pandas=True)
    except pa.ArrowException, OverflowError:
        return pa.array(column.astype("string"))
