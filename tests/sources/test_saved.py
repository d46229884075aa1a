"""`from_stats` on files that `save` wrote."""

import shutil

import pyarrow.dataset as ds
import pytest

import polars_mvn as mvn
from tests.support import ROOT, B, close, frame


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a")])
def test_a_folder_may_mix_both_versions(tmp_path, names):
    old, new = (tmp_path / f"{name}.parquet" for name in names)
    fit = mvn.load(shutil.copy(ROOT / "tests/saved/v1-grouped.parquet", old))
    fit.save(new)
    both = mvn.from_stats(tmp_path)
    assert both.n.tolist() == (2 * fit.n).tolist()
    close(both.scatter, 2 * fit.scatter, 1e-12)


@pytest.mark.parametrize("route", [str, ds.dataset])
def test_a_damaged_saved_fit_is_named(tmp_path, route):
    frame(B).mvn.fit().save(path := tmp_path / "a.parquet")
    contents = bytearray(path.read_bytes())
    contents[contents.rindex(b"Polars")] ^= 32
    path.write_bytes(contents)
    with pytest.raises(mvn.FormatError, match=r"a\.parquet\. It is damaged"):
        mvn.from_stats(route(tmp_path))
