"""The `wonham` command. The modules that load NumPy are imported when a command first uses them."""

lazy from wonham.cli import forward, future, inputs, outputs
lazy from wonham.cli.start import main

__all__ = ["forward", "future", "inputs", "main", "outputs"]
