"""How large a chain may be. A broadcast array or a repeated list costs its caller nothing, so sizes are read first."""

import math
from typing import Any

from wonham.emissions import shape_of
from wonham.errors import ModelError

MOST_DENSE_STATES = 2**14  # one matrix is then 2 GiB
MOST_WEIGHTS = 2**31 - 1  # kernels index them with 32 bits


def check_states(states: int, name: str, most: int = MOST_DENSE_STATES, advice: str = "") -> None:
    if states > most:
        raise ModelError(f"{name} has {states:,} states, and the most is {most:,}.{advice}")


def check_weights(count: int, name: str) -> None:
    if count > MOST_WEIGHTS:
        raise ModelError(f"{name} has {count:,} entries, and at most {MOST_WEIGHTS:,} fit.")


def check_matrices(
    matrices: Any, name: str, most_states: int = MOST_DENSE_STATES, axes: slice = slice(-2, None)
) -> None:
    """Check the size of a dense matrix or a stack of them, in which `axes` run over the states."""
    shape = shape_of(matrices)
    check_states(max(shape[axes], default=0), name, most_states)
    check_weights(math.prod(shape), name)
