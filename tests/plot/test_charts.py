import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import vl_convert
from scipy import stats

import polars_mvn as mvn
from tests.support import ROOT, SIZE, close, sample


def drawn(chart):
    """The chart's largest data set."""
    return pl.DataFrame(max(chart.to_dict()["datasets"].values(), key=len))


CHARTS = {
    "correlation": lambda fit, data: fit.plot.correlation(),
    "pooled correlation": lambda fit, data: fit.plot.correlation(covariance="pooled"),
    "ellipses": lambda fit, data: fit.plot.ellipses(kind="confidence"),
    "differences": lambda fit, data: fit.plot.differences("Adelie", relative=True),
    "scree": lambda fit, data: fit.plot.scree(on="corr"),
    "control chart": lambda fit, data: fit.plot.control_chart(data, rows="fitted"),
    "mewma": lambda fit, data: fit.plot.mewma(data, x="^<b>$"),
    "subgroups": lambda fit, data: fit.plot.subgroup_t2(),
    "qq": lambda fit, data: fit.plot.qq(data.to_arrow()),
}


@pytest.mark.parametrize("name", CHARTS)
def test_charts_render_whatever_the_names(penguins, name):
    data = penguins.select("species", *SIZE).rename(
        {SIZE[0]: "bill.mm[0", SIZE[1]: "^<b>$", "species": "variable"}
    )
    svg = vl_convert.vegalite_to_svg(
        CHARTS[name](data.mvn.fit(group_by="variable"), data).to_dict()
    )
    assert svg.count("<path") > 8
    assert "NaN" not in svg
    assert "<b>" not in svg


def test_ellipses_lie_where_their_distributions_say(species):
    two = species.select(SIZE[:2])
    outline = drawn(species.plot.ellipses(level=0.9)).select(
        pl.col("x").alias(SIZE[0]), pl.col("y").alias(SIZE[1]), species="group"
    )
    close(outline.select(two.mahalanobis_squared()), stats.chi2.ppf(0.9, 2))
    edge = (
        drawn(species.plot.ellipses(kind="confidence")).filter(step=9).select("x", "y").to_numpy()
    )
    close(two.hotelling_one_sample(edge)["p_value"], 0.05)


def test_qq_points_are_order_statistics(engine):
    data = sample(0, [200_000], 3).drop("g")
    fit = data.mvn.fit()
    points, d2 = drawn(fit.plot.qq(data)), data.select(fit.mahalanobis_squared()).to_series().sort()
    assert 100 < points.height <= 401
    assert points["observed"].max() == d2.max()
    close(
        points["expected"],
        stats.chi2.ppf((np.searchsorted(d2, points["observed"]) + 0.5) / len(d2), 3),
        1e-7,
    )


def test_qq_has_a_panel_for_each_of_a_few_groups():
    for sizes, panels in (([20] * 12, 12), ([20] * 13, 1)):
        data = sample(0, sizes, 2)
        chart = data.mvn.fit(group_by="g").plot.qq(data)
        assert len(getattr(chart, "concat", [chart])) == panels
    assert drawn(chart).height > 100


def test_charts_that_need_a_wishart_matrix_are_not_offered_by_other_fits(penguins):
    plots = mvn.fit_em(penguins, SIZE, group_by="species").plot
    assert not {"differences", "subgroup_t2"} & set(dir(plots))
    with pytest.raises(mvn.InputError, match="kind='data'"):
        plots.ellipses(kind="confidence")
    assert "χ² limits" in plots.control_chart(penguins, rows="fitted").title.text


def test_too_many_marks_are_refused():
    with pytest.raises(mvn.TooLargeError, match="fewer groups"):
        sample(0, [5] * 500, 2).mvn.fit(group_by="g").plot.ellipses()


def test_missing_extras_name_their_install_command():
    hide = "import sys; sys.modules.update(altair=None, dask=None, distributed=None)\n"
    script = hide + (ROOT / ".ci/without_extras.py").read_text()
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=False).returncode == 0
