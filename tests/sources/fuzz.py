"""Fit damaged copies of small files. Each must give a fit or an MvnError, and never a crash.

python tests/sources/fuzz.py FOLDER SEED COUNT
"""

import faulthandler
import sys
import warnings
from itertools import cycle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import polars_mvn as mvn

ROWS = 24
CALLS = [
    {},
    {"columns": ["x", "n"], "group_by": "text"},
    {"columns": ["list", "array"], "group_by": "coded"},
    {"columns": "x", "group_by": ["view", "when", "k"]},
]
# What a damaged offset, length or count is likely to break on.
WORDS = [0, 1, -1, ROWS - 1, ROWS + 1, 255, 1 << 20, 2**31 - 1, -(2**31)]


def originals():
    rng = np.random.default_rng(0)
    labels = [[None, "a", "é", "longer than twelve bytes"][i % 4] for i in range(ROWS)]
    table = pa.table(
        {
            "x": pa.array(rng.normal(size=ROWS), mask=np.arange(ROWS) == 5),
            "n": rng.integers(9, size=ROWS),
            "k": [1] * ROWS,
            "text": labels,
            "view": pa.array(labels, pa.string_view()),
            "coded": pa.array(labels).dictionary_encode(),
            "list": [None, *rng.normal(size=(ROWS - 1, 2)).tolist()],
            "array": pa.array(rng.normal(size=(ROWS, 2)).tolist(), pa.list_(pa.float32(), 2)),
            "when": pa.array(np.arange(ROWS) % 2, pa.timestamp("us", "UTC")),
        }
    ).replace_schema_metadata({"pandas": '{"index_columns": ["n"]}'})
    plain = {"compression": "none", "store_schema": False, "use_deprecated_int96_timestamps": True}
    for options in ({}, plain, {"compression": "none", "data_page_version": "2.0"}):
        pq.write_table(table, sink := pa.BufferOutputStream(), ROWS // 2, **options)
        yield "parquet", sink.getvalue().to_pybytes()
    for new, codec in [
        (pa.ipc.new_file, None),
        (pa.ipc.new_stream, None),
        (pa.ipc.new_file, "lz4"),
    ]:
        options = pa.ipc.IpcWriteOptions(compression=codec)
        with new(sink := pa.BufferOutputStream(), table.schema, options=options) as writer:
            writer.write_table(table, ROWS // 2)
        yield "arrow", sink.getvalue().to_pybytes()


def mutated(contents, rng):
    damaged = bytearray(contents)
    # Half of the copies are damaged near the end, where the footer is.
    start = rng.choice([0, len(damaged) // 2])
    for _ in range(rng.integers(1, 4)):
        at, kind = int(rng.integers(start, len(damaged) - 4)), rng.random()
        if kind < 0.4:
            damaged[at] ^= 1 << int(rng.integers(8))
        elif kind < 0.6:
            damaged[at] = rng.integers(256)
        else:
            at -= at % 4
            damaged[at : at + 4] = int(rng.choice(WORDS)).to_bytes(4, "little", signed=True)
    return damaged


def main(folder, seed, count):
    """Prints the outcomes. After a crash, the file that caused it is in `folder`."""
    faulthandler.enable()
    warnings.simplefilter("ignore", mvn.DroppedRowsWarning)
    rng, fitted = np.random.default_rng(seed), 0
    (folder / "k=1").mkdir(parents=True, exist_ok=True)
    for _, (suffix, contents) in zip(range(count), cycle(originals())):
        (folder / f"k=1/a.{suffix}").write_bytes(mutated(contents, rng))
        try:
            repr(mvn.fit(folder / f"*/a.{suffix}", **CALLS[rng.integers(len(CALLS))]))
            fitted += 1
        except mvn.MvnError:
            pass
    print(fitted, count - fitted)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
