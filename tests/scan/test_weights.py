from fractions import Fraction

import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import assert_same_fit, assert_scatter, close, frame, sample

RNG = np.random.default_rng(0)
ROWS = 150
SHAPES = {
    "uniform": RNG.uniform(size=ROWS),
    "rising": 1.3 ** np.arange(ROWS),
    "falling": 0.7 ** np.arange(ROWS),
    "underflowing": 0.5 ** np.linspace(1074, 0, ROWS) + (np.arange(ROWS) > ROWS - 9),
    "two levels": np.where(RNG.uniform(size=ROWS) < 0.2, 1e90, 1e-150),
}
DATA = sample(1, [30, 50, 80], 3).with_columns(w=RNG.exponential(size=160))


def exact(rows, weights):
    """The mean, scatter, covariance and effective size in rational arithmetic."""
    x = np.array([[Fraction(v) for v in row] for row in rows.tolist()])
    w = np.array([Fraction(v) for v in weights.tolist()])
    mean, total = w @ x / w.sum(), w.sum()
    scatter = (x * w[:, None]).T @ x - np.outer(mean, mean) * total
    return mean, scatter, scatter / (total - w @ w / total), float(total**2 / (w @ w))


@pytest.mark.parametrize("shape", SHAPES)
def test_weighted_moments_equal_exact_arithmetic_at_an_offset(engine, batch_rows, shape):
    batch_rows(64)
    w, x = SHAPES[shape], 1e12 + np.random.default_rng(2).uniform(-1, 1, (ROWS, 2))
    fit = mvn.fit(frame(x, w=w), weights="w")
    mean, scatter, cov, size = exact(x, w)
    assert fit.n == ROWS
    close(fit.n_effective, size, 1e-13)
    close(fit.mean, mean.astype(float), 2e-16)
    assert_scatter(fit.scatter, scatter)
    assert_scatter(fit.cov(), cov)


def test_a_far_row_of_little_weight_costs_no_digits(engine):
    x, w = np.random.default_rng(3).normal(size=(60, 2)), np.ones(60)
    x[[0, 30]], w[[0, 30]] = 1e9, 1e-20
    assert_scatter(mvn.fit(frame(x, w=w), weights="w").cov(), exact(x, w)[2])


def test_a_long_run_of_equal_weights_gives_the_plain_fit(engine):
    data = frame(np.random.default_rng(4).normal(size=(400_000, 2)))
    fit = mvn.fit(data.with_columns(w=0.1), weights="w")
    assert_scatter(fit.cov(), mvn.fit(data).cov())
    close(fit.n_effective, 400_000, 1e-12)


def test_groups_equal_numpy(engine):
    fit = mvn.fit(DATA, group_by="g", weights="w")
    assert fit.columns == ("x", "y", "z")
    for (g,), part in DATA.group_by("g"):
        x, w = part.select(fit.columns).to_numpy(), part["w"].to_numpy()
        for ddof in (0, 1, 2):
            assert_scatter(fit.cov(ddof)[g], np.cov(x.T, aweights=w, ddof=ddof))
        d = x - np.average(x, axis=0, weights=w)
        close(fit.skewness[g], w @ d**3 / w.sum() / (w @ d**2 / w.sum()) ** 1.5)


def test_zero_weights_are_no_rows_and_missing_ones_are_dropped_rows(engine):
    extra = pl.DataFrame({"x": 9.0, "y": 9.0, "z": 9.0, "g": 0, "w": [0.0, None, np.nan]})
    data = pl.concat([extra, DATA], how="vertical_relaxed").with_columns(pl.col("w") * 1e-9)
    fit = mvn.fit(data, group_by="g", weights="w")
    assert fit.n.tolist() == [30, 50, 80]
    assert fit.n_dropped.tolist() == [2, 0, 0]
    assert_scatter(fit.cov(), mvn.fit(DATA, group_by="g", weights="w").cov())
    with pytest.raises(mvn.InputError, match="null or NaN in 'w'"):
        mvn.fit(data, weights="w", missing="raise")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (-0.5, "'w' must be finite and not negative; found -0.5"),
        (np.inf, "'w' must be finite and not negative; found inf"),
        (1e150, r"'w' reach 1e\+150"),
    ],
)
@pytest.mark.parametrize("beside", [1.0, None, np.nan])
def test_bad_weights_name_their_column(bad, message, beside):
    data = frame(np.eye(3), w=pl.Series([beside, bad, 2.0]))
    with pytest.raises(mvn.InputError, match=message):
        mvn.fit(data, weights="w")


def test_a_group_whose_weights_all_vanish_is_refused(engine):
    faint = pl.col("w") * pl.when(g=1).then(1e-170).otherwise(1)
    with pytest.raises(mvn.InputError, match="'w' add up to less than 1e-100 in group g=1"):
        mvn.fit(DATA, group_by="g", weights=faint)


def test_weights_are_one_numeric_column_and_exclude_fweights():
    with pytest.raises(mvn.InputError, match="not both"):
        mvn.fit(DATA, weights="w", fweights="g")
    with pytest.raises(mvn.InputError, match="weights must be one column"):
        mvn.fit(DATA, weights=pl.col("w", "g"))
    with pytest.raises(mvn.InputTypeError, match="'w' is String"):
        mvn.fit(DATA.cast({"w": pl.String}), weights="w")


def test_every_route_takes_weights(tmp_path):
    expected = mvn.fit(DATA, group_by="g", weights="w")
    DATA.write_parquet(tmp_path / "rows.parquet")
    assert repr(expected).splitlines()[2].split()[:3] == ["g", "n", "n_effective"]
    expected.save(tmp_path / "fit.parquet")
    options = {"group_by": "g", "weights": "w"}
    for found in (
        DATA.mvn.fit(**options),
        mvn.fit(tmp_path / "rows.parquet", **options),
        *(mvn.fit(tmp_path / "rows.parquet", cache=tmp_path / "c", **options) for _ in range(2)),
        mvn.from_stats(DATA.mvn.stats(**options)),
        mvn.from_stats(DATA.lazy().mvn.stats(**options)),
        mvn.load(tmp_path / "fit.parquet"),
    ):
        assert_same_fit(found, expected)
        close(found.n_effective, expected.n_effective, 1e-13)
