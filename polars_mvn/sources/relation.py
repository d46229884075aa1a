"""DuckDB relations as sources."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa

from polars_mvn.errors import InputError, InputTypeError, listing
from polars_mvn.sources.arrow import polars_schema, to_chunk
from polars_mvn.sources.base import Chunk, Pieces, Request, Source, reading, regrouped
from polars_mvn.state.by_name import unnamed

# The casts that take a type through Arrow whole, however `arrow_lossless_conversion` is set.
CASTS = {
    "uhugeint": "VARCHAR",
    "bignum": "VARCHAR",
    "time with time zone": "VARCHAR",
    "uuid": "VARCHAR",
    "bit": "VARCHAR",
    "timestamp_s": "TIMESTAMP_MS",
}
# Inside a list or struct, these reach Arrow with other values or another equality.
LOST_IF_NESTED = ("time with time zone", "uhugeint", "variant")
# Each collation equates two of these: by case, by accent, or by how the accent is encoded. They are
# valid JSON, which is text too.
PROBES = ('"e"', '"E"', '"\u00e9"', '"e\u0301"')


class Relation(Source):
    """Projection and casts run in DuckDB. Columns go by position, so no name enters the SQL."""

    def __init__(self, relation: duckdb.DuckDBPyRelation) -> None:
        self.relation = relation
        with reading("the DuckDB relation", duckdb.Error):
            dtypes = polars_schema(relation.limit(0).to_arrow_table().schema)
        self.columns = {
            name: (f"#{i}", kind)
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
        with reading("the DuckDB relation", duckdb.Error, pa.ArrowException):
            spellings = {
                name: found for name in request.columns if (found := self._spellings(name, request))
            }
            # An open reader holds its connection.
            with self.relation.project(listed).to_arrow_reader(request.rows) as reader:
                batches = (batch.rename_columns(names) for batch in reader)
                for bundle in regrouped(batches, request.rows):
                    yield partial(self._chunks, bundle, request, spellings)

    def _sql(self, name: str, request: Request) -> str:
        (column, kind), dtype = self.columns[name], self.schema[name]
        if dtype == pl.Object:
            raise InputTypeError(f"Polars has no dtype for {name!r}, a {kind}. Cast it first.")
        if kind.id in CASTS:
            return f"{column}::{CASTS[kind.id]}"
        if _is_unsigned_list(kind):
            return f"{column}::{str(kind).removeprefix('U')}"
        fraction = isinstance(dtype, pl.Decimal) and dtype.scale
        return f"{column}::DOUBLE" if fraction and name in request.measured else column

    def _spellings(self, name: str, request: Request) -> dict[str, str]:
        """Texts that the column's collation equates, each with the one that names their group."""
        column, kind = self.columns[name]
        texts = (text for text, leaf in _leaves(column, kind) if leaf.id == "varchar")
        if not any(map(self._is_collated, texts)):
            return {}
        fix = "Give it one spelling in the query, as with lower(), or add COLLATE C."
        if kind.id != "varchar":
            raise InputTypeError(f"{name!r} holds text with a collation, which Polars lacks. {fix}")
        grouped = self.relation.aggregate(f"list(DISTINCT encode({column})) AS texts", column)
        rows = grouped.filter("len(texts) > 1").fetchall()
        alike = [sorted(text.decode() for text in texts) for (texts,) in rows]
        if alike and name not in request.coded:
            raise InputError(
                f"DuckDB's collation of {name!r} equates {listing(alike[0])}, and a Polars "
                f"expression would tell them apart. {fix}"
            )
        return {text: first for first, *others in alike for text in others}

    def _is_collated(self, text: str) -> bool:
        """No type shows its collation, so see how it groups a few constants. This reads no row."""
        probes = ", ".join(f"coalesce(typed, '{probe}')" for probe in PROBES)
        typed = self.relation.limit(0).aggregate(f"any_value({text}) AS typed")
        groups = typed.project(f"unnest([{probes}]) AS probe").aggregate("count(*)", "probe")
        return len(groups.fetchall()) < len(PROBES)

    def _chunks(
        self, bundle: list[pa.RecordBatch], request: Request, spellings: dict[str, dict[str, str]]
    ) -> list[Chunk]:
        chunk = to_chunk(bundle, request, "the DuckDB relation", trusted=True)
        frame = chunk.frame
        for name in (self.restored.keys() | spellings.keys()) & set(frame.columns):
            column = unnamed(frame, name)
            if name in spellings:
                column = column.replace(spellings[name])
            frame = frame.with_columns(self._restore(name, column, request).alias(name))
        return [Chunk(frame, chunk.flat)]

    def _restore(self, name: str, column: pl.Series, request: Request) -> pl.Series:
        try:
            return column.cast(self.schema[name])
        except pl.exceptions.InvalidOperationError:
            if name in request.measured:
                return column.cast(pl.Float64)
            raise InputTypeError(
                f"{name!r} has values that {self.schema[name]} cannot hold. Cast it in the query: "
                "to VARCHAR if it is a key, and otherwise to DOUBLE."
            ) from None


def _lost_in_arrow(kind: Any) -> pl.DataType | None:
    """The dtype of a DuckDB type whose order, range or equality does not survive export."""
    if kind.id == "enum":
        return pl.Enum(dict(kind.children)["values"])
    if kind.id in ("uhugeint", "bignum"):
        return pl.UInt128() if kind.id == "uhugeint" else pl.Int128()
    if CASTS.get(kind.id) == "VARCHAR":
        return pl.String()
    lost = any(leaf.id in LOST_IF_NESTED for _, leaf in _leaves("", kind))
    return pl.Object() if lost and not _is_unsigned_list(kind) else None


def _is_unsigned_list(kind: Any) -> bool:
    return kind.id in ("list", "array") and kind.children[0][1].id == "uhugeint"


def _leaves(sql: str, kind: Any) -> Iterator[tuple[str, Any]]:
    """The plain types inside the value `sql`, each with SQL that picks a value of that type."""
    if kind.id in ("list", "array"):
        yield from _leaves(f"({sql})[1]", kind.children[0][1])
    elif kind.id == "map":
        for part, (_, child) in zip(("keys", "values"), kind.children, strict=True):
            yield from _leaves(f"map_{part}({sql})[1]", child)
    elif kind.id in ("struct", "tuple"):
        for i, (_, child) in enumerate(kind.children, 1):
            yield from _leaves(f"struct_extract_at({sql}, {i})", child)
    else:
        yield sql, kind
