from . import forward, future, inputs, outputs
from .start import main

__all__ = ["forward", "future", "inputs", "main", "outputs"]
