"""Result frames long enough to keep their constant text as literals."""

import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from polars_mvn.state import frames
from tests.support import sample


@pytest.mark.parametrize("sizes", [[20, 30, 25], [20, 30, 1]])
@pytest.mark.parametrize("key", ["g", "*", "^a$", "", "status", "Method"])
def test_a_long_frame_is_the_same_as_a_short_one(monkeypatch, tmp_path, key, sizes):
    data = sample(0, sizes, 2)
    fit = mvn.fit(pl.DataFrame({"x": data["x"], "y": data["y"], key: data["g"]}), group_by=key)

    def results():
        return [fit.differences(0), fit.hotelling_one_sample(0), fit.mle(), fit.stats()]

    short = results()
    monkeypatch.setattr(frames, "LONG", 0)
    for found, expected in zip(results(), short, strict=True):
        assert found.schema == expected.schema
        assert found.rows() == expected.rows()
    fit.save(tmp_path / "fit.parquet")
    assert np.array_equal(mvn.load(tmp_path / "fit.parquet").scatter, fit.scatter)
