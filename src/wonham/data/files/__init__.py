"""Read observations from files, and write results to them."""

lazy from wonham.data.files.feed import mapped
lazy from wonham.data.files.options import normalised
lazy from wonham.data.files.reading import read, read_blocks, read_literal
lazy from wonham.data.files.scanning import PARQUET_SUFFIXES, Scan, count_parquet_rows, scan, scan_parquet
lazy from wonham.data.files.source import Pace
lazy from wonham.data.files.writing import write_frames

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
