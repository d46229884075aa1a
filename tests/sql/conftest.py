import duckdb
import pytest

import polars_mvn as mvn


@pytest.fixture(scope="module")
def database():
    with duckdb.connect() as con:
        mvn.sql.register(con)
        yield con


@pytest.fixture
def db(database):
    """A connection with the functions, which forgets each test's tables."""
    database.begin()
    yield database
    database.rollback()
