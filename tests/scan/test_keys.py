from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import polars_mvn as mvn
from tests.support import assert_same_fit, close, sample

KEYS = [
    pl.Series(["b", "", None, "a"]),
    pl.Series(["twelve bytes", "thirteen byte", "thirteen bytf", None]),
    pl.Series([b"\0", b"", b"\0\0", None]),
    pl.Series(["z", "b", None, "a"], dtype=pl.Categorical),
    pl.Series(["z", "b", None, "a"], dtype=pl.Enum(["z", "unused", "b", "a"])),
    pl.Series([-1, 0, None, 2**63 - 1]),
    pl.Series([-128, 127, 0, 1], dtype=pl.Int8),
    pl.Series([2**64 - 1, 0, 2**63, 5], dtype=pl.UInt64),
    pl.Series([2**100, 2**100 + 1, None, 0], dtype=pl.Int128),
    pl.Series([True, False, None, True]),
    pl.Series([0.0, -0.0, float("nan"), None]),
    pl.Series([1.5, float("nan"), -float("nan"), float("inf")], dtype=pl.Float32),
    pl.Series([date(2020, 1, 2), date(1960, 1, 1), None, date(2020, 1, 1)]),
    pl.Series([datetime(2020, 1, 1, h) for h in range(4)]).dt.replace_time_zone("Asia/Tokyo"),
    pl.Series([timedelta(k) for k in range(4)]),
    pl.Series([time(k) for k in range(4)]),
    pl.Series([Decimal("1.50"), Decimal("-2.25"), None, Decimal("0.00")]),
    pl.Series([{"a": 1, "b": "x"}, {"a": 1, "b": None}, {"a": None, "b": "x"}, None]),
    pl.Series([[1, 2], [1], [], None]),
    pl.Series([None] * 4),
]


@pytest.mark.parametrize("values", KEYS, ids=lambda values: str(values.dtype))
@pytest.mark.parametrize("keys", [["key"], ["half", "key", "third"]], ids=len)
@pytest.mark.parametrize("through", ["frame", "file"])
def test_groups_are_those_of_polars(engine, batch_rows, tmp_path, values, keys, through):
    batch_rows(37)
    data = sample(0, [60, 70, 80, 90], 2)
    data = data.with_columns(
        key=values.gather(data["g"]),
        half=pl.row_index() % 2 == 0,
        third=(pl.row_index() % 3).cast(pl.String),
    )
    data.write_parquet(tmp_path / "a.parquet", row_group_size=50)
    fit = mvn.fit(data if through == "frame" else tmp_path / "a.parquet", ["x", "y"], group_by=keys)
    expected = data.group_by(keys).agg(pl.len(), pl.cov("x", "y")).sort(keys)
    assert_frame_equal(fit.groups, expected.select(keys))
    assert fit.n.tolist() == expected["len"].to_list()
    close(fit.cov()[:, 0, 1], expected["x"])
    own = (
        data.with_columns(fit.mahalanobis_squared())
        .group_by(keys)
        .agg(pl.sum("mahalanobis_squared"))
        .sort(keys)
    )
    close(own["mahalanobis_squared"], 2 * (fit.n - 1))


@pytest.mark.parametrize("through", ["eager", "lazy", "file", "arrow"])
@pytest.mark.parametrize(
    "key",
    [
        pl.col("x") > 0,
        pl.col("x") > pl.col("x").median(),
        pl.sum_horizontal(cs.float()).alias("x") > 0,
    ],
)
def test_expressions_may_reuse_a_column_and_look_across_rows(batch_rows, tmp_path, through, key):
    data = sample(0, [100, 100], 2)
    expected = data.select(a="x", b=pl.col("y") ** 2, k=key).mvn.fit(group_by="k")
    batch_rows(16)
    data.write_parquet(tmp_path / "a.parquet", row_group_size=30)
    source = {
        "eager": data,
        "lazy": data.lazy(),
        "file": tmp_path,
        "arrow": data.to_arrow().to_reader(),
    }[through]
    fit = mvn.fit(source, ["x", pl.col("y") ** 2], group_by=key)
    assert (fit.columns, fit.groups.columns) == (("x", "y"), ["x"])
    close(fit.scatter, expected.scatter)


def test_selectors_pass_over_keys_and_weights():
    data = sample(0, [9, 9], 2).with_columns(w=2)
    assert data.mvn.fit(cs.numeric(), group_by="g", fweights="w").columns == ("x", "y")
    assert data.mvn.fit("^[xy]$", group_by=pl.lit(1)).n.tolist() == [18]
    assert data.mvn.fit(["x", "g"], group_by="g").columns == ("x", "g")


@pytest.mark.parametrize(
    "name", ["*", "^a$", "a.b", 'say "hi"; --', "select", "名前", "", "index", "0"]
)
def test_names_stay_names(engine, tmp_path, name):
    plain = sample(0, [20, 30], 2).with_columns(pl.col("g").cast(pl.String), a=1.0)
    plain = plain.with_columns(
        (pl.col("x") * 99).cast(pl.UInt64, strict=False).fill_null(0).shift()
    )
    expected = mvn.fit(plain, ["x", "y"], group_by="g")
    for old in ("x", "g"):
        data = pl.DataFrame(
            {name if k == old else k: column for k, column in plain.to_dict().items()}
        )
        data.write_parquet(tmp_path / "a.parquet")
        columns, key = ([name, "y"], "g") if old == "x" else (["x", "y"], name)
        for source in (data, data.lazy(), tmp_path):
            fit = mvn.fit(source, columns, group_by=key)
            close(fit.scatter, expected.scatter)
        assert_same_fit(mvn.from_stats(fit.stats()), fit)
        assert_same_fit(fit.rollup(key).select(columns).filter(pl.col("n") > 0), fit)
        close(
            data.select(fit.mahalanobis_squared())[1:],
            plain.select(expected.mahalanobis_squared())[1:].to_numpy(),
        )
        close(
            fit.hotelling_two_sample("0", "1")["t2"], expected.hotelling_two_sample("0", "1")["t2"]
        )
        close(fit.manova()["f"], expected.manova()["f"])
        assert np.shape(fit.to_frame("cov")) == (4, 4)
        close(fit.differences("0")["estimate"], expected.differences("0")["estimate"])
        close(fit.discriminants()["f"], expected.discriminants()["f"])
        assert data.select(fit.predict()).equals(plain.select(expected.predict()))
        close(
            mvn.normality(data, columns, group_by=key)["chi2"],
            mvn.normality(plain, ["x", "y"], group_by="g")["chi2"],
        )
        imputed = data.select(mvn.fit_em(data, columns, group_by=key).impute()).to_series()
        assert imputed.struct.fields == columns
        assert None not in imputed[0].values()


@pytest.mark.parametrize("low", [0, -(2**63), 2**63 - 3000])
@pytest.mark.parametrize("order", ["rising", "falling", "random", "with strays and nulls"])
def test_close_integer_keys_are_told_apart_in_any_order(engine, batch_rows, low, order):
    batch_rows(211)
    rng = np.random.default_rng(0)
    keys = np.repeat(low + np.arange(3000), 3)
    keys = {"rising": keys, "falling": keys[::-1]}.get(order, rng.permutation(keys))
    data = pl.DataFrame({"g": keys.copy(), "x": rng.normal(size=len(keys))})
    if order == "with strays and nulls":
        data = data.with_columns(
            g=data["g"].scatter([900, 4000, 7000], [None, 2**63 - 1, -(2**63)])
        )
    fit = mvn.fit(data, group_by="g")
    expected = data.group_by("g").agg(pl.len(), pl.mean("x")).sort("g")
    assert fit.groups["g"].equals(expected["g"])
    assert np.array_equal(fit.n, expected["len"])
    assert np.abs(fit.mean[:, 0] - expected["x"].to_numpy()).max() < 1e-14
    rows = data.filter(pl.len().over("g") > 1)
    exact = (pl.col("x") - pl.mean("x")) ** 2 / pl.var("x")
    scores = rows.select(fit.mahalanobis_squared() - exact.over("g")).to_series()
    assert scores.null_count() == 0
    assert scores.abs().max() < 1e-9


@pytest.mark.parametrize("nulls", [False, True])
def test_long_texts_that_share_their_bytes_are_grouped_by_value(engine, nulls):
    rng, rows = np.random.default_rng(1), 20_000
    # Each text is stored twice, so equal values do not all have equal views.
    names = pl.Series([f"a key that is not short {i % 30}" for i in range(60)] + ["short"])
    data = pl.DataFrame({"g": names[rng.integers(0, 61, rows)], "x": rng.normal(size=rows)})
    if nulls:
        data = data.with_columns(g=pl.when(pl.col("x") < 1).then("g"))
    fit = mvn.fit(data, group_by="g")
    expected = data.group_by("g").agg(pl.len(), pl.mean("x")).sort("g")
    assert fit.groups["g"].equals(expected["g"])
    assert np.array_equal(fit.n, expected["len"])
    assert np.abs(fit.mean[:, 0] - expected["x"].to_numpy()).max() < 1e-14


def test_a_code_outside_its_dictionary_is_refused(engine):
    key = pa.DictionaryArray.from_arrays(pa.array([0, 7, 1], pa.int8()), ["a", "b"], safe=False)
    with pytest.raises(mvn.ReadError, match=r"column 'g'.*out of bounds"):
        mvn.fit(pa.table({"g": key, "x": [1.0, 2, 3]}), group_by="g")
