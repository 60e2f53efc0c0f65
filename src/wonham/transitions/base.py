"""What the rest of the library asks of a kind of chain."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from wonham.arrays import FloatArray, Immutable, IntArray
from wonham.constraints import Update
from wonham.data import Data
from wonham.domains import Parameter
from wonham.engine.chain import Chain
from wonham.engine.inference import Expectations


class Start(NamedTuple):
    """With neither, the chain starts from its stationary law."""

    initial: FloatArray | None = None
    before: FloatArray | None = None


class Dynamics(Immutable):
    n_states: int
    is_symmetric = True  # renumbering the states is a matter of reordering `parameters`

    def course(self, data: Data) -> Any:
        """What the chain needs of the data's times and inputs, checked, and worked out once for a fit."""
        return None

    def chain(self, start: Start, course: Any) -> Chain:
        raise NotImplementedError

    def parameters(self, course: Any) -> dict[str, Parameter]:
        """Those that a fit can change, by their whole paths."""
        return {}

    def states_of(self, path: str, values: FloatArray) -> IntArray:
        """The state whose rows bear on each entry of a parameter."""
        return np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))

    def replaced(self, values: Mapping[str, FloatArray]) -> Self:
        """With new values for all of `parameters`, unchecked."""
        return self

    def finished(self) -> "Dynamics":
        """The same, checked and read-only."""
        return self

    def maximised(
        self, expectations: Expectations, start: Start, update: Update, roughly: bool
    ) -> dict[str, FloatArray] | None:
        """The M-step in closed form, or None. `roughly` allows one that ignores how the start depends on the chain."""
        return None

    def gradient(self, expectations: Expectations, start: Start, course: Any) -> dict[str, FloatArray]:
        """Of the log-likelihood, through the transitions and through a start that follows from them."""
        return {}

    def started(self, counts: IntArray, update: Update, course: Any) -> dict[str, FloatArray]:
        """Parameters to climb from, given how often a guessed path moves from each state to each."""
        return {}
