"""Which columns are measured, in which dtypes, and what gaps and weights do."""

from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import SIZE, A, B, assert_same_fit, assert_scatter, close, frame, grouped, sample

pytestmark = pytest.mark.usefixtures("engine")


def test_a_large_offset_leaves_the_scatter_unchanged():
    assert np.array_equal(frame(B + 1e9).mvn.fit().scatter, A)


@pytest.mark.parametrize("rows", [7, 4, 3])
def test_a_constant_column_is_exactly_zero_and_named(batch_rows, rows):
    batch_rows(rows)
    fit = pl.DataFrame({"x": [0.1] * 7, "y": [1, 2, 4, 5, 9, 3, 7]}).mvn.fit()
    assert fit.scatter[0].tolist() == [0, 0]
    assert fit.status == "singular"
    with pytest.raises(mvn.SingularError, match="constant columns 'x'"):
        fit.mle()


def test_narrow_dtypes_are_computed_in_float64():
    short = frame(6000 * B).cast(pl.Int16).mvn.fit()
    assert short.mean.tolist() == [18000, 18000]
    close(short.scatter, 3.6e7 * A, 1e-15)
    single = pl.DataFrame({"x": 2**24 + np.array([0, 2, 4, 4], np.float32)}).mvn.fit()
    assert (single.mean.item(), single.scatter.item()) == (16777218.5, 11)


@pytest.mark.parametrize(
    "dtype",
    [
        pl.Float16,
        pl.Float32,
        pl.Int8,
        pl.UInt8,
        pl.Int32,
        pl.UInt32,
        pl.Int64,
        pl.UInt64,
        pl.Int128,
        pl.Decimal(9, 2),
        pl.Decimal(38, 0),
    ],
)
def test_every_numeric_dtype_with_a_null(dtype):
    data = frame(np.tile(B, (3, 1))).cast(dtype)
    fit = pl.concat([data.clear(1), data]).rechunk().mvn.fit()
    assert (fit.n, fit.n_dropped) == (12, 1)
    close(fit.scatter, 3 * A, 1e-15)


@pytest.mark.parametrize(
    ("origin", "dtype"),
    [
        (2**62, pl.Int64),
        (-(2**63), pl.Int64),
        (2**64 - 6, pl.UInt64),
        (2**90, pl.Int128),
        (Decimal(10**25), pl.Decimal(38, 0)),
    ],
)
def test_integers_beyond_2_53_keep_their_last_digits(batch_rows, origin, dtype):
    batch_rows(3)
    rows = [[origin + int(v) for v in row] for row in B] * 3 + [[None, origin]]
    data = pl.DataFrame(rows, dict.fromkeys("xy", dtype), orient="row")
    fit = data.mvn.fit()
    assert_scatter(fit.scatter, 3 * A)
    assert fit.status == "ok"
    close(data.select(fit.mahalanobis_squared()).head(12), 11 / 6)


def test_float32_rounding_does_not_pass_for_rank():
    data = (
        sample(0, [500], 2)
        .select(pl.col("x", "y") + 1000)
        .with_columns(z=pl.col("x") + pl.col("y"))
    )
    assert data.cast(pl.Float32).mvn.fit().status == "singular"
    assert data.drop("z").cast(pl.Float32).mvn.fit().status == "ok"


def test_booleans_count_only_when_named():
    data = frame(B, flag=[True, False, True, True])
    assert data.mvn.fit().columns == ("x", "y")
    assert data.mvn.fit("flag").mean.item() == 0.75


@pytest.mark.parametrize("gap", [None, float("nan")])
def test_a_gap_drops_the_whole_row_and_warns_at_the_caller(gap):
    data = pl.concat([frame(B), pl.DataFrame({"x": [gap], "y": [100.0]}).cast(pl.Float64)])
    with pytest.warns(mvn.DroppedRowsWarning, match="1 of 5 rows.*'x' in 1.*fit_em") as caught:
        fit = data.mvn.fit()
    assert caught[0].filename == __file__
    assert (fit.n, fit.n_dropped) == (4, 1)
    close(fit.cov(ddof=0), A / 4)
    with pytest.raises(mvn.InputError, match="null or NaN in 'x'"):
        data.mvn.fit(missing="raise")


def test_no_complete_row_is_an_error():
    n = np.nan
    with pytest.raises(mvn.TooFewRowsError, match="Every row is incomplete"):
        frame([[1, 1, n], [-1, -1, n], [n, 1, 1], [n, -1, -1], [1, n, -1], [-1, n, 1]]).mvn.fit()


def test_a_group_left_without_rows_stays():
    fit = grouped(a=np.tile(B, (3, 1)), b=[[np.nan, 1]]).mvn.fit(group_by="g")
    assert (fit.n.tolist(), fit.status.tolist()) == ([12, 0], ["ok", "too_few_rows"])
    assert np.isnan(fit.mean[1]).all()
    close(fit.pooled_cov(), 3 * A / 11)


@pytest.mark.parametrize("pooled_only", [False, True])
def test_an_infinity_spoils_only_its_group(pooled_only):
    fit = grouped(a=B, b=[*B, [np.inf, 1]]).mvn.fit(group_by="g", pooled_only=pooled_only)
    assert fit.status.tolist() == ["ok", "non_finite"]
    assert fit.mean[0].tolist() == [3, 3]
    for pooling in (fit.pooled_cov, fit.manova, lambda: fit.mle("pooled"), fit.predict):
        with pytest.raises(mvn.NonFiniteError, match="g='b', 'x'"):
            pooling()
    close(fit.select("y").pooled_cov(), (10 + 13.2) / 7)


def test_weights_repeat_rows():
    data = sample(0, [30, 40], 3).with_columns(w=pl.row_index() % 4)
    data = pl.concat([data, data.head(1).with_columns(g=pl.lit(9, pl.Int64), x=float("inf"))])
    repeated = data[np.repeat(np.arange(71), data["w"])].drop("w")
    assert_same_fit(data.mvn.fit(group_by="g", fweights="w"), repeated.mvn.fit(group_by="g"))


def test_a_null_weight_is_a_missing_value():
    fit = frame([*B, [9, 9]], w=[5, 5, 5, 5, None]).mvn.fit(fweights="w")
    assert (fit.n, fit.n_dropped) == (20, 1)


@pytest.mark.parametrize("weight", [-1.0, 0.5, float("inf")])
def test_weights_must_be_counts(weight):
    with pytest.raises(mvn.InputError, match="'w' must hold whole numbers"):
        frame(B, w=[1.0, 1, 1, weight]).mvn.fit(fweights="w")


@pytest.mark.parametrize(
    "dtype", [pl.Array(pl.Float32, 5), pl.List(pl.Float64), pl.Array(pl.Int16, 5)]
)
def test_an_embedding_counts_as_its_elements(batch_rows, tmp_path, dtype):
    batch_rows(8)
    x = np.random.default_rng(0).integers(0, 99, (300, 7))
    rows = [None] * 9 + x[9:, 1:6].tolist()
    rows[20][2] = None
    data = pl.DataFrame({"a": x[:, 0], "e": pl.Series(rows, dtype=dtype), "b": x[:, 6]})
    data.write_parquet(tmp_path / "a.parquet")
    for source in (data, tmp_path):
        fit = mvn.fit(source)
        assert fit.columns == ("a", "e[0]", "e[1]", "e[2]", "e[3]", "e[4]", "b")
        close(fit.cov(), np.cov(np.delete(x, [*range(9), 20], axis=0).T))
    assert fit.select("e").columns == fit.columns[1:6]


def test_lists_of_unequal_length_are_named():
    with pytest.raises(
        mvn.InputError, match="'e' must hold lists of one length, 2; found length 3"
    ):
        pl.DataFrame({"e": [[1.0, 2], [1.0, 2, 3]]}).mvn.fit()


@pytest.mark.parametrize(
    "values",
    [
        ["39.1", "NA", "40"],
        ["3,5", "4,25", "1"],
        [" 1", "2 ", ""],
        ["1,234.5", "$12", "7%"],
        ["NA", "-", "<0.5"],
        ["1e-3", "12 mm", "x"],
        [None] * 300 + ["1"],
    ],
)
def test_numbers_that_arrived_as_text_are_never_left_out(values):
    data = pl.DataFrame({"x": np.arange(len(values)), "depth": values})
    with pytest.raises(mvn.InputTypeError, match="Numbers arrived as text in 'depth'"):
        data.mvn.fit()
    assert data.mvn.fit("x").columns == ("x",)


def test_real_text_and_row_labels_are_left_out():
    data = frame(B, name=["a", "b", "3", "d"], day=["2020-01-01"] * 4, dotted=["02.01.2020"] * 4)
    assert data.with_row_index("").mvn.fit().columns == ("x", "y")


def test_a_csv_with_na_names_the_fix(penguins, tmp_path):
    penguins.write_csv(tmp_path / "p.csv", null_value="NA")
    with pytest.raises(mvn.InputTypeError, match=r"bill_length_mm.*body_mass_g.*null_values="):
        pl.scan_csv(tmp_path / "p.csv").mvn.fit(group_by="species")
    fit = pl.scan_csv(tmp_path / "p.csv", null_values="NA").mvn.fit(group_by="species")
    assert fit.columns == (*SIZE, "year")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"columns": "nope"}, KeyError, "no column 'nope'"),
        ({"group_by": "nope"}, KeyError, "group_by: there is no column"),
        ({"columns": "g"}, TypeError, "'g' is String"),
        ({"columns": ["x", "x"]}, ValueError, "more than once"),
        ({"columns": []}, ValueError, "no numeric columns"),
        ({"columns": [3]}, TypeError, "names, selectors and expressions"),
        ({"missing": "pairwise"}, ValueError, "'drop', 'raise'"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message) as caught:
        grouped(a=B).mvn.fit(**options)
    assert isinstance(caught.value, mvn.MvnError)


@pytest.mark.parametrize("entry", [mvn.fit, mvn.fit_em, mvn.normality])
@pytest.mark.parametrize("nulls", [0, 3])
@pytest.mark.parametrize("keys", [None, "g"])
def test_empty_and_all_null_frames_are_errors(entry, nulls, keys):
    for data in (grouped(a=B).clear(nulls), grouped(a=B).clear(nulls).lazy()):
        with pytest.raises(mvn.TooFewRowsError):
            entry(data, group_by=keys)
