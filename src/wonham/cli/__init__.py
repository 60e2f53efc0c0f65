"""The `wonham` command."""

import atexit
import gc
import signal
import sys


def main() -> None:
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end in silence when the reader has had enough
    # The libraries make a great many objects and little garbage: searching them costs a good part of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    from wonham.cli.commands import app, narrow_to

    narrow_to("".join(sys.argv[1:2]))
    app(prog_name="wonham")
