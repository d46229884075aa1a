"""When the compiled kernel is the better one, and when it repays loading Numba."""

from polars_mvn.jit.ledger import LEDGER
from polars_mvn.scan.batch import Batch

# Past this width, BLAS multiplies faster than the compiled loops, if groups are long enough.
NARROW, LONG_GROUP = 512, 64
# A smaller batch does not repay setting up tables and records.
LEAST_VALUES = 1 << 15


def clearly_compiled(batch: Batch, in_use: bool) -> bool:
    """Whether the compiled kernel wins however many groups the batch has."""
    return LEDGER.paid and batch.p <= NARROW and _suits(batch, in_use=in_use)


def prefers_compiled(batch: Batch, groups: int, expected_rows: int | None) -> bool:
    if not _suits(batch, in_use=False) or (batch.p > NARROW and len(batch) >= LONG_GROUP * groups):
        return False
    # What sorting and gathering each row, and merging each group, cost the BLAS kernel.
    per_row = 20 * len(batch.keys) + 4 * batch.p
    lost = len(batch) * per_row + groups * (300 + 8 * batch.p**2)
    return LEDGER.repays(lost, (expected_rows or 0) / len(batch))


def prefers_compiled_distances(batch: Batch, groups: int) -> bool:
    # BLAS multiplies by the whitener's zeros too, and needs the rows sorted by group.
    per_row = 3 * batch.p + batch.p**2 / 50 + 50 * (groups > 1)
    return _suits(batch, in_use=False) and LEDGER.repays(len(batch) * per_row)


def _suits(batch: Batch, *, in_use: bool) -> bool:
    large = in_use or len(batch) * batch.p >= LEAST_VALUES
    return large and all(column.low is None for column in batch.columns)
