from .feed import mapped
from .literal import read_literal
from .reading import read, read_blocks
from .scanning import PARQUET, scan, scan_parquet
from .source import Pace
from .spelling import Spelling, folded
from .typed import reading_as
from .writing import write_frames

__all__ = [
    "PARQUET",
    "Pace",
    "Spelling",
    "folded",
    "mapped",
    "read",
    "read_blocks",
    "read_literal",
    "reading_as",
    "scan",
    "scan_parquet",
    "write_frames",
]
