"""What compiled code would save on a batch, and so whether to use it."""

from typing import Any

import numpy as np

from polars_mvn.runtime.engine import use_compiled
from polars_mvn.scan.batch import Batch

# The widths past which BLAS gets the rows, if groups are long enough. With AVX2 the compiled tiles
# multiply as fast as it does; on other processors it may have wider vectors than they use.
NARROW, NARROW_WITH_AVX2, LONG_GROUP = 512, 2048, 64


def prefers_compiled(batch: Batch, groups: int) -> bool:
    if not batch.exact or (not _narrow(batch.p) and len(batch) >= LONG_GROUP * groups):
        return False
    return _repays(len(batch), batch.p, len(batch.keys), groups)


def preload(rows: int, p: int, keys: int) -> None:
    """Load the kernels that so many rows will need, before a query starts to read ahead."""
    if _narrow(p):
        _repays(rows, p, keys, 0)


def prefers_compiled_distances(batch: Batch, groups: int) -> bool:
    # BLAS multiplies by the whitener's zeros too, and needs the rows sorted by group.
    per_row = 3 * batch.p + batch.p**2 / 50 + 50 * (groups > 1)
    return batch.exact and use_compiled(len(batch) * per_row, "distances")


def _repays(rows: int, p: int, keys: int, groups: int) -> bool:
    # What sorting and gathering each row, and merging each group, cost NumPy.
    saved = rows * (20 * keys + 4 * p) + groups * (300 + 8 * p**2)
    return use_compiled(saved, "accumulate", "hash_table")


def _narrow(p: int) -> bool:
    return p <= (NARROW_WITH_AVX2 if p > NARROW and _avx2_is_widest() else NARROW)


def _avx2_is_widest() -> bool:
    listed: Any = np.show_config(mode="dicts")
    simd = listed.get("SIMD Extensions", {})
    found = {*simd.get("baseline", ()), *simd.get("found", ())}
    return bool(found & {"AVX2", "X86_V3"}) and not found & {"AVX512F", "X86_V4"}
