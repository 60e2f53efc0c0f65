"""The protocol of an emission: what it must have, what it may have, and what learning needs of it.

Shapes are written with `rows`, `states` and `channels`, where a channel is one column of the observations.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
lazy from scipy.sparse import csr_array

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.names import Names, listed
from wonham.data import Data, Inputs, Row
from wonham.emissions.checks import check_support
from wonham.emissions.description import ChannelDescription, Description
from wonham.emissions.numerics import first_channel
from wonham.emissions.predictive import Distribution, Mixed, Sampled, Scenarios
from wonham.emissions.training import Accumulator, Training
from wonham.engine import Chain, Expectations, Scorer, is_readable, run_tasks
from wonham.errors import DataError, ModelError
from wonham.formulas import Formulas
from wonham.parameters import COUNT, Component, Domain, Parameter, Recipe, Update, require_order

FAMILIES: dict[str, type[Emission]] = {}
_DRAWS_AT_ONCE, _FEWEST_AT_ONCE = 2**16, 1024  # numbers; and scenarios, where the steps are taken in turn


class ForecastContext(NamedTuple):
    """What an emission is told in order to forecast its observations."""

    probabilities: FloatArray  # (rows to come, states)
    future: Data  # the rows to come, equally many for each sequence, with their times and inputs
    whole: Data  # each sequence's earlier rows, if they bear on the emission, and then those to come
    chain: Callable[[], Chain]  # over the rows of `whole`, before `Emission.lifted` is applied
    # The probabilities of the lifted chain's states at a row of `whole`, given the rows before, or None if forgotten.
    predicted: Callable[[int], FloatArray | None]
    # paths(sequence, n, random) draws the emission's states at the rows to come, with -1 after the sequence's end.
    paths: Callable[[int, int, np.random.Generator], IntArray]
    gaps: Any = None  # what the chain's `forecast_gaps` returns, for an emission that integrates the hidden path

    def scenarios(self, emission: Emission) -> Scenarios:
        """Return the source of an emission's random futures. They are drawn in batches, each with a seed of its own."""
        sequences, steps = self.future.n_sequences, int(self.future.lengths[0])
        at_once = max(_FEWEST_AT_ONCE if emission.lookback else 1, _DRAWS_AT_ONCE // (steps * emission.channels))

        def draw(n: int, random: np.random.Generator) -> Array:
            batches: dict[tuple[int, int], Array] = {}

            def fill(sequence: int, first: int, seed: int) -> Iterator[None]:
                own = np.random.Generator(np.random.SFC64(seed))
                paths = self.paths(sequence, min(at_once, n - first), own)
                if (is_over := paths < 0)[:, -1].any():
                    draws = emission.scenarios(np.where(is_over, paths[:, :1], paths), self.whole[sequence], own)
                    draws = draws.astype(np.float64 if draws.dtype.kind in "biuf" else object)
                    draws[is_over] = None
                else:
                    draws = emission.scenarios(paths, self.whole[sequence], own)
                batches[sequence, first] = draws
                yield

            firsts = range(0, n, at_once)
            run_tasks([fill(*place, int(random.integers(2**63))) for place in product(range(sequences), firsts)])
            parts = [np.concatenate([batches[sequence, first] for first in firsts]) for sequence in range(sequences)]
            return parts[0] if sequences == 1 else np.concatenate(parts, axis=1)

        return Scenarios.of(emission, draw, sequences * steps)


class Series(NamedTuple):
    """Channels of the data that are scored together, given their last `order` rows."""

    values: FloatArray  # (rows, channels), contiguous
    first_channel: int
    order: int


class RowScorer(NamedTuple):
    """A scorer of single rows, for an emission that reads more than the observation."""

    scorer: Scorer
    width: int
    # The `width` values that it reads, from the earlier rows and the new one. Unless all are finite, they are not used.
    lay_out: Callable[[Sequence[Row], Row], Sequence[Any]]


class Emission(Component, abstract=True):
    """The base class of all emissions. One object holds the distribution of an observation in every state.

    To add a distribution of your own, subclass `Family`.

    Attributes
    ----------
    n_states : int or None
        The number of states, or None if any number will do.
    channels : int
        How many numbers or symbols make one observation.

    Examples
    --------
    >>> emission = wh.Gaussian(mean=[[0, 0, 0], [1, 2, 3]], std=1)
    >>> emission.n_states, emission.channels
    (2, 3)
    """

    registry = FAMILIES
    role = "emission"
    key = "family"
    _public: ClassVar[tuple[str, ...]] = ("n_states", "channels")

    # What an emission must have.

    n_states: int | None
    channels: int

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        """Return a compiled scorer and the (rows, any) numbers that it reads. An invalid row must score minus infinity.

        With `logs`, the scorer must give log-densities, and otherwise it may give densities.
        """
        raise NotImplementedError

    # What it may have, to say what it reads and to be scored faster.

    support: Domain | None = None  # the numbers that it can emit, if every channel has the same range
    inputs: Inputs | None = ()  # which of the data's inputs it reads; None means all
    lookback = 0  # how many earlier rows bear on a row's density
    carry_size = 0  # how many numbers sum up the rows before those, if they bear on it too; see `carry_at`
    is_autoregressive = False  # whether an observation is a regressor of later ones
    advice_on_gaps = ""  # the end of the message that refuses data in which gaps leave most rows unscored

    @property
    def entries(self) -> int:
        """The size of its largest parameter, or the sum of that over its parts."""
        return (self.n_states or 0) * self.channels

    def describe(self) -> Description:
        """Say what pictures, tables and explanations need to know. By default every channel holds numbers."""
        return Description([ChannelDescription(is_count=self.support is COUNT)] * self.channels)

    def check(self, data: Data) -> None:
        """Raise a DataError for the first value that no parameters could explain."""
        if self.support is not None:
            check_support(data, self.support, type(self).__name__)

    def check_channels(self, data: Data) -> None:
        """Raise a DataError unless the data has this emission's channels, in the order of any labels it was given."""
        if len(data.levels) != self.channels and data.n_rows:
            named = f" ({listed(data.columns)})" if data.columns else ""
            raise DataError(
                f"The model observes {self.channels} value(s) a step, but the data has {len(data.levels)}{named}. "
                "Time runs down the rows. Choose columns with columns= (--column); for several sequences use "
                "Data.from_sequences or by= (--by)."
            )
        if self.labelled_axes:
            require_order(self.labelled_axes, data.columns or (), "data's columns")
            if self.inputs is None:
                require_order(self.labelled_axes, data.input_columns or (), "data's inputs")

    def leaves(self, data: Data) -> Iterator[tuple[Emission, Data]]:
        """Yield each emission in this one that has no parts, with the data that it observes."""
        yield self, data

    def series(self, data: Data) -> Iterator[Series]:
        """Yield the groups of channels in which a missing value leaves the next rows unscored."""
        return iter(())

    def carry_at(self, data: Data, rows: IntArray) -> FloatArray:
        """Return the (sequences, `carry_size`) numbers with which each sequence could be resumed from its given row.

        Streams and blocks keep them for the first row that they hold, and hand them back as `Data.carry`. An emission
        with a carry must have a `lookback`.
        """
        raise NotImplementedError

    def carry_into(self, data: Data) -> FloatArray | None:
        """Return the data's carry, which is NaN or None where a sequence begins, and refuse rows that lack theirs."""
        if data.carry is None and data.earlier is not None and data.earlier.any():
            raise ModelError(
                f"A row of a {type(self).__name__} emission depends on all the rows before it, and these rows are from "
                "the middle of a sequence. Give it whole sequences, or use a stream."
            )
        return data.carry

    def reads_in_place(self, data: Data) -> bool:
        """Say whether `evidence` can do without memory that grows with the data."""
        return False

    def live(self) -> tuple[Scorer, Mapping[Any, int] | None] | None:
        """Return a scorer that a stream can keep for single rows, with the code of each symbol if there are symbols.

        A row that this scorer finds impossible is scored again by `evidence`.
        """
        return None

    def row_scorer(self, window: Data) -> RowScorer | None:
        """Like `live`, for an emission that reads inputs, times or earlier rows. `window` shows the inputs' columns."""
        return None

    # What it may have, if it and the chain depend on each other.

    changes_chain = False  # whether its parameters enter the chain's matrices
    integrates_path = False  # whether an observation depends on the whole hidden path in the gap before it

    @property
    def public(self) -> Emission:
        """The object that users see as `HMM.emission`."""
        return self

    def for_states(self, count: int) -> Emission:
        """Return the emission for a chain of this many states, or raise a ModelError."""
        if self.n_states != count:
            raise ModelError(
                f"The transition has {count} states but the emission has {self.n_states}; "
                "its parameters need one entry or row for each state."
            )
        return self

    def known_states(self, data: Data) -> Array | None:
        """Return the state that each row shows for certain, or `n_states`, if the observations are states."""
        return None

    def coupled(self, dynamics: Any) -> tuple[Any, Emission]:
        """Return the kind of chain and the emission, each with what it needs to know of the other."""
        return dynamics, self

    def lifted(self, chain: Chain) -> tuple[Chain, int]:
        """Return the chain to run, and how many of its states the scorer tells apart.

        An emission that depends on earlier states returns a chain of their histories.
        """
        return chain, chain.states if chain.owners is None else int(chain.owners[-1]) + 1

    # What it may have, if its parameters can depend on inputs.

    def with_formulas(self, formulas: Formulas) -> Emission:
        """Return the emission with the formulas that name its parameters, and no effects yet. Others are left over."""
        return self

    def without_formulas(self) -> Emission:
        """Return a fitted emission with the typical values of the parameters that have formulas."""
        return self

    def at_inputs(self, row: Data) -> Emission:
        """Return the plain emission that this one is at the inputs of one row."""
        if self.inputs != ():
            raise ModelError(f"A {type(self).__name__} emission that reads inputs has no plain form at some of them.")
        return self

    # What it may have, for simulations, forecasts and residuals.

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        """Draw one observation from each of the given states, independently."""
        raise ModelError(f"A {type(self).__name__} emission cannot be simulated.")

    def simulate(self, states: IntArray, random: np.random.Generator, rows: Data) -> Array:
        """Draw one sequence of observations along a path of states, with the times and inputs of `rows`."""
        return self.draw(states, random)

    def simulate_along(self, integral: Callable[[FloatArray], FloatArray], random: np.random.Generator) -> Array:
        """Draw observations along a path in continuous time, if `integrates_path` is set.

        `integral(amounts)` integrates the hidden state's row of amounts over the gap before each row.
        """
        raise NotImplementedError

    def means(self) -> FloatArray:
        """Return the mean observation in each state.

        Returns
        -------
        ndarray of shape (states,) or (states, channels)

        Examples
        --------
        >>> wh.Gamma(shape=[1, 2], scale=[0.5, 4]).means()
        array([0.5, 8. ])
        """
        raise ModelError(f"A {type(self).__name__} emission has no mean.")

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        """Return the distribution of each row of the data, given its states' probabilities and the rows before it."""
        return Mixed(probabilities, self, () if self.channels == 1 else (self.channels,))

    def forecast(self, context: ForecastContext) -> Distribution:
        """Return the distribution of each row to come. If that depends on the rows between, scenarios stand for it."""
        if self.lookback:
            return Sampled(context.scenarios(self))
        return self.predictive(context.probabilities, context.future)

    def scenarios(self, paths: IntArray, whole: Data, random: np.random.Generator) -> Array:
        """Draw (n, steps[, channels]) observations along (n, steps) states, for the last rows of one sequence."""
        if self.lookback:
            raise ModelError(f"A {type(self).__name__} emission has no scenarios that go on from earlier rows.")
        if self.inputs == ():
            draws = self.draw(paths.ravel(), random)
        else:  # `whole` has earlier rows too if another part of a Joint looks back
            coming = np.arange(whole.n_rows - paths.shape[1], whole.n_rows)
            draws = self.simulate(paths.ravel(), random, whole.bare_rows(np.tile(coming, len(paths))))
        return draws.reshape(*paths.shape, *draws.shape[1:])

    def forecast_symbols(self, context: ForecastContext) -> FloatArray | None:
        """Return the (rows to come, states, symbols) probabilities of symbols, unless one table serves for all rows."""
        return None

    def weighted_sum(self, weights: FloatArray) -> Emission | None:
        """Return the emission of a weighted sum of the channels, or None if that has no closed form."""
        return None

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        """Return P(Y < y) and P(Y <= y), each as (rows, states, channels), with NaN where y is missing."""
        raise ModelError(f"A {type(self).__name__} emission has no order among its values, so it has no residuals.")

    # What learning needs. A fit calls `prepare` once. Each E-step calls `accumulator`, `sums` and `statistics`, and is
    # followed by `m_step` or `gradient`. The defaults are those of an emission with nothing to learn.

    def prepare(self, data: Data) -> Training:
        """Check the data, and work out what every E-step needs of it."""
        self.check_channels(data)
        self.check(data)
        return Training(np.ascontiguousarray(data.numbers()))

    def parameters(self, training: Training) -> dict[str, Parameter]:
        """Return the parameters that a fit can change, with their domains, units and limits."""
        return {}

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        """Return a copy with new values for all of `parameters`. Nothing is checked."""
        return self._twin(values)

    def accumulator(self, training: Training) -> Accumulator:
        """Say how the engine should score the training data, and what it should add up."""
        raise NotImplementedError

    def sums(self, expectations: Expectations) -> FloatArray:
        """Pick out what `statistics` needs from the results of an E-step."""
        return expectations.statistics

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> Any:
        """Return the sufficient statistics, from what `accumulator` asked for. They may refer to these parameters."""
        return None

    def q_function(self, statistics: Any) -> FloatArray:
        """Return each state's expected log-density of the data under these parameters, which an M-step maximises."""
        return np.zeros(self.n_states or 0)

    def m_step(self, statistics: Any, update: Update) -> dict[str, FloatArray] | None:
        """Return parameters that raise `q_function`, or None if there is no closed form under the fit's constraints."""
        return None

    def gradient(self, statistics: Any, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        """Return the gradient of `q_function`, which at the parameters of the E-step equals the log-likelihood's."""
        return {}

    def finished(self, training: Training, statistics: Any) -> Emission:
        """Return the emission that a fit hands to the user."""
        return self.checked()

    def unconditional(self, statistics: Any) -> Emission:
        """Return an emission that scores every observed row, for information criteria. `statistics` are its fit's."""
        return self

    # What learning from partitions or from a live feed needs.

    statistics_type: ClassVar[Any] = None  # the NamedTuple that `statistics` returns, if it returns one

    @property
    def can_merge(self) -> bool:
        """Whether `merge` gives the exact statistics of any number of rows, in a space that does not grow with them."""
        return False

    @property
    def keeps_rows(self) -> bool:
        """Whether its statistics are the rows themselves, with their weights."""
        return False

    def unmergeable(self, keep_rows: bool = False) -> list[str]:
        """Name the families in this emission whose statistics `merge` cannot combine. Most emissions have none."""
        return [] if self.can_merge or (keep_rows and self.keeps_rows) else [type(self).__name__]

    def merge(self, parts: Sequence[Any], weights: Sequence[float], keep_rows: bool = False) -> Any:
        """Combine the statistics of several sets of rows, each times its weight, or return None if that cannot be done.

        They may have been gathered under different parameters. With `keep_rows`, a family whose statistics are the rows
        themselves keeps the latest of them.
        """
        return None

    def statistics_to_arrays(self, statistics: Any) -> Any:
        """Return the statistics as nested plain tuples of arrays, which is how they are pickled."""
        return tuple(map(self.statistics_to_arrays, statistics)) if isinstance(statistics, tuple) else statistics

    def statistics_from_arrays(self, arrays: Any) -> Any:
        """Undo `statistics_to_arrays`."""
        return arrays if arrays is None or self.statistics_type is None else self.statistics_type(*arrays)

    # What a search needs, to learn from data alone.

    @classmethod
    def initialise(cls, data: Data, states: int) -> Emission:
        """Return an emission whose states are all alike and roughly fit the data. Its options are those of `of`."""
        raise ModelError(f"A {cls.__name__} emission cannot be learnt from data alone; build a model and call its fit.")

    def parameterised(self, paths: Collection[str]) -> Self:
        """Return the same emission in the form that has these parameters, if it has several forms, as `Gamma` has."""
        return self

    def features(self, training: Training) -> FloatArray:
        """Return (rows, any) numbers to cluster, in which rows of one state are near each other. NaN is missing."""
        return training.values.astype(np.float64)

    def started(self, training: Training, states: IntArray, random: np.random.Generator) -> Self:
        """Return the emission from which one M-step, with each row in the given state, makes a starting point."""
        return self

    def repeated(self, count: int) -> Emission | None:
        """Return the form of an emission for the states of `count` models in turn, to be given `with_parameters`.

        Return None unless the scorer and the M-step treat each state by itself. With one, a search is far quicker.
        """
        return None

    def with_final_symbols(self, data: Data, states: Names, exact: IntArray, enters: Array) -> Emission:
        """Give the `exact` states symbols that no other state emits, for a search to start from.

        `enters[i, e]` says whether state i can jump to the exact state e.
        """
        return self

    ranked_by = "their mean"  # what `ranks` are, in a sentence about the states

    def ranks(self) -> FloatArray:
        """Return a number for each state. A search puts the states in the order of these."""
        return first_channel(self.means())


class ScoredInPlace(Emission, abstract=True):
    """An emission whose compiled `scorer` reads the observations as they are, in whole sequences and in streams."""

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


def moved(amounts: FloatArray, chain: Chain, row: int) -> FloatArray:
    """Take amounts with a first axis of the chain's states through its move into a row."""
    weights, (pick,), is_log = chain.matrices(np.array([row]))
    places, shape = (chain.pattern.targets, chain.pattern.sources), (chain.states, chain.states)
    return np.asarray(csr_array((np.exp(weights[pick]) if is_log else weights[pick], places), shape) @ amounts)


def inputs_named(family: Any) -> list[str]:
    """List the inputs that the options of a fit's `emission` name, as `Binomial.of(trials="depth")` does."""
    if not isinstance(family, Recipe):
        parts = family.values() if isinstance(family, Mapping) else family if isinstance(family, list | tuple) else ()
        return [name for part in parts for name in inputs_named(part)]
    given = [family.options.get(option) for option in ("trials", "inputs")]
    names = [name for some in given for name in (some if isinstance(some, list | tuple) else [some])]
    return [name for name in names if isinstance(name, str)] + inputs_named([*family.arguments, family.options])


def for_each_channel(family: Recipe, data: Data, states: int) -> Emission:
    """Return the emission that a search starts from, for a family of one channel on data that has several."""
    return initial_emission(dict.fromkeys(data.columns or range(len(data.levels)), family), data, states)


def initial_emission(family: Any, data: Data, states: int) -> Emission:
    """Return the emission that a search starts from, for anything that `fit` accepts as its `emission`."""
    if isinstance(family, Mapping):
        return FAMILIES["joint"].of(family).initialise(data, states)
    family = Emission.named(family) if isinstance(family, str) else family
    if isinstance(family, Recipe) or (isinstance(family, type) and issubclass(family, Emission)):
        return family.initialise(data, states)
    if isinstance(family, Emission) and family.n_states is None:  # it has no parameters to start from
        return family
    hint = " To start from given parameters, build an HMM and call its fit." if isinstance(family, Emission) else ""
    raise ModelError(f"emission must be a family such as Gaussian, not {family!r:.60}.{hint}")
