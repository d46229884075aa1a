"""Only a table's log tells which of its files are current."""

import deltalake
import polars as pl
import pyarrow.dataset as ds
import pyarrow.fs as pafs
import pytest

import polars_mvn as mvn
from tests.support import B, frame

LOGS = {
    "_delta_log/00000000000000000000.json": "scan_delta",
    "metadata/v1.metadata.json": "scan_iceberg",
    ".hoodie/hoodie.properties": "HudiTable",
    "_spark_metadata/0": "spark.read",
}


def linked(table, target):
    (link := table.parent.parent / "link").symlink_to(table / target)
    return link


ROUTES = {
    "folder": lambda table: table,
    "glob": lambda table: table / "**/*.parquet",
    "glob above": lambda table: table.parent / "*/data/*/*.parquet",
    "partition": lambda table: table / "data/k=1",
    "parent": lambda table: table.parent,
    "file": lambda table: table / "data/k=1/a.parquet",
    "url": lambda table: (table / "data").as_uri(),
    "linked folder": lambda table: linked(table, "data/k=1"),
    "linked file": lambda table: linked(table, "data/k=1/a.parquet"),
    "dataset": lambda table: ds.dataset(table / "data"),
    "filtered dataset": lambda table: ds.dataset(table / "data").filter(ds.field("x") > 0),
    "union": lambda table: ds.dataset([ds.dataset(table / "data")]),
    "subtree": lambda table: ds.dataset(
        "k=1", filesystem=pafs.SubTreeFileSystem(str(table / "data"), pafs.LocalFileSystem())
    ),
    "query": lambda table: pl.scan_parquet(table / "**/*.parquet").filter(pl.col("x") > 0),
}


@pytest.mark.parametrize("log", LOGS)
@pytest.mark.parametrize("route", ROUTES)
def test_a_tables_files_are_refused_with_its_reader(tmp_path, log, route):
    table = tmp_path / "lake/table"
    frame(B).write_parquet(table / "data/k=1/a.parquet", mkdir=True)
    (table / log).parent.mkdir()
    (table / log).write_text("{}")
    with pytest.raises(mvn.InputError, match=f"table is .*{LOGS[log]}"):
        mvn.fit(ROUTES[route](table))


def test_files_beside_a_table_are_read(tmp_path):
    (tmp_path / "table/_delta_log").mkdir(parents=True)
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata/notes.json").touch()
    frame(B).write_parquet(tmp_path / "plain/a.parquet", mkdir=True)
    for path in ("**/*.parquet", "table/../plain"):
        assert mvn.fit(tmp_path / path).n == 4


def test_a_delta_tables_own_readers_give_its_current_rows(tmp_path):
    for shift in (0, 100):
        frame(B + shift).write_delta(tmp_path, mode="overwrite")
    for source in (pl.scan_delta(tmp_path), deltalake.DeltaTable(tmp_path).to_pyarrow_dataset()):
        fit = mvn.fit(source)
        assert (fit.n, fit.mean.tolist()) == (4, [103, 103])
