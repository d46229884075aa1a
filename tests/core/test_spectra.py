"""Both routes to eigenvectors and aligned gaps, against many-digit arithmetic."""

import mpmath
import numpy as np
import pytest

from polars_mvn.compiled import jacobi
from polars_mvn.core.spectra import aligned_gap, eigenvectors
from tests.support import close

pytestmark = pytest.mark.usefixtures("engine")


def scatters(seed, count, rows, units):
    x = np.random.default_rng(seed).normal(size=(count, rows, len(units))) * units
    return x.swapaxes(1, 2) @ x


@pytest.mark.parametrize(
    "units",
    [
        [3],
        [1, 1],
        [1] * 7,
        [1e-7, 1e8, 1, 1e4],
        [1e100, 1e101, 1e99],
        [1e-100] * 3,
    ],
)
def test_eigenvalues_and_vectors_are_right_whatever_the_units(units):
    matrices = scatters(0, 19, 12, units)
    values, vectors = eigenvectors(matrices)
    with mpmath.workdps(400):
        for g in (0, 7, 18):
            exact, columns = mpmath.eigsy(mpmath.matrix(matrices[g].tolist()))
            exact, columns = (np.array(x.tolist(), float) for x in (exact, columns))
            close(values[g], exact[::-1, 0], 1e-12)
            signs = np.sign(np.sum(vectors[g] * columns.T[::-1], axis=1, keepdims=True))
            assert np.abs(vectors[g] * signs - columns.T[::-1]).max() < 1e-12


def test_awkward_matrices_decompose_without_harm_to_their_neighbours():
    matrices = scatters(1, 40, 9, [1] * 5)
    matrices[0], matrices[1], matrices[2] = 0, np.eye(5), np.ones((5, 5))
    matrices[3] = np.eye(5) + 1
    matrices[4] = np.eye(5) + 1e-9 * matrices[4]
    matrices[5, 0] = matrices[5, :, 0] = 0
    matrices[6:20] = scatters(2, 14, 2, [1] * 5)
    matrices[20, 1, 1], matrices[21, 2, 2] = np.nan, np.inf
    values, vectors = eigenvectors(matrices)
    assert np.isnan(values[20:22]).all()
    matrices, values, vectors = (np.delete(x, [20, 21], 0) for x in (matrices, values, vectors))
    rebuilt = vectors.swapaxes(1, 2) @ (values[:, :, None] * vectors)
    assert (np.abs(rebuilt - matrices).max(axis=(1, 2)) <= 1e-14 * values[:, 0]).all()
    assert np.abs(vectors @ vectors.swapaxes(1, 2) - np.eye(5)).max() < 1e-14
    assert (np.diff(values) <= 0).all()


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("sweeps", [1, 30])
def test_the_aligned_gap_is_the_least_over_rotations(monkeypatch, shared, sweeps):
    rng = np.random.default_rng(3)
    first, second = rng.normal(size=(21, 6, 6)), rng.normal(size=(1 if shared else 21, 6, 6))
    nuclear = np.linalg.svd(first @ second.swapaxes(1, 2), compute_uv=False).sum(axis=1)
    expected = (first**2 + second**2).sum(axis=(1, 2)) - 2 * nuclear
    monkeypatch.setattr(jacobi, "MAX_SWEEPS", sweeps)
    close(aligned_gap(first, second), expected, 1e-12)


@pytest.mark.parametrize("spread", [0, 1e-12, 1e-9, 1e-6, 1])
def test_a_rotated_matrix_has_no_gap_even_with_close_singular_values(spread):
    rng = np.random.default_rng(4)
    second = np.eye(6) + spread * rng.normal(size=(30, 6, 6))
    first = np.linalg.qr(rng.normal(size=(30, 6, 6))).Q @ second
    assert np.sqrt(aligned_gap(first, second)).max() < 1e-12
