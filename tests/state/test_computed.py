"""A computed column that kept its source's name fits, but never scores raw rows."""

from datetime import date, timedelta

import polars as pl
import polars.selectors as cs
import pytest

import polars_mvn as mvn
from tests.support import close, sample

x, day = pl.col("x"), pl.col("day")
DATA = sample(0, [60, 60], 2).with_columns(
    x + 9,
    age=pl.int_range(120) % 30,
    day=pl.Series([date(2020, 1, 1) + timedelta(i) for i in range(120)]),
)
LOGGED = mvn.fit(DATA, [x.log(), "y"], group_by="g")
ALIAS = r"computed (column|key) .*\.alias\("


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.mahalanobis_squared(),
        lambda fit: fit.log_density(0),
        lambda fit: fit.contributions(),
        lambda fit: fit.outlier_p_value(rows="new"),
        lambda fit: fit.predict(),
        lambda fit: fit.predict_proba(),
        lambda fit: fit.plot.control_chart(DATA, rows="fitted"),
        lambda fit: fit.plot.qq(DATA),
        mvn.sql.mahalanobis_squared,
    ],
)
def test_whatever_reads_rows_is_refused(ask):
    with pytest.raises(mvn.InputError, match=ALIAS):
        ask(LOGGED)


def test_the_refusal_follows_the_column(tmp_path):
    LOGGED.save(tmp_path / "fit.parquet")
    plain = mvn.fit(DATA, ["x", "y"], group_by="g")
    for fit in (
        mvn.load(tmp_path / "fit.parquet"),
        mvn.from_stats(DATA.lazy().mvn.stats(x.log())),
        LOGGED.select("x").rollup(),
        LOGGED.group(0),
        LOGGED.transform({"gap": {"x": 1, "y": -1}}).transform({"twice": {"gap": 2}}),
        plain.merge(LOGGED),
        plain.transform({"x": {"x": 2}}),
    ):
        with pytest.raises(mvn.InputError, match=ALIAS):
            fit.mahalanobis_squared()
    expected = DATA.select(plain.select("y").mahalanobis_squared()).to_numpy()
    for fit in (LOGGED.select("y"), LOGGED.transform({"y": {"y": 1}})):
        close(DATA.select(fit.mahalanobis_squared()), expected)


@pytest.mark.parametrize(
    "expr",
    [
        cs.float() * 2,
        pl.col("y").alias("x"),
        x.log().cast(pl.Float32),
        x.cast(pl.Float32).abs(),
        pl.col("e") * 2,
    ],
    ids=str,
)
def test_any_change_of_values_counts(expr):
    with pytest.raises(mvn.InputError, match=ALIAS):
        mvn.fit(DATA.with_columns(e=pl.concat_arr("x", "y")), expr).mahalanobis_squared()


@pytest.mark.parametrize(
    "expr",
    [
        x.cast(pl.Float32),
        x.cast(float, strict=False).alias("x"),
        x.cast(pl.Decimal(20, 9)).cast(pl.Float64),
        cs.float().cast(pl.Float32),
        pl.col("e").list.to_array(2),
        x.log().alias("log_x"),
        x.log().name.prefix("log_"),
    ],
    ids=str,
)
def test_a_cast_or_a_new_name_scores(expr):
    data = DATA.with_columns(e=pl.concat_list("x", "y"))
    fit = mvn.fit(data, expr)
    total = data.with_columns(expr).select(fit.mahalanobis_squared().sum()).item()
    close(total, 119 * len(fit.columns))


@pytest.mark.parametrize("rolled_up", [False, True])
@pytest.mark.parametrize("key", [day.dt.month(), day.dt.truncate("1mo"), day.dt.month().alias("m")])
def test_a_key_can_be_computed_again_and_raw_values_are_refused(key, rolled_up):
    fit = mvn.fit(DATA, ["x", "y"], group_by="day" if rolled_up else key)
    distance = (fit.rollup(key) if rolled_up else fit).mahalanobis_squared()
    close(DATA.with_columns(key).select(distance.sum()).item(), 2 * (120 - 4))
    with pytest.raises((mvn.InputError, pl.exceptions.ColumnNotFoundError)):
        DATA.select(distance)


def test_a_key_whose_raw_values_pass_for_other_groups_is_refused():
    decade = pl.col("age") // 10
    by_age = mvn.fit(DATA, ["x", "y"], group_by="age")
    for fit in (mvn.fit(DATA, ["x", "y"], group_by=decade), by_age.rollup(decade)):
        with pytest.raises(mvn.InputError, match=ALIAS):
            mvn.from_stats(fit.stats()).mahalanobis_squared()
        unkeyed = [fit.predict(), fit.mahalanobis_squared(1), fit.rollup().log_density()]
        assert DATA.select(unkeyed).null_count().row(0) == (0, 0, 0)


def test_an_unseen_key_that_cannot_be_raw_scores_null():
    fit = mvn.fit(DATA.head(60), ["x", "y"], group_by=day.dt.month())
    scores = DATA.with_columns(day.dt.month()).select(fit.mahalanobis_squared())
    assert scores.null_count().item() == 60


def test_imputing_is_refused():
    with pytest.raises(mvn.InputError, match=ALIAS):
        mvn.fit_em(DATA, [x.log(), "y"]).impute()
