"""Missing keys and look-alikes are groups, but no levels to compare or pool."""

import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from tests.support import frame, sample

ANALYSES = [
    lambda fit: fit.manova(),
    lambda fit: fit.box_m(),
    lambda fit: fit.hotelling_pairwise(),
    lambda fit: fit.pooled_cov(),
    lambda fit: fit.predict(),
    lambda fit: fit.discriminants(),
    lambda fit: fit.differences(fit.groups["g"][1]),
    lambda fit: fit.divergence(fit.groups["g"][1]),
]


def fitted(values, dtype=None):
    data = sample(0, [8] * len(values), 2)
    return data.with_columns(g=pl.Series(values, dtype=dtype)[data["g"]]).mvn.fit(group_by="g")


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        ([1.0, 2.0, np.nan], None, "'g' is NaN"),
        (["a", "b", ""], None, "'g' is blank"),
        (["a", "b", " \t"], pl.Categorical, "'g' is blank"),
        (["control", "control ", "Control", "test"], None, "'Control', 'control', 'control '"),
        (["a", " a", "b"], pl.Categorical, "' a', 'a'"),
    ],
)
def test_doubtful_keys_are_groups_but_not_levels(values, dtype, message):
    fit = fitted(values, dtype)
    assert fit.n.tolist() == [8] * len(values)
    for analysis in ANALYSES:
        with pytest.raises(mvn.InputError, match=message):
            analysis(fit)


def test_short_codes_and_enums_are_not_questioned():
    odd = ["", "control", "Control"]
    for fit in (fitted(["AA", "Aa", "aa"]), fitted(odd, pl.Enum(odd))):
        assert fit.manova()["status"][0] == "ok"


def test_only_the_groups_that_are_used_count():
    assert fitted(["a", "b", ""]).hotelling_two_sample("a", "b")["status"][0] == "ok"
    data = sample(0, [9, 9], 2).with_columns(site=pl.lit(""))
    assert data.mvn.fit(group_by=["site", "g"]).manova(within="site")["status"][0] == "ok"


def test_a_comparison_with_one_spelling_of_a_label_is_refused():
    with pytest.raises(mvn.InputError, match="'Control', 'control'"):
        fitted(["control", "Control", "test"]).hotelling_two_sample("control", "test")
    fit = fitted(["control", "other", "Other", "test"])
    assert fit.hotelling_two_sample("control", "test")["status"][0] == "ok"


def test_over_a_thousand_texts_are_identifiers():
    ids = ["abc", "ABC", *(f"id {i}" for i in range(999))]
    fit = frame(np.arange(2002.0)[:, None], g=ids * 2).mvn.fit(group_by="g")
    assert fit.pooled_cov()[0, 0] == pytest.approx(1001**2 / 2)
