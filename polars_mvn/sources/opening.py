"""Choosing the source for whatever the caller passed. A library is imported only for its own."""

import os
import sys
from collections.abc import Sequence
from typing import Any, Protocol

import polars as pl
lazy import pyarrow as pa

from polars_mvn.errors import InputTypeError, ReadError
from polars_mvn.sources.base import Source
from polars_mvn.sources.frames import Eager, Lazy
from polars_mvn.sources.paths import find_files
from polars_mvn.state.storage import PathLike
lazy from polars_mvn.sources import arrow
lazy from polars_mvn.sources.dataset import Dataset
lazy from polars_mvn.sources.files import Files
lazy from polars_mvn.sources.pandas import Pandas
lazy from polars_mvn.sources.relation import Relation


class ArrowStream(Protocol):
    """Such as a PyArrow table or reader, a pandas frame or a DuckDB relation."""

    def __arrow_c_stream__(self, requested_schema: Any = ...) -> Any: ...


class ArrowDataset(Protocol):
    def scanner(self, *args: Any, **kwargs: Any) -> Any: ...


type Data = pl.DataFrame | pl.LazyFrame | PathLike | Sequence[PathLike] | ArrowStream | ArrowDataset


def open_source(data: Any) -> Source:
    if isinstance(data, pl.DataFrame):
        return Eager(data)
    if isinstance(data, pl.LazyFrame):
        return Lazy(data)
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return _open_paths([os.fspath(path) for path in paths])
    if is_instance(data, "duckdb", "DuckDBPyRelation"):
        return Relation(data)
    if is_instance(data, "pandas", "DataFrame"):
        return Pandas(data)
    if is_instance(data, "pyarrow", "Table") or is_instance(data, "pyarrow", "RecordBatch"):
        return arrow.InMemory(data)
    if is_instance(data, "pyarrow.dataset", "Dataset"):
        return Dataset(data)
    if is_instance(data, "pyarrow.dataset", "Scanner"):
        return arrow.Stream(data.to_reader())
    if hasattr(data, "__arrow_c_stream__"):
        return arrow.Stream(data)
    raise InputTypeError(
        f"Cannot read rows from {type(data).__name__!r}. Give a Polars or pandas frame, a DuckDB "
        "relation, Arrow data, or paths. For a NumPy array use pl.DataFrame(array); for a Dask "
        "dataframe or a list of LazyFrames, mvn.distributed.fit."
    )


def is_instance(data: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a module that cannot have made `data`."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def _open_paths(paths: list[str]) -> Source:
    if any("://" in path for path in paths):
        return Lazy(pl.scan_parquet(paths))
    files = find_files(paths)
    try:
        return Files.of(files)
    except ReadError as error:
        if not isinstance(error.__cause__, pa.ArrowNotImplementedError):
            raise
        # Polars saves 128-bit integers, which PyArrow cannot open.
        names, hive = [file.path for file in files], bool(files[0].partition)
        return Lazy(pl.scan_parquet(names, glob=False, hive_partitioning=hive))
