"""When the compiled kernel is the better one, and when it repays loading Numba."""

from typing import Any

import numpy as np

from polars_mvn.runtime.engine import LEDGER
from polars_mvn.scan.batch import Batch

# The widths past which BLAS gets the rows, if groups are long enough. With AVX2 the compiled tiles
# multiply as fast as it does; on other processors it may have wider vectors than they use.
NARROW, NARROW_WITH_AVX2, LONG_GROUP = 512, 2048, 64
# A smaller batch does not repay setting up tables and records.
MIN_VALUES = 1 << 15


def clearly_compiled(batch: Batch, in_use: bool) -> bool:
    """Whether the compiled kernel wins however many groups the batch has."""
    return LEDGER.paid and _narrow(batch) and _suits(batch, in_use=in_use)


def prefers_compiled(batch: Batch, groups: int, expected_rows: int | None) -> bool:
    if not _suits(batch, in_use=False) or (
        not _narrow(batch) and len(batch) >= LONG_GROUP * groups
    ):
        return False
    # What sorting and gathering each row, and merging each group, cost the BLAS kernel.
    per_row = 20 * len(batch.keys) + 4 * batch.p
    lost = len(batch) * per_row + groups * (300 + 8 * batch.p**2)
    return LEDGER.repays(lost, (expected_rows or 0) / len(batch))


def prefers_compiled_distances(batch: Batch, groups: int) -> bool:
    # BLAS multiplies by the whitener's zeros too, and needs the rows sorted by group.
    per_row = 3 * batch.p + batch.p**2 / 50 + 50 * (groups > 1)
    return _suits(batch, in_use=False) and LEDGER.repays(len(batch) * per_row)


def _narrow(batch: Batch) -> bool:
    return batch.p <= (NARROW_WITH_AVX2 if batch.p > NARROW and _avx2_is_widest() else NARROW)


def _avx2_is_widest() -> bool:
    listed: Any = np.show_config(mode="dicts")
    simd = listed.get("SIMD Extensions", {})
    found = {*simd.get("baseline", ()), *simd.get("found", ())}
    return bool(found & {"AVX2", "X86_V3"}) and not found & {"AVX512F", "X86_V4"}


def _suits(batch: Batch, *, in_use: bool) -> bool:
    large = in_use or len(batch) * batch.p >= MIN_VALUES
    return large and all(column.low is None for column in batch.columns)
