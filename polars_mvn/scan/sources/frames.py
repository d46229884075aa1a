"""Polars frames as sources."""

from collections.abc import Generator
from contextlib import closing
from functools import partial
from itertools import accumulate

import polars as pl
import polars.selectors as cs

from polars_mvn.scan.sources.base import Chunk, Pieces, Request, Source, reading, regrouped, shares
from polars_mvn.state.keys import subset


class Eager(Source):
    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame, self.schema, self.expected_rows = frame, frame.schema, frame.height

    def pieces(self, request: Request) -> Pieces:
        frame = subset(self.frame, request.names)
        # Slices that respect the frame's own chunks reach NumPy without a copy.
        lengths = frame.to_series().chunk_lengths()
        if 8 * frame.height < request.rows * len(lengths):
            lengths = [frame.height]
        slices = map(frame.slice, accumulate(lengths, initial=0), lengths)
        bundles = regrouped(slices, request.rows)
        for share in shares(bundles, lambda bundle: sum(map(len, bundle)), frame.height):
            yield partial(map, _joined, share)

    def collect(self) -> pl.DataFrame:
        return self.frame

    def lazy(self) -> pl.LazyFrame:
        return self.frame.lazy()


class Lazy(Source):
    def __init__(self, frame: pl.LazyFrame) -> None:
        with reading("the LazyFrame", pl.exceptions.PolarsError):
            self.frame, self.schema = frame, frame.collect_schema()

    def pieces(self, request: Request) -> Pieces:
        query = self.frame.select(cs.by_name(request.names))
        with reading("the LazyFrame", pl.exceptions.PolarsError), closing(_run(query)) as frames:
            for bundle in regrouped(frames, request.rows):
                yield partial(map, _joined, [bundle])

    def lazy(self) -> pl.LazyFrame:
        return self.frame


def _run(query: pl.LazyFrame) -> Generator[pl.DataFrame, None, None]:
    # Dropping Polars' iterator is what stops the query. Bound to no name, it is not kept
    # alive by a traceback.
    yield from query.collect_batches()


def _joined(bundle: list[pl.DataFrame]) -> Chunk:
    return Chunk((pl.concat(bundle) if len(bundle) > 1 else bundle[0]).rechunk())
