"""Principal components."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from polars_mvn.arrays import Floats, diagonal
from polars_mvn.core.linalg import correlation
from polars_mvn.core.result import Result
from polars_mvn.core.scatter import Scatter
from polars_mvn.core.spectra import eigenvectors, leading_sign
from polars_mvn.core.status import Status, flag
from polars_mvn.errors import InputError, check_choice

type Basis = Literal["cov", "corr"]


@dataclass(frozen=True, kw_only=True)
class Components(Result):
    loadings: Floats
    eigenvalue: Floats
    share: Floats
    cumulative_share: Floats


def check_components(count: object, on: Basis, p: int) -> None:
    check_choice("on", on, Basis)
    if not isinstance(count, int | np.integer) or not 1 <= int(count) <= p:
        raise InputError(f"n_components must be a whole number from 1 to {p}; got {count!r}.")


def principal_components(scatter: Scatter, on: Basis, k: int) -> Components:
    """The k largest of each covariance or correlation matrix: (G, k), and loadings (G, k, p)."""
    s = scatter.divided(scatter.dof)
    flat = diagonal(s.matrix) <= s.noise
    constant = flag(flat.any(axis=1) if on == "corr" else flat.all(axis=1), Status.SINGULAR)
    values, vectors = eigenvectors(correlation(s.matrix) if on == "corr" else s.matrix)
    share = (values / values.sum(axis=1, keepdims=True))[:, :k]
    return Components(
        status=np.maximum(s.usable(1), constant),
        eigenvalue=values[:, :k],
        share=share,
        cumulative_share=share.cumsum(axis=1),
        loadings=vectors[:, :k] * leading_sign(vectors[:, :k]),
    )
