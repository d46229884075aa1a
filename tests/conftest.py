import pytest
from hypothesis import HealthCheck, settings

import polars_mvn as mvn
from polars_mvn.scan import plan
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


@pytest.fixture(params=["numpy", "compiled"])
def engine(request, monkeypatch):
    """Send every batch and stack of matrices, however small, through one engine."""
    monkeypatch.setenv("POLARS_MVN_ENGINE", request.param)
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
