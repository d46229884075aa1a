import pytest
from hypothesis import HealthCheck, settings

import polars_mvn as mvn
from polars_mvn.core import linalg, spectra
from polars_mvn.runtime import engine as ledger
from polars_mvn.scan import plan
from polars_mvn.scan.engines import choice
from tests.support import SIZE

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=["blas", "compiled"])
def engine(request, monkeypatch):
    """Send every batch and stack of matrices, however small, through one kind of kernel."""
    compiled = request.param == "compiled"
    monkeypatch.setattr(ledger.LEDGER, "lost", 0.0)
    monkeypatch.setattr(ledger, "LOADING_NANOSECONDS", 0 if compiled else float("inf"))
    monkeypatch.setattr(choice, "MIN_VALUES", 0)
    monkeypatch.setattr(linalg, "COMPILED_STACK", 1)
    monkeypatch.setattr(spectra, "JACOBI_STACK", 1)
    return request.param


@pytest.fixture
def batch_rows(monkeypatch):
    def use(rows):
        monkeypatch.setattr(plan, "MIN_ROWS", rows)
        monkeypatch.setattr(plan, "MAX_ROWS", rows)

    return use


@pytest.fixture(scope="session")
def species(penguins):
    return mvn.fit(penguins, SIZE, group_by="species")
