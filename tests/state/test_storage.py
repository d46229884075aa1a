import os
import pickle

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_mvn as mvn
from polars_mvn.state import saved_file
from tests.support import ROOT, SIZE, A, B, assert_same_fit, close, grouped, sample


def modes(penguins):
    by = penguins.mvn.fit(SIZE, group_by=["species", "year"])
    return {
        "ungrouped": penguins.mvn.fit(SIZE),
        "grouped": by,
        "pooled_only": penguins.mvn.fit(SIZE, group_by=["species", "year"], pooled_only=True),
        "rolling": by.rolling("year", 2),
    }


@pytest.mark.parametrize("mode", ["ungrouped", "grouped", "pooled_only", "rolling"])
def test_saved_samples_still_open_and_loading_is_bit_exact(penguins, tmp_path, mode):
    fit = modes(penguins)[mode]
    old = mvn.load(ROOT / f"tests/saved/v1-{mode}.parquet")
    assert (old.columns, old.groups.rows()) == (fit.columns, fit.groups.rows())
    assert np.array_equal([old.n, old.n_dropped], [fit.n, fit.n_dropped])
    assert old._state.windowed == fit._state.windowed
    old.save(tmp_path / "migrated.parquet")
    assert mvn.load(tmp_path / "migrated.parquet").stats().equals(old.stats())
    close(old.mean, fit.mean, 1e-14)
    close(*(f.pooled_scatter if mode == "pooled_only" else f.scatter for f in (old, fit)), 1e-12)
    fit.save(tmp_path / "fit.parquet")
    stats = fit.stats()
    copies = [
        mvn.load(tmp_path / "fit.parquet"),
        pickle.loads(pickle.dumps(fit)),
        mvn.from_stats(stats.sort("n")),
    ]
    duckdb.sql("FROM stats ORDER BY n").write_parquet(str(tmp_path / "duck.parquet"))
    copies += [
        mvn.from_stats(duckdb.read_parquet(str(tmp_path / "duck.parquet"))),
        mvn.load(tmp_path / "duck.parquet"),
    ]
    assert all(copy.stats().equals(stats) for copy in copies)


@pytest.mark.filterwarnings("ignore::polars_mvn.DroppedRowsWarning")
@pytest.mark.parametrize(
    "key", ["g", "n", "N", "mean", "pooled_n", "rolling_keys", "status", "format_version"]
)
def test_awkward_groups_and_key_names_survive(tmp_path, key):
    data = grouped(a=B, empty=[[np.nan, 1]], infinite=[[np.inf, 1], [1, 2]], one=[[1.0, 1]]).rename(
        {"g": key}
    )
    (fit := data.mvn.fit(group_by=key)).save(tmp_path / "fit.parquet")
    for back in (
        mvn.load(tmp_path / "fit.parquet"),
        mvn.from_stats(duckdb.read_parquet(str(tmp_path / "fit.parquet"))),
    ):
        assert back.stats().equals(fit.stats())
        assert back.status.tolist() == ["ok", "too_few_rows", "non_finite", "too_few_rows"]
    result = fit.hotelling_one_sample(0)
    assert result[key].to_list() == fit.groups[key].to_list()
    assert ("status_mvn" in result) == (key == "status")


def later_modes(penguins):
    """The kinds of fit that only version 2 holds."""
    options = {"columns": SIZE, "group_by": "species"}
    holed = penguins.with_columns(pl.when(pl.row_index() % 31 > 0).then(SIZE[0]))
    by_year = holed.mvn.fit(SIZE, group_by=["species", "year"])
    return {
        "dropped": holed.mvn.fit(group_by="species"),
        "pooled_only": holed.mvn.fit(**options, pooled_only=True),
        "weighted": penguins.mvn.fit(**options, weights=pl.col("year") / 2 - 1003),
        "rolling": by_year.rolling("year", 2, closed="left"),
        "ewm": by_year.ewm("year", 1),
        "em": holed.mvn.fit_em(**options),
        "pairwise": holed.mvn.fit_pairwise(**options),
        "robust": penguins.mvn.fit_robust(**options),
    }


def test_version_2_samples_still_open(penguins):
    for mode, fit in later_modes(penguins).items():
        old = mvn.load(ROOT / f"tests/saved/v2-{mode}.parquet")
        assert (type(old), repr(old)) == (type(fit), repr(fit))
        assert_frame_equal(old.stats(), fit.stats(), rel_tol=1e-7, abs_tol=1e-7)


def test_stacked_stats_merge(species):
    assert_same_fit(mvn.from_stats(pl.concat([species.stats()] * 2)), species.merge(species))


@pytest.mark.parametrize("failing", ["write", "sync"])
def test_a_failed_save_leaves_the_old_file_whole(
    species, by_species, tmp_path, monkeypatch, failing
):
    species.save(path := tmp_path / "fit.parquet")
    before = path.read_bytes()

    def full(*args, **_):
        if failing == "write":
            args[1].write(b"PAR1")
        assert path.read_bytes() == before
        raise OSError("No space left on device")

    monkeypatch.setattr(
        *((pl.DataFrame, "write_parquet") if failing == "write" else (os, "fsync")), full
    )
    with pytest.raises(OSError, match="No space"):
        by_species.save(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.with_columns(format_version=3), "version 3.*Upgrade"),
        (lambda s: s.drop("format_version"), "not a saved fit"),
        (lambda s: s.drop("scatter"), "'scatter' missing"),
        (lambda s: s.with_columns(n=-1), "'n' must hold whole numbers"),
        (lambda s: s.with_columns(n=1), "too high a rank for its n, which is 1"),
        (lambda s: s.with_columns(mean=[1.0, 2, 3]), "'mean' must hold 2 numbers"),
        (lambda s: s.with_columns(scatter=[[1.0, 5], [5.0, 1]]), "not positive semidefinite"),
        (lambda s: s.with_columns(scatter=[[1.0, 0.5], [0.0, 1]]), "not symmetric"),
        (
            lambda s: s.with_columns(columns=pl.Series([["x", "y"], ["y", "x"]])),
            "disagree on 'columns'",
        ),
    ],
)
def test_inconsistent_files_are_refused(tmp_path, change, message):
    change(grouped(a=B, b=B).mvn.stats(group_by="g")).write_parquet(tmp_path / "fit.parquet")
    with pytest.raises(mvn.FormatError, match=message):
        mvn.load(tmp_path / "fit.parquet")


def test_no_flipped_bit_loads_as_other_numbers(species, tmp_path):
    species.save(path := tmp_path / "fit.parquet")
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    mark = whole.index(saved_file.MARK)
    for at in [*rng.integers(0, len(whole), 300), *range(len(whole) - 8, len(whole)), mark]:
        damaged = bytearray(whole)
        damaged[at] ^= 1 << rng.integers(7)
        path.write_bytes(damaged)
        try:
            # Only a flip in the digest's own label leaves a file that loads.
            assert mvn.load(path).stats().equals(species.stats())
        except mvn.FormatError:
            refused += 1
    assert refused > 300


def test_a_scatter_of_too_high_a_rank_is_refused():
    with pytest.raises(mvn.FormatError, match="too high a rank for its n, which is 2"):
        mvn.from_stats(grouped(a=B).mvn.stats(group_by="g").with_columns(n=2))
    with pytest.raises(mvn.InputError, match="higher rank than n − 1"):
        mvn.from_moments(n=2, mean=[3, 3], cov=A)
    short = sample(0, [2, 3, 5, 9], 6).with_columns(pl.col("x") + 1e12).mvn.fit(group_by="g")
    assert_same_fit(mvn.from_stats(short.stats()), short)


def test_a_version_1_key_may_have_the_name_of_a_later_field():
    old = pl.read_parquet(ROOT / "tests/saved/v1-grouped.parquet").rename({"year": "weight_sum"})
    fit = mvn.from_stats(old)
    assert fit.groups.columns == ["species", "weight_sum"]
    assert mvn.from_stats(fit.stats()).groups.equals(fit.groups)


def test_a_name_that_starts_with_a_tilde_is_a_name(species, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    species.save("~old.parquet")
    assert (tmp_path / "~old.parquet").exists()
    assert_same_fit(mvn.load("~old.parquet"), species)


def test_other_files_are_refused(tmp_path):
    with pytest.raises(mvn.FormatError, match=r"iris\.csv"):
        mvn.load(ROOT / "data/iris.csv")
    with pytest.raises(FileNotFoundError):
        mvn.load(tmp_path / "none.parquet")


def test_pooled_only_stats_cannot_be_filtered(penguins):
    with pytest.raises(mvn.FormatError, match="cannot be filtered"):
        mvn.from_stats(modes(penguins)["pooled_only"].stats().head(2))


def test_from_moments():
    expected = grouped(a=B, b=2 * B).mvn.fit(group_by="g")
    paper = mvn.from_moments(
        n=[4, 4],
        mean=[[6, 6], [3, 3]],
        cov=[A, A / 4],
        ddof=0,
        columns=["x", "y"],
        groups={"g": ["b", "a"]},
    )
    assert_same_fit(paper, expected)
    close(mvn.from_moments(n=4, mean=[3, 3], cov=A / 3).scatter, A)


@pytest.mark.parametrize(
    ("cov", "message"),
    [
        ([[1, 2], [2, 1]], "semidefinite"),
        ([[1, 0.5], [0.4, 1]], "symmetric"),
        ([[-1, 0], [0, 1]], "negative"),
        ([[1]], "shapes"),
        ([[np.nan, 0], [0, 1]], "finite"),
    ],
)
def test_from_moments_rejects_what_is_no_covariance(cov, message):
    with pytest.raises(mvn.InputError, match=message):
        mvn.from_moments(n=9, mean=[0, 0], cov=cov)
