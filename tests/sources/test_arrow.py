"""Arrow's less common types, and damaged Arrow data."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import polars_mvn as mvn
from tests.support import A, B, close, frame


def table(**columns):
    return pa.table({"x": B[:, 0], "y": B[:, 1], **columns})


def saved(data, folder):
    with pa.ipc.new_file(folder / "a.arrow", data.schema) as writer:
        writer.write_table(data)
    return folder / "a.arrow"


FOREIGN = {
    "interval": pa.array([pa.MonthDayNano([1, 2, 3])] * 4),
    "list view": pa.array([[1.0], [], None, [2.0, 3.0]], pa.list_view(pa.float64())),
    "union": pa.UnionArray.from_sparse(pa.array([0] * 4, pa.int8()), [pa.array([1, 2, 3, 4])]),
    "nested": pa.array([[pa.MonthDayNano([1, 2, 3])]] * 4),
    "unknown zone": pa.array([1] * 4, pa.timestamp("ms", "Mars/Olympus")),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_a_type_that_polars_lacks_is_ignored_or_refused_by_name(tmp_path, name):
    data = table(odd=FOREIGN[name])
    for source in (data, data.to_reader(), saved(data, tmp_path)):
        close(mvn.fit(source).scatter, A)
    for options in ({"group_by": "odd"}, {"columns": "odd"}, {"group_by": pl.col("odd").is_null()}):
        with pytest.raises(mvn.MvnError, match="'odd'"):
            mvn.fit(data, **options)


def test_statistics_are_read_beside_such_a_column():
    stats = frame(B).mvn.stats().to_arrow().append_column("odd", FOREIGN["interval"][:1])
    close(mvn.from_stats(stats).scatter, A)


def test_run_ends_are_decoded(batch_rows):
    batch_rows(3)
    runs = pa.RunEndEncodedArray.from_arrays
    data = table(site=runs([1, 4], ["a", "b"]))
    assert mvn.fit(data).columns == ("x", "y")
    assert mvn.fit(data, group_by="site").n.tolist() == [1, 3]
    close(mvn.fit(table(z=runs([1, 4], [8.0, 4.0]))).mean, [3, 3, 5])


def decimals(values, scale=0):
    return pa.array(map(Decimal, values), pa.decimal256(76, scale))


@pytest.mark.parametrize("coded", [False, True])
def test_wide_decimal_keys_stay_apart(engine, coded):
    key = decimals([10**20, 10**20 + 1] * 2)
    if coded:
        key = pa.DictionaryArray.from_arrays([0, 1, 0, 1], key[:2])
    assert mvn.fit(table(k=key), group_by="k").groups["k"].to_list() == [10**20, 10**20 + 1]


def test_wide_fractions_are_keys_while_a_float_holds_them():
    fit = mvn.fit(table(k=decimals(["0.1", "2.5"] * 2, 38)), group_by="k")
    assert fit.groups["k"].to_list() == [0.1, 2.5]


@pytest.mark.parametrize(
    "key",
    [
        decimals([10**50, 10**50 + 1] * 2),
        decimals(["0.1", "0.10000000000000000001"] * 2, 38),
        pa.array([86_400 * 10**6, None] * 2, pa.time64("us")),
        pa.array([0, 2**62] * 2, pa.timestamp("s")),
    ],
    ids=lambda key: str(key.type),
)
def test_keys_that_polars_would_merge_are_refused(key):
    with pytest.raises(mvn.InputTypeError, match=r"'k'.*Cast"):
        mvn.fit(table(k=key), group_by="k")


def test_wide_decimals_are_measured():
    rows = [[Decimal(10**20 + int(v)) for v in row] for row in B]
    for kind in (pa.list_(pa.decimal256(50)), pa.list_(pa.decimal256(50), 2)):
        close(mvn.fit(pa.table({"e": pa.array(rows[:1] + rows, kind)[1:]})).scatter, A, 1e-12)
    close(mvn.fit(pa.table({"x": decimals([10**50, 3 * 10**50])})).mean, [2e50])


def test_ordered_categories_keep_their_order(engine):
    order = ["low", "mid", "high"]
    data = pd.DataFrame({"x": B[:, 0], "k": pd.Categorical([*order[::-1], "low"], order, True)})
    arrow = pa.Table.from_pandas(data)
    for source in (data, data.set_index("k"), arrow, arrow.to_reader()):
        fit = mvn.fit(source, group_by="k")
        assert fit.groups["k"].to_list() == order
        close(fit.mean[:, 0], [4.5, 2, 1])


def test_small_batches_may_have_more_categories_than_their_codes_hold():
    batches = [
        pa.record_batch(
            {
                "x": np.arange(100.0),
                "k": pa.DictionaryArray.from_arrays(
                    np.arange(100, dtype=np.int8), [f"{i} {j}" for j in range(100)]
                ),
            }
        )
        for i in range(3)
    ]
    assert len(mvn.fit(pa.Table.from_batches(batches), group_by="k").n) == 300


@pytest.mark.parametrize(
    "key",
    [[1, "1", 2, 2], [b"a", "a"] * 2, [pd.Timestamp(0).date(), pd.Timestamp(10**12)] * 2],
    ids=str,
)
def test_python_objects_that_one_type_would_merge_are_refused(key):
    with pytest.raises(mvn.InputTypeError, match="'k' mixes types"):
        mvn.fit(pd.DataFrame({"x": B[:, 0], "k": key}), "x", group_by="k")


@pytest.mark.parametrize(
    "key", [[10**20, 10**20 + 1] * 2, pd.arrays.SparseArray([2**60, 2**60 + 1] * 2)], ids=type
)
def test_large_integers_in_pandas_stay_apart(key):
    fit = mvn.fit(pd.DataFrame({"x": B[:, 0], "k": key}), group_by="k")
    assert fit.groups["k"].to_list() == list(key[:2])


def damaged(array, buffer, position, value=2**30):
    """`array` with one 32-bit word overwritten."""
    array = pa.concat_arrays([array])
    np.frombuffer(array.buffers()[buffer], np.int32)[position] = value
    return array


WORDS = ["a text of some length", "b", "c", "d"]
DAMAGED = {
    "text offset": lambda: damaged(pa.array(WORDS), 1, 2),
    "negative offset": lambda: damaged(pa.array(WORDS), 1, 2, -5),
    "view": lambda: damaged(pa.array(WORDS, pa.string_view()), 1, 3),
    "list offset": lambda: damaged(pa.array([[1.0]] * 4), 1, 2),
    "code": lambda: damaged(pa.array(WORDS).dictionary_encode(), 1, 2),
    "dictionary": lambda: pa.DictionaryArray.from_arrays([0, 1, 2, 3], DAMAGED["text offset"]()),
    "field": lambda: pa.StructArray.from_arrays([DAMAGED["text offset"]()], ["a"]),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_damaged_offsets_are_never_followed(engine, tmp_path, name):
    data = table(k=DAMAGED[name]())
    for source in (data, pa.concat_tables([data] * 2).to_reader(), saved(data, tmp_path)):
        with pytest.raises(mvn.ReadError, match="'k'"):
            mvn.fit(source, group_by="k")
