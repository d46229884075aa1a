"""Files as a source. Each thread decodes the rows that it then summarises."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, groupby
from math import inf

import numpy as np
import polars as pl
import pyarrow as pa

from polars_mvn.errors import InputError, InputTypeError, NotFoundError, listing
from polars_mvn.runtime.threads import thread_count
from polars_mvn.sources.arrow import index_columns, polars_schema, to_chunk
from polars_mvn.sources.base import Chunk, Pieces, Request, Source, regrouped, shares
from polars_mvn.sources.csv import Csv
from polars_mvn.sources.formats import TEXT, Ipc, Layout, Parquet
from polars_mvn.sources.partitions import partition_values, repeats_folder
from polars_mvn.sources.paths import ARROW_SUFFIXES, is_csv
from polars_mvn.sources.stores import File
from polars_mvn.state.selection import require_distinct

# Files below this size are handed out whole, about this many bytes to a piece.
SMALL_FILE = 8 << 20
# Below this size, one read of the whole file costs less than picking out columns.
LOADED_FILE = 1 << 20
# With fewer pieces than this for each thread, threads would stand idle at the end.
PIECES_PER_THREAD = 2
# Past this many files, the row count is estimated from their sizes.
MAX_FOOTERS = 5000


@dataclass(frozen=True)
class Span:
    """Some parts of one file, or by default all of it."""

    file: File
    partition: dict[str, pa.Scalar]
    parts: range | None = None
    layout: Layout | None = None


@dataclass
class Files(Source):
    """Each file at the version that was listed: reading one that has changed since raises.

    Attributes:
        repeated: columns in the files that only repeat their folders' partition keys.
        few_values: whether to read a text key as codes. One row group answers for all of its size.
    """

    spans: list[Span]
    schema: pl.Schema
    labels: frozenset[str]
    expected_rows: int | None
    repeated: frozenset[str] = frozenset()
    few_values: dict[tuple[str, int], bool] = field(default_factory=dict)

    @classmethod
    def of(cls, files: list[File]) -> Files:
        _require_one_kind(files)
        # Writers leave files without a column for partitions without a row.
        while not len((first := _layout(files[0])).schema) and len(files) > 1:
            files = files[1:]
        with first.file:
            if isinstance(first, Csv):
                first.check_header()
            dtypes = dict(polars_schema(first.schema, first.columns))
            index = index_columns(first.schema)
        # A column with no value in one file is often saved without a type.
        for file in files[1:]:
            if not (untyped := [name for name, dtype in dtypes.items() if dtype == pl.Null]):
                break
            with file:
                later = polars_schema(_open(file).schema)
            dtypes |= {name: later[name] for name in untyped if name in later}
        values = partition_values([file.partition for file in files])
        repeated = repeated_keys(files, [name for name in values.columns if name in dtypes])
        outside = {k: dtype for k, dtype in values.schema.items() if k not in dtypes}
        arrays = {name: values[name].to_arrow() for name in values.columns}
        spans = [Span(file, {k: v[i] for k, v in arrays.items()}) for i, file in enumerate(files)]
        spans[0] = Span(files[0], spans[0].partition, layout=first)
        return cls(
            spans,
            pl.Schema(dtypes | outside),
            labels=index | repeated | frozenset(outside),
            expected_rows=sum(first.parts) * sum(file.size for file in files) // files[0].size,
            repeated=repeated,
        )

    @property
    def files(self) -> list[File]:
        return [span.file for span in self.spans]

    def by_columns(self) -> list[Files]:
        """The files with rows, as one source for each set of columns among them."""
        kinds: dict[frozenset[str], Files] = {}
        for span in self.spans:
            with span.file:
                if not any((layout := _open(span.file)).parts):
                    continue
                if (names := frozenset(layout.schema.names)) not in kinds:
                    own = dict(polars_schema(layout.schema, layout.columns))
                    keys = {k: self.schema[k] for k in span.partition if k not in own}
                    kinds[names] = replace(self, spans=[], schema=pl.Schema(own | keys))
            kinds[names].spans.append(span)
        return list(kinds.values()) if len(kinds) > 1 else [self]

    def count_rows(self) -> int | None:
        if len(self.spans) > MAX_FOOTERS:
            return self.expected_rows
        total = 0
        for span in self.spans:
            if not (layout := span.layout or _layout(span.file)).exact:
                return None
            total += sum(layout.parts)
        return total

    def pieces(self, request: Request) -> Pieces:
        threads = thread_count()
        enough, total = PIECES_PER_THREAD * threads, sum(map(_bytes, self.spans))
        most = max(2 * request.rows, (self.expected_rows or 0) / enough) if threads > 1 else inf
        packed = self.packed(request.rows, enough)
        for giant, jobs in groupby(packed, lambda job: _rows(job[0]) > most):
            if not giant:
                for share in shares(jobs, lambda job: sum(map(_bytes, job)), total):
                    yield partial(self._chunks, share, request)
                continue
            spans = chain.from_iterable(jobs)
            # Too large a share for one thread: PyArrow decodes its columns in parallel here.
            with closing(self._bundles(spans, request, threads=True)) as bundles:
                for bundle, origin in bundles:
                    yield partial(
                        lambda *args: [to_chunk(*args, trusted=True)], bundle, request, origin
                    )

    def packed(self, rows: int, enough: int, size: int = SMALL_FILE) -> Iterator[list[Span]]:
        """Lists of whole files of about `size` bytes, or one span of about `rows` rows of a larger
        file; and `enough` lists, if the files allow.
        """
        limit = min(size, sum(span.file.size for span in self.spans) // enough)
        small: list[Span] = []
        held = 0
        for span in self.spans:
            if span.parts is None and span.file.size > limit:
                if small:
                    yield small
                yield from ([part] for part in _split(span, rows))
                small, held = [], 0
                continue
            small.append(span)
            if (held := held + span.file.size) >= limit or span.parts is not None:
                yield small
                small, held = [], 0
        if small:
            yield small

    def _chunks(self, jobs: list[list[Span]], request: Request) -> Iterator[Chunk]:
        # One job at a time, so that its last rows are freed before the next one's are decoded.
        for spans in jobs:
            with closing(self._bundles(spans, request, threads=False)) as bundles:
                yield from (to_chunk(rows, request, path, trusted=True) for rows, path in bundles)

    def _bundles(
        self, spans: Iterable[Span], request: Request, *, threads: bool
    ) -> Generator[tuple[list[pa.RecordBatch], str]]:
        """Batches to join into a chunk, and a file that has their schema."""
        with closing(self._batches(spans, request, threads=threads)) as batches:
            for _, alike in groupby(batches, lambda item: item[0].schema):
                first, origin = next(alike)
                for bundle in regrouped(
                    chain([first], (batch for batch, _ in alike)), request.rows
                ):
                    yield bundle, origin

    def _batches(
        self, spans: Iterable[Span], request: Request, *, threads: bool
    ) -> Generator[tuple[pa.RecordBatch, str]]:
        checked = None
        for span in spans:
            with (file := span.file):
                if span.layout:
                    # An old footer would lead anywhere in a new file.
                    file.verify()
                layout = span.layout or _open(file, load=file.size < LOADED_FILE)
                if not any(layout.parts):
                    continue
                if checked != (checked := (layout.schema, span.partition.keys(), request.sampled)):
                    inside = self._check(layout, span, request)
                    watched = self._watched(layout, request)
                    keys = request.coded.intersection(inside)
                    texts = [name for name in keys if layout.schema.field(name).type in TEXT]
                outside = [name for name in request.columns if name not in inside]
                parts = span.parts or range(len(layout.parts))
                coded = [name for name in texts if self._has_few_values(layout, name, parts[0])]
                batches = layout.read(
                    parts, inside + watched, request, threads=threads, coded=coded
                )
                with closing(batches):
                    for batch in batches:
                        if watched:
                            batch = _without_keys(batch, watched, file)
                        for name in outside:
                            column = _constant(
                                span.partition[name], len(batch), name in request.coded
                            )
                            batch = batch.append_column(name, column)
                        yield batch, file.path

    def _has_few_values(self, layout: Layout, name: str, part: int) -> bool:
        if (key := (name, layout.parts[part].bit_length())) not in self.few_values:
            self.few_values[key] = layout.has_few_values(name, part)
        return self.few_values[key]

    def _watched(self, layout: Layout, request: Request) -> list[str]:
        """The columns that would be measurements if they did more than repeat their folders."""
        unread = self.repeated.difference(request.names) if request.exhaustive else ()
        return [k for k in unread if self.schema[k].is_numeric() and k in layout.schema.names]

    def _check(self, layout: Layout, span: Span, request: Request) -> list[str]:
        """The requested columns that the file itself holds."""
        present = set(layout.schema.names)
        if len(present) < len(layout.schema):
            require_distinct(layout.schema.names, layout.file.path)
        if absent := [k for k in request.columns if k not in present and k not in span.partition]:
            raise NotFoundError(
                f"{layout.file.path} has no column {listing(absent)}, unlike other files."
            )
        if request.exhaustive and (extra := present - self.schema.keys()):
            raise InputError(
                f"{layout.file.path} has the columns {listing(sorted(extra))}, which the first "
                "file lacks. Name the ones to fit with columns=."
            )
        for column in layout.schema if request.exhaustive else ():
            known = self.schema[column.name]
            numeric = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
            # A column that is read is checked by its values, so a key may begin as all-null text.
            if numeric and not known.is_numeric() and column.name not in request.columns:
                raise InputTypeError(
                    f"The column {column.name!r} holds numbers in {layout.file.path}, and is "
                    f"{known} in the first file. Name the columns to fit with columns=."
                )
        return [name for name in request.names if name in present]


def _layout(file: File) -> Layout:
    with file:
        return _open(file)


def _open(file: File, *, load: bool = False) -> Layout:
    if file.path.lower().endswith(ARROW_SUFFIXES):
        return Ipc(file)
    return Csv(file) if is_csv(file.path) else Parquet(file, load=load)


def _require_one_kind(files: list[File]) -> None:
    """Text beside other files is more often a note or an export than further rows."""
    if 0 < len(text := [file.path for file in files if is_csv(file.path)]) < len(files):
        raise InputError(
            f"{text[0]} is text, among files that are not. Pick the data files with a glob such "
            "as '*.parquet' or '*.csv'."
        )


def repeated_keys(files: list[File], names: list[str]) -> frozenset[str]:
    """Those of `names` that repeat their folder's value, in the first file that has rows."""
    keys = set(names)
    for file in files if names else ():
        with file:
            if not any((layout := _open(file)).parts):
                continue
            # Not from Parquet's statistics: if they are damaged, PyArrow aborts the process.
            for name in keys.intersection(layout.schema.names):
                with closing(layout.columns([name])) as batches:
                    if not all(_repeats_folder(batch, name, file) for batch in batches):
                        keys.remove(name)
            break
    return frozenset(keys)


def _repeats_folder(batch: pa.RecordBatch, name: str, file: File) -> bool:
    if not len(column := batch[name]) or column.type.num_fields:
        return not len(column)
    # A column is constant if it equals itself, moved by one row.
    constant = column[1:].equals(column[:-1])
    return constant and repeats_folder(column[0].as_py(), file.partition.get(name))


def _without_keys(batch: pa.RecordBatch, names: list[str], file: File) -> pa.RecordBatch:
    for name in names:
        if not _repeats_folder(batch, name, file):
            raise InputError(
                f"{name!r} is a partition key in the first file, but {file.path} holds other "
                "values in it than its folder's. Name the columns to fit with columns=."
            )
    return batch.drop_columns(names)


def _rows(span: Span) -> int:
    return sum(span.layout.parts[i] for i in span.parts) if span.layout and span.parts else 0


def _bytes(span: Span) -> float:
    """The span's share of its file's size."""
    if span.layout is None or span.parts is None:
        return span.file.size
    return span.file.size * len(span.parts) / len(span.layout.parts)


def _split(span: Span, rows: int) -> Iterator[Span]:
    layout = span.layout or _layout(span.file)
    start = held = 0
    for stop, size in enumerate(layout.parts, 1):
        if (held := held + size) >= rows or stop == len(layout.parts):
            yield Span(span.file, span.partition, range(start, stop), layout)
            start, held = stop, 0


def _constant(value: pa.Scalar, rows: int, coded: bool) -> pa.Array:
    if not coded or not value.is_valid or not pa.types.is_large_string(value.type):
        return pa.repeat(value, rows)
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), pa.repeat(value, 1))
