"""When loading Numba repays itself."""

# Loading Numba and the cached kernels takes two or three times this. The threshold is lower
# because a process that fits once tends to fit again.
LOADING_NANOSECONDS = 2e8


class Ledger:
    """The time this process has lost for want of compiled code.

    Once that reaches `LOADING_NANOSECONDS`, it is loaded. So many small jobs earn it too.
    """

    def __init__(self) -> None:
        self.lost = 0.0

    @property
    def paid(self) -> bool:
        return self.lost >= LOADING_NANOSECONDS

    def repays(self, nanoseconds: float, times: float = 1) -> bool:
        """Whether to compile, given a loss that is expected to come up so many `times`."""
        expected = nanoseconds * max(times, 1)
        self.lost += expected if self.lost + expected >= LOADING_NANOSECONDS else nanoseconds
        return self.paid


LEDGER = Ledger()
