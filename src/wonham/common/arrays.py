"""Array types and helpers that every layer shares."""

from mmap import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]

TINY = 1e-300


def frozen[A: Array](array: A) -> A:
    """Make an array of our own read-only."""
    array.setflags(False)  # type: ignore[call-arg]  # a keyword is slower
    return array


def above_zero(amounts: Any) -> FloatArray:
    """Safe to divide by or to take the logarithm of, where a zero comes only with a count of zero."""
    return np.maximum(amounts, TINY)


class Immutable:
    """Attributes are set once, through `vars(self)`."""

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A {type(self).__name__} cannot be changed; build a new one.")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)


def is_mapped(array: Any) -> bool:
    """Whether it is a view of a file."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap)
