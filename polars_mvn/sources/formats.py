"""Reading one Parquet or Arrow file, in parts and in bounded memory."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
lazy import pyarrow.parquet as pq

from polars_mvn.sources.base import Request, even_step
from polars_mvn.sources.paths import ARROW_SUFFIXES

type Batches = Generator[pa.RecordBatch]
# What each column reads ahead, in all. Without a buffer PyArrow loads whole column chunks.
READ_BUFFER = 16 << 20
# In compressed bytes. PyArrow hashes every entry of every row group's dictionary.
SMALL_DICTIONARY = 1 << 17
TEXT = (pa.string(), pa.large_string(), pa.string_view())


class Layout(ABC):
    """What a file's footer says. It holds nothing open.

    Attributes:
        parts: the rows in each row group or record batch; estimates unless `exact`.
    """

    path: str
    schema: pa.Schema
    parts: list[int]
    exact: bool = False

    @staticmethod
    def of(path: str, *, load: bool = False) -> Layout:
        """With `load` it may hold the whole file, for one thread to read without reopening."""
        return Ipc(path) if path.lower().endswith(ARROW_SUFFIXES) else Parquet(path, load=load)

    @abstractmethod
    def read(self, parts: range, names: list[str], request: Request, *, threads: bool) -> Batches:
        """The columns `names` of some parts."""


class Parquet(Layout):
    exact = True

    def __init__(self, path: str, *, load: bool) -> None:
        with pa.OSFile(path) as file:
            self._contents = file.read_buffer() if load else None
            reader = _parquet(self._contents or file)
            self.path, self.schema, self.metadata = path, reader.schema_arrow, reader.metadata
        self.parts = [self.metadata.row_group(i).num_rows for i in range(reader.num_row_groups)]
        self._loaded = reader if load else None

    def read(self, parts: range, names: list[str], request: Request, *, threads: bool) -> Batches:
        coded = [name for name in names if name in request.coded and self._repeats(name, parts)]
        with ExitStack() as stack:
            if (reader := self._loaded) is None or coded:
                reader = _parquet(
                    self._contents or stack.enter_context(pa.OSFile(self.path)),
                    metadata=self.metadata,
                    read_dictionary=coded,
                    buffer_size=min(READ_BUFFER // max(len(names), 1), 1 << 16),
                )
            size = even_step(sum(self.parts[i] for i in parts), request.rows)
            for batch in reader.iter_batches(size, list(parts), names, use_threads=threads):
                # PyArrow also takes a name with a dot for a path into a struct.
                yield batch if batch.num_columns == len(names) else batch.select(names)

    def _repeats(self, name: str, parts: range) -> bool:
        """Whether a text column has so few values that reading it as codes is the faster way."""
        if self.schema.field(name).type not in TEXT:
            return False
        group = self.metadata.row_group(parts[0])
        chunk = group.column(self.metadata.schema.names.index(name))
        size = chunk.data_page_offset - (chunk.dictionary_page_offset or 0)
        return bool(chunk.has_dictionary_page and size < min(group.num_rows, SMALL_DICTIONARY))


def _parquet(source: Any, **options: Any) -> Any:
    return pq.ParquetFile(source, pre_buffer=False, page_checksum_verification=True, **options)


class Ipc(Layout):
    """Either Arrow format. A stream has no footer, so it is one part."""

    def __init__(self, path: str) -> None:
        with pa.memory_map(path) as file:
            self.path, self.seekable, size = path, file.read(6) == b"ARROW1", file.size()
            reader = self._open(file)
            self.schema, count = reader.schema, reader.num_record_batches if self.seekable else 1
        self.parts = [size // (8 * max(len(self.schema) * count, 1)) + 1] * count

    def read(self, parts: range, names: list[str], request: Request, *, threads: bool) -> Batches:
        fields = [self.schema.get_field_index(name) for name in names]
        # PyArrow copies out of the map if it is told to choose fields, even all of them.
        options = pa.ipc.IpcReadOptions(
            included_fields=fields if len(fields) < len(self.schema) else None, use_threads=threads
        )
        # A map lasts as long as its batches, and pages count against the process until it ends.
        with pa.memory_map(self.path) if self.seekable else pa.OSFile(self.path) as file:
            reader = self._open(file, options)
            for batch in map(reader.get_batch, parts) if self.seekable else reader:
                yield batch.select(names)

    def _open(
        self, file: pa.NativeFile, options: pa.ipc.IpcReadOptions | None = None
    ) -> pa.RecordBatchReader:
        file.seek(0)
        return (pa.ipc.open_file if self.seekable else pa.ipc.open_stream)(file, options=options)
