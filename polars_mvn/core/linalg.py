"""Factorising stacks of matrices, each succeeding or failing by itself."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.linalg import lapack

from polars_mvn.arrays import Bools, Floats, Rows, diagonal, outer
from polars_mvn.core.status import Codes, Status, flag
from polars_mvn.runtime.engine import use_compiled
lazy from polars_mvn.compiled.cholesky import whiteners

# The share of a variance that summing and merging may get wrong.
ARITHMETIC_NOISE = 1e-12
# Past this width, one LAPACK call per matrix beats NumPy operations across the stack.
VECTORISED_WIDTH = 32
# What NumPy loses to compiled code for each entry.
NANOSECONDS = 8
# A column is blamed for a dependency when its weight in it exceeds this share of the largest.
BLAME_SHARE = 1e-3


@dataclass(frozen=True)
class Factor:
    """Matrices A in factored form; NaN wherever `status` is not OK.

    `whitener` (G, p, p) is lower triangular, with whitener · A · whitenerᵀ = I. So its
    entry j of a whitened vector is column j's residual given the columns before it.
    """

    whitener: Floats
    log_det: Floats
    status: Codes

    def take(self, rows: Rows) -> Factor:
        return Factor(self.whitener[rows], self.log_det[rows], self.status[rows])

    def whiten(self, vectors: Floats) -> Floats:
        """whitener · v for vectors (G, p)."""
        return apply(self.whitener, vectors)

    def sandwich(self, matrices: Floats) -> Floats:
        """whitener · M · whitenerᵀ for matrices (G, p, p): symmetric, and similar to A⁻¹M."""
        return congruent(np.ascontiguousarray(self.whitener), matrices)

    def quadratic(self, vectors: Floats) -> Floats:
        """vᵀ A⁻¹ v for vectors (G, p)."""
        white = self.whiten(vectors)
        return dot(white, white)

    def inverse(self) -> Floats:
        """A⁻¹, (G, p, p)."""
        return transposed(self.whitener) @ np.ascontiguousarray(self.whitener)


def factorise(matrices: Floats, noise: Floats | float = 0.0) -> Factor:
    """Factorise symmetric matrices (G, p, p), or say why each has no inverse.

    1 / (R⁻¹)ⱼⱼ, with R the correlation matrix, is the share of column j's variance that the
    other columns leave unexplained. A matrix is singular when arithmetic and the `noise`
    (G, p) on its diagonal could account for that share, so units never matter.
    """
    variance = diagonal(matrices).copy()
    with np.errstate(all="ignore"):
        whitener, inflation = _whiteners(matrices, 1 / np.sqrt(variance))
        regular = inflation * (ARITHMETIC_NOISE + noise / variance) < 1
        status = np.zeros(len(matrices), np.uint8)
        if not regular.all():
            status = flag(failed := ~regular.all(axis=1), Status.SINGULAR)
            status[~np.isfinite(variance).all(axis=1)] = Status.NON_FINITE
            whitener[failed] = np.nan
        logs = np.log(diagonal(whitener).copy())
        return Factor(whitener, -2 * np.einsum("gj->g", logs), status)


def dot(left: Floats, right: Floats) -> Floats:
    """The inner products of vectors (..., p)."""
    product: Floats = np.einsum("...i,...i->...", left, right)
    return product


def apply(matrices: Floats, vectors: Floats) -> Floats:
    """M · v for matrices (..., k, p) and vectors (..., p)."""
    if matrices.ndim == 2:
        return vectors @ matrices.T
    product: Floats = np.einsum("...ij,...j->...i", matrices, vectors)
    return product


def trace_of_product(left: Floats, right: Floats) -> Floats:
    """tr(L·R) for symmetric matrices (..., p, p)."""
    trace: Floats = np.einsum("...ij,...ij->...", left, right)
    return trace


def transposed(matrices: Floats) -> Floats:
    """A contiguous transpose of each matrix, which stacked products need to run at speed."""
    return np.ascontiguousarray(matrices.swapaxes(-1, -2))


def times(left: Floats, right: Floats) -> Floats:
    """`left @ right`, as a single product if there is one `right` for the whole stack."""
    if right.size != right.shape[-2] * right.shape[-1] or right.ndim > left.ndim:
        return left @ right
    product = left.reshape(-1, left.shape[-1]) @ right.reshape(right.shape[-2:])
    return product.reshape(*left.shape[:-1], right.shape[-1])


def congruent(weights: Floats, matrices: Floats) -> Floats:
    """C · M · Cᵀ, for symmetric M."""
    right = transposed(weights)
    return times(transposed(times(matrices, right)), right)


def correlation(matrices: Floats) -> Floats:
    """Scale matrices (..., p, p) to a unit diagonal; NaN for a column without variance."""
    with np.errstate(all="ignore"):
        scale = 1 / np.sqrt(diagonal(matrices))
        scaled = outer(scale, scale)
        scaled *= matrices
        np.clip(scaled, -1, 1, out=scaled)
        diagonal(scaled)[...] = np.sign(diagonal(scaled))
    return scaled


def degenerate_columns(scatter: Floats, noise: Floats) -> tuple[Bools, Bools]:
    """The constant columns (G, p) of singular scatters (G, p, p), and the collinear ones."""
    variance = diagonal(scatter)
    constant = variance <= noise
    # Constant columns stand apart, with an eigenvalue of 1.
    matrices = np.where(constant[:, None] | constant[:, :, None], 0, correlation(scatter))
    diagonal(matrices)[...] = 1
    values, vectors = np.linalg.eigh(matrices)
    rounding = np.divide(noise, variance, np.zeros(noise.shape), where=~constant)
    vanishing = values <= np.einsum("gj,gjk->gk", ARITHMETIC_NOISE + rounding, vectors**2)
    vanishing[:, 0] |= ~constant.any(axis=1) & (constant.shape[1] > 1)
    weight = np.linalg.norm(vectors * vanishing[:, None], axis=2)
    return constant, weight > BLAME_SHARE * weight.max(axis=1, keepdims=True)


def _whiteners(matrices: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """The whiteners, and the diagonal of each R⁻¹, where `scale` (G, p) turns a matrix into R."""
    suited = matrices.shape[-1] <= VECTORISED_WIDTH and len(matrices) > 0
    if suited and use_compiled(NANOSECONDS * matrices.size, "cholesky"):
        return whiteners(matrices, scale)
    # With the groups varying fastest, every operation runs over long contiguous vectors.
    inverse = _inverse_cholesky(matrices, scale := np.asfortranarray(scale))
    inflation = np.einsum("gij,gij->gj", inverse, inverse)
    inverse *= scale[:, None, :]
    return inverse, inflation


def _inverse_cholesky(matrices: Floats, scale: Floats) -> Floats:
    """L⁻¹ for each scaled matrix L·Lᵀ; not finite where there is no such L.

    NumPy's own batched Cholesky fails the whole stack for one bad matrix.
    """
    p = matrices.shape[-1]
    if p > VECTORISED_WIDTH:
        stack = matrices * outer(scale, scale)
        for matrix in stack:
            lower, failed = lapack.dpotrf(matrix, lower=1)
            matrix[...] = np.nan if failed else lapack.dtrtri(lower, lower=1)[0]
        return stack
    work = matrices.transpose(1, 2, 0).copy()
    scale = scale.T
    inverse = np.zeros(work.shape)
    for j in range(p):
        column = work[j:, j] * scale[j:] * scale[j]
        column -= np.einsum("ikg,kg->ig", work[j:, :j], work[j, :j])
        inverse[j, j] = 1 / np.sqrt(column[0])
        work[j:, j] = column * inverse[j, j]
        inverse[j, :j] = np.einsum("kg,kig->ig", work[j, :j], inverse[:j, :j]) * -inverse[j, j]
    return inverse.transpose(2, 0, 1)
