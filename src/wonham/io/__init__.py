"""Files in and out."""

from wonham.io.reading import read

__all__ = ["read"]
