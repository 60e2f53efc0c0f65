"""Array types and helpers that every layer shares."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]

_A = TypeVar("_A", bound=Array)


def frozen(array: _A) -> _A:
    """Make an array of our own read-only."""
    array.setflags(False)
    return array
