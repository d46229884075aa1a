"""One rule for partitions and default columns, whatever the route to the files."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset as ds
import pytest

import polars_mvn as mvn
from polars_mvn.sources.partitions import partition_values
from tests.support import B, frame

ROUTES = {
    "folder": lambda folder: folder,
    "glob": lambda folder: folder / "**/*.parquet",
    "list": lambda folder: sorted(folder.rglob("*.parquet")),
    "url": lambda folder: folder.as_uri(),
    "dataset": lambda folder: ds.dataset(folder),
    "filtered dataset": lambda folder: ds.dataset(folder).filter(ds.field("x") > 0),
}
HIVE_ROUTES = {
    "hive dataset": lambda folder: ds.dataset(folder, partitioning="hive"),
    "filtered hive dataset": lambda folder: ds.dataset(folder, partitioning="hive").filter(
        ds.field("x") > 0
    ),
}


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["01001", "10001"], None),
        (["+44", "1"], None),
        (["1.10", "1.2"], None),
        (["1", "1.0"], None),
        (["07", "7"], None),
        (["-0", "1"], [-0.0, 1.0]),
        (["1e3", "nan", "inf"], None),
        (["100000000000000000000"], None),
        (["NULL", "a"], None),
        (["NULL"], None),
        (["01", "12", "00"], [1, 12, 0]),
        (["NULL", "1", None, "-20"], [None, 1, None, -20]),
        (["0.1", "1e-05", "2", "3.0", "0.00002"], [0.1, 1e-5, 2.0, 3.0, 2e-5]),
        (["True", "false"], [True, False]),
        (["2020-01-02", "NULL"], [date(2020, 1, 2), None]),
    ],
)
def test_a_value_is_text_unless_it_prints_back_the_same(texts, values):
    found = partition_values([{"k": text} for text in texts])["k"].to_list()
    assert list(map(repr, found)) == list(map(repr, values or texts))


@pytest.mark.parametrize("route", ROUTES | HIVE_ROUTES)
@pytest.mark.parametrize("dtype", [pl.Int32, pl.Float32, pl.String])
def test_partition_keys_and_a_pandas_index_are_no_measurements(tmp_path, route, dtype):
    if dtype == pl.Int32:
        data = frame(np.tile(B, (2, 1)), k=[1] * 4 + [2] * 4).to_pandas()
        data.set_index(pd.Index([7, 1, 5, 3] * 2, name="trial")).to_parquet(
            tmp_path, partition_cols=["k"]
        )
    elif route in ROUTES:
        # Polars writes the keys into the files as well.
        data = frame(np.tile(B, (2, 1)), k=[0.1] * 4 + [2.5] * 4)
        data.cast({"k": dtype}).write_parquet(tmp_path, partition_by="k")
    else:
        frame(np.tile(B, (2, 1)), k=["a"] * 4 + ["b"] * 4).to_pandas().to_parquet(
            tmp_path, partition_cols=["k"]
        )
    fit = mvn.fit((ROUTES | HIVE_ROUTES)[route](tmp_path))
    assert (fit.columns, fit.n) == (("x", "y"), 8)


def test_a_datasets_unnamed_partition_folders_are_no_measurements(tmp_path):
    for year in (2020, 2021):
        frame(B).write_parquet(tmp_path / f"{year}/a.parquet", mkdir=True)
    dataset = ds.dataset(tmp_path, partitioning=["year"])
    for source in (dataset, dataset.filter(ds.field("x") > 0)):
        assert mvn.fit(source).columns == ("x", "y")


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("start", ["lr=0.1/run", "."])
def test_a_files_own_column_outlives_a_folder_of_its_name(tmp_path, route, start):
    for folder in ("lr=0.1/run", "lr=0.2/run"):
        frame(B, lr=[0.1, 0.1, 0.3, 0.5]).write_parquet(tmp_path / folder / "a.parquet", mkdir=True)
    fit = mvn.fit(ROUTES[route](tmp_path / start))
    assert fit.columns == ("x", "y", "lr")
    assert fit.mean[2] == pytest.approx(0.25)


@pytest.mark.parametrize("writer", ["parquet", "ipc", "csv"])
def test_a_column_that_leaves_its_folders_value_in_a_later_file_is_not_lost(tmp_path, writer):
    for k, values in [(1, [1] * 4), (2, [2, 2, 3, 4])]:
        (tmp_path / f"k={k}").mkdir()
        getattr(frame(B, k=values), f"write_{writer}")(tmp_path / f"k={k}/a.{writer}")
    with pytest.raises(mvn.InputError, match=r"k=2/a\.\w+ holds other values"):
        mvn.fit(tmp_path)
    assert mvn.fit(tmp_path, "k").mean == pytest.approx([15 / 8])


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Int128])
def test_only_folders_below_the_path_are_partitions(tmp_path, dtype):
    top = tmp_path / "seed=1"
    for code in ("01001", "10001"):
        frame(B).cast(dtype).write_parquet(top / f"zip={code}/a.parquet", mkdir=True)
    assert mvn.fit(top, group_by="zip").groups["zip"].to_list() == ["01001", "10001"]
    assert mvn.fit(tmp_path).columns == ("x", "y")
    with pytest.raises(mvn.NotFoundError):
        mvn.fit(top, group_by="seed")


def test_from_stats_takes_keys_only_from_folders_below_the_path(tmp_path):
    for day in (1, 2):
        path = tmp_path / f"run=a/day={day}/stats.parquet"
        frame(B).mvn.stats().write_parquet(path, mkdir=True)
    assert mvn.from_stats(tmp_path / "run=a").groups.to_dicts() == [{"day": 1}, {"day": 2}]
    assert mvn.from_stats(path).groups.columns == []
