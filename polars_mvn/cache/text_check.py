"""The check for numbers that arrived as text, which looks at the first values of the whole source.

It belongs to no one file, so its outcome is kept with the total.
"""

from contextlib import closing
from dataclasses import replace
from typing import Any

from polars_mvn.cache.reading import files_in, numbered
from polars_mvn.cache.summary import FILE
from polars_mvn.scan.plan import Plan
from polars_mvn.scan.text_columns import undecided
from polars_mvn.sources.base import Request
from polars_mvn.sources.files import Files

# For each column that has shown values: how many leading files that took, and of how many.
type Passed = dict[str, list[int]]


def check_text(plan: Plan, files: Files, ids: list[str], earlier: dict[str, Any] | None) -> Passed:
    """Raise as a scan would. `earlier` is the header of a total, whose findings may still hold."""
    if not plan.suspects:
        return {}
    old_ids, old = (earlier["ids"], earlier["passed"]) if earlier else ([], {})
    # A scan's first chunk is a share of a small source, and so grows with it.
    passed: Passed = {
        name: [leading, among]
        for name, (leading, among) in old.items()
        if ids[:leading] == old_ids[:leading] and len(ids) < 2 * among
    }
    seen = set(old_ids)
    outdated = [name for name in old if name not in passed]
    blank = [name for name in plan.suspects if name not in old]
    everything = list(range(len(ids)))
    passed |= _sample(plan, files, outdated, everything)
    return passed | _sample(plan, files, blank, [i for i in everything if ids[i] not in seen])


def _sample(plan: Plan, files: Files, names: list[str], at: list[int]) -> Passed:
    """Look through the files `at` these positions until each of `names` has shown a value."""
    passed: Passed = {}
    if not names or not at:
        return passed
    source = numbered(replace(files, spans=[files.spans[i] for i in at]))
    request = Request((FILE,), plan.request().rows, coded=frozenset([FILE]), sampled=tuple(names))
    with closing(source.pieces(request)) as pieces:
        for chunk in (chunk for piece in pieces for chunk in piece()):
            # The scan itself refuses a file that holds them as numbers, and names it.
            dtypes = chunk.frame.schema
            present = [k for k in request.sampled if k in dtypes and not dtypes[k].is_numeric()]
            decided = set(present) - set(undecided([chunk.frame[name] for name in present]))
            passed |= {name: [at[files_in(chunk).max()] + 1, len(files.spans)] for name in decided}
            request.sampled = tuple(name for name in request.sampled if name not in decided)
            if not request.sampled:
                break
    return passed
