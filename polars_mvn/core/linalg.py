"""Factorising stacks of matrices, each succeeding or failing by itself."""

from dataclasses import dataclass

import numpy as np

from polars_mvn.core.arrays import Array, Floats, Ints, Rows, diagonal, outer
from polars_mvn.core.status import Codes, Status, flag

# The share of a variance that summing and merging may get wrong.
ARITHMETIC_NOISE = 1e-12
# Past this width, one LAPACK call per matrix beats NumPy operations across the stack.
VECTORISED_WIDTH = 32
# A column is blamed for a dependency when its weight in it exceeds this share of the largest.
BLAME_SHARE = 1e-3
# Entries this close in size are a tie, so that rounding never picks a vector's sign.
SIGN_TIE = 1e-8


@dataclass(frozen=True)
class Factor:
    """Matrices A in factored form; NaN wherever `status` is not OK.

    `whitener` (G, p, p) is lower triangular, with whitener · A · whitenerᵀ = I. So its
    entry j of a whitened vector is column j's residual given the columns before it.
    """

    whitener: Floats
    log_det: Floats
    status: Codes

    def take(self, rows: Rows) -> "Factor":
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
    variance = diagonal(matrices)
    with np.errstate(all="ignore"):
        scale = 1 / np.sqrt(variance)
        whitener = _inverse_cholesky(matrices, scale)
        inflation = np.einsum("gij,gij->gj", whitener, whitener)
        regular = (inflation * (ARITHMETIC_NOISE + noise / variance) < 1).all(axis=1)
        whitener *= scale[:, None, :]
        status = flag(~regular, Status.SINGULAR)
        if not regular.all():
            status[~np.isfinite(variance).all(axis=1)] = Status.NON_FINITE
            whitener[~regular] = np.nan
        return Factor(whitener, -2 * np.log(diagonal(whitener)).sum(axis=1), status)


def dot(left: Floats, right: Floats) -> Floats:
    """The inner products of vectors (..., p)."""
    product: Floats = np.einsum("...i,...i->...", left, right)
    return product


def apply(matrices: Floats, vectors: Floats) -> Floats:
    """M · v for matrices (..., k, p) and vectors (..., p)."""
    product: Floats = np.einsum("...ij,...j->...i", matrices, vectors)
    return product


def trace_of_product(left: Floats, right: Floats) -> Floats:
    """tr(L·R) for symmetric matrices (..., p, p)."""
    trace: Floats = np.einsum("...ij,...ij->...", left, right)
    return trace


def transposed(matrices: Floats) -> Floats:
    """A contiguous transpose of each matrix, which stacked products need to run at speed."""
    return np.ascontiguousarray(matrices.swapaxes(-1, -2))


def congruent(weights: Floats, matrices: Floats) -> Floats:
    """C · M · Cᵀ."""
    return weights @ matrices @ transposed(weights)


def correlation(matrices: Floats) -> Floats:
    """Scale matrices (..., p, p) to a unit diagonal; NaN for a column without variance."""
    with np.errstate(all="ignore"):
        scale = 1 / np.sqrt(diagonal(matrices))
        scaled = outer(scale, scale)
        scaled *= matrices
        np.clip(scaled, -1, 1, out=scaled)
        diagonal(scaled)[...] = np.sign(diagonal(scaled))
    return scaled


def eigenvectors(matrices: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues (G, p) of positive semidefinite matrices, largest first, and the unit
    eigenvectors as the rows of matrices (G, p, p). NaN for NaN.
    """
    usable, broken = _finite_stand_ins(matrices)
    # With mixed units, LAPACK keeps the small eigenvalues only if the large variances come first.
    order = np.argsort(-diagonal(usable), axis=1, kind="stable")
    each = np.arange(len(order))[:, None]
    values, columns = np.linalg.eigh(usable[each[:, :, None], order[:, :, None], order[:, None]])
    columns[each, order] = columns.copy()
    values[broken] = columns[broken] = np.nan
    return np.maximum(values[:, ::-1], 0), transposed(columns[:, :, ::-1])


def singular_vectors(matrices: Floats) -> tuple[Floats, Floats, Floats]:
    """U, s and Vᵀ of the thin decompositions of matrices (G, r, p); NaN for NaN."""
    usable, broken = _finite_stand_ins(matrices)
    left, values, right = np.linalg.svd(usable, full_matrices=False)
    left[broken] = values[broken] = right[broken] = np.nan
    return left, values, right


def singular_values(matrices: Floats) -> Floats:
    """The s of `singular_vectors`, which is faster alone."""
    usable, broken = _finite_stand_ins(matrices)
    values: Array = np.linalg.svd(usable, compute_uv=False)
    values[broken] = np.nan
    return values


def leading_sign(vectors: Floats) -> Floats:
    """The sign (..., 1) of each vector's largest entry, or of the first of several."""
    size = np.abs(vectors)
    leading = (size >= (1 - SIGN_TIE) * size.max(axis=-1, keepdims=True)).argmax(axis=-1)
    sign: Floats = np.sign(np.take_along_axis(vectors, leading[..., None], axis=-1))
    return sign


def degenerate_columns(scatter: Floats, noise: Floats) -> tuple[Ints, Ints]:
    """The constant columns of one singular scatter (p, p), and the collinear ones."""
    variance = diagonal(scatter)
    constant = variance <= noise
    rest = np.flatnonzero(~constant)
    if len(rest) < 2:
        return np.flatnonzero(constant), rest[:0]
    values, vectors = np.linalg.eigh(correlation(scatter[np.ix_(rest, rest)]))
    vanishing = values <= (ARITHMETIC_NOISE + noise[rest] / variance[rest]) @ vectors**2
    vanishing[0] |= not constant.any()
    weight = np.linalg.norm(vectors[:, vanishing], axis=1)
    return np.flatnonzero(constant), rest[weight > BLAME_SHARE * weight.max()]


def _finite_stand_ins(matrices: Floats) -> tuple[Floats, Ints]:
    """LAPACK fails a whole stack for one NaN, so zeros stand in for such matrices."""
    broken = np.flatnonzero(~np.isfinite(matrices).all(axis=(1, 2)))
    if len(broken):
        matrices = matrices.copy()
        matrices[broken] = 0
    return matrices, broken


def _inverse_cholesky(matrices: Floats, scale: Floats) -> Floats:
    """L⁻¹ for each scaled matrix L·Lᵀ; not finite where there is no such L.

    NumPy's own batched Cholesky fails the whole stack for one bad matrix.
    """
    p = matrices.shape[-1]
    if p > VECTORISED_WIDTH:
        from scipy.linalg import lapack

        stack = matrices * outer(scale, scale)
        for matrix in stack:
            lower, failed = lapack.dpotrf(matrix, lower=1)
            matrix[...] = np.nan if failed else lapack.dtrtri(lower, lower=1)[0]
        return stack
    # With the groups on the last axis, every operation runs over long contiguous vectors.
    work = matrices.transpose(1, 2, 0).copy()
    scale = scale.T.copy()
    inverse = np.zeros_like(work)
    for j in range(p):
        column = work[j:, j] * scale[j:] * scale[j]
        column -= np.einsum("ikg,kg->ig", work[j:, :j], work[j, :j])
        inverse[j, j] = 1 / np.sqrt(column[0])
        work[j:, j] = column * inverse[j, j]
        inverse[j, :j] = np.einsum("kg,kig->ig", work[j, :j], inverse[:j, :j]) * -inverse[j, j]
    return inverse.transpose(2, 0, 1)
