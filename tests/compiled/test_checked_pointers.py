import numpy as np
import pytest


def test_a_stray_pointer_raises_when_bounds_are_checked(request):
    if not request.config.getoption("--check-bounds"):
        pytest.skip("It needs --check-bounds.")
    from polars_mvn.compiled.hash_table import renumber

    codes, numbers = np.array([0, 3], np.int32), np.arange(3, dtype=np.int32)
    with pytest.raises(IndexError, match="outside its array"):
        renumber(codes, numbers, np.empty(2, np.int32))
