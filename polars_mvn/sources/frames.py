"""Polars frames as sources."""

import re
from collections.abc import Generator
from contextlib import closing
from functools import partial
from itertools import accumulate

import polars as pl
import polars.selectors as cs

from polars_mvn.runtime.threads import thread_count
from polars_mvn.sources.base import Chunk, Pieces, Request, Source, reading, regrouped, shares
from polars_mvn.state.keys import subset

# Views cost no memory, so they may be this many times longer, if each thread still gets so many.
MAX_STRETCH, CHUNKS_PER_THREAD = 4, 12
# Once a query has given this many pieces, Polars' own estimate of its scans is worth asking for. It
# only tells how soon to load compiled code, so nothing depends on the plan's wording.
LONG_ENOUGH, ESTIMATE = 2, re.compile(r"ESTIMATED ROWS: (\d{1,18})")


class Eager(Source):
    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame, self.schema, self.expected_rows = frame, frame.schema, frame.height

    def pieces(self, request: Request) -> Pieces:
        frame = subset(self.frame, request.names)
        # Slices that respect the frame's own chunks reach NumPy without a copy.
        lengths = frame.to_series().chunk_lengths()
        share = frame.height // (CHUNKS_PER_THREAD * thread_count())
        rows = min(max(share, request.rows), MAX_STRETCH * request.rows)
        if 8 * frame.height < request.rows * len(lengths):
            lengths, rows = [frame.height], request.rows
        elif len(lengths) > 1:
            rows = min(rows, max(4 * frame.height // len(lengths), request.rows))
        slices = map(frame.slice, accumulate(lengths, initial=0), lengths, strict=False)
        bundles = regrouped(slices, rows)
        for jobs in shares(bundles, lambda bundle: sum(map(len, bundle)), frame.height):
            yield partial(map, _joined, jobs)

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
            for count, bundle in enumerate(regrouped(frames, request.rows)):
                if count == LONG_ENOUGH:
                    estimates = ESTIMATE.findall(query.explain())
                    self.expected_rows = max(map(int, estimates), default=None)
                yield partial(map, _joined, [bundle])

    def count_rows(self) -> None:
        return None

    def lazy(self) -> pl.LazyFrame:
        return self.frame


def _run(query: pl.LazyFrame) -> Generator[pl.DataFrame]:
    # Dropping Polars' iterator is what stops the query. Bound to no name, it is not kept
    # alive by a traceback. Out of order it would be faster, but `unique` would keep other rows.
    yield from query.collect_batches()


def _joined(bundle: list[pl.DataFrame]) -> Chunk:
    return Chunk((pl.concat(bundle) if len(bundle) > 1 else bundle[0]).rechunk())
