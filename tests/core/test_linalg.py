import numpy as np
import pytest

from polars_mvn.core.linalg import factorise
from polars_mvn.core.status import Status
from tests.support import close


@pytest.mark.parametrize("p", [2, 9, 40])
def test_each_matrix_succeeds_or_fails_by_itself(engine, p):
    x = np.random.default_rng(p).normal(size=(4, 3 * p, p)) * np.geomspace(1e-8, 1e8, p)
    x[1, :, -1] = 3 * x[1, :, 0]
    x[2, 0, 0] = np.nan
    matrices = x.swapaxes(1, 2) @ x
    factor = factorise(matrices)
    assert factor.status.tolist() == [Status.OK, Status.SINGULAR, Status.NON_FINITE, Status.OK]
    close(factor.log_det[[0, 3]], np.linalg.slogdet(matrices[[0, 3]])[1])
    assert np.abs(factor.sandwich(matrices)[[0, 3]] - np.eye(p)).max() < 1e-12
    assert np.isnan(factor.log_det[1:3]).all()
