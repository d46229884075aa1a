"""A cached fit equals a fresh one, however the files change."""

import os
import time
from dataclasses import replace

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import polars_mvn as mvn
from polars_mvn.cache import runners, text_check, versions
from polars_mvn.runtime.threads import at_most
from polars_mvn.sources.paths import find_files
from tests.support import B, assert_scatter, exact_moments, frame, sample


@pytest.mark.parametrize(
    "options",
    [{"columns": ["x", "y"]}, {"group_by": "g"}, {"group_by": "g", "pooled_only": True}],
    ids=["ungrouped", "grouped", "pooled"],
)
def test_only_new_and_changed_files_are_read(lake, options):
    files = lake.fill(5)
    assert lake.check(**options) == list("01234")
    assert lake.check(**options) == []
    lake.put(5, sample(5, [1, 0, 0, 4], 2))
    lake.put(2, sample(9, [3, 3], 2))
    assert lake.check(**options) == ["2", "5"]
    for file in (files[1], files[3], lake.path / "5.parquet"):
        file.unlink()
    assert lake.check(**options) == []
    assert np.sum(lake.fit(**options).n) == 30


def test_files_share_a_scan_in_either_engine(lake, engine):
    for i in range(5):
        rows = sample(i, [6, 6], 2).with_columns(w=pl.row_index() % 3)
        holes = pl.when(pl.row_index() > i).then("x").otherwise(np.nan)
        lake.put(i, rows.with_columns(holes, pl.when(pl.row_index() != 7).then("w")))
    options = {"group_by": "g", "fweights": "w", "missing": "drop"}
    lake.check(**options)
    (lake.path / "3.parquet").unlink()
    assert lake.check(**options) == []
    with pytest.warns(mvn.DroppedRowsWarning, match="'x' in 8, 'w' in 4 of them"):
        lake.fit(**options)


@pytest.mark.parametrize("pooled_only", [False, True])
def test_real_weights_are_not_taken_for_frequencies(lake, pooled_only):
    for i in range(4):
        rows = sample(i, [6, 6], 2).with_columns(w=pl.row_index() % 4 * (i + 1.0))
        lake.put(i, rows.with_columns(pl.when(pl.row_index() > 2).then("x")))
    options = {"group_by": "g", "missing": "drop", "pooled_only": pooled_only}
    lake.check(fweights="w", **options)
    assert lake.check(weights="w", **options) == list("0123")
    (lake.path / "1.parquet").unlink()
    assert lake.check(weights="w", **options) == []


@pytest.mark.parametrize("limit", ["LARGE_FILE", "GIANT_FILE", "JOB_VALUES", "POOLED_VALUES"])
def test_files_may_have_entries_of_their_own(lake, monkeypatch, limit):
    monkeypatch.setattr(runners, limit, 1)
    files, options = lake.fill(4), {"group_by": "g", "pooled_only": True}
    assert lake.check(**options) == list("0123")
    assert len(lake.entries("*.files")) == (2 if limit == "GIANT_FILE" else 4)
    files[2].unlink()
    assert lake.check(**options) == []


@pytest.mark.parametrize("has_change_time", [True, False])
def test_a_rewrite_with_the_same_size_and_time_is_read(lake, monkeypatch, has_change_time):
    monkeypatch.setattr(versions, "TICK_NS", 20 * 10**6)
    if not has_change_time:
        monkeypatch.setattr(versions, "HAS_CHANGE_TIME", False)
        version = versions.Local.version
        monkeypatch.setattr(versions.Local, "version", lambda *a: version(*a)._replace(ctime_ns=1))
    lake.put("a", frame(B))
    old = lake.put("b", frame(B)).stat()
    assert lake.fit().mean.tolist() == [3, 3]
    os.utime(file := lake.put("b", frame(B + 10)), ns=(old.st_atime_ns, old.st_mtime_ns))
    assert (file.stat().st_size, file.stat().st_ino) == (old.st_size, old.st_ino)
    assert lake.fit().mean.tolist() == [8, 8]
    assert lake.read == ["b"]


@pytest.mark.parametrize(
    ("changed", "wait"), [(99.995, 0.015), (99, 1), (90.5, 0), (5000.5, 0.02), (5000, 2)]
)
def test_a_file_is_read_only_after_its_clock_has_ticked(tmp_path, monkeypatch, changed, wait):
    frame(B).write_parquet(path := tmp_path / "a.parquet")
    (file,), waits = find_files([str(path)]), []
    monkeypatch.setattr(time, "time_ns", lambda: 100 * 10**9)
    monkeypatch.setattr(time, "sleep", waits.append)
    versions.await_tick([replace(file, version=file.version._replace(ctime_ns=int(changed * 1e9)))])
    assert waits == [pytest.approx(wait)]


def test_large_offsets_keep_their_digits(lake):
    parts = [np.random.default_rng(i).normal(size=(9, 2)) + 1e12 for i in range(5)]
    files = [lake.put(i, frame(rows)) for i, rows in enumerate(parts)]
    lake.fit()
    files[2].unlink()
    assert_scatter(lake.fit().scatter, exact_moments(np.vstack(parts[:2] + parts[3:]))[1])


def test_a_path_given_twice_counts_twice(lake):
    a, b = lake.fill(2)
    lake.check(source=[a, b])
    lake.check(source=[a, b, a])
    assert lake.check(source=[b, a]) == []


def test_partitions_are_typed_by_all_the_files(lake):
    lake.put("k=1/a", frame(B))
    lake.put("k=NULL/b", frame(B))
    lake.check(group_by="k")
    lake.put("k=2/c", frame(B))
    assert lake.check(group_by="k") == ["c"]
    lake.put("k=two/d", frame(B))
    lake.check(group_by="k")
    assert lake.fit(group_by="k").groups["k"].to_list() == ["1", "2", "NULL", "two"]


def test_a_file_may_lie_in_other_partitions_under_another_path(lake):
    for name in ("k=1/k=2/a", "k=1/k=3/b", "k=4/c"):
        lake.put(name, frame(B))
    lake.check(group_by="k")
    lake.check(group_by="k", source=lake.path / "k=1")


def test_a_row_counter_is_judged_on_all_the_rows(lake):
    for i in range(3):
        lake.put(i, sample(i, [30], 2).select("x", "y", t=pl.int_range(30 * i, 30 * i + 30)))
    lake.check()
    assert lake.fit().columns == ("x", "y")
    (lake.path / "1.parquet").unlink()
    assert lake.check() == []
    assert lake.fit().columns == ("x", "y", "t")


def test_bias_is_judged_on_all_the_rows_every_time(lake):
    rows = sample(0, [400], 2).drop("g")
    lake.put("a", rows)
    lake.put("b", rows)
    lost = lake.put("c", rows.with_columns(pl.col("x") + 9, y=pl.lit(None, pl.Float64)))
    for expected in (["a", "b", "c"], []):
        with pytest.raises(mvn.BiasedByMissingError) as caught:
            lake.fit()
        assert (sorted(lake.read), caught.value.fit.n) == (expected, 800)
    lost.unlink()
    assert lake.check() == []


def test_empty_files_are_remembered_and_alone_give_no_fit(lake):
    for name in "abc":
        lake.put(name, frame(B).clear())
    with pytest.raises(mvn.TooFewRowsError, match="no rows"):
        lake.fit()
    lake.put("d", frame(B))
    assert lake.check() == ["d"]


@pytest.mark.parametrize("odd", [pl.col("x").cast(pl.Float32), pl.col("g") + 0.5], ids=str)
def test_one_files_dtype_leaves_with_it(lake, odd):
    lake.fill(4)
    file = lake.put(2, sample(0, [2, 2], 2).with_columns(odd))
    lake.check(group_by="g")
    file.unlink()
    assert lake.check(group_by="g") == []


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["1", "0", "2"]), pl.Decimal(9, 2)])
def test_keys_keep_their_dtypes_and_odd_names(lake, dtype):
    for i in range(3):
        key = pl.when(pl.row_index() > 0).then(pl.col("g").cast(pl.String)).cast(dtype)
        lake.put(i, sample(i, [4, 4, i], 2).with_columns(key).rename({"g": "^g$"}))
    assert lake.check(group_by="^g$") == list("012")
    (lake.path / "1.parquet").unlink()
    assert lake.check(group_by="^g$") == []


def test_a_lists_length_comes_from_all_the_files(lake):
    def put(name, rows):
        return lake.put(name, pl.DataFrame({"e": rows}, {"e": pl.List(pl.Float32)}))

    put("a", [None] * 500)
    put("b", (B * [1, 1e-30]).tolist())
    lake.check(missing="drop")
    put("c", [None])
    assert lake.check(missing="drop") == ["c"]
    put("b", [[1, 2, 3], [3, 1, 0]])
    lake.check(missing="drop")
    put("d", [[1, 2]])
    with pytest.raises(mvn.InputError, match="'e'"):
        lake.fit()


def test_selectors_do_not_see_the_number_of_the_file(lake):
    lake.fill(3)
    lake.check([pl.sum_horizontal(cs.numeric()).alias("s"), pl.col("x") * 2])
    lake.check("x", group_by=pl.concat_str(pl.all().is_null()).alias("k"))
    lake.check("x", group_by=pl.lit(1).alias("k"))


def test_csv_and_arrow_files_are_cached_too(lake):
    lake.path.mkdir()
    for name in "abc":
        frame(B).write_csv(lake.path / f"{name}.csv")
        frame(B).write_ipc(lake.path / f"{name}.arrow")
    for pattern in ("*.csv", "*.arrow"):
        assert lake.check(source=lake.path / pattern) == list("abc")
        assert lake.check(source=lake.path / pattern) == []


def test_a_file_with_other_columns_is_refused_as_ever(lake):
    lake.fill(2)
    lake.fit()
    lake.put(7, sample(0, [3], 3))
    with pytest.raises(mvn.InputError, match=r"7\.parquet has the columns 'z'"):
        lake.fit()


# With several threads, a plain fit may also sample whichever file the second one starts on.
@at_most(1)
def test_text_is_judged_by_its_first_values_in_all_the_files(lake, monkeypatch, batch_rows):
    def put(name, texts):
        return lake.put(name, frame(B, t=pl.Series(texts, dtype=pl.String)))

    batch_rows(4)
    first = put("a", ["red"] * 4)
    for name in "bcd":
        put(name, ["1.5", "2.5", "3", "4"])
    lake.check()
    with monkeypatch.context() as patch:
        patch.setattr(text_check, "undecided", None)
        put("e", ["7"] * 4)
        assert lake.check() == ["e"]
    first.unlink()
    with pytest.raises(mvn.InputTypeError, match="Numbers arrived as text in 't'"):
        lake.fit()
    for name in "bcde":
        put(name, [None] * 4)
    lake.check()
    put("f", ["1.5", "2.5", "3", "4"])
    with pytest.raises(mvn.InputTypeError, match="Numbers arrived as text in 't'"):
        lake.fit()
