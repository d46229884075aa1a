import os
import subprocess
import sys
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import polars_mvn as mvn
from tests.support import ROOT


@pytest.mark.parametrize(("engine", "seed"), [("numpy", "0"), ("compiled", "1")])
def test_a_damaged_file_gives_a_fit_or_an_error_and_never_a_crash(tmp_path, engine, seed):
    done = subprocess.run(
        [sys.executable, "tests/sources/fuzz.py", tmp_path, seed, "90"],
        cwd=ROOT,
        env=os.environ | {"POLARS_MVN_ENGINE": engine},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    fitted, refused = map(int, done.stdout.split())
    assert min(fitted, refused) > 10


def test_a_damaged_footer_entry_does_not_abort_the_process(tmp_path):
    """PyArrow's accessors for a column's entry throw C++ exceptions that nothing catches."""
    table = pa.table({"x": [1.0] * 99, "g": ["a"] * 99})
    pq.write_table(table, path := tmp_path / "a.parquet", store_schema=False)
    # In Thrift, the list of the rows at each of the two definition levels: 0 and 99.
    before, levels, after = path.read_bytes().rpartition(b"\x26\x00\xc6\x01")
    assert levels
    path.write_bytes(before + b"\x16\x80\xc6\x01" + after)
    with pytest.raises(mvn.ReadError, match="histogram"):
        mvn.fit(path, group_by="g")


@pytest.mark.parametrize("route", [str, partial(ds.dataset, format="arrow")])
def test_a_null_string_that_points_outside_its_file_is_refused(tmp_path, route):
    views = pa.py_buffer(np.array([[1, 97, 0, 0], [99, 0, 7, 1 << 30]], np.int32))
    keys = pa.Array.from_buffers(pa.string_view(), 2, [pa.py_buffer(b"\x01"), views])
    table = pa.table({"x": [1.0, 2.0], "g": keys})
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write(table)
    with pytest.raises(mvn.ReadError, match=r"'g' in .*a\.arrow"):
        mvn.fit(route(tmp_path), group_by="g")
