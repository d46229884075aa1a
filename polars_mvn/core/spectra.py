"""Eigenvalues and singular values of stacks of matrices, each succeeding or failing by itself."""

import numpy as np

from polars_mvn.arrays import Array, Floats, Ints, diagonal
from polars_mvn.core.linalg import times, trace_of_product, transposed
from polars_mvn.runtime.engine import use_compiled
lazy from polars_mvn.compiled.jacobi import orthogonalised

# Jacobi's method beats LAPACK up to this width.
JACOBI_WIDTH = 16
# What LAPACK loses to it, for each entry.
LAPACK_NANOSECONDS = 80
# Entries this close in size are a tie, so that rounding never picks a vector's sign.
SIGN_TIE = 1e-8


def eigenvectors(matrices: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues (G, p) of positive semidefinite matrices, largest first, and the unit
    eigenvectors as the rows of matrices (G, p, p). NaN for NaN.
    """
    if not _prefers_jacobi(matrices):
        return _lapack_eigenvectors(matrices)
    values, vectors, _, trusted = orthogonalised(matrices, matrices[:, :, :0])
    order = np.argsort(-values, axis=1) + values.shape[1] * np.arange(len(values))[:, None]
    values, vectors = values.take(order), vectors.reshape(values.size, -1).take(order, axis=0)
    if len(rest := np.flatnonzero(~trusted)):
        values[rest], vectors[rest] = _lapack_eigenvectors(matrices[rest])
    return values, vectors


def aligned_gap(first: Floats, second: Floats) -> Floats:
    """The least |first − R·second|² over orthogonal R, for regular matrices (G, p, p).

    `second` may be one matrix for all. NaN for NaN.
    """
    cross, rest = times(first, transposed(second)), np.arange(len(first))
    if _prefers_jacobi(cross):
        _, right, turned, trusted = orthogonalised(cross, first)
        rest = np.flatnonzero(~trusted)
    else:
        right, turned = np.empty_like(cross), np.empty_like(cross)
    left, _, right[rest] = singular_vectors(cross[rest])
    turned[rest] = transposed(left) @ first[rest]
    turned -= times(right, second)
    return trace_of_product(turned, turned)


def _prefers_jacobi(matrices: Floats) -> bool:
    suited = matrices.shape[1] <= JACOBI_WIDTH and len(matrices) > 0
    return suited and use_compiled(LAPACK_NANOSECONDS * matrices.size, "jacobi")


def _lapack_eigenvectors(matrices: Floats) -> tuple[Floats, Floats]:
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


def _finite_stand_ins(matrices: Floats) -> tuple[Floats, Ints]:
    """LAPACK fails a whole stack for one NaN, so zeros stand in for such matrices."""
    broken = np.flatnonzero(~np.isfinite(matrices).all(axis=(1, 2)))
    if len(broken):
        matrices = matrices.copy()
        matrices[broken] = 0
    return matrices, broken
