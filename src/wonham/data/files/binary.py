"""Tell a binary file's format from its first bytes, and name those that are not read."""

import re

from wonham.errors import DataError

_READ = {
    b"PAR1": "parquet",
    b"ARROW1": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
    b"\x93NUMPY": "numpy",
    b"PK\x03\x04": "excel",
    b"\xd0\xcf\x11\xe0": "excel",
}
_PACKERS = {
    rb"BZh\d1AY&SY": "bzip2",
    rb"\xfd7zXZ": "xz",
    rb"\x28\xb5\x2f\xfd": "Zstandard",
    rb"\x04\x22\x4d\x18": "LZ4",
    rb"7z\xbc\xaf": "7-Zip",
    rb"Rar!\x1a": "RAR",
    rb".{257}ustar(\0|  \0)": "tar",
    rb"\x1f\x8b": "gzip twice",
}
_NOT_READ = {
    rb"MATLAB \d\.\d MAT-file": "a MATLAB file",
    rb"\x89HDF\r\n": "an HDF5 or NetCDF file",
    rb"CDF[\x01\x02\x05]": "a NetCDF file",
    rb"X\n\0\0\0[\x02\x03]": "an RDS file of R",
    rb"RD[AX][23]\n[AX]\n": "an RData file of R",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"SQLite format 3\0": "an SQLite database",
    rb"<stata_dta>": "a Stata file",
    rb"\$FL[23]@": "an SPSS file",
    rb"RIFF.{4}WAVE": "a WAV sound file",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"%PDF-": "a PDF document",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|table|\?xml)\b": "an HTML or XML document",
}


def binary_format(file: str, opening: bytes) -> str | None:
    """The format of a binary file that can be read, or None for what may be text."""
    for signature, packer in _PACKERS.items():
        if re.match(signature, opening, re.DOTALL):
            raise DataError(f"{file} is packed with {packer}. Unpack it first; only gzip is read as it is.")
    for signature, kind in _NOT_READ.items():
        if re.match(signature, opening, re.DOTALL):
            raise not_read(file, kind)
    found = next((kind for signature, kind in _READ.items() if opening.startswith(signature)), None)
    is_npz = file.lower().removesuffix(".gz").endswith(".npz") or re.match(rb"(?s)PK.{28}\w+\.npy", opening)
    return "numpy" if found == "excel" and is_npz else found


def is_binary(opening: bytes) -> bool:
    """Whether bytes that failed to decode are no text in any encoding. UTF-16 has control bytes in alternate places."""
    controls = [found.start() % 2 for found in re.finditer(rb"[\0-\x08\x0e-\x19]", opening)]
    return b"\0" * 4 in opening or (len(set(controls)) == 2 and b"\n\0" not in opening and b"\0\n" not in opening)


def not_read(file: str, kind: str) -> DataError:
    return DataError(
        f"{file} is {kind}, which wonham does not read. Save the data as CSV or Parquet, or load it in Python and "
        "pass the array or frame."
    )
