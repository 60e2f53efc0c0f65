from .feed import mapped
from .options import normalised
from .reading import read, read_blocks, read_literal
from .scanning import PARQUET_SUFFIXES, Scan, count_parquet_rows, scan, scan_parquet
from .source import Pace
from .writing import write_frames

__all__ = [
    "PARQUET_SUFFIXES",
    "Pace",
    "Scan",
    "count_parquet_rows",
    "mapped",
    "normalised",
    "read",
    "read_blocks",
    "read_literal",
    "scan",
    "scan_parquet",
    "write_frames",
]
