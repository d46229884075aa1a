import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn

pytestmark = pytest.mark.filterwarnings("ignore::polars_mvn.DroppedRowsWarning")
BIASED = "biased_by_missing"


def visits(lossy, missing="auto"):
    """In the `lossy` (experiment, arm) pairs, `dwell` is null for some low values of `spend`."""
    rng, size = np.random.default_rng(0), 4000
    e, g = np.repeat([0, 1], 2 * size), np.tile(np.repeat([0, 1], size), 2)
    before = np.tile(rng.normal(size=size), 4)
    spend = before + 0.2 * rng.normal(size=4 * size)
    lost = np.isin(2 * e + g, [2 * a + b for a, b in lossy]) & (before < -1.5)
    columns = {"spend": spend, "before": before, "other": rng.normal(size=4 * size)}
    dwell = pl.Series(np.where(lost, np.nan, rng.normal(size=4 * size)), nan_to_null=True)
    data = pl.DataFrame(columns | {"dwell": dwell, "e": e, "g": g})
    return data.mvn.fit(group_by=["e", "g"], missing=missing)


COMPARISONS = [
    lambda fit: fit.hotelling_two_sample(0, 1, within="e"),
    lambda fit: fit.hotelling_pairwise(covariance="separate", within="e"),
    lambda fit: fit.hotelling_pairwise(covariance="pooled_all", within="e"),
    lambda fit: fit.hotelling_pairwise(covariates="other", within="e"),
    lambda fit: fit.manova(within="e"),
    lambda fit: fit.manova(covariance="separate", covariates="other", within="e").filter(term="g"),
    lambda fit: fit.manova(contrast={"c": {"spend": 1, "other": -1}}, within="e").filter(term="g"),
    lambda fit: fit.repeated_measures(within="e").filter(term="g"),
]


@pytest.mark.parametrize("ask", COMPARISONS)
def test_arms_that_lose_different_rows_are_not_compared(ask):
    found = ask(visits([(1, 0)]))
    assert found["e", "status"].unique().sort("e").rows() == [(0, "ok"), (1, BIASED)]
    assert found.filter(e=1)["p_value"].is_null().all()
    assert set(ask(visits([(1, 0), (1, 1)]))["status"]) == {"ok"}
    assert set(ask(visits([(1, 0)], "drop"))["status"]) == {"ok"}


def test_a_covariate_or_contrast_that_removes_the_shift_leaves_an_answer():
    fit, change = visits([(1, 0)]), {"change": {"spend": 1, "before": -1}}
    for found in (
        fit.hotelling_pairwise(covariates="before", within="e"),
        fit.manova(covariates="before", within="e"),
        fit.manova(contrast=change, within="e"),
        fit.hotelling_paired("spend", "before"),
        fit.mean_intervals(contrast=change),
    ):
        assert set(found["status"]) == {"ok"}


def test_a_group_whose_mean_moved_is_not_tested():
    fit = visits([(1, 0)])
    for found in (fit.hotelling_one_sample(0), fit.hotelling_paired("spend", "other")):
        assert found["status"].to_list() == ["ok", "ok", BIASED, "ok"]
    moved = fit.mean_intervals().filter(status=BIASED)
    assert moved["e", "g", "variable"].rows() == [(1, 0, "spend"), (1, 0, "before")]


def test_with_no_other_answer_the_error_names_the_cause():
    fit = visits([(0, 0), (1, 0)])
    for ask in (fit.manova, fit.hotelling_pairwise):
        with pytest.raises(mvn.BiasedByMissingError, match=r"'dwell'.*missing='drop'"):
            ask(within="e")
