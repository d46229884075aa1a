"""Types that Spark and pandas write, as paths and as PyArrow datasets."""

from datetime import datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import polars_mvn as mvn

FAR, NEAR = datetime(9999, 12, 31), datetime(2020, 1, 1)
routes = pytest.mark.parametrize("route", [str, ds.dataset])


def write_int96(path, stamps):
    table = pa.table({"t": stamps, "x": [1.0] * len(stamps)})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)


@routes
def test_sparks_far_dates_keep_their_year(tmp_path, route):
    write_int96(tmp_path / "a.parquet", pa.array([NEAR, None]))
    write_int96(tmp_path / "b.parquet", pa.array([FAR, datetime(1, 1, 1)]))
    groups = mvn.fit(route(tmp_path), group_by="t").groups["t"]
    assert set(groups) == {None, datetime(1, 1, 1), NEAR, FAR}


@routes
def test_int96_keeps_its_nanoseconds(tmp_path, route):
    write_int96(tmp_path / "a.parquet", pa.array([1000], pa.timestamp("ns")))
    write_int96(tmp_path / "b.parquet", pa.array([1000, 1001, -1], pa.timestamp("ns")))
    fit = mvn.fit(route(tmp_path), group_by="t")
    assert fit.groups["t"].dt.epoch("ns").to_list() == [-1, 1000, 1001]
    assert fit.n.tolist() == [1, 2, 1]


@routes
def test_nanoseconds_beside_far_dates_are_refused_only_if_asked_for(tmp_path, route):
    write_int96(tmp_path / "a.parquet", pa.array([FAR]))
    write_int96(tmp_path / "b.parquet", pa.array([1001], pa.timestamp("ns")))
    with pytest.raises(mvn.MvnError, match="'t'"):
        mvn.fit(route(tmp_path), group_by="t")
    assert mvn.fit(route(tmp_path)).n == 2


def test_a_filtered_dataset_with_far_dates_names_the_option_that_reads_them(tmp_path):
    write_int96(tmp_path / "a.parquet", pa.array([FAR]))
    with pytest.raises(mvn.ReadError, match="coerce_int96_timestamp_unit"):
        mvn.fit(ds.dataset(tmp_path).filter(ds.field("x") > 0), group_by="t")
    form = ds.ParquetFileFormat(coerce_int96_timestamp_unit="us")
    fit = mvn.fit(ds.dataset(tmp_path, format=form).filter(ds.field("x") > 0), group_by="t")
    assert fit.groups["t"].to_list() == [FAR]


def test_int96_inside_a_struct(tmp_path):
    write_int96(tmp_path / "a.parquet", pa.array([{"at": FAR}, {"at": NEAR}]))
    fit = mvn.fit(tmp_path, group_by=pl.col("t").struct.field("at"))
    assert fit.groups["at"].to_list() == [NEAR, FAR]


@routes
@pytest.mark.parametrize("sizes", [(100, 100, 100), (100, 200)])
def test_pandas_files_with_other_categories_give_all_the_groups(tmp_path, route, sizes):
    for i, size in enumerate(sizes):
        keys = pd.Categorical([f"{i}-{j}" for j in range(size)])
        pd.DataFrame({"g": keys, "x": float(i)}).to_parquet(tmp_path / f"{i}.parquet")
    assert mvn.fit(route(tmp_path), group_by="g").n.tolist() == [1] * 300


@routes
def test_ordered_categories_keep_their_order(tmp_path, route):
    order = ["low", "mid", "high"]
    for i, keys in enumerate([["high", "low"], ["mid"]]):
        data = pd.DataFrame({"g": pd.Categorical(keys, order, ordered=True), "x": 1.0})
        data.to_parquet(tmp_path / f"{i}.parquet")
    assert mvn.fit(route(tmp_path), group_by="g").groups["g"].to_list() == order
    data.assign(g=pd.Categorical(["top"], ordered=True)).to_parquet(tmp_path / "2.parquet")
    assert set(mvn.fit(route(tmp_path), group_by="g").groups["g"]) == {*order, "top"}
