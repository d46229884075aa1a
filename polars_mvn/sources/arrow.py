"""Arrow tables and streams as sources, and Arrow data as chunks."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from polars_mvn.errors import ReadError
from polars_mvn.sources.base import Chunk, Flat, Pieces, Request, Source, reading, regrouped
from polars_mvn.sources.buffers import NATIVE, stored_values
from polars_mvn.state.selection import require_distinct

# The commonest types, which need no closer look.
PLAIN = {pa.from_numpy_dtype(kind).id: (dtype(), kind) for dtype, kind in NATIVE.items()}
NO_COLUMNS = pl.DataFrame()


class InMemory(Source):
    def __init__(self, table: pa.Table | pa.RecordBatch) -> None:
        self.table = pa.table(table)
        self.schema, self.expected_rows = polars_schema(table.schema), len(table)
        self.labels = index_columns(table.schema)

    def pieces(self, request: Request) -> Pieces:
        return stream_pieces(self.table.select(request.names).to_batches(), request)


class Stream(Source):
    repeatable = False

    def __init__(self, stream: Any) -> None:
        with reading("the Arrow stream", pa.ArrowException):
            # A reader of Python's own would lose its exceptions, Ctrl-C too, on the way through C.
            own = isinstance(stream, pa.RecordBatchReader)
            self.reader = stream if own else pa.RecordBatchReader.from_stream(stream)
        self.schema = polars_schema(self.reader.schema)
        self.labels = index_columns(self.reader.schema)

    def pieces(self, request: Request) -> Pieces:
        names = request.names
        with reading("the Arrow stream", pa.ArrowException), self.reader:
            yield from stream_pieces((batch.select(names) for batch in self.reader), request)


def stream_pieces(batches: Iterable[pa.RecordBatch], request: Request) -> Pieces:
    for bundle in regrouped(batches, request.rows):
        yield partial(lambda bundle: [to_chunk(bundle, request)], bundle)


def to_chunk(bundle: list[pa.RecordBatch], request: Request, origin: str = "the source") -> Chunk:
    """Record batches of one schema as one chunk."""
    batch = bundle[0] if len(bundle) == 1 else pa.concat_batches(bundle)
    flat, rest = {}, []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if name in request.measured and (plain := PLAIN.get(column.type.id)):
            flat[name] = Flat(plain[0], *stored_values(column, plain[1]))
        elif name in request.coded and isinstance(column, pa.DictionaryArray):
            flat[name] = _coded(column, f"the key {name!r} in {origin}")
        else:
            rest.append(name)
    if not rest:
        return Chunk(NO_COLUMNS, flat, origin)
    batch = batch.select(rest)
    if (schema := _importable_schema(batch.schema)) != batch.schema:
        batch = batch.cast(schema)
    return Chunk(pl.DataFrame(batch), flat, origin)


def _coded(column: pa.DictionaryArray, what: str) -> Flat:
    indices, values = column.indices, column.dictionary
    codes, nulls = stored_values(indices, f"u{indices.type.byte_width}")
    if nulls is not None:
        codes = np.where(nulls, np.uint32(len(values)), codes)
        values = pa.concat_arrays([values, pa.nulls(1, values.type)])
    # The compiled loops would follow such a code out of bounds.
    if codes.max() >= len(values):
        raise ReadError(f"Cannot read {what}: it has a code that its dictionary lacks.")
    dictionary = pl.Series(values)
    codes = codes.astype(np.uint32, copy=False).view(np.int32)
    return Flat(dictionary.dtype, codes, None, dictionary)


def polars_schema(schema: pa.Schema) -> pl.Schema:
    """The dtypes of an Arrow schema; `Object` where Polars has none."""
    require_distinct(schema.names, "The source")
    known = pa.schema([_importable(field) for field in schema if _has_dtype(field.type)])
    with reading("the Arrow schema", pl.exceptions.PanicException, pl.exceptions.PolarsError):
        dtypes = pl.Schema(known)
    return pl.Schema({name: dtypes.get(name, pl.Object()) for name in schema.names})


def index_columns(schema: pa.Schema) -> frozenset[str]:
    """The columns in which pandas stored its index."""
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    return frozenset(name for name in stored if isinstance(name, str))


def _importable_schema(schema: pa.Schema) -> pa.Schema:
    if all(kind.id in PLAIN for kind in schema.types):
        return schema
    return pa.schema(map(_importable, schema))


def _importable(field: pa.Field) -> pa.Field:
    """The field in a type that Polars has, and that holds the same values."""
    kind = field.type
    if pa.types.is_decimal256(kind):
        return field.with_type(pa.float64())
    if isinstance(kind, pa.FixedShapeTensorType):
        return pa.field(field.name, kind.storage_type)
    if pa.types.is_timestamp(kind) and re.fullmatch(r"[+-]\d\d:(?!00)\d\d", kind.tz or ""):
        return field.with_type(pa.timestamp(kind.unit, "UTC"))
    return field


def _has_dtype(kind: pa.DataType) -> bool:
    if pa.types.is_interval(kind) or pa.types.is_union(kind):
        return False
    return all(_has_dtype(kind.field(i).type) for i in range(kind.num_fields))
