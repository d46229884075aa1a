"""A progress bar for runs that turn out to be long."""

import sys
import time
from collections.abc import Callable
from typing import Any

lazy from tqdm import tqdm

QUIET_SECONDS = 2.0


def watched() -> bool:
    """Whether output goes to a person, in a terminal or notebook, and not to a log."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """`show=None` means a bar in a terminal or notebook, once the run is long."""

    def __init__(self, count_rows: Callable[[], int | None], show: bool | None) -> None:
        self._count_rows, self._wanted = count_rows, watched() if show is None else show
        self._due = time.monotonic() + (0 if show else QUIET_SECONDS)
        self._bar: Any = None

    def update(self, rows: int) -> None:
        if self._bar is not None:
            self._bar.update(rows - self._bar.n)
        elif self._wanted and time.monotonic() >= self._due:

            class Bar(tqdm):  # type: ignore[misc]
                # tqdm's monitor thread would outlive the scan.
                monitor_interval = 0

            total = self._count_rows()
            self._bar = Bar(
                total=total, initial=rows, unit=" rows", unit_scale=True, desc="mvn", miniters=0
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
