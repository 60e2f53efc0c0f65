"""What the rest of the library asks of a kind of chain."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from wonham.chains.description import ChainDescription
from wonham.chains.live_filter import LiveFilter
from wonham.common.arrays import FloatArray, IntArray
from wonham.common.names import Names
from wonham.data import Data
from wonham.emissions import Emission
from wonham.engine import Chain, Expectations, Pattern
from wonham.errors import ModelError
from wonham.parameters import Component, Parameter, Update

KINDS: dict[str, type["Dynamics"]] = {}


class TooLong(ModelError):
    """The chain would need more states than fit in memory. A fit keeps away from such parameters."""


class Start(NamedTuple):
    """With neither, the chain starts from its stationary law."""

    initial: FloatArray | None = None
    before: FloatArray | None = None


class Dynamics(Component, abstract=True):
    """A kind of chain. `schedule` reads the data's times and inputs, and `chain` makes the engine's weights of them."""

    registry = KINDS
    role = "transition"
    key = "kind"

    n_states: int
    end: FloatArray | None = None
    reads_data: ClassVar[bool] = False  # its matrices depend on the rows: their number, times or inputs
    is_per_step: ClassVar[bool] = False  # it holds a matrix for each row, and so is as large as the data
    is_continuous: ClassVar[bool] = False  # it has a state between the rows too
    is_homogeneous = False  # a row's matrix follows from its gap and its and the last row's inputs, so streams keep it
    is_approximate = False  # some of its paths have rough weights, until it is `extended`
    has_own_start = False  # when given none, it starts somewhere other than in its stationary law
    is_symmetric = True  # renumbering the states is a matter of reordering `parameters`

    @property
    def public(self) -> Any:
        """What `HMM.transition` is."""
        return self

    def prepare(self, data: Data, start: Start) -> Any:
        """What the chain needs of the data's times and inputs, checked, and worked out once for a fit."""
        return None

    def check_evidence(self, data: Data, emission: Emission, states: Names) -> None:
        """Refuse observations that leave open what the chain must know."""

    def build(self, start: Start, schedule: Any) -> Chain:
        raise NotImplementedError

    def extended(self, schedule: Any, pattern: Pattern, visits: Callable[[], FloatArray]) -> Any:
        """A schedule that gives a more exact chain, if the rows spent in each state of this one call for it."""
        return None

    def first_law(self, start: Start, states: Names) -> FloatArray | None:
        """The law of the state at the first observation, or None if it depends on the data."""
        return start.initial

    def possible_moves(self) -> Any:
        """A dense or sparse matrix that is positive where the chain can ever move, or None if that is not known."""
        return None

    def stationary(self, states: Names) -> FloatArray:
        raise ModelError(f"The matrix of a {type(self).__name__} chain changes, so it has no stationary law.")

    def expected_durations(self) -> FloatArray:
        raise ModelError(f"The matrix of a {type(self).__name__} chain changes, so its durations do too.")

    def first_schedule(self, data: Data, start: Start, needs_paths: bool) -> Any:
        """The schedule from which a verb begins to refine an approximate chain."""
        return self.prepare(data, start)

    def exact_part(self, chain: Chain) -> Chain:
        """The chain without the moves whose weights are approximate."""
        return chain

    def live_filter(self, chain: Chain, build: Callable[[Any], Chain], lag: int) -> LiveFilter:
        """The filter that a stream runs, beginning on `chain`. `build` returns the chain for another schedule."""
        return LiveFilter(chain, self.reads_data, self.n_states, lag)

    def describe(self) -> ChainDescription:
        """Say what diagrams and tables need to know. By default every move is possible, and none has a number."""
        sources, targets = np.divmod(np.arange(self.n_states**2), self.n_states)
        title = f"{type(self).__name__} chain, whose probabilities vary"
        return ChainDescription(title, sources, targets, np.empty((len(sources), 0)))

    # Learning.

    @classmethod
    def initialise(cls, data: Data, states: int) -> "Dynamics":
        """A search's point of departure."""
        raise ModelError(f"A {cls.__name__} chain cannot be learnt from data alone; pass one with its parameters.")

    def initial_emission(self, emission: Emission, data: Data, states: Names) -> Emission:
        """A search's first emission, with any zeros that this chain needs it to have."""
        return emission

    def with_censored_start(self) -> "Dynamics":
        """The chain whose first visit began before the data, if that is another model and a search may choose it."""
        return self

    def with_absorbing_states(self, expectations: Expectations) -> "Dynamics":
        """The chain with the states that the data never leaves made absorbing, if its parameters cannot say that."""
        return self

    def parameters(self, schedule: Any) -> dict[str, Parameter]:
        """Those that a fit can change, by their whole paths."""
        return {}

    def adds_up(self, start: Start) -> bool:
        """Whether its expectations mean the same without the rows that they came from."""
        return not self.reads_data

    def states_of(self, path: str, values: FloatArray) -> IntArray:
        """The state whose rows bear on each entry of a parameter."""
        return np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        """With new values for all of `parameters`, unchecked."""
        return self

    def finished(self) -> "Dynamics":
        """The same, checked and read-only."""
        return self.checked()

    def m_step(
        self, expectations: Expectations, start: Start, schedule: Any, update: Update, roughly: bool
    ) -> dict[str, FloatArray] | None:
        """The M-step in closed form, or None. `roughly` allows one that is good but need not raise the likelihood."""
        return None

    def gradient(self, expectations: Expectations, start: Start, schedule: Any) -> dict[str, FloatArray]:
        """Of the log-likelihood, through the transitions and through a start that follows from them."""
        return {}

    def shown(self, arrays: Mapping[str, FloatArray]) -> dict[str, Any]:
        """Arrays for the paths of a fit, such as standard errors, in the shapes that the user gave the parameters."""
        return dict(arrays)

    def renumbering(self, counts: FloatArray) -> IntArray | None:
        """A new number for each state of a guessed path, under which its moves suit this chain's zeros."""
        return None

    def started(self, counts: FloatArray, update: Update, schedule: Any) -> dict[str, FloatArray]:
        """Parameters to climb from, given how often a guessed path moves from each state to each."""
        return {}
