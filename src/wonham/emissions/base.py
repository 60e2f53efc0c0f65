"""What the rest of the library asks of an emission."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.names import Names, listed
from wonham.data import Data, Inputs
from wonham.emissions.description import ChannelDescription, Description
from wonham.emissions.numerics import first_channel
from wonham.emissions.training import Accumulator, Training
from wonham.engine import Chain, Expectations, Scorer, is_readable
from wonham.errors import DataError, ModelError
from wonham.parameters import ANGLE, COUNT, Component, Parameter, Recipe, Update, require_order, wrapped


class ForecastContext(NamedTuple):
    laws: FloatArray  # [row to come, state]
    future: Data  # those rows, equally many for each sequence, with their times and inputs
    whole: Data  # each sequence's earlier rows, if they bear on the emission, and then those to come
    chain: Callable[[], Chain]  # over the rows of `whole`, before the emission lifts it
    # The law of the lifted chain's state at a row of `whole`, given the rows before; None if it is no longer known.
    predicted: Callable[[int], FloatArray | None]
    gaps: Any = None  # what the chain's `forecast_gaps` returns, for an emission that integrates the hidden path


FAMILIES: dict[str, type["Emission"]] = {}
_STEP = 1e-5


class Series(NamedTuple):
    """Channels of the data that are scored together, given their last `order` rows."""

    values: FloatArray  # [row, channel], contiguous
    first_channel: int
    order: int


class Emission(Component, abstract=True):
    """The law of an observation in each state: what scores rows, draws them, and learns from them."""

    registry = FAMILIES
    role = "emission"
    key = "family"

    lookback = 0  # how many earlier rows bear on a row's likelihood
    feeds_back = False  # an observation is a regressor of later ones
    inputs: Inputs | None = ()  # those of the data's that it reads; None for all
    cure_for_gaps = ""  # the end of the message that refuses data in which gaps leave most rows unscored
    integrates_path = False  # an observation depends on the whole hidden path in the gap before it
    changes_chain = False  # its parameters enter the chain's matrices
    n_states: int | None  # None if any number will do
    statistics_type: ClassVar[Any] = None
    channels: int  # how many numbers or symbols make one observation

    @property
    def entries(self) -> int:
        """How many numbers its largest parameter holds, or those of its parts together."""
        return (self.n_states or 0) * self.channels

    def for_states(self, count: int) -> "Emission":
        if self.n_states != count:
            raise ModelError(
                f"The transition has {count} states but the emission has {self.n_states}; "
                "its parameters need one entry or row for each state."
            )
        return self

    def coupled(self, dynamics: Any) -> tuple[Any, "Emission"]:
        """The kind of chain and the emission, each with what it needs to know of the other."""
        return dynamics, self

    def lifted(self, chain: Chain) -> tuple[Chain, int]:
        """The chain to run, and how many of its states the scorer tells apart. One that depends on earlier states
        returns a chain of their histories.
        """
        return chain, chain.states if chain.owners is None else int(chain.owners[-1]) + 1

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        """A scorer, and the (rows, channels) numbers that it reads. Invalid ones need only score minus infinity."""
        raise NotImplementedError

    def reads_in_place(self, data: Data) -> bool:
        """Whether `evidence` takes no memory that grows with the data."""
        return False

    def live(self) -> tuple[Scorer, Mapping[Any, int] | None] | None:
        """For streams, a scorer of single numbers made once, and the number of each symbol. It may refuse some."""
        return None

    def check(self, data: Data) -> None:
        """Raise a DataError for the first value that no parameters could explain."""

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        """An observation from each of the given states."""
        raise ModelError(f"A {type(self).__name__} emission cannot be simulated.")

    def simulate(self, states: IntArray, random: np.random.Generator, rows: Data) -> Array:
        """One sequence of observations, along a path and with the times and inputs of `rows`."""
        return self.draw(states, random)

    def simulate_along(self, integral: Callable[[FloatArray], FloatArray], random: np.random.Generator) -> Array:
        """Draw observations along a path in continuous time, if `integrates_path` is set.

        `integral(amounts)` integrates the hidden state's row of amounts over the gap before each row.
        """
        raise NotImplementedError

    def means(self) -> FloatArray:
        """Each state's mean, as (states,) or (states, channels)."""
        raise ModelError(f"A {type(self).__name__} emission has no mean.")

    def quantiles(self, laws: FloatArray, level: float) -> FloatArray:
        """A quantile of each channel, for the states mixed by each row of `laws`."""
        raise ModelError(f"A {type(self).__name__} emission has no quantiles.")

    def forecast_means(self, context: ForecastContext) -> FloatArray:
        """Of each row to come: (rows,) or (rows, channels)."""
        return context.laws @ self.means()

    def forecast_quantiles(self, context: ForecastContext, levels: FloatArray) -> FloatArray:
        """Likewise, with one more axis at the end for the levels."""
        return np.stack([self.quantiles(context.laws, level) for level in levels], axis=-1)

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        """P(Y < y) and P(Y <= y), each as (rows, states, channels), with NaN where y is missing."""
        raise ModelError(f"A {type(self).__name__} emission has no order among its values, so it has no residuals.")

    def describe(self) -> Description:
        """Say what pictures, tables and explanations need to know. By default every channel holds numbers."""
        return Description([ChannelDescription(is_count=getattr(self, "support", None) is COUNT)] * self.channels)

    # A fit calls `prepare` once, and then in each pass `accumulator`, `statistics`, and `m_step` or `gradient`.

    @classmethod
    def initialise(cls, data: Data, states: int) -> "Emission":
        """A search's point of departure: every state alike, and roughly fitted to all the data."""
        raise ModelError(f"A {cls.__name__} emission cannot be learnt from data alone; build a model and call its fit.")

    def prepare(self, data: Data) -> Training:
        """Check the data, and work out what every pass needs of it."""
        self.check_channels(data)
        self.check(data)
        return Training(np.ascontiguousarray(data.numbers()))

    def parameters(self, training: Training) -> dict[str, Parameter]:
        """Those that a fit can change."""
        return {}

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        """With new values for all of `parameters`. Nothing is checked."""
        return self._twin(values)

    def accumulator(self, training: Training) -> Accumulator:
        raise NotImplementedError

    def sums(self, expectations: Expectations) -> FloatArray:
        """What `statistics` takes from a pass."""
        return expectations.statistics

    def statistics(self, training: Training, sums: FloatArray, laws: FloatArray) -> Any:
        """The sufficient statistics, from what `accumulator` asked for. They may refer to the present parameters."""
        return None

    @property
    def can_merge(self) -> bool:
        return False

    @property
    def keeps_rows(self) -> bool:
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

    def unconditional(self, statistics: Any) -> "Emission":
        """Return an emission that scores every observed row, for information criteria. `statistics` are its fit's."""
        return self

    def leaves(self, data: Data) -> Iterator[tuple["Emission", Data]]:
        """Yield each emission in this one that has no parts of its own, with the data that it observes."""
        yield self, data

    def series(self, data: Data) -> Iterator[Series]:
        """Yield the groups of channels in which a missing value leaves the next rows unscored."""
        return iter(())

    def q_function(self, statistics: Any) -> FloatArray:
        """Each state's expected log-density of the data under these parameters: what an M-step maximises."""
        return np.zeros(self.n_states or 0)

    def m_step(self, statistics: Any, update: Update) -> dict[str, FloatArray] | None:
        """Parameters that raise `q_function`, in closed form. None if there is none, under `update`'s constraints."""
        return None

    def gradient(self, statistics: Any, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        """The gradient of `q_function`, which at the current parameters equals the log-likelihood's.

        By default it takes central differences, of all the states at once since each has its own term.
        """
        values = {name: getattr(self, name) for name in parameters}
        gradient = {name: np.zeros(value.shape) for name, value in values.items()}
        for name, (_, domain, scale, *_) in parameters.items():
            assert domain.link
            coordinates = domain.link.to_coordinate(values[name] / scale)
            moved = [scale * domain.link.to_value(coordinates + step) for step in (_STEP, -_STEP)]
            widths = wrapped(moved[0] - moved[1]) if domain is ANGLE else moved[0] - moved[1]
            for entry in np.ndindex(coordinates.shape[1:]):
                column, sides = (slice(None), *entry), []
                for side in moved:
                    (trial := values[name].copy())[column] = side[column]
                    sides.append(self.with_parameters(values | {name: trial}).q_function(statistics))
                np.divide(sides[0] - sides[1], widths[column], out=gradient[name][column], where=widths[column] != 0)
        return gradient

    def features(self, training: Training) -> FloatArray:
        """(rows, any) numbers, NaN where missing, in which rows of one state are near each other. For clustering."""
        return training.values.astype(np.float64)

    def started(self, training: Training, states: IntArray, random: np.random.Generator) -> Self:
        """The emission from which one M-step, with each row in the given state, makes a search's start."""
        return self

    def with_final_symbols(self, data: Data, states: Names, exact: IntArray, enters: Array) -> "Emission":
        """Give the `exact` states symbols that no other state emits, for a search to start from.

        `enters[i, e]` says whether state i can jump to the exact state e.
        """
        return self

    def finished(self, training: Training, statistics: Any) -> "Emission":
        """The emission that a fit returns."""
        return self.checked()

    def ranks(self) -> FloatArray:
        """A search returns the states in the order of these."""
        return first_channel(self.means())

    def check_channels(self, data: Data) -> None:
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


def initial_emission(given: Any, data: Data, states: int) -> Emission:
    """What a search sets out from, for anything that `fit` takes as its emission."""
    if isinstance(given, Mapping):
        return FAMILIES["joint"].of(given).initialise(data, states)
    given = Emission.named(given) if isinstance(given, str) else given
    if isinstance(given, Recipe) or (isinstance(given, type) and issubclass(given, Emission)):
        return given.initialise(data, states)
    hint = " To climb from given parameters, build an HMM and call its fit." if isinstance(given, Emission) else ""
    raise ModelError(f"emission must be a family such as Gaussian, not {given!r:.60}.{hint}")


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


MOST = {"symbols": 5_000_000, "channels": 100_000}
MOST_ENTRIES = 2**28  # 2 GiB, of which a fit keeps several copies
_DEEPEST = 4


def shape_of(given: Any, depth: int = _DEEPEST) -> tuple[int, ...]:
    """That of the array which `given` would make. A list is judged by its first entry."""
    if isinstance(given, list | tuple | range) and given and depth:
        return len(given), *shape_of(given[0], depth - 1)
    return tuple(getattr(given, "shape", ()))


def require_entries(entries: int, what: str) -> None:
    if entries > MOST_ENTRIES:
        raise ModelError(f"{what} would make {entries:,} parameters; an emission has at most {MOST_ENTRIES:,}.")


def require_room(states: int, width: int, what: str) -> None:
    """For a table with a row for each state, and a column for each of the "symbols" or the "channels"."""
    if width > MOST[what]:
        raise ModelError(f"An emission takes at most {MOST[what]:,} {what}, not {width:,}.")
    require_entries(states * width, f"{states:,} states and {width:,} {what}")


def with_room(given: Any, what: str) -> Any:
    """Such a table as a user gave it. Its rows may be one and the same, and so take no room until it is copied."""
    states, width, *_ = *shape_of(given), 1, 1
    require_room(states, width, what)
    return given
