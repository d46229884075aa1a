import mpmath
import numpy as np
import pytest
from scipy import stats

from polars_mvn.core.tails import chi2_tail, f_critical, f_tail, t_critical
from polars_mvn.formulas.multiplicity import adjusted
from tests.support import close


def exact_log_f_tail(f, df1, df2):
    """By integrating the density, scaled by its value at f."""
    with mpmath.workdps(40):
        f, a, b = mpmath.mpf(f), mpmath.mpf(df1) / 2, mpmath.mpf(df2) / 2

        def log_density(x):
            return a * mpmath.log(a * x / b) - (a + b) * mpmath.log1p(a * x / b) - mpmath.log(x)

        width = -1 / mpmath.diff(log_density, f, h=f * 1e-12)
        area = mpmath.quad(
            lambda t: mpmath.exp(log_density(f + t * width) - log_density(f)),
            [0, 1, 10, 100, mpmath.inf],
        )
        return float(log_density(f) + mpmath.log(area * width) - mpmath.log(mpmath.beta(a, b)))


@pytest.mark.parametrize(
    ("f", "df1", "df2"),
    [
        (3, 4, 20),
        (30.33, 50, 1e4),
        (1e6, 3, 500),
        (1e40, 2, 9),
        (200, 8, 1e9),
        (5, 1000, 1e7),
        (1e5, 1, 1e12),
        (2e3, 7.5, 1234.5),
    ],
)
def test_f_tail_is_right_far_past_underflow(f, df1, df2):
    close(f_tail(f, df1, df2)["log_p_value"], exact_log_f_tail(f, df1, df2))


@pytest.mark.parametrize(("chi2", "df"), [(3, 2), (700, 5), (1e7, 20), (6e4, 5e4), (2000, 1)])
def test_chi2_tail_is_right_far_past_underflow(chi2, df):
    exact = mpmath.log(mpmath.gammainc(df / 2, chi2 / 2, regularized=True))
    close(chi2_tail(chi2, df)["log_p_value"], float(exact))


def test_critical_values_invert_the_tail():
    df2 = np.array([1, 2, 5.5, 100, 1e6, 1e10])
    for alpha in (0.5, 0.0027, 1e-12):
        close(f_tail(f_critical(alpha, 3, df2), 3, df2)["p_value"], alpha, 1e-8)


@pytest.mark.parametrize("alpha", [0.9, 0.05, 1e-4, 1e-9])
def test_many_t_quantiles_match_scipy(alpha):
    df = np.geomspace(1, 1e7, 3000)
    close(t_critical(alpha, df), stats.t.isf(alpha / 2, df), 1e-11)


@pytest.mark.parametrize("families", [1, 7, 300])
def test_adjustment_stays_inside_families_and_skips_nan(families):
    rng = np.random.default_rng(0)
    p, family = rng.random(900) ** 4, rng.integers(0, families, 900)
    p[::11] = np.nan
    found = {adjust: adjusted(p, family, adjust) for adjust in ("bh", "holm")}
    for k in np.unique(family[~np.isnan(p)]):
        own = (family == k) & ~np.isnan(p)
        close(found["bh"][own], stats.false_discovery_control(p[own]))
        ranked = np.sort(p[own])
        holm = np.minimum(np.maximum.accumulate(ranked * np.arange(len(ranked), 0, -1)), 1)
        close(found["holm"][own][np.argsort(p[own])], holm)
    assert np.isnan(found["holm"][::11]).all()


@pytest.mark.parametrize("df", [2, 3, 12, 13, 13.9, 14, 21.5, 300, 1e5, 1e12])
def test_many_t_tails_are_as_right_as_one(df):
    squares = np.concatenate([[0, np.inf, np.nan], np.geomspace(1e-12, 2000, 2000)])
    found = f_tail(squares, 1, df)["log_p_value"]
    assert found[0] == pytest.approx(0, abs=1e-15)
    assert found[1] == -np.inf
    assert np.isnan(found[2])
    expected = [f_tail(x, 1, df)["log_p_value"] for x in squares[3:]]
    np.testing.assert_allclose(found[3:], expected, rtol=1e-13, atol=1e-13)


def test_many_t_tails_on_one_degree_of_freedom_are_cauchys():
    t = np.geomspace(1e-6, 1e3, 2000)
    close(f_tail(t**2, 1, 1)["p_value"], 2 / np.pi * np.arctan(1 / t), 1e-13)


def test_t_tails_of_mixed_degrees_of_freedom_match_scipy():
    t, df = np.linspace(0, 6, 3000), np.arange(3000) % 40 / 2 + 0.5
    close(f_tail(t**2, 1, df)["p_value"], 2 * stats.t.sf(t, df), 1e-12)


@pytest.mark.parametrize("power", [1, 4, 60])
def test_holm_is_right_however_many_are_small(power):
    rng = np.random.default_rng(power)
    p, families = rng.random(3000) ** power, rng.integers(0, 40, 3000) ** 2 // 40
    p[::17] = np.nan
    found = adjusted(p, families, "holm")
    assert np.array_equal(np.isnan(found), np.isnan(p))
    for family in np.unique(families):
        own = np.flatnonzero((families == family) & ~np.isnan(p))
        own = own[np.argsort(p[own])]
        steps = np.maximum.accumulate(p[own] * np.arange(len(own), 0, -1))
        assert np.array_equal(found[own], np.minimum(steps, 1))
