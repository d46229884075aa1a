"""Reading one Parquet or Arrow file, in parts and in bounded memory."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from pathlib import Path

import pyarrow as pa

from polars_mvn.scan.sources.base import Request, even_step
from polars_mvn.scan.sources.paths import ARROW_SUFFIXES

Batches = Generator[pa.RecordBatch, None, None]
# What each column reads ahead, in all. Without a buffer PyArrow loads whole column chunks.
READ_BUFFER = 16 << 20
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
    def of(path: str) -> "Layout":
        return Ipc(path) if Path(path).suffix.lower() in ARROW_SUFFIXES else Parquet(path)

    @abstractmethod
    def read(self, parts: range, names: list[str], request: Request, *, threads: bool) -> Batches:
        """The columns `names` of some parts."""


class Parquet(Layout):
    exact = True

    def __init__(self, path: str) -> None:
        import pyarrow.parquet as pq

        with pa.OSFile(path) as file:
            footer = pq.ParquetFile(file)
            self.path, self.schema, self.metadata = path, footer.schema_arrow, footer.metadata
        self.parts = [self.metadata.row_group(i).num_rows for i in range(footer.num_row_groups)]

    def read(self, parts: range, names: list[str], request: Request, *, threads: bool) -> Batches:
        import pyarrow.parquet as pq

        flat = [k for k in names if k in request.coded and self.schema.field(k).type in TEXT]
        with pa.OSFile(self.path) as file:
            reader = pq.ParquetFile(
                file,
                metadata=self.metadata,
                read_dictionary=flat,
                pre_buffer=False,
                buffer_size=min(READ_BUFFER // max(len(names), 1), 1 << 16),
                page_checksum_verification=True,
            )
            size = even_step(sum(self.parts[i] for i in parts), request.rows)
            for batch in reader.iter_batches(size, list(parts), names, use_threads=threads):
                # PyArrow also takes a name with a dot for a path into a struct.
                yield batch if batch.num_columns == len(names) else batch.select(names)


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
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=threads)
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
