"""The bytes of one entry: blocks that each end with a digest of all that came before.

A header comes first, then the total of its files, then perhaps each file's own summary. A reader
stops as soon as it has what it needs. Nothing is pickled, so an entry can run no code.
"""

import hashlib
import json
import os
from collections.abc import Buffer, Iterable, Iterator
from io import BytesIO
from typing import Any, BinaryIO

import numpy as np
import polars as pl

from polars_mvn.cache.summary import Summary
from polars_mvn.core.moments import Moments
from polars_mvn.errors import FormatError
from polars_mvn.state.by_name import frame_of, positional
from polars_mvn.state.state import State

LENGTH_BYTES, DIGEST_BYTES = 8, 32


def write_entry(
    file: BinaryIO, name: str, header: dict[str, Any], summaries: Iterable[Summary]
) -> None:
    """The digests start from the entry's `name`, so one entry cannot pass for another."""
    digest = hashlib.sha256(name.encode())
    for block in [_json(header), *(block for each in summaries for block in _blocks(each))]:
        digest.update(block)
        file.write(memoryview(block).nbytes.to_bytes(LENGTH_BYTES))
        file.write(block)
        file.write(digest.digest())


class Reader:
    """Reads the header at once. Any damage that it meets raises a `FormatError`."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._digest = file, hashlib.sha256(name.encode())
        self._size = os.fstat(file.fileno()).st_size
        self.header: dict[str, Any] = json.loads(self._block().tobytes())

    def next_summary(self) -> Summary:
        about = json.loads(self._block().tobytes())
        arrays = {k: self._block().view(kind).reshape(shape) for k, kind, shape in about["arrays"]}
        missing, epsilon = arrays.pop("missing"), arrays.pop("epsilon")
        if not arrays:
            return Summary(None, missing, epsilon)
        keys = pl.read_ipc_stream(BytesIO(self._block())) if about["keys"] else pl.DataFrame()
        moments = Moments(**arrays, pooled_only=about["pooled_only"])
        state = State(frame_of(about["keys"], keys), tuple(about["columns"]), moments)
        return Summary(state, missing, epsilon)

    def _block(self) -> Any:
        if (length := int.from_bytes(self._file.read(LENGTH_BYTES))) > self._size:
            raise FormatError("The entry is damaged.")
        block = np.empty(length, np.uint8)
        self._file.readinto(block)  # type: ignore[attr-defined]
        self._digest.update(block)
        if self._file.read(DIGEST_BYTES) != self._digest.digest():
            raise FormatError("The entry is damaged.")
        return block


def _blocks(summary: Summary) -> Iterator[Buffer]:
    arrays: dict[str, Any] = {"missing": summary.missing, "epsilon": summary.epsilon}
    about: dict[str, Any] = {}
    if state := summary.state:
        arrays |= state.moments.per_group | {"scatter": state.moments.scatter}
        about = {
            "keys": state.keys.columns,
            "columns": state.columns,
            "pooled_only": state.moments.pooled_only,
        }
    yield _json(about | {"arrays": [(k, v.dtype.str, v.shape) for k, v in arrays.items()]})
    yield from (np.ascontiguousarray(values).data for values in arrays.values())
    if state and state.grouped:
        yield positional(state.keys).write_ipc_stream(None).getvalue()


def _json(value: object) -> bytes:
    return json.dumps(value).encode()
