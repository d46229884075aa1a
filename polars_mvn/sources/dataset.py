"""PyArrow datasets as sources."""

from typing import Any

import pyarrow as pa

from polars_mvn.sources.arrow import index_columns, polars_schema, stream_pieces
from polars_mvn.sources.base import Pieces, Request, Source, reading


class Dataset(Source):
    def __init__(self, dataset: Any) -> None:
        self.dataset, self.schema = dataset, polars_schema(dataset.schema)
        self.labels = index_columns(dataset.schema)

    def pieces(self, request: Request) -> Pieces:
        with reading("the dataset", pa.ArrowException):
            scanner = self.dataset.scanner(
                columns=request.names,
                batch_size=request.rows,
                batch_readahead=2,
                fragment_readahead=1,
            )
            with scanner.to_reader() as reader:
                yield from stream_pieces(reader, request)
