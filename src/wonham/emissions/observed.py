"""The emission of a chain whose states are seen."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.names import Name, Names
from wonham.data import Data, KnownStates, Levels, as_level, factorise_array, known_states, named_states
from wonham.emissions.base import Emission
from wonham.emissions.checks import require_room
from wonham.emissions.description import ChannelDescription, Description
from wonham.emissions.training import Accumulator, Training
from wonham.engine import Scorer, table_scorer
from wonham.errors import DataError, ModelError
from wonham.parameters import Recipe, Update


class Observed(Emission):
    """The observations are the states themselves, as in a panel study. There are no parameters.

    An observation is a state's name, or a set of names if the state is known only to be one of those. A search takes
    the states' names from the data.

    Parameters
    ----------
    sets : mapping, optional
        Codes in the data that stand for sets of states, such as `{99: [1, 2, 3]}` for "alive".

    Notes
    -----
    For `wonham.fit`, `Observed.of(sets=...)` takes the same option.

    Examples
    --------
    >>> model = wh.HMM([[0.9, 0.1, 0], [0, 0.5, 0.5], [0, 0, 1]], wh.Observed({"alive": ["well", "ill"]}),
    ...                states=["well", "ill", "dead"])
    >>> model.smooth(["well", "alive", "dead"]).probabilities[1]
    array([0., 1., 0.])
    """

    n_states: int | None = None
    channels = 1
    can_merge = True
    _states: Names
    _codes: Names
    _levels: Levels  # the set that each code stands for

    def __init__(self, sets: Mapping[Name, Iterable[Name]] | Iterable[Any] | None = None) -> None:
        try:
            given = dict(sets or {})  # a model file holds pairs, since its keys could only be text
            levels = {code: as_level(_members(states), f"The set for {code!r:.60}") for code, states in given.items()}
        except DataError as error:
            raise ModelError(str(error)) from None
        except TypeError, ValueError:
            raise ModelError(f"sets is {sets!r:.60}; it must map each code to a list of states.") from None
        codes = Names(list(levels), len(levels), "code")
        vars(self).update(_codes=codes, _levels=tuple(levels.values()))

    @property
    def sets(self) -> dict[Name, list[Name]] | None:
        """The states that each code stands for, or None.

        Examples
        --------
        >>> wh.Observed({99: {2, 1}}).sets
        {99: [1, 2]}
        """
        members = (sorted(level, key=str) if type(level) is frozenset else [level] for level in self._levels)
        return dict(zip(self._codes.names, members, strict=True)) or None

    def document(self) -> dict[str, Any]:
        return {self.key: self.family, "sets": self.sets and [list(pair) for pair in self.sets.items()]}

    def for_states(self, count: int) -> Self:
        require_room(count, count, "symbols")
        return self._twin({"n_states": count, "_states": Names(None, count, "state")})

    def with_state_names(self, states: Names) -> Self:
        for code, members in (self.sets or {}).items():
            if states.find(code) is not None:
                raise ModelError(f"{code!r:.60} is a state, so it cannot stand for a set of them.")
            if odd := [name for name in members if states.find(name) is None]:
                raise ModelError(
                    f"The set for {code!r:.60} holds {odd[0]!r:.60}, but the states are {states.describe()}."
                )
        return self._twin({"_states": states})

    def _channel(self, data: Data) -> tuple[Array, Levels | None]:
        """Return the observations, with each code replaced by its set."""
        self.check_channels(data)
        column, levels = data.values[:, 0], data.levels[0]
        if not self._levels:
            return column, levels
        if levels is None:
            column, levels = factorise_array(column)
        found = (self._codes.find(level, data.origin.file is not None) for level in levels)
        return column, tuple(level if at is None else self._levels[at] for level, at in zip(levels, found, strict=True))

    def _known(self, data: Data) -> KnownStates:
        return known_states(*self._channel(data), self._states, data.origin, data.place)

    def known_states(self, data: Data) -> Array:
        return self._known(data).codes

    def check(self, data: Data) -> None:
        self._known(data)

    @cached_property
    def _identity(self) -> FloatArray:
        """A row of the table for each state, and one for a missing value."""
        return np.vstack([np.eye(len(self._states)), np.ones(len(self._states))])

    def _table_and_codes(self, data: Data) -> tuple[FloatArray, Array]:
        codes, weights = self._known(data)
        return (self._identity, codes) if weights is None else weights

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        table, codes = self._table_and_codes(data)
        return table_scorer(table, is_log=False, logs=logs), codes[:, None]

    def live(self) -> tuple[Scorer, Mapping[Any, int]]:
        return table_scorer(self._identity, is_log=False, logs=False), self._states.positions

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        return self._states.array[states]

    def describe(self) -> Description:
        has_sets = bool(self._levels)
        symbols = Names(names := [*self._states.names, *self._codes.names], len(names), "state")
        table = np.eye(len(self._states), len(symbols))
        return Description([ChannelDescription(symbols, accepts_unseen=has_sets)], parameters={}, probabilities=table)

    @classmethod
    def initialise(cls, data: Data, states: int, sets: Any = None) -> Observed:
        return cls(sets)

    def prepare(self, data: Data) -> Training:
        table, codes = self._table_and_codes(data)
        return Training(codes[:, None], extra=(table, table_scorer(table, is_log=False, logs=False)))

    def accumulator(self, training: Training) -> Accumulator:
        return Accumulator(training.extra[1], training.values)

    def m_step(self, statistics: None, update: Update) -> dict[str, FloatArray]:
        return {}

    def features(self, training: Training) -> FloatArray:
        """Place a row at the mean position of the states that it allows."""
        table = training.extra[0]
        positions = table @ self.ranks() / table.sum(axis=1)
        positions[-1] = np.nan
        return positions[training.values]

    def ranks(self) -> FloatArray:
        return np.arange(len(self._states), dtype=np.float64)


def _members(states: Any) -> Any:
    if isinstance(states, Mapping) or not np.iterable(states) or isinstance(states, str):
        raise TypeError
    return list(states)


def observed_states(family: Any, data: Data) -> list[Name]:
    """Return the states that the observations name, if `family` is `Observed` in any form that `fit` accepts."""
    if isinstance(family, Recipe) and family.kind is Observed:
        family = family.initialise(data, 0)
    elif family is Observed or (isinstance(family, str) and family.lower() == Observed.family):
        family = Observed()
    return named_states(*family._channel(data), data.origin) if isinstance(family, Observed) else []
