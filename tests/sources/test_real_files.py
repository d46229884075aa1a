"""Files and frames as other tools really leave them."""

import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import polars_mvn as mvn
from tests.support import ROOT, A, B, assert_same_fit, close, frame, grouped


def write(folder, *frames):
    for i, data in enumerate(frames):
        data.write_parquet(folder / f"{i}.parquet")
    return folder


@pytest.mark.parametrize(
    "keys",
    [
        (pl.Series([1], dtype=pl.Int8), pl.Series([1000])),
        (pl.Series(["a"], dtype=pl.Enum(["a"])), pl.Series(["b"], dtype=pl.Enum(["a", "b"]))),
    ],
)
def test_a_keys_dtype_may_grow_from_file_to_file(engine, tmp_path, keys):
    write(tmp_path, *(frame(B, g=key[[0] * 4]) for key in keys * 3))
    fit = mvn.fit(tmp_path, group_by="g")
    assert fit.groups["g"].to_list() == [key[0] for key in keys]
    close(fit.scatter, [3 * A] * 2)


def test_later_files_are_never_truncated_to_the_first_ones_dtype(tmp_path):
    write(tmp_path, frame(B).cast(pl.Int64), frame(B + 0.5))
    with pytest.raises(mvn.MvnError, match=r"'x' is Float64 in .*1\.parquet"):
        mvn.fit(tmp_path, pl.col("x") - pl.min("x"))


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.String])
def test_a_column_that_is_numeric_only_in_later_files_is_not_left_out(tmp_path, dtype):
    write(tmp_path, frame(B, z=pl.Series([None] * 4, dtype=dtype)), frame(B, z=B[:, 0]))
    with pytest.raises(mvn.InputTypeError, match=r"'z' holds numbers in .*1\.parquet"):
        mvn.fit(tmp_path)


def test_numbers_as_categorical_text_are_not_left_out():
    with pytest.raises(mvn.InputTypeError, match="text in 'z'"):
        frame(B, z=pl.Series(["1.5", "2", "NA", "3"], dtype=pl.Categorical)).mvn.fit()


def test_leftovers_are_skipped_and_data_is_not(tmp_path):
    (tmp_path / "_temporary/0").mkdir(parents=True)
    for name in ("_temporary/0/a", "_1", "2", "._2"):
        frame(B).write_parquet(tmp_path / f"{name}.parquet")
    pq.write_table(pa.table({}), tmp_path / "0.parquet")
    patterns = ["", "*", "*.parquet", "**/*.parquet", "_*.parquet", "_temporary/*/*"]
    assert [mvn.fit(tmp_path / pattern).n for pattern in patterns] == [8, 8, 8, 8, 4, 4]


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Int128])
def test_partition_keys_that_polars_also_writes_into_the_files(tmp_path, dtype):
    frame(np.tile(B, (2, 1)), k=[1] * 4 + [2] * 4).cast({"x": dtype}).write_parquet(
        tmp_path, partition_by="k"
    )
    close(mvn.fit(tmp_path, group_by="k").scatter, [A, A])
    if dtype == pl.Float64:
        assert mvn.fit(tmp_path).columns == ("x", "y")


def test_unusual_pandas_columns(tmp_path):
    data = pd.DataFrame(
        {
            "x": pd.arrays.SparseArray(B[:, 0]),
            "y": B[:, 1].astype(">f8"),
            "when": pd.to_datetime(["2020-01-01T00:00+05:30"] * 4),
            "level": pd.Categorical([1, 1, 2, 2]),
            "bin": pd.interval_range(0, 2).repeat(2),
        }
    )
    close(mvn.fit(data, group_by="when").scatter, [A])
    data.assign(x=B[:, 0], y=B[:, 1]).to_parquet(tmp_path / "a.parquet")
    assert mvn.fit(tmp_path, "x", group_by="bin").n.tolist() == [2, 2]


def test_an_arrow_tensor_is_an_embedding():
    close(mvn.fit(pa.table({"e": pa.FixedShapeTensorArray.from_numpy_ndarray(B)})).scatter, A)


def test_a_list_column_without_values_is_named():
    with pytest.raises(mvn.TooFewRowsError, match="any values in 'e'"):
        frame(B, e=pl.Series([None] * 4, dtype=pl.List(pl.Float64))).mvn.fit()


def test_saved_fits_in_one_folder_must_agree(tmp_path):
    one, half = (frame(B, k=[k] * 4).mvn.fit(group_by="k") for k in (1, 1.5))
    assert mvn.from_stats(write(tmp_path, one.stats(), half.stats())).n.tolist() == [4, 4]
    for pair in [(one, one.rolling("k", 2)), (one.rollup(), one), (one, one.select("x"))]:
        with pytest.raises(mvn.MvnError):
            mvn.from_stats(write(tmp_path, *(fit.stats() for fit in pair)))


def test_stats_survive_pandas(tmp_path):
    data = grouped(a=B, b=B, c=2 * B, d=B)
    close(
        mvn.from_stats(data.mvn.stats(group_by="g", pooled_only=True).to_pandas()).pooled_scatter,
        7 * A,
    )
    data.mvn.stats(group_by="g").to_pandas().iloc[[0, 2, 3]].to_parquet(tmp_path / "a.parquet")
    assert_same_fit(
        mvn.load(tmp_path / "a.parquet"), data.filter(pl.col("g") != "b").mvn.fit(group_by="g")
    )


def test_from_moments_heeds_pandas_labels():
    data = frame(B * [1, 2]).to_pandas()
    assert mvn.from_moments(n=4, mean=data.mean(), cov=data.cov()).columns == ("x", "y")
    with pytest.raises(mvn.InputError, match="differently"):
        mvn.from_moments(n=4, mean=data.mean(), cov=data[["y", "x"]].cov())


def test_ctrl_c_while_duckdb_is_still_computing_is_a_keyboard_interrupt():
    code = """
import duckdb, signal, polars_mvn as mvn
signal.signal(signal.SIGINT, signal.default_int_handler)
# With more threads, DuckDB sometimes waits for a running task before it gives up.
duckdb.execute("SET threads = 1")
mvn.fit(duckdb.sql("FROM range(3)"))
slow = duckdb.sql("SELECT avg(sin(range)) FROM range(100000000000)")
try:
    print(flush=True)
    mvn.fit(slow)
except KeyboardInterrupt:
    print("stopped")
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, cwd=ROOT) as child:
        try:
            child.stdout.readline()
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0].split()[-1:] == [b"stopped"]
        finally:
            child.kill()


def test_a_filtered_dataset_with_a_column_that_its_first_file_lacks(tmp_path):
    for g, part in enumerate([{"x": [1.0, 2, 4]}, {"x": [-1.0, 2, 4], "y": [0.0, 1, 3]}]):
        pl.DataFrame(part).write_parquet(tmp_path / f"g={g}/a.parquet", mkdir=True)
    schema = pa.schema({"x": pa.float64(), "y": pa.float64(), "g": pa.int32()})
    dataset = ds.dataset(tmp_path, schema, partitioning="hive").filter(ds.field("x") > 0)
    with pytest.warns(mvn.DroppedRowsWarning):
        fit = mvn.fit(dataset, group_by="g")
    assert (fit.n.tolist(), fit.mean[1].tolist()) == ([0, 2], [3, 2])
