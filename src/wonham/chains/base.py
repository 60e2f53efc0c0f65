"""The protocol that every kind of chain follows.

A new kind subclasses `Dynamics`, sets `n_states` and writes `build`. To be fitted, it also writes `parameters`,
`with_parameters`, `gradient` and `initialise`. Everything else has a default. A kind whose matrix changes from row to
row is shorter as a subclass of `Stepwise`.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains.description import ChainDescription
from wonham.chains.live_filter import LiveFilter
from wonham.chains.passage import Passage
from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.common.names import Names
from wonham.data import Data, Row
from wonham.emissions import Emission
from wonham.engine import Chain, Expectations, MatrixTable, Pattern, Trellis
from wonham.errors import DataError, ModelError
from wonham.formulas import Formulas
from wonham.parameters import Component, Parameter, Update

KINDS: dict[str, type[Dynamics]] = {}


class NoStationaryStart(DataError):
    """The matrix into some first row has no stationary distribution to start from. A fit keeps away from it."""


class TooManyStates(ModelError):
    """The chain would need more states than fit in memory. A fit keeps away from such parameters."""


class Start(NamedTuple):
    """Where a sequence starts. With neither field, it starts from the stationary distribution."""

    initial: FloatArray | None = None  # the state probabilities at the first row
    before: FloatArray | None = None  # or those one transition earlier


class Variant(NamedTuple):
    """Another form of a fitted chain, which a search may adopt."""

    dynamics: Dynamics
    note: str  # a sentence for the fit's summary
    # True for a limit that the parameters approach but cannot reach, which is adopted without a trial. False for
    # another way for sequences to begin, which must clearly raise the likelihood.
    is_limit: bool


class Trajectory(NamedTuple):
    """A simulated sequence, with the hidden path between its rows."""

    rows: Data  # their times and inputs
    states: IntArray
    observations: Array
    jump_times: Array  # the first is the start
    jump_states: IntArray


class Dynamics(Component, abstract=True):
    """A kind of chain: it turns its parameters, and the data's times and inputs, into the weights of moves."""

    registry = KINDS
    role = "transition"
    key = "kind"

    n_states: int
    end: FloatArray | None = None  # each state's probability of ending the sequence
    cluster_of: IntArray | None = None  # in a mixture, each state's cluster; a sequence stays within one
    reads_data: ClassVar[bool] = False  # its matrices depend on the rows: their number, times or inputs
    is_per_step: ClassVar[bool] = False  # it holds a matrix for each row, and so is as large as the data
    is_continuous: ClassVar[bool] = False  # it has a state between the rows too
    is_dense_matrix: ClassVar[bool] = False  # its parameters are one dense matrix and any end probabilities
    is_homogeneous = False  # a row's matrix follows from its gap and its and the last row's inputs, so streams keep it
    is_approximate = False  # some of its paths have approximate weights, until its schedule is refined
    has_default_start = False  # its default start is not the stationary distribution
    has_own_start = False  # its start is among its parameters, so a model takes no initial= or before=
    state_names: tuple[Any, ...] | None = None  # if it names its states itself
    fewest_rows = 0  # that a sequence must have to reach an end, if that is known
    is_symmetric = True  # renumbering the states only reorders `parameters`

    # What runs the chain.

    def prepare(self, data: Data, start: Start) -> Any:
        """Check the data's times and inputs, and return the schedule: all that `build` needs to know of them."""
        return None

    def build(self, start: Start, schedule: Any) -> Chain:
        """Return the start and the weights of the moves, as the engine takes them."""
        raise NotImplementedError

    def suited(self, emission: Emission) -> Emission:
        """Return the emission with a row for each of this chain's states, or raise a ModelError."""
        return emission.for_states(self.n_states)

    @property
    def emission_rows(self) -> int:
        """How many rows of an emission its states read."""
        return self.n_states

    def with_end(self, end: ArrayLike) -> Dynamics:
        """Return the chain in which each state ends the sequence with this probability, or else moves as before."""
        raise ModelError(
            f"end= goes with a fixed chain, and not with a {type(self).__name__} chain. Add an absorbing state instead."
        )

    # What fits it.

    @classmethod
    def initialise(cls, data: Data, states: int) -> Dynamics:
        """Return the chain that a search starts from. Any further arguments are the options of `of`."""
        raise ModelError(f"A {cls.__name__} chain cannot be learnt from data alone; pass one with its parameters.")

    def parameters(self, schedule: Any) -> dict[str, Parameter]:
        """Return the parameters that a fit can change, by their whole paths."""
        return {}

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        """Return the chain with new values for all of `parameters`. Nothing is checked."""
        return self

    def gradient(self, expectations: Expectations, start: Start, schedule: Any) -> dict[str, FloatArray]:
        """Return the log-likelihood's gradient, through the moves and through a start that follows from them."""
        return {}

    # Optional: what the chain says about itself.

    @property
    def public(self) -> Any:
        """The object that users see as `HMM.transition`."""
        return self

    def describe(self) -> ChainDescription:
        """Say what diagrams and tables need to know. By default every move is possible, and none has a number."""
        sources, targets = np.divmod(np.arange(self.n_states**2), self.n_states)
        title = f"{type(self).__name__} chain, whose probabilities vary"
        return ChainDescription(title, sources, targets, np.empty((len(sources), 0)))

    def initial_probabilities(self, start: Start, states: Names) -> FloatArray | None:
        """Return the state probabilities at the first row, or None if they depend on the data."""
        return start.initial

    def possible_moves(self) -> Any:
        """Return a dense or sparse matrix that is positive where the chain can ever move, or None if that is open."""
        return None

    def stationary(self, states: Names) -> FloatArray:
        """Return the stationary distribution. The states' names are for messages."""
        raise ModelError(f"The matrix of a {type(self).__name__} chain changes, so it has no stationary distribution.")

    def expected_durations(self) -> FloatArray:
        """Return the mean length of a visit to each state."""
        raise ModelError(f"The matrix of a {type(self).__name__} chain changes, so its durations do too.")

    def first_passage(self, start: Start, chain: Chain | None, starts: FloatArray, is_target: Array) -> Passage:
        """Return the wait until a target from each of some (starts, nodes) probabilities of the `chain` that was built.

        `is_target` marks states, and then the end. A kind that `reads_data` has no one chain: its nodes are its states.
        """
        if chain is None:
            raise ModelError(f"The matrix of a {type(self).__name__} chain changes, so a wait has no one distribution.")
        return Passage.of_chain(chain, starts, is_target)

    # Optional: moves that depend on inputs.

    def with_formulas(self, formulas: Formulas) -> Dynamics:
        """Return the chain with the formulas that name its moves, of which there are some, and no effects yet."""
        raise ModelError(f"The moves of a {type(self).__name__} chain cannot have formulas.")

    def at_inputs(self, row: Data, start: Start) -> tuple[Dynamics, Start]:
        """Return the plain chain that this one is at the inputs of one row, and its start."""
        if getattr(self, "inputs", ()) != ():
            raise ModelError(f"A {type(self).__name__} chain has no plain form at some inputs.")
        return self, start

    # Optional: inference.

    def check_evidence(self, data: Data, emission: Emission, states: Names) -> None:
        """Refuse observations that leave open what the chain must know."""

    def predict(self, filtered: FloatArray, data: Data, start: Start) -> FloatArray | None:
        """Move each row's filtered probabilities on to the next row, or return None to leave that to the engine.

        The caller fills in each sequence's first row.
        """
        return None

    def nodes_along(self, path: IntArray, states: Names, ends: bool) -> Array:
        """Return the names of the nodes that a path of states passes, up to the end if the sequence `ends`."""
        return states.array[path]

    def as_matrix(self, pattern: Pattern, amounts: FloatArray) -> Any:
        """Return an amount for each move as a matrix, in the form that users know from this chain."""
        return frozen(pattern.dense(amounts))

    def listed_matrix(self, row: int) -> MatrixTable | None:
        """Return the matrix into a row if the chain holds it ready, so that a stream need not build a chain for it."""
        return None

    def row_matrices(self, window: Data) -> Callable[[Row, Row], MatrixTable | None] | None:
        """Return a quick way for a stream to find the matrix from one row to the next, given their times and inputs.

        `window` shows the inputs' columns. The function may return None, which leaves that step to `build`, and may
        overwrite the table that it last returned.
        """
        return None

    def live_filter(self, chain: Chain, build: Callable[[Any], Chain], lag: int) -> LiveFilter:
        """Return the filter that a stream runs, beginning on `chain`. `build` gives the chain for another schedule."""
        return LiveFilter(chain, self.reads_data, self.n_states, lag)

    # Optional: a chain that `is_approximate`.

    def first_schedule(self, data: Data, start: Start, needs_paths: bool) -> Any:
        """Return the schedule from which a verb begins to refine the chain."""
        return self.prepare(data, start)

    def refine(self, schedule: Any, pattern: Pattern, visits: Callable[[], FloatArray]) -> Any:
        """Return a schedule for a more exact chain, or None if the `visits` to this one's states do not call for it."""
        return None

    def approximate_states(self, pattern: Pattern) -> IntArray:
        """Return the only states of the chain whose visits `refine` reads."""
        return np.arange(pattern.states)

    def exact_part(self, chain: Chain) -> Chain:
        """Return the chain without the moves whose weights are approximate."""
        return chain

    # Optional: a chain that `is_continuous`.

    def interpolate(self, data: Data, start: Start, trellis: Trellis, times: Any, smoothed: bool) -> FloatArray:
        """Return the state probabilities at any times, given the rows up to each or, if `smoothed`, all the rows."""
        raise ModelError("Only a Rates chain has a state between the rows.")

    def simulate_jumps(
        self, initial: FloatArray | None, emission: Emission, rows: Data, random: np.random.Generator
    ) -> Trajectory | None:
        """Draw a sequence jump by jump, or return None to have the engine draw the states at the rows alone."""
        return None

    def forecast_gaps(self, past: Data | None, future: Data, opening: FloatArray) -> Any:
        """Describe the gap before each row to come, given the state probabilities at the `opening` of each."""
        raise NotImplementedError

    # Optional: faster or better fits.

    def m_step(
        self, expectations: Expectations, start: Start, schedule: Any, update: Update, roughly: bool
    ) -> dict[str, FloatArray] | None:
        """Return the M-step in closed form, or None. `roughly` allows a step that need not raise the likelihood."""
        return None

    def started(self, counts: FloatArray, update: Update, schedule: Any) -> dict[str, FloatArray]:
        """Return starting values, given how often a guessed path moves from each state to each."""
        return {}

    def renumbering(self, counts: FloatArray) -> IntArray | None:
        """Return a new number for each state of a guessed path, under which its moves suit this chain's zeros."""
        return None

    def state_order(self, ranks: FloatArray) -> IntArray:
        """Return the order in which a search puts states that have these ranks, if the chain `is_symmetric`."""
        return np.argsort(ranks, kind="stable")

    def reordered(self, key: str, order: IntArray) -> Any:
        """Return the index that puts a parameter in that order, if its first axis does not run over the states."""
        return None

    def initial_emission(self, emission: Emission, data: Data, states: Names) -> Emission:
        """Return a search's first emission, with any zeros that this chain needs it to have."""
        return emission

    def variants(self, expectations: Expectations, states: Names) -> Iterator[Variant]:
        """Propose other forms of this fitted chain, which its parameters alone cannot express."""
        return iter(())

    def has_additive_statistics(self, start: Start) -> bool:
        """Say whether the expectations of several blocks of rows can be added, and used without those rows."""
        return not self.reads_data

    def states_of(self, path: str, values: FloatArray) -> IntArray:
        """Return the state whose rows bear on each entry of a parameter."""
        return np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))

    def finished(self) -> Dynamics:
        """Return the chain that a fit ends with, checked and read-only."""
        return self.checked()

    def derived(self, values: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
        """Return the quantities that follow from the parameters and that a fit reports too, by path."""
        return {}

    def shown(self, arrays: Mapping[str, FloatArray]) -> dict[str, Any]:
        """Return a fit's arrays, such as its standard errors, in the shapes in which the user gave the parameters."""
        return dict(arrays)
