"""A progress bar for work that takes long enough to need one."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar, Token
from typing import Any

lazy from rich import progress
lazy from rich.console import Console

_PATIENCE = 1.5  # seconds
_outermost: ContextVar[Progress] = ContextVar("progress")


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """A bar to call after each pass over the data. It pulses, unless it is `counting` a batch of fits.

    Entering one inside another gives the outer one, so that several fits share a bar.
    """

    def __init__(self, title: str = "Fitting", hint: str = "; interrupt to keep the best so far") -> None:
        self.title, self.passes, self._hint = title, 0, hint
        self._due = time.monotonic() + _PATIENCE if _is_watched() else float("inf")
        self._done, self._total = 0, 0  # fits
        self._bar: Any = None
        self._token: Token[Progress] | None = None

    def __call__(self) -> None:
        self.passes += 1
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + 0.1
            self._show()

    def counting[T](self, fits: Iterable[T], total: int) -> Iterator[T]:
        """Pass on a batch's results, and show how many of the `total` are done."""
        self._done, self._total = 0, total
        for fit in fits:
            self._done += 1
            self()
            yield fit

    def _show(self) -> None:
        if self._bar is None:
            columns = "{task.description}", progress.BarColumn(10), progress.TimeElapsedColumn(), "{task.fields[count]}"
            self._bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
            self._bar.add_task(self.title, total=None, count="")
            self._bar.start()
        count = f"{self._done:,} of {self._total:,} fits" if self._total else f"{self.passes:,} passes"
        state = {"description": self.title, "total": self._total or None, "completed": self._done}
        self._bar.update(self._bar.task_ids[0], **state, count=count + self._hint, refresh=True)

    def __enter__(self) -> Progress:
        if _outermost.get(None) is None:
            self._token = _outermost.set(self)
        return _outermost.get()

    def __exit__(self, *_: object) -> None:
        self._due = float("inf")
        if self._token is not None:
            _outermost.reset(self._token)
        if self._bar is not None:
            self._bar.stop()
        self._bar = self._token = None
