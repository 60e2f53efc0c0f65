"""Data in partitions, of which only a few are in any one process's memory at a time."""

from wonham.data.partitioned.core import Partitioned
from wonham.data.partitioned.sliced import Sliced

__all__ = ["Partitioned", "Sliced"]
