"""The reducer of each group's pairwise moments."""

from polars_mvn.arrays import Ints
from polars_mvn.core.moments import Moments
from polars_mvn.scan.batch import Batch
from polars_mvn.scan.engines import pair_moments
from polars_mvn.scan.moments_reducer import MomentsReducer

# Summing one group makes about this many p × p arrays, besides those of its moments.
WORKING_MATRICES = 15


class PairwiseReducer(MomentsReducer):
    """It needs a plan that keeps incomplete rows."""

    pairwise, copies = True, 5

    def working_bytes(self, p: int) -> float:
        return 8 * WORKING_MATRICES * p * p

    def _add_compiled(self, batch: Batch, groups: int) -> bool:
        """Pairs have kernels of their own, which `_summarise` reaches."""
        return False

    def _summarise(self, batch: Batch, order: Ints, counts: Ints) -> Moments:
        return pair_moments.summarise(batch, order, counts)
