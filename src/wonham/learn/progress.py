"""A progress bar for fits that take long enough to need one."""

import sys
import time
from typing import Any, Self

_PATIENCE = 1.5  # seconds


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Call it after each pass over the data. How many there will be is not known, so the bar pulses."""

    def __init__(self) -> None:
        self.passes = 0
        self._due = time.monotonic() + _PATIENCE if _is_watched() else float("inf")
        self._bar: Any = None

    def __call__(self) -> None:
        self.passes += 1
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + 0.1
            self._show()

    def _show(self) -> None:
        if self._bar is None:
            from rich import progress
            from rich.console import Console

            text = progress.TextColumn("{task.completed:,} passes; interrupt to keep the best model so far")
            columns = "Fitting", progress.BarColumn(20), progress.TimeElapsedColumn(), text
            self._bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
            self._bar.add_task("", total=None)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=self.passes, refresh=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._due = float("inf")
        if self._bar is not None:
            self._bar.stop()
