"""Files in and out."""

from wonham.data.files.reading import read
from wonham.data.files.scanning import scan

__all__ = ["read", "scan"]
