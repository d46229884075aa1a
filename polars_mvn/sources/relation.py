"""DuckDB relations as sources."""

from functools import partial
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa

from polars_mvn.sources.arrow import polars_schema, to_chunk
from polars_mvn.sources.base import Chunk, Pieces, Request, Source, reading, regrouped
from polars_mvn.state.keys import unnamed


class Relation(Source):
    """Projection and casts run in DuckDB. Columns go by position, so no name enters the SQL."""

    def __init__(self, relation: duckdb.DuckDBPyRelation) -> None:
        self.relation = relation
        with reading("the DuckDB relation", duckdb.Error):
            dtypes = polars_schema(relation.limit(0).to_arrow_table().schema)
        self.columns = {
            name: (i, kind)
            for i, (name, kind) in enumerate(zip(dtypes, relation.types, strict=True), 1)
        }
        self.restored = {
            name: dtype
            for name, (_, kind) in self.columns.items()
            if (dtype := _lost_in_arrow(kind))
        }
        self.schema = pl.Schema({**dtypes, **self.restored})

    def pieces(self, request: Request) -> Pieces:
        names = request.names
        listed = ", ".join(f"{self._sql(name, request)} AS c{i}" for i, name in enumerate(names))
        with (
            reading("the DuckDB relation", duckdb.Error, pa.ArrowException),
            # An open reader holds its connection.
            self.relation.project(listed).to_arrow_reader(request.rows) as reader,
        ):
            batches = (batch.rename_columns(names) for batch in reader)
            for bundle in regrouped(batches, request.rows):
                yield partial(self._chunks, bundle, request)

    def _sql(self, name: str, request: Request) -> str:
        position, kind = self.columns[name]
        dtype = self.schema[name]
        if kind.id in ("uhugeint", "bignum"):
            return f"#{position}::VARCHAR"
        fraction = isinstance(dtype, pl.Decimal) and dtype.scale
        return f"#{position}::DOUBLE" if fraction and name in request.measured else f"#{position}"

    def _chunks(self, bundle: list[pa.RecordBatch], request: Request) -> list[Chunk]:
        chunk = to_chunk(bundle, request)
        frame = chunk.frame
        with reading("the DuckDB relation", pl.exceptions.PolarsError):
            for name in self.restored.keys() & frame.columns:
                frame = frame.with_columns(
                    unnamed(frame, name).cast(self.restored[name]).alias(name)
                )
        return [Chunk(frame, chunk.flat)]


def _lost_in_arrow(kind: Any) -> pl.DataType | None:
    """The dtype of a DuckDB type whose order or range does not survive export to Arrow."""
    if kind.id == "enum":
        return pl.Enum(dict(kind.children)["values"])
    return {"uhugeint": pl.UInt128(), "bignum": pl.Float64()}.get(kind.id)
