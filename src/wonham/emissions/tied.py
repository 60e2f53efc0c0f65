"""Emissions whose rows are shared among states, put in another order, or joined with those of others."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Data
from wonham.emissions.base import Emission
from wonham.emissions.description import Description
from wonham.emissions.training import Accumulator, Training
from wonham.engine import Chain, TiedScorer
from wonham.errors import ModelError
from wonham.formulas import Formulas
from wonham.parameters import Parameter, shown_arguments

# What concerns the data or the parameters is asked of the emission itself, and what is asked state by state goes to a
# copy that has a row for each state.
_OF_ROWS = (
    "support inputs lookback is_autoregressive advice_on_gaps entries leaves series reads_in_place sums m_step "
    "gradient statistics_type can_merge keeps_rows unmergeable merge statistics_to_arrays statistics_from_arrays "
    "features checked document labelled_axes __repr__"
)
_OF_STATES = (
    "arguments draw simulate means predictive forecast forecast_symbols scenarios weighted_sum cumulative ranks"
)


def stacked(emissions: Sequence[Emission], rows: IntArray | slice = slice(None)) -> Emission:
    """Return one emission with the states of several, end to end, or with the given `rows` of those."""

    def joined(values: Sequence[Any], name: str) -> Any:
        first = values[0]
        if any(type(value) is not type(first) for value in values) and isinstance(first, Emission):
            kinds = sorted({type(value).__name__ for value in values})
            raise ModelError(f"The emissions must be of one family, and they are {' and '.join(kinds)}.")
        if isinstance(first, Emission):
            return first.restore(joined([value.arguments() for value in values], name))
        if all(isinstance(value, Mapping) and list(value) == list(first) for value in values):
            return {key: joined([value[key] for value in values], f"{name}.{key}") for key in first}
        if isinstance(first, list | tuple) and any(isinstance(item, Emission) for item in first):
            if all(len(value) == len(first) for value in values):
                return [joined(items, name) for items in zip(*values, strict=True)]
        elif all(
            isinstance(value, np.ndarray) and value.shape == (emission.n_states, *np.shape(first)[1:])
            for value, emission in zip(values, emissions, strict=True)
        ):
            return np.concatenate(values)[rows]
        elif all(np.array_equal(np.array(value, object), np.array(first, object)) for value in values[1:]):
            return first
        raise ModelError(f"The emissions differ in {name}, which must be alike in them all.")

    return joined(emissions, "emission")


def tied_to(emission: Emission, reads: Mapping[Any, int]) -> Emission:
    """Return the emission for some named states, each of which reads the given row of this one."""
    emission, rows = emission.public, np.fromiter(reads.values(), np.int64)
    if emission.changes_chain or emission.integrates_path:
        raise ModelError(f"A {type(emission).__name__} emission needs a Rates chain.")
    if emission.n_states is None and not emission.for_states(len(rows)).describe().reads_scores:
        if (rows != np.arange(len(rows))).any():
            raise ModelError(f"States cannot share the rows of an {type(emission).__name__} emission.")
        return emission.for_states(len(rows))
    if emission.n_states is not None and rows.max() >= emission.n_states:
        raise ModelError(
            f"The node {list(reads)[rows.argmax()]!r:.60} reads row {rows.max()} of the emission, which has the rows "
            f"0 to {emission.n_states - 1}."
        )
    if emission.n_states == len(rows) and (rows == np.arange(len(rows))).all():
        return emission
    if emission.carry_size:
        raise ModelError(f"States cannot share the rows of this {type(emission).__name__} emission; give each its own.")
    return Tied(emission, rows)


class Tied(Emission, abstract=True):
    """State k reads row `rows[k]` of an emission. A row is scored once, and learns from all its states."""

    emission: Emission
    rows: IntArray
    _takes_any: bool  # it reads a column of the data for each row, so the data says how many rows it has

    def __init__(self, emission: Emission, rows: IntArray) -> None:
        sized = emission.for_states(emission.n_states or int(rows.max()) + 1)
        vars(self).update(emission=sized, rows=rows, n_states=len(rows), channels=sized.channels)
        vars(self).update(_given=emission, _takes_any=emission.n_states is None)

    @property
    def public(self) -> Emission:
        return vars(self)["_given"] if self._takes_any else self.emission

    def __reduce__(self) -> tuple[Any, ...]:
        return self.public.__reduce__()  # the chain ties it again

    def __getattr__(self, name: str) -> Any:
        """What only some kinds have: the names of their columns, and their parameters by state."""
        if name.startswith("_") or not hasattr(vars(self).get("emission"), name):
            raise AttributeError(name)
        return getattr(self.emission if name == "columns" else self._by_state, name)

    @cached_property
    def _by_state(self) -> Emission:
        return stacked([self.emission], self.rows)

    def _around(self, emission: Emission) -> Self:
        return self if emission is self.emission else self._twin({"emission": emission})

    def _for(self, data: Data) -> Emission:
        is_wider = self._takes_any and len(data.levels) > self.channels
        return self.emission.for_states(len(data.levels)) if is_wider else self.emission

    def _reading(self, scorer: Any, channels: int) -> Any:
        return TiedScorer(scorer, self.rows, channels if self._takes_any else self.emission.n_states or 0)

    def check(self, data: Data) -> None:
        self._for(data).check(data)

    def check_channels(self, data: Data) -> None:
        self._for(data).check_channels(data)

    def evidence(self, data: Data, logs: bool) -> tuple[Any, Array]:
        scorer, values = self._for(data).evidence(data, logs)
        return self._reading(scorer, values.shape[1]), values

    def live(self) -> Any:
        return (ready := self.emission.live()) and (self._reading(ready[0], self.channels), ready[1])

    def lifted(self, chain: Chain) -> tuple[Chain, int]:
        if self.emission.lifted(chain)[0] is not chain:
            raise ModelError("States cannot share the rows of a mean-adjusted autoregression; give it intercept=.")
        return chain, len(self.rows)

    def describe(self) -> Description:
        if self._takes_any:
            return self.emission.describe()
        described = self._by_state.describe()
        return described._replace(parameters=described.parameters or shown_arguments(self._by_state))

    def with_formulas(self, formulas: Formulas) -> Emission:
        if formulas.emission_paths:
            raise ModelError("Some states share the rows of the emission, so its parameters cannot have formulas.")
        return self

    # Learning.

    def prepare(self, data: Data) -> Training:
        return self._for(data).prepare(data)

    def parameters(self, training: Training) -> dict[str, Parameter]:
        """A search judges collapse state by state, which a shared row cannot be. Its floor still holds."""
        parameters = self.emission.parameters(training).items()
        return {name: parameter._replace(collapses=False, is_by_state=False) for name, parameter in parameters}

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        return self._around(self.emission.with_parameters(values))

    def parameterised(self, paths: Any) -> Self:
        return self._around(self.emission.parameterised(paths))

    def accumulator(self, training: Training) -> Accumulator:
        accumulator = self.emission.accumulator(training)
        return accumulator._replace(scorer=self._reading(accumulator.scorer, accumulator.values.shape[1]))

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> Any:
        if posterior.size:
            by_state, posterior = posterior, np.zeros((len(posterior), self.emission.n_states or 0))
            for state, row in enumerate(self.rows.tolist()):
                posterior[:, row] += by_state[:, state]
        return self.emission.statistics(training, sums, posterior)

    def q_function(self, statistics: Any) -> FloatArray:
        """The states that read a row have equal shares of its term."""
        return (self.emission.q_function(statistics)[self.rows]) / np.bincount(self.rows)[self.rows]

    def started(self, training: Training, states: IntArray, random: np.random.Generator) -> Self:
        return self._around(self.emission.started(training, self.rows[states], random))

    def finished(self, training: Training, statistics: Any) -> Emission:
        return self.emission.finished(training, statistics)

    def unconditional(self, statistics: Any) -> Emission:
        return self._around(self.emission.unconditional(statistics))


def _delegate(names: str, to: str) -> None:
    for name in names.split():
        setattr(Tied, name, property(attrgetter(f"{to}.{name}")))


_delegate(_OF_ROWS, "emission")
_delegate(_OF_STATES, "_by_state")
