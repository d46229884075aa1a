"""The tests in SQL give the Python frames' rows."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

from tests.support import ROOT, close, experiments, grouped, sample

PAIRS = "FROM s a JOIN s b ON a.e = b.e AND a.g = 1 AND b.g = 0"


def report(db, call, rest):
    return db.sql(f"SELECT unnest({call}, recursive := true) {rest}").pl()


def assert_same_rows(found, expected, *keys):
    assert_frame_equal(found, expected.drop(keys), rel_tol=1e-9, abs_tol=1e-12)


@pytest.fixture(scope="module")
def arms():
    rows = experiments(0, 12, [2000, 40], 3).with_columns(pl.col("x", "z").mul(1.5).exp())
    return rows.mvn.fit(group_by=["e", "g"])


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("", {}),
        (", 'pooled', 0.8, 'bh'", {"covariance": "pooled", "level": 0.8, "adjust": "bh"}),
        (", covariates := 'y'", {"covariates": "y"}),
        (", covariates := {x: ['y']}", {"covariates": {"x": ["y"]}}),
        (", covariates := MAP {'x': 'y'}", {"covariates": {"x": "y"}}),
        (", ratios := {r: ['x', 'z']}", {"ratios": {"r": ("x", "z")}}),
    ],
)
def test_differences_are_pythons(db, arms, arguments, options):
    db.register("s", arms.stats())
    expected = arms.differences(0, within="e", **options)
    found = report(db, f"mvn_differences(a, b{arguments})", PAIRS + " ORDER BY a.e")
    assert_same_rows(found, expected, "e", "group_a", "group_b")
    assert options or set(found["method"]) == {"pooled", "separate"}


def test_differences_from_the_macro_are_welchs(db):
    db.register("t", rows := sample(0, [30, 50], 2))
    db.execute("CREATE TABLE s AS SELECT 0 AS e, * FROM mvn_stats('t', ['x', 'y'], 'g')")
    b, a = (part.drop("g").to_numpy() for part in rows.sort("g").partition_by("g"))
    found = report(db, "mvn_differences(a, b)", PAIRS)
    close(found["p_value"], stats.ttest_ind(a, b, equal_var=False).pvalue)


def test_hotelling_takes_covariates(db, arms):
    db.register("s", arms.stats())
    found = report(
        db, "mvn_hotelling_two_sample(a, b, covariates := ['y'])", PAIRS + " ORDER BY a.e"
    )
    expected = arms.hotelling_two_sample(1, 0, within="e", covariates="y")
    assert_same_rows(found, expected.select(found.columns))


def test_adjusting_over_all_arms_gives_pythons_family(db, species):
    db.register("s", species.stats())
    found = db.sql("""
        SELECT unnest(mvn_adjust(list(p_value ORDER BY species, estimate)))
        FROM (
            SELECT a.species, unnest(mvn_differences(a, b), recursive := true)
            FROM s a, s b WHERE b.species = 'Adelie' AND a.species <> 'Adelie'
        )
    """).pl()
    close(
        found.to_series(), species.differences("Adelie").sort("group_a", "estimate")["p_adjusted"]
    )
    lists = "(VALUES ([0.01, NULL, 0.3]), ([]), (NULL), ([0.2])) v(p)"
    found = db.sql(f"SELECT mvn_adjust(p, 'bonferroni') FROM {lists}").fetchall()
    assert found == [([0.02, None, 0.6],), ([],), (None,), ([0.2],)]


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("'x'", {"y": "x"}),
        ("['z', 'x'], 'y', level := 0.5", {"y": ["z", "x"], "x": "y", "level": 0.5}),
    ],
)
def test_regressions_are_pythons_with_every_status(db, arguments, options):
    x = np.random.default_rng(0).normal(size=(30, 3))
    rows = grouped(a=x, collinear=x[:, [0, 1, 1]], empty=[[np.nan] * 3], perfect=x[:, [0, 0, 1]])
    db.register("s", (fit := rows.mvn.fit(group_by="g")).stats())
    found = report(db, f"mvn_regress(s, {arguments})", "FROM s ORDER BY g")
    assert_same_rows(found, fit.regress(**options), "g")
    assert {"ok", "too_few_rows", "perfect_fit"} <= set(found["status"])


def test_a_regression_from_the_macro_is_rs(db):
    db.register("iris", pl.read_csv(ROOT / "data/iris.csv"))
    found = report(
        db,
        "mvn_regress(s, 'sepal_length')",
        """FROM mvn_stats('iris', ['sepal_length', 'sepal_width', 'petal_length'], 'species') s
        WHERE species = 'setosa'""",
    )
    close(found["estimate"], [2.3037382239, 0.6674162116, 0.2834192905])
    close(found["std_error"], [0.38529422919, 0.09035581211, 0.19722377467])


def test_options_may_differ_from_row_to_row(db, arms):
    db.register("s", arms.stats())
    found = db.sql("""
        SELECT mvn_regress(s, y)[2].estimate FROM s, unnest(['x', NULL, 'z']) u(y) ORDER BY y, e, g
    """).pl()
    slopes = [arms.regress(y)["estimate"][1::3] for y in "xz"]
    close(found.to_series()[:48], pl.concat(slopes))
    assert found.to_series()[48:].to_list() == [None] * 24


def test_rows_that_cannot_answer_get_a_status_even_if_none_can(db):
    db.register("s", sample(0, [1, 1], 2).mvn.fit(group_by="g").stats().with_columns(e=0))
    assert set(report(db, "mvn_differences(a, b)", PAIRS)["status"]) == {"too_few_rows"}
    assert set(report(db, "mvn_regress(s, 'x')", "FROM s")["status"]) == {"too_few_rows"}


def losing_rows(threshold):
    """One arm lacks `y` in every third row whose `x` is below `threshold`."""
    lost = (pl.col("g") == 1) & (pl.col("x") < threshold) & (pl.int_range(4000) % 3 == 0)
    return sample(0, [2000, 2000], 2).with_columns(y=pl.when(~lost).then("y"))


@pytest.mark.parametrize(("missing", "status"), [("auto", "biased_by_missing"), ("drop", "ok")])
def test_every_test_of_means_checks_the_dropped_rows_after_a_merge(db, missing, status):
    db.register("t", losing_rows(0).with_columns(day=pl.int_range(4000) % 4))
    db.execute(f"""
        CREATE TABLE s AS SELECT 0 AS e, g, unnest(mvn_merge(list(d)))
        FROM mvn_stats('t', ['x', 'y'], ['g', 'day'], missing := '{missing}') d GROUP BY g
    """)
    found = db.sql(f"""
        SELECT mvn_differences(a, b)[1].status, mvn_hotelling_two_sample(a, b).status,
        mvn_hotelling_one_sample(a, [0, 0]).status {PAIRS}
    """)
    assert found.fetchall() == [(status,) * 3]


def test_a_rows_answer_does_not_depend_on_the_rows_beside_it(db):
    x = np.tile([-1.0, 1.0], 100)
    # The dropped rows are unlike the rest at about 1e-5, which 2,000 groups would excuse.
    rows = pl.DataFrame({"x": [*x, *(x + 0.46)], "y": [*np.sin(np.arange(200)), *[None] * 200]})
    db.register("t", rows)
    statuses = db.sql("""
        SELECT DISTINCT mvn_hotelling_one_sample(s, [i, 0]).status
        FROM range(2000) r(i), mvn_stats('t', ['x', 'y']) s
    """)
    assert statuses.fetchall() == [("biased_by_missing",)]
