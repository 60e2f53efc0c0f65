"""What the binomial and the beta-binomial share: a number of trials, which may be each row's own."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Data, Row, are_finite, checked_inputs, covariates, input_getter
from wonham.emissions.base import RowScorer
from wonham.emissions.checks import check_support
from wonham.emissions.counts import coded, compact, has_room
from wonham.emissions.family import Family
from wonham.emissions.predictive import Distribution, Mixed
from wonham.emissions.training import Accumulator, Training, Weighted
from wonham.engine import Scorer
from wonham.errors import DataError, ModelError
from wonham.parameters import COUNT, Domain, Parameter, Update

_FEW_TRIALS = 32  # a table of so many counts costs less than finding the largest in the data
_MOST_TRIALS = 10**8  # of a row, so that a double holds the number of its case
_COMMON_CASES = 2**13  # those of up to 126 trials, which are tabulated without looking for which occur


class Cases(NamedTuple):
    """The weight of each distinct case of successes and trials."""

    y: FloatArray
    weights: FloatArray
    trials: FloatArray


def _numbered(y: Array, trials: FloatArray) -> FloatArray:
    """Number the cases 0 of 0, 0 of 1, 1 of 1, 0 of 2 and so on. An impossible one gets -1."""
    return np.where((y < 0) | (y > trials) | (y > np.floor(y)), -1.0, trials * (trials + 1) / 2 + y)


def _unnumbered(cases: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Undo `_numbered`."""
    trials = np.floor(np.sqrt(2 * cases + 0.25) - 0.5)
    trials -= trials * (trials + 1) / 2 > cases  # the root may have been rounded up
    return cases - trials * (trials + 1) / 2, trials


def _are_names(trials: Any) -> bool:
    is_list = isinstance(trials, list | tuple) and len(trials) > 0
    return isinstance(trials, str) or (is_list and all(isinstance(name, str) for name in trials))


class OverTrials(Family, abstract=True):
    """A family of successes in `trials`, which are numbers, or the name of an input for each channel or for all.

    With names, each distinct case of successes and trials is an entry of the table that any family of counts has. A
    subclass writes its density and `m_step_from_rows` as if `trials` were an array.
    """

    support = COUNT

    if TYPE_CHECKING:  # as an annotation it would come first among the parameters

        @property
        def trials(self) -> Any: ...

    def _take(self, arguments: Mapping[str, Any]) -> None:
        if is_named := _are_names(arguments.get("trials")):
            vars(self).update(domains={name: domain for name, domain in self.domains.items() if name != "trials"})
        super()._take(arguments)
        if is_named:
            self._read_trials(arguments["trials"])

    def _read_trials(self, names: Any) -> None:
        inputs = checked_inputs(names) or ()
        if len(inputs) not in (1, self.channels):
            raise ModelError(
                f"trials names {len(inputs)} inputs; name one, or one for each of {self.channels} channels."
            )
        vars(self).update(trials=names if isinstance(names, str) else inputs, inputs=inputs)

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        """Trials that are given as numbers take the place of the inputs' names."""
        return self._twin({**values, "domains": type(self).domains, "inputs": ()} if "trials" in values else values)

    def _given(self, trials: FloatArray) -> Self:
        """Return the family with these (rows, 1) or (rows, 1, channels) trials."""
        return self.with_parameters({"trials": trials})

    def _by_row(self, values: FloatArray) -> FloatArray:
        return values[:, None] if len(self.layout) > 1 else values

    def _numeric_trials(self) -> Any:
        if _are_names(self.trials):
            raise ModelError(
                f"Each row has its own trials, in the input {self.trials!r}, so this needs data with inputs."
            )
        return self.trials

    def _trials_of(self, data: Data, needed: Array | None) -> FloatArray:
        """Return the (rows, channels) trials, with 0 where they are missing and not `needed`."""
        assert self.inputs
        trials = np.nan_to_num(covariates(data, self.inputs, len(self.inputs), type(self).__name__, needed), copy=False)
        if (invalid := (trials < 0) | (trials > _MOST_TRIALS) | (trials > np.floor(trials))).any():
            row, column = np.argwhere(invalid)[0]
            raise DataError(
                f"The input {self.inputs[column]!r} at {data.place(row)} is {trials[row, column]:.12g}; a number of "
                f"trials must be a whole number from 0 to {_MOST_TRIALS:,}."
            )
        return np.broadcast_to(trials, (data.n_rows, self.channels))

    def _successes_and_trials(self, data: Data) -> tuple[Array, FloatArray]:
        self.check_channels(data)
        y = data.numbers().reshape(data.n_rows, self.channels)
        return y, self._trials_of(data, (y == y).any(axis=1))

    def at_rows(self, data: Data) -> dict[str, FloatArray]:
        return {"trials": self._by_row(self._successes_and_trials(data)[1])} if self.inputs else {}

    def _largest(self, values: Array) -> float:
        return most if (most := float(np.max(self.trials))) < _FEW_TRIALS else super()._largest(values)

    def check(self, data: Data) -> None:
        if not self.inputs:
            most = np.max(np.broadcast_to(self.trials, self.layout), axis=0)
            limits = " and ".join(f"{limit:.0f}" for limit in most.reshape(-1)[: most.size if np.ptp(most) else 1])
            support = Domain(f"a whole number from 0 to {limits}", lambda y: COUNT.contains(y) & (y <= most))
            check_support(data, support, type(self).__name__)
            return
        super().check(data)
        y, trials = self._successes_and_trials(data)
        if (y > trials).any():
            row, channel = np.argwhere(y > trials)[0]
            raise DataError(
                f"The value {y[row, channel]:.12g} at {data.place(row, channel)} is more than that row's "
                f"{trials[row, channel]:.12g} trials."
            )

    def _coded(self, y: Array, trials: FloatArray, small: int) -> tuple[Array, FloatArray, FloatArray]:
        """Return the code of each value's case, with the (codes, channels) successes and trials of the cases."""
        codes, cases = coded(_numbered(y, trials), small)
        return codes, *_unnumbered(cases)

    def reads_in_place(self, data: Data) -> bool:
        return not self.inputs and super().reads_in_place(data)

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        if not self.inputs:
            return super().evidence(data, logs)
        small = min(_COMMON_CASES, data.n_rows // 16)
        codes, y, trials = self._coded(*self._successes_and_trials(data), small)
        return self._given(self._by_row(trials))._table(y, logs), codes

    def live(self) -> tuple[Scorer, None] | None:
        return None if self.inputs else super().live()

    def row_scorer(self, window: Data) -> RowScorer | None:
        if not self.inputs or not has_room(_COMMON_CASES, self.layout[0], self.channels):
            return None
        get_trials = input_getter(window, self.inputs, len(self.inputs), type(self).__name__)
        y, trials = _unnumbered(np.arange(1.0 * _COMMON_CASES)[:, None])

        def lay_out(_: Any, row: Row) -> list[Any]:
            if not are_finite(row.values + (given := get_trials(row.inputs))):
                return []
            pairs = zip(row.values, cycle(given))
            return [n * (n + 1) / 2 + y for y, n in pairs if 0 <= y <= n and y % 1 == n % 1 == 0]

        return RowScorer(self._given(self._by_row(trials))._table(y, False), self.channels, lay_out)

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        if not self.inputs:
            return super().cumulative(data)
        y, trials = self._successes_and_trials(data)
        family, counts = self._by_channel._given(trials[:, None]), np.nan_to_num(y * 1.0)[:, None]
        with np.errstate(all="ignore"):
            below, upto = family.cdf(counts - 1), family.cdf(counts)
        is_void = (np.isnan(y) | (trials == 0))[:, None]
        return np.where(is_void, np.nan, below), np.where(is_void, np.nan, upto)

    def _at(self, trials: FloatArray, states: Any) -> Self:
        """Return the family of some states, with every parameter laid out as the `trials` are against them."""
        values = {name: getattr(self, name)[states] for name in self.domains} | {"trials": trials}
        return self.at(**values)

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        if not self.inputs:
            return super().predictive(probabilities, data)
        trials = self._successes_and_trials(data)[1]
        return Mixed(probabilities, self._at(self._by_row(trials), np.s_[:]), self.layout[1:])

    def simulate(self, states: IntArray, random: np.random.Generator, rows: Data) -> Array:
        if not self.inputs:
            return super().simulate(states, random, rows)
        return self._at(self._trials_of(rows, None).reshape(-1, *self.layout[1:]), states).sample(random)

    # Learning.

    @classmethod
    def initialise(cls, data: Data, states: int, **constants: Any) -> Self:
        if not _are_names(names := constants.get("trials")):
            return super().initialise(data, states, **constants)
        plain = super().initialise(data, states, **constants | {"trials": 1})
        return cls.restore(plain.arguments() | {"trials": names})

    def prepare(self, data: Data) -> Training:
        if not self.inputs:
            return super().prepare(data)
        self.check(data)
        codes, y, trials = self._coded(*self._successes_and_trials(data), 0)
        return Training(compact(codes, len(y)), distinct=y, extra=trials)

    def for_table(self, training: Training) -> Self:
        """Return the family with the trials of each entry of the training data's table."""
        return self._given(self._by_row(training.extra)) if self.inputs else self

    def accumulator(self, training: Training) -> Accumulator:
        return Family.accumulator(self.for_table(training), training)

    def statistics(self, training: Training, sums: FloatArray, posterior: FloatArray) -> Any:
        rows = super().statistics(training, sums, posterior)
        return Cases(rows.y, rows.weights, self._by_row(training.extra)) if self.inputs else rows

    keeps_rows = True

    def with_rows(self, statistics: Any) -> tuple[Self, Weighted]:
        """Return the statistics as weighted rows, and the family with those rows' trials."""
        return (self._given(statistics.trials), Weighted(*statistics[:2])) if self.inputs else (self, statistics)

    def q_function(self, statistics: Any) -> FloatArray:
        return Family.q_function(*self.with_rows(statistics))

    def gradient(self, statistics: Any, parameters: Mapping[str, Parameter]) -> dict[str, FloatArray]:
        return Family.gradient(*self.with_rows(statistics), parameters)

    def m_step_from_rows(self, rows: Weighted, update: Update) -> dict[str, FloatArray] | None:
        raise NotImplementedError

    def m_step(self, statistics: Any, update: Update) -> dict[str, FloatArray] | None:
        family, rows = self.with_rows(statistics)
        return family.m_step_from_rows(rows, update)

    def merge(self, parts: Sequence[Any], weights: Sequence[float], keep_rows: bool = False) -> Any:
        if not self.inputs:
            return super().merge(parts, weights, keep_rows)
        cases, sums = super().merge([Weighted(_numbered(y, trials), sums) for y, sums, trials in parts], weights)
        y, trials = _unnumbered(cases)
        return Cases(y, sums, trials)

    def statistics_from_arrays(self, arrays: Any) -> Any:
        return Cases(*arrays) if self.inputs else super().statistics_from_arrays(arrays)

    def features(self, training: Training) -> FloatArray:
        """With each row's own trials, take the share of successes, drawn towards a half where the trials are few."""
        if not self.inputs or training.distinct is None:
            return super().features(training)
        shares = np.where(training.extra > 0, (training.distinct + 0.5) / (training.extra + 1), np.nan)
        return super().features(training._replace(distinct=shares))

    def ranks(self) -> FloatArray:
        return Family.ranks(self._given(np.ones(())) if self.inputs else self)
