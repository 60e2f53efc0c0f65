"""Observations in: sequences of numbers or symbols from lists, arrays and data frames."""

from wonham.data.core import Data
from wonham.data.frames import make_frame
from wonham.data.given import as_data

__all__ = ["Data", "as_data", "make_frame"]
