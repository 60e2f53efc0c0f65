"""The entry point, which sets the process up for a short run in a pipeline."""

import atexit
import gc
import select
import signal
import sys
from contextlib import suppress

lazy from wonham.cli.commands import app, narrow_to


def main() -> None:
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, _end_if_unread)
    # The libraries make a great many objects and little garbage: searching them costs a good part of a short run.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)

    narrow_to("".join(sys.argv[1:2]))
    try:
        app(prog_name="wonham")
    finally:
        if sys.stdout is not None:
            with suppress(OSError):
                sys.stdout.flush()  # now, since Python's own last flush would run no signal handler


def _end_if_unread(number: int, _: object) -> None:
    """End in silence when the reader of the output has had enough, as in `wonham ... | head`.

    A write to any closed socket, such as a scheduler's, raises the same signal. That one is left to fail as an error.
    """
    outputs = select.poll()
    for descriptor in (1, 2):
        outputs.register(descriptor, select.POLLOUT)
    if any(events & (select.POLLERR | select.POLLHUP) for _, events in outputs.poll(0)):
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
