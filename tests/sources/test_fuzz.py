import os
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.parametrize(("engine", "seed"), [("numpy", "0"), ("compiled", "1")])
def test_a_damaged_file_gives_a_fit_or_an_error_and_never_a_crash(tmp_path, engine, seed):
    done = subprocess.run(
        [sys.executable, "tests/sources/fuzz.py", tmp_path, seed, "200"],
        cwd=ROOT,
        env=os.environ | {"POLARS_MVN_ENGINE": engine},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    fitted, refused = map(int, done.stdout.split())
    assert min(fitted, refused) > 20
