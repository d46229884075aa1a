"""The names that examples in docstrings may use."""

import tempfile
from pathlib import Path

import polars as pl
import pytest

import polars_mvn as mvn
lazy from tests.compiled import checked_pointers

DATA = Path(__file__).parent / "data"


@pytest.fixture(scope="session")
def iris():
    return pl.read_csv(DATA / "iris.csv")


@pytest.fixture(scope="session")
def penguins():
    return pl.read_parquet(DATA / "penguins.parquet")


@pytest.fixture(scope="session")
def weather():
    return pl.read_parquet(DATA / "weather.parquet")


@pytest.fixture(scope="session")
def by_species(iris):
    return mvn.fit(iris, group_by="species")


@pytest.fixture(scope="session", autouse=True)
def _names(doctest_namespace, iris, penguins, weather, by_species):
    doctest_namespace.update(
        pl=pl, mvn=mvn, iris=iris, penguins=penguins, weather=weather, by_species=by_species
    )


def pytest_addoption(parser):
    parser.addoption("--check-bounds", action="store_true", help="check the kernels' every access")


def pytest_configure(config):
    if config.getoption("--check-bounds"):
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        checked_pointers.install(cache.name)
