"""Files in and out."""

from wonham.io.reading import read
from wonham.io.scanning import scan

__all__ = ["read", "scan"]
