"""`fit.plot`."""

from polars_mvn.plot.coefficients import CoefficientPlots
from polars_mvn.plot.control import RowCharts, SubgroupChart
from polars_mvn.plot.differences import DifferencePlots
from polars_mvn.plot.distances import DistancePlot
from polars_mvn.plot.estimates import EstimatePlots
from polars_mvn.plot.qq import QqPlot
from polars_mvn.plot.scores import ScorePlots


class DistributionPlots(EstimatePlots, RowCharts, QqPlot, ScorePlots):
    """The charts of every kind of fit. Each is an Altair chart, to show, restyle or `save`."""


class Plots(DifferencePlots, CoefficientPlots, SubgroupChart, DistributionPlots):
    """The charts of a `Fit`. Each is an Altair chart, to show, restyle or `save`."""


class RobustPlots(DistancePlot, DistributionPlots):
    """The charts of a `RobustFit`. Each is an Altair chart, to show, restyle or `save`."""
