"""Multivariate normal estimates and tests by group, from one pass over data of any size.

Importing this package adds `.mvn` to Polars frames.
"""

from polars_mvn import namespace as _namespace  # noqa: F401
from polars_mvn.api import (
    fit,
    fit_em,
    fit_pairwise,
    fit_robust,
    from_moments,
    from_stats,
    load,
    normality,
)
from polars_mvn.errors import (
    BiasedByMissingError,
    DroppedRowsWarning,
    FormatError,
    InputError,
    InputTypeError,
    MissingExtraError,
    MissingFileError,
    MvnError,
    NonFiniteError,
    NotConvergedError,
    NotFoundError,
    ReadError,
    SingularError,
    TooFewRowsError,
    TooLargeError,
)
from polars_mvn.model.em import EmFit
from polars_mvn.model.fit import Fit
from polars_mvn.model.pairwise import PairwiseFit
from polars_mvn.model.robust import RobustFit
from polars_mvn.state.shrinkage import Shrinkage
lazy from polars_mvn import distributed, expr, sql

__all__ = [
    "BiasedByMissingError",
    "DroppedRowsWarning",
    "EmFit",
    "Fit",
    "FormatError",
    "InputError",
    "InputTypeError",
    "MissingExtraError",
    "MissingFileError",
    "MvnError",
    "NonFiniteError",
    "NotConvergedError",
    "NotFoundError",
    "PairwiseFit",
    "ReadError",
    "RobustFit",
    "Shrinkage",
    "SingularError",
    "TooFewRowsError",
    "TooLargeError",
    "distributed",
    "expr",
    "fit",
    "fit_em",
    "fit_pairwise",
    "fit_robust",
    "from_moments",
    "from_stats",
    "load",
    "normality",
    "sql",
]
