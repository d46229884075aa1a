import numpy as np
import pytest

from polars_mvn.core import projectors
from polars_mvn.core.projectors import Basis, Partition, Projector
from tests.support import close


@pytest.mark.parametrize("width", [1, 12])
def test_a_projector_acts_as_its_full_matrix(width, monkeypatch):
    monkeypatch.setattr(projectors, "BLOCK_VALUES", 200)
    rng, whole = np.random.default_rng(0), Partition(np.zeros(30, int), np.zeros(1, int))
    cells = whole.split(rng.integers(0, 5, 30))
    indicators = np.eye(len(cells))[cells.cells]
    indicators /= np.linalg.norm(indicators, axis=0)
    extra = np.linalg.qr(np.hstack([indicators, rng.normal(size=(30, width))])).Q[:, -width:]
    model = Projector((Basis(cells, indicators.sum(axis=1, keepdims=True)), Basis(whole, extra)))
    projector = model - Projector((Basis(whole, indicators[:, :1]),))
    matrix = indicators[:, 1:] @ indicators[:, 1:].T + extra @ extra.T
    values = rng.normal(size=(30, 4))
    close(projector.project(values), matrix @ values)
    close(projector.diagonal(30), matrix.diagonal())
    close(projector.squared_sum(values, 1), (matrix**2 * (values @ values.T)).sum())
