from inspect import signature

import pytest

import polars_mvn as mvn
from polars_mvn.namespace import Namespace


def options(function):
    """Each parameter after the source, with its kind and default."""
    return [(p.name, p.kind, p.default) for p in list(signature(function).parameters.values())[1:]]


@pytest.mark.parametrize(
    ("twin", "apart"),
    [(Namespace.stats, {"storage_options", "cache"}), (mvn.distributed.fit, {"client"})],
)
def test_parallel_entry_points_take_the_options_of_fit(twin, apart):
    found, expected = ([o for o in options(f) if o[0] not in apart] for f in (twin, mvn.fit))
    assert found == expected
