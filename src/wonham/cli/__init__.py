"""The `wonham` command."""

import signal


def main() -> None:
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end in silence when the reader has had enough

    from wonham.cli.commands import app

    app(prog_name="wonham")
