"""A key whose dtype differs between files is unified where no value changes."""

import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import B, close, frame

NO_TEXT = pl.Series([None] * 4, dtype=pl.String)


def files(folder, *keys):
    paths = [folder / f"{i}.parquet" for i in range(len(keys))]
    for path, key in zip(paths, keys, strict=True):
        frame(B, g=key).write_parquet(path)
    return paths


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("other", "groups", "n"),
    [
        ([1.0, 1.0, 3.0, None], [None, 1, 2, 3], [1, 4, 2, 1]),
        ([1.0, 1.0, 1.5, 1.5], [1, 1.5, 2], [4, 2, 2]),
        (NO_TEXT, [None, 1, 2], [4, 2, 2]),
    ],
)
def test_integers_meet_floats_and_empty_text(engine, tmp_path, other, groups, n, step):
    paths = files(tmp_path, [1, 1, 2, 2], other)[::step]
    first, second = (mvn.fit(path, group_by="g") for path in paths)
    for fit in (mvn.fit(paths, group_by="g"), first.merge(second)):
        assert fit.groups["g"].to_list() == groups
        assert fit.n.tolist() == n


@pytest.mark.parametrize("step", [1, -1])
def test_integers_that_floats_would_merge_are_refused(engine, tmp_path, step):
    paths = files(tmp_path, [2**53, 2**53 + 1] * 2, [0.5] * 4)[::step]
    with pytest.raises(mvn.InputTypeError, match=r"'g'.*would change as Float64"):
        mvn.fit(paths, group_by="g")


def test_rows_find_their_group_by_value(engine):
    fit = frame(B, g=[2**53] * 4).mvn.fit(group_by="g")
    close(frame(B, g=[2.0**53] * 4).select(fit.mahalanobis_squared()).sum(), [[6]])
    floats = frame(B, g=[2.0**53] * 4).mvn.fit(group_by="g")
    with pytest.raises(mvn.InputTypeError, match="would change"):
        frame(B, g=[2**53 + 1] * 4).select(floats.mahalanobis_squared())
