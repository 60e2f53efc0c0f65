"""What an emission is told in order to forecast its observations."""

from collections.abc import Callable
from typing import NamedTuple

from wonham.common.arrays import FloatArray
from wonham.data import Data
from wonham.engine import Chain


class ForecastContext(NamedTuple):
    laws: FloatArray  # [row to come, state]
    future: Data  # those rows, equally many for each sequence, with their times and inputs
    whole: Data  # each sequence's earlier rows, if they bear on the emission, and then those to come
    chain: Callable[[], Chain]  # over the rows of `whole`, before the emission lifts it
    # The law of the lifted chain's state at a row of `whole`, given the rows before; None if it is no longer known.
    predicted: Callable[[int], FloatArray | None]
