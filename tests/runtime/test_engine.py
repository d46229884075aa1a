"""Numba is only an accelerator: no trouble with it changes an answer or stops a fit."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import polars_mvn as mvn
from polars_mvn.runtime import engine
from tests.support import ROOT, sample

# Large enough for compiled code. It prints whether the answer is right, and what was loaded.
FIT = """
import sys, numpy as np, polars as pl, polars_mvn as mvn
x = np.random.default_rng(0).normal(size=(2_000_000, 4))
right = np.allclose(mvn.fit(pl.DataFrame(x)).cov(), np.cov(x.T), rtol=0, atol=1e-12)
print(right, "polars_mvn.compiled.accumulate" in sys.modules)
"""
KERNEL = """
import numpy as np
from polars_mvn.compiled.probe import probe
print(probe(np.zeros(1)))
"""
PROBE = """
from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.simd import LANES

@kernel("float64[1]")
def probe(x):
    return x[0] + LANES
"""


def run(code, cwd=ROOT, **settings):
    hidden = ("POLARS_MVN_ENGINE", "NUMBA_CACHE_DIR", "PYTHONPATH")
    env = {k: v for k, v in os.environ.items() if k not in hidden} | settings
    command = [sys.executable, "-W", "error", "-c", code]
    done = subprocess.run(command, cwd=cwd, env=env, check=False, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.fixture
def copy(tmp_path):
    """A copy of the package with one more kernel, which depends on a constant in another file."""
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "polars_mvn", tmp_path / "polars_mvn", ignore=ignore)
    (tmp_path / "polars_mvn/compiled/probe.py").write_text(PROBE)
    return tmp_path


def test_a_large_fit_is_compiled():
    assert run(FIT) == ["True", "True"]


def test_numpy_answers_when_the_compiler_is_off():
    assert run(FIT, NUMBA_DISABLE_JIT="1") == ["True", "False"]


def test_numpy_answers_when_numba_cannot_be_imported():
    assert run("import sys; sys.modules['numba'] = None" + FIT) == ["True", "False"]


def test_fits_work_after_ctrl_c_while_numba_is_imported():
    interrupt = """
import _thread, signal, sys, time, numpy as np, polars as pl, polars_mvn as mvn
signal.signal(signal.SIGINT, signal.default_int_handler)
class Hook:
    def find_spec(self, name, *_):
        if name == "numba.core.types.scalars":
            sys.meta_path.remove(self)
            _thread.interrupt_main()
            time.sleep(0.01)
sys.meta_path.insert(0, Hook())
try:
    mvn.fit(pl.DataFrame(np.ones((2_000_000, 4))))
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run(interrupt + FIT) == ["interrupted", "True", "True"]


def test_a_truncated_cache_is_passed_over(copy):
    assert run(KERNEL, copy) == ["4.0"]
    (index,), (code,) = copy.rglob("*.nbi"), copy.rglob("*.nbc")
    whole = code.read_bytes()
    code.write_bytes(whole[: len(whole) // 2])
    assert run(KERNEL, copy) == ["4.0"]
    index.write_bytes(index.read_bytes()[:20])
    assert run(KERNEL, copy) == ["4.0"]


def test_an_upgrade_in_place_is_compiled_afresh(copy):
    assert run(KERNEL, copy) == ["4.0"]
    with (copy / "polars_mvn/compiled/simd.py").open("a") as file:
        file.write("LANES = 5\n")
    assert run(KERNEL, copy) == ["5.0"]


def test_it_compiles_where_no_cache_can_be_written(copy):
    # Files where the folders would go stop even a user whom permissions do not.
    (copy / "polars_mvn/compiled/__pycache__").touch()
    (home := copy / "home").touch()
    assert run(KERNEL, copy, HOME=str(home), XDG_CACHE_HOME=str(home)) == ["4.0"]
    assert not list(copy.rglob("*.nbi"))


def test_it_compiles_on_a_full_disk(copy):
    full = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
"""
    assert run(full + KERNEL, copy) == ["4.0"]


def test_the_engine_does_not_depend_on_earlier_calls(monkeypatch):
    data = sample(0, [3000, 2000], 3)
    first = mvn.fit(data, group_by="g").stats()
    with monkeypatch.context() as patch:
        patch.setenv("POLARS_MVN_ENGINE", "compiled")
        assert not np.array_equal(mvn.fit(data, group_by="g").scatter, first["scatter"].to_numpy())
    for _ in range(200):
        engine.use_compiled(engine.WORTH_NANOSECONDS / 2)
    assert mvn.fit(data, group_by="g").stats().equals(first)


def test_an_unknown_engine_is_refused(monkeypatch):
    monkeypatch.setenv("POLARS_MVN_ENGINE", "fast")
    with pytest.raises(mvn.InputError, match=r"POLARS_MVN_ENGINE must be one of 'auto'.*'fast'"):
        mvn.fit(sample(0, [9], 2))
