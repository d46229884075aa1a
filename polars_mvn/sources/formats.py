"""Reading one Parquet or Arrow file, in parts and in bounded memory."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
lazy import pyarrow.parquet as pq

from polars_mvn.errors import ReadError
from polars_mvn.sources.arrow import require_valid
from polars_mvn.sources.base import Request, even_step
from polars_mvn.sources.int96 import exact, int96_columns
from polars_mvn.sources.stores import File

type Batches = Generator[pa.RecordBatch]
# What the columns read ahead: in all, and each. Without a buffer PyArrow loads whole column chunks.
LOCAL_BUFFERS, REMOTE_BUFFERS = (16 << 20, 1 << 16), (64 << 20, 8 << 20)
# In bytes. PyArrow hashes every entry of every row group's dictionary.
SMALL_DICTIONARY = 1 << 18
SAMPLE_ROWS = 1 << 12
TEXT = (pa.string(), pa.large_string(), pa.string_view())


class Layout(ABC):
    """What a file's footer says. It holds nothing open. Make and read it inside `with file:`.

    Attributes:
        parts: the rows in each row group or record batch; estimates unless `exact`.
    """

    file: File
    schema: pa.Schema
    parts: list[int]
    exact: bool = False

    @abstractmethod
    def read(
        self,
        parts: range,
        names: list[str],
        request: Request,
        *,
        threads: bool,
        coded: Sequence[str] = (),
    ) -> Batches:
        """The columns `names` of some parts, validated as far as their format needs.

        Those that are `coded` come as dictionaries.
        """

    def has_few_values(self, name: str, part: int) -> bool:
        """Whether a text column has so few values that reading it as codes is the faster way."""
        return False

    def columns(self, names: list[str]) -> Batches:
        """Some columns as they are stored, a few rows at a time."""
        parts = range(len(self.parts))
        return self.read(parts, names, Request(tuple(names), 1 << 16), threads=False)


class Parquet(Layout):
    """With `load` it holds the whole file, for one thread to read without reopening."""

    exact = True

    def __init__(self, file: File, *, load: bool = False) -> None:
        with file.open() as handle:
            self._contents = handle.read_buffer() if load else None
            reader = _parquet(self._contents or handle)
            self.file, self.schema, self.metadata = file, reader.schema_arrow, reader.metadata
        self.parts = [self.metadata.row_group(i).num_rows for i in range(reader.num_row_groups)]
        if min(self.parts, default=0) < 0 or self.metadata.num_rows not in (sum(self.parts), 0):
            raise _damaged(file, "the row counts in its footer disagree")
        self._loaded = reader if load else None

    def read(
        self,
        parts: range,
        names: list[str],
        request: Request,
        *,
        threads: bool,
        coded: Sequence[str] = (),
    ) -> Batches:
        others = [name for name in names if name not in request.measured]
        left = sum(self.parts[i] for i in parts)
        step = even_step(left, request.rows)
        with ExitStack() as stack:
            if (reader := self._loaded) is None or coded:
                reader = self._reader(stack, parts, names, read_dictionary=list(coded))
            batches = reader.iter_batches(step, list(parts), names, use_threads=threads)
            if stamps := int96_columns(self.metadata, self.schema, others):
                fine = self._reader(stack, parts, stamps, unit="ns")
                batches = self._exact(batches, fine.iter_batches(step, list(parts), stamps), stamps)
            for batch in batches:
                left -= len(batch)
                for name in others:
                    self._check_text(name, batch[name])
                # PyArrow also takes a name with a dot for a path into a struct.
                yield batch if batch.num_columns == len(names) else batch.select(names)
        # PyArrow stops without a word when the pages run out.
        if left:
            raise _damaged(self.file, "its columns do not hold the rows that its footer counts")

    def _check_text(self, name: str, column: pa.Array) -> None:
        """The decoder builds sound offsets and codes, but passes on text that is not UTF-8."""
        if not pa.types.is_primitive(column.type):
            values = column.dictionary if isinstance(column, pa.DictionaryArray) else column
            require_valid(values, f"the column {name!r} in {self.file.path}")

    def _reader(self, stack: ExitStack, parts: range, names: list[str], **options: Any) -> Any:
        remote = self.file.store.remote
        total, each = REMOTE_BUFFERS if remote else LOCAL_BUFFERS
        # A remote store answers a few large requests, made at once, far sooner than many small.
        if remote and self.file.size * len(parts) < total * len(self.parts):
            options["pre_buffer"] = True
        else:
            options["buffer_size"] = min(total // max(len(names), 1), each)
        source = self._contents or stack.enter_context(self.file.open())
        return _parquet(source, metadata=self.metadata, **options)

    def _exact(
        self, coarse: Iterator[pa.RecordBatch], fine: Iterator[pa.RecordBatch], names: list[str]
    ) -> Batches:
        # The two readers may end their batches at different rows.
        ahead = pa.Table.from_batches([], pa.schema([]))
        for batch in coarse:
            while len(ahead) < len(batch):
                if (more := next(fine, None)) is None:
                    return
                ahead = pa.Table.from_batches([*ahead.to_batches(), more], more.schema)
            for name in names:
                nanoseconds = ahead[name][: len(batch)].combine_chunks()
                column = exact(batch[name], nanoseconds, f"{name!r} in {self.file.path}")
                batch = batch.set_column(batch.schema.get_field_index(name), name, column)
            ahead = ahead.slice(len(batch))
            yield batch

    def has_few_values(self, name: str, part: int) -> bool:
        # The footer would tell, but PyArrow aborts the process on a damaged column's entry.
        with ExitStack() as stack:
            reader = self._reader(stack, range(part, part + 1), [name], read_dictionary=[name])
            batches = reader.iter_batches(SAMPLE_ROWS, [part], [name], use_threads=False)
            if (batch := next(batches, None)) is None:
                return False
        values = batch[name].dictionary
        # Values that these rows do not use came from a dictionary page, and so are all there are.
        whole = 4 * len(values) <= len(batch) or len(values) > len(batch[name].indices.unique())
        return bool(whole and values.nbytes < min(2 * self.parts[part], SMALL_DICTIONARY))


def _parquet(source: Any, *, unit: str = "us", pre_buffer: bool = False, **options: Any) -> Any:
    return pq.ParquetFile(
        source,
        pre_buffer=pre_buffer,
        coerce_int96_timestamp_unit=unit,
        page_checksum_verification=True,
        **options,
    )


class Ipc(Layout):
    """Either Arrow format. A stream has no footer, so it is one part."""

    def __init__(self, file: File) -> None:
        with file.open() as handle:
            self.file, self.seekable = file, handle.read(6) == b"ARROW1"
            reader = self._open(handle)
            self.schema, count = reader.schema, reader.num_record_batches if self.seekable else 1
        self.parts = [file.size // (8 * max(len(self.schema) * count, 1)) + 1] * count

    def read(
        self,
        parts: range,
        names: list[str],
        request: Request,
        *,
        threads: bool,
        coded: Sequence[str] = (),
    ) -> Batches:
        fields = [self.schema.get_field_index(name) for name in names]
        # PyArrow reads a batch in one go, unless it is told to choose fields.
        options = pa.ipc.IpcReadOptions(
            included_fields=fields if len(fields) < len(self.schema) else None, use_threads=threads
        )
        with self.file.open() as handle:
            reader = self._open(handle, options)
            batches = map(reader.get_batch, parts) if self.seekable else self._whole(reader, handle)
            for batch in batches:
                # Offsets, codes and lengths come straight from the file.
                batch.validate()
                for name in names:
                    require_valid(batch[name], f"the column {name!r} in {self.file.path}")
                yield batch.select(names)

    def _whole(self, reader: pa.RecordBatchReader, handle: pa.NativeFile) -> Batches:
        """A stream's batches. PyArrow takes one that is cut between two of them for complete."""
        position = handle.tell()
        for batch in reader:
            position = handle.tell()
            yield batch
        end = handle.tell()
        if end == position or handle.read_at(4, end - 4) != bytes(4):
            raise _damaged(self.file, "the stream lacks its end marker, so rows may be missing")
        if end < self.file.size:
            raise _damaged(self.file, "more data follows the end of the stream")

    def _open(
        self, handle: pa.NativeFile, options: pa.ipc.IpcReadOptions | None = None
    ) -> pa.RecordBatchReader:
        handle.seek(0)
        return (pa.ipc.open_file if self.seekable else pa.ipc.open_stream)(handle, options=options)


def _damaged(file: File, fault: str) -> ReadError:
    return ReadError(f"Cannot read {file.path}: {fault}. Write or copy the file again.")
