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


def test_ellipses_lie_where_their_laws_say(species):
    two = species.select(SIZE[:2])
    outline = drawn(species.plot.ellipses(level=0.9)).select(
        pl.col("x").alias(SIZE[0]), pl.col("y").alias(SIZE[1]), species="group"
    )
    close(outline.select(two.mahalanobis_squared()), stats.chi2.ppf(0.9, 2))
    edge = (
        drawn(species.plot.ellipses(kind="confidence")).filter(step=9).select("x", "y").to_numpy()
    )
    close(two.hotelling_one_sample(edge)["p_value"], 0.05)


@pytest.mark.parametrize("sizes", [[300_000], [200_000, 30]])
def test_a_control_chart_is_bounded_and_keeps_every_alarm(sizes):
    data = sample(0, sizes, 2).with_columns(t=pl.row_index() * 2)
    fit = data.mvn.fit(["x", "y"], group_by="g")
    points = drawn(fit.plot.control_chart(data.lazy(), rows="fitted", alpha=1e-3, x="t"))
    p = data.select(fit.outlier_p_value(rows="fitted")).to_series()
    assert points.height <= 1000
    assert points["alarms"].sum() == (p < 1e-3).sum()
    assert 2 * p.arg_min() in points["x"]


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


def test_too_many_marks_are_refused():
    with pytest.raises(mvn.TooLargeError, match="fewer groups"):
        sample(0, [5] * 500, 2).mvn.fit(group_by="g").plot.ellipses()


def test_missing_extras_name_their_install_command():
    hide = "import sys; sys.modules.update(altair=None, dask=None, distributed=None)\n"
    script = hide + (ROOT / ".ci/without_extras.py").read_text()
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=False).returncode == 0
