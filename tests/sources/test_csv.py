"""CSV files as people save them, and NumPy arrays."""

import gzip

import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from polars_mvn.sources import csv
from tests.support import A, B, close

CLEAN = "g,x,y\na,1,2\na,2,1\na,4,5\na,5,4\n"


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.csv", CLEAN.encode()),
        ("a.CSV", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", (CLEAN.replace("\na,4", "\n\n,,\n  \na,4") + "\n\n").encode()),
        ("a.csv", CLEAN.replace("4", '"4"').encode()),
        ("a.tsv", CLEAN.replace(",", "\t").encode()),
        ("a[1].csv.gz", gzip.compress(CLEAN.encode(), mtime=0)),
    ],
)
def test_a_csv_gives_the_clean_files_fit(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    fit = mvn.fit(tmp_path / name, group_by="g")
    assert (fit.groups.rows(), fit.n_dropped.tolist()) == ([("a",)], [0])
    close(fit.scatter, [A])


@pytest.mark.parametrize("columns", [None, ["x", "y"]])
@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (CLEAN.replace("a,4", "a,NA").encode(), "null_values="),
        (CLEAN.replace(",", ";").encode(), "separator="),
        (CLEAN.replace(",", ";").replace("1", "1,5").encode(), "decimal_comma="),
        (CLEAN.replace("a,1", 'a,"1,5"').encode(), "decimal_comma="),
        (f"Results\n{CLEAN}".encode(), "skip_rows="),
        (f"Results,,\n,,\n{CLEAN}".encode(), "skip_rows="),
        (f"{CLEAN}Total,12,12\n\n".encode(), "'Total' in 'g'"),
        (f"{CLEAN}Gesamt,12,12\n".encode(), "the sum of each column"),
        (CLEAN.replace("\n", "\r").encode(), "eol_char="),
        (CLEAN.removeprefix("g,x,y\n").encode(), "has_header="),
        (CLEAN.encode("utf-16"), "as UTF-8"),
        (CLEAN.replace("a", "é").encode("cp1252"), "as UTF-8"),
        (b"", r"a\.csv"),
    ],
)
def test_a_csv_that_needs_an_option_names_it(tmp_path, columns, contents, message):
    (tmp_path / "a.csv").write_bytes(contents)
    with pytest.raises(mvn.MvnError, match=message):
        mvn.fit(tmp_path / "a.csv", columns)


def test_values_past_the_rows_that_gave_the_dtypes(tmp_path):
    start = "x,y\n" + "1,2\n" * csv.INFERRED_ROWS
    (path := tmp_path / "a.csv").write_text(start + "1.5,NA\n")
    close(mvn.fit(path, "x").mean, [1 + 0.5 / (csv.INFERRED_ROWS + 1)], 1e-14)
    with pytest.raises(mvn.ReadError, match=r"NA.*'y'.*null_values="):
        mvn.fit(path)


def test_a_row_of_missing_values_is_not_a_blank_line(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN + 3 * CLEAN[6:] + "a,,\n")
    assert mvn.fit(tmp_path / "a.csv", ["x", "y"]).n_dropped == 1


def test_a_folder_of_csv_files_has_partitions_and_is_not_mixed_with_parquet(tmp_path):
    for k in (1, 2):
        (tmp_path / f"k={k}").mkdir()
        (tmp_path / f"k={k}/a.csv").write_text(CLEAN)
    close(mvn.fit(tmp_path, group_by="k").scatter, [A, A])
    pl.read_csv(tmp_path / "k=1/a.csv").write_parquet(tmp_path / "k=1/a.parquet")
    with pytest.raises(mvn.InputError, match=r"a\.csv is text"):
        mvn.fit(tmp_path)


@pytest.mark.parametrize("order", "CF")
def test_an_arrays_rows_are_observations_even_if_it_is_square(order):
    array = np.array(np.hstack([B, B**2]), order=order)
    close(mvn.fit(array).mean, array.mean(axis=0))


def test_vectors_records_and_masks():
    assert mvn.fit(B[:, 0]).mean.tolist() == [3]
    assert mvn.fit(np.rec.fromarrays(B.T, names="a,b")).columns == ("a", "b")
    masked = np.ma.masked_equal(np.vstack([B, B, B, [-999, 0]]).astype(int), -999)
    close(mvn.fit(masked).scatter, 3 * A)


@pytest.mark.parametrize("array", [np.ones((2, 2, 2)), B.astype(complex), B.astype(str)])
def test_an_array_that_is_no_table_of_numbers_is_refused(array):
    with pytest.raises(mvn.InputTypeError, match="shape"):
        mvn.fit(array)
