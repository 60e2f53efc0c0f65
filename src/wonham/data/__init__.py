"""Observations in: sequences of numbers or symbols from lists, arrays and data frames."""

from wonham.data.core import Data, as_data
from wonham.data.frames import make_frame

__all__ = ["Data", "as_data", "make_frame"]
