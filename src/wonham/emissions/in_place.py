"""Emissions whose compiled scorer reads the observations as they are."""

from functools import cached_property

import numpy as np

from wonham.common.arrays import Array
from wonham.data import Data
from wonham.emissions.base import Emission
from wonham.engine import Scorer, is_readable


class ScoredInPlace(Emission, abstract=True):
    """A subclass gives its `scorer`, which then serves whole sequences and streams alike."""

    @cached_property
    def scorer(self) -> Scorer:
        raise NotImplementedError

    def reads_in_place(self, data: Data) -> bool:
        return not any(data.levels) and is_readable(data.values)

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        self.check_channels(data)
        # The very same array, so that a mixture's components are seen to share it.
        return self.scorer, data.numbers() if data.n_rows else np.empty((0, self.channels))

    def live(self) -> tuple[Scorer, None]:
        return self.scorer, None
