"""A summary serves only the plan that made it, and a plan that cannot be named is refused."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import polars_mvn as mvn
from polars_mvn.cache import plans
from tests.support import B, frame

x, e, t = pl.col("x"), pl.col("e"), pl.col("t")


@pytest.fixture
def rows(lake):
    data = frame(B, g=[0, 0, 1, 1], w=[1, 2, 3, 1], e=B.tolist(), t=["2020-01-02"] * 4)
    for name in "ab":
        lake.put(name, data)


def test_every_plan_has_summaries_of_its_own_and_leaves_the_others(lake, rows):
    long = list(range(100))
    choices = [
        {"columns": ["x", "y"]},
        {"columns": ["y", "x"]},
        {"columns": "x", "fweights": "w"},
        {"columns": "x", "fweights": pl.col("w") * 2},
        {"columns": "x", "group_by": "g"},
        {"columns": "x", "group_by": "g", "pooled_only": True},
        {"columns": "x", "group_by": "g", "missing": "raise"},
        # These print alike, or are alike in JSON.
        {"columns": "x", "group_by": pl.col("w").is_in([*long, 2, *long]).alias("k")},
        {"columns": "x", "group_by": pl.col("w").is_in([*long, 200, *long]).alias("k")},
        {"columns": "x", "group_by": (x < np.inf).alias("k")},
        {"columns": "x", "group_by": (x < -np.inf).alias("k")},
    ]
    assert [lake.check(**options) for options in choices] == [["a", "b"]] * len(choices)
    assert [lake.check(**options) for options in choices] == [[]] * len(choices)


def test_another_version_of_the_software_reads_again(lake, rows, monkeypatch):
    lake.fit("x")
    software = plans._software()
    assert pl.__version__ in software
    monkeypatch.setattr(plans, "_software", lambda: ["other source", *software[1:]])
    assert lake.check("x") == ["a", "b"]


def test_another_process_names_a_plan_alike(lake, rows):
    columns = "pl.sum_horizontal(pl.col(pl.Float64, pl.Int64)), pl.col('t').is_in(['a', 'b'])"
    call = f"mvn.fit({str(lake.path)!r}, [{columns}], cache={str(lake.cache)!r})"
    subprocess.run([sys.executable, "-c", f"import polars as pl, polars_mvn as mvn; {call}"])
    eval(call)
    assert lake.read == []


@pytest.mark.parametrize(
    ("expr", "reason"),
    [
        (x.map_elements(abs, return_dtype=pl.Float64), "Python function"),
        (np.log(x), "Python function"),
        (pl.fold(0.0, lambda a, b: a + b, [x], return_dtype=pl.Float64), "Python function"),
        (x.name.map(str.upper), "Python function"),
        (e.list.eval(pl.element().map_batches(abs, return_dtype=pl.Float64)), "Python function"),
        (e.list.sample(1, seed=1), "random"),
        (e.list.eval(pl.element().shuffle()), "random"),
        (e.list.eval(pl.element().rank("random")), "random"),
        (x - x.mean(), "across rows"),
        (x.diff(), "across rows"),
        (pl.row_index(), "across rows"),
        (t.str.to_date().dt.year(), "across rows"),
        (t.cast(pl.Categorical).to_physical(), "codes of a Categorical"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_expression_that_depends_on_more_than_its_row_is_refused(lake, rows, expr, reason):
    for options in ({"columns": expr}, {"columns": "y", "group_by": expr}):
        with pytest.raises(mvn.InputError, match=reason):
            lake.fit(**options)
    assert not lake.cache.exists()


def test_harmless_expressions_are_not_refused(lake, rows):
    columns = [
        e.list.eval(pl.element().rank()).list.first().alias("seed"),
        t.str.to_date("%Y-%m-%d").dt.year().alias("AnonymousFunction"),
        x.log(),
    ]
    assert lake.check(columns, group_by=t.hash().alias("k") % 2) == ["a", "b"]


@pytest.mark.parametrize("source", [frame(B), frame(B).lazy(), B, []], ids=type)
def test_only_paths_can_be_cached(tmp_path, source):
    with pytest.raises(mvn.InputTypeError, match="cache= needs paths"):
        mvn.fit(source, cache=tmp_path)


def test_files_that_only_polars_reads_are_refused(lake):
    lake.put("a", frame(B).cast({"x": pl.Int128}))
    with pytest.raises(mvn.InputError, match="128-bit"):
        lake.fit()
