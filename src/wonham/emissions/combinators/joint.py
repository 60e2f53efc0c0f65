"""Columns of different kinds, independent given the state."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.common.names import Names, listed
from wonham.data import Data
from wonham.emissions.base import Emission, ForecastContext, initial_emission
from wonham.emissions.combinators.composite import Composite
from wonham.emissions.description import Description
from wonham.emissions.predictive import ByColumn, Distribution
from wonham.emissions.training import Training
from wonham.engine import Scorer, ScorerPart, product_scorer
from wonham.errors import DataError, ModelError


class Joint(Composite):
    """Columns of different kinds, each with an emission of its own. They are independent given the state.

    A row's density is the product of its parts' densities.

    Parameters
    ----------
    parts : mapping
        The emission of each column, or of each tuple of columns. A frame's columns are found by name. An array has them
        in the order of the keys, unless those are all whole numbers, which are positions.

    Attributes
    ----------
    columns : tuple
        The columns, in the order that an array must have them.

    Notes
    -----
    `wonham.fit` takes a plain mapping from columns to families, such as `{"speed": Gaussian, "mode": Categorical}`.
    `Joint.of(mapping)` is the same.

    Examples
    --------
    >>> emission = wh.Joint({"speed": wh.Gaussian([0, 9], 1), "calls": wh.Poisson([1, 6])})
    >>> wh.HMM([[0.9, 0.1], [0.1, 0.9]], emission).viterbi([[0.2, 0], [8.5, 7]]).states.tolist()
    [0, 1]
    """

    columns: tuple[str | int, ...]
    _keys: tuple[Any, ...]
    _public = (*Emission._public, "columns", "means")

    def __init__(self, parts: Mapping[Any, Emission]) -> None:
        if isinstance(parts, Mapping):
            parts = dict(_from_entry(key, part) for key, part in parts.items())
        columns = _columns_of(parts)
        vars(self).update(_keys=tuple(parts), columns=columns, channels=len(columns))
        self._adopt({_name(key): part for key, part in parts.items()})
        self._reserve(1)
        if len(self.children) < len(parts):
            raise ModelError(f"The keys {listed(self._keys)} must differ when written as text.")
        for key, part in self.parts.items():
            if part.channels != len(_group(key)):
                raise ModelError(
                    f"The key {key!r} names {len(_group(key))} column(s), but its emission observes {part.channels}."
                )

    @property
    def parts(self) -> Mapping[Any, Emission]:
        """The emission of each column, or of each tuple of columns.

        Examples
        --------
        >>> wh.Joint({"calls": wh.Poisson([1, 6])}).parts["calls"].rate
        array([1., 6.])
        """
        return MappingProxyType(dict(zip(self._keys, self.children.values(), strict=True)))

    def arguments(self) -> dict[str, Any]:
        return {"parts": dict(self.parts)}

    def document(self) -> dict[str, Any]:
        """Write a key that is not text as `columns` within its part, since a file's keys are text."""
        parts = {}
        for key, part in self.parts.items():
            parts[_name(key)] = part.document() | ({} if isinstance(key, str) else {"columns": key})
        return super().document() | {"parts": parts}

    def _shares(self, data: Data) -> list[Data]:
        return self._with_carries(_shares(data, self._keys, self.columns), data)

    def _combined(self, parts: Sequence[ScorerPart]) -> Scorer:
        return product_scorer(parts)

    @cached_property
    def _places(self) -> list[list[int]]:
        """The positions of each part's channels among `columns`."""
        places = {column: place for place, column in enumerate(self.columns)}
        return [[places[column] for column in _group(key)] for key in self._keys]

    def live(self) -> tuple[Scorer, None] | None:
        scorers, places = self._live_scorers(), self._places
        if not scorers or any((np.diff(place) != 1).any() for place in places):
            return None
        parts = [ScorerPart(scorer, place[0], len(place), 0) for scorer, place in zip(scorers, places, strict=True)]
        return product_scorer(parts), None

    def _assembled(self, rows: int, blocks: Sequence[Array]) -> Array:
        """Join the parts' draws as the columns of one array, which holds objects if any of them holds symbols."""
        numeric = all(block.dtype.kind in "iuf" for block in blocks)
        table = np.empty((rows, self.channels), np.result_type(*blocks) if numeric else object)
        for block, place in zip(blocks, self._places, strict=True):
            table[:, place] = block.reshape(rows, len(place))
        return table

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        return self._assembled(len(states), [part.draw(states, random) for part in self.children.values()])

    def simulate(self, states: IntArray, random: np.random.Generator, rows: Data) -> Array:
        return self._assembled(len(states), [part.simulate(states, random, rows) for part in self.children.values()])

    def _by_column(
        self, shape: tuple[int, ...], answer: Callable[[Emission, Any], Any], data: Data | None = None
    ) -> FloatArray:
        """Gather each part's answer, given its share of the data, along a last axis of channels.

        NaN stands in the columns of a part that has no answer, as symbols have no mean.
        """
        found = np.full((*shape, self.channels), np.nan)
        shares: Sequence[Data | None] = [None] * len(self._keys) if data is None else self._shares(data)
        for part, share, places in zip(self.children.values(), shares, self._places, strict=True):
            with suppress(ModelError):
                found[..., places] = np.reshape(answer(part, share), (*shape, len(places)))
        return found

    def means(self) -> FloatArray:
        return self._by_column((self.n_states,), lambda part, _: part.means())

    def _side_by_side(self, rows: int, answer: Callable[..., Distribution], *tables: Data) -> Distribution:
        """Gather each part's distribution, given its share of each of the tables."""
        parts = []
        for part, places, *shares in zip(self.children.values(), self._places, *map(self._shares, tables), strict=True):
            with suppress(ModelError):
                parts.append((answer(part, *shares), places))
        return ByColumn(rows, self.channels, parts)

    def predictive(self, probabilities: FloatArray, data: Data) -> Distribution:
        return self._side_by_side(len(probabilities), lambda part, share: part.predictive(probabilities, share), data)

    def forecast(self, context: ForecastContext) -> Distribution:
        def forecast(part: Emission, whole: Data, future: Data) -> Distribution:
            return part.forecast(context._replace(whole=whole, future=future))

        return self._side_by_side(len(context.probabilities), forecast, context.whole, context.future)

    def scenarios(self, paths: IntArray, whole: Data, random: np.random.Generator) -> Array:
        draws = [part.scenarios(paths, share, random) for part, share in self._children_observing(whole)]
        return self._assembled(paths.size, draws).reshape(*paths.shape, -1)

    def cumulative(self, data: Data) -> tuple[FloatArray, FloatArray]:
        below, upto = self._by_column((2, data.n_rows, self.n_states), lambda part, share: part.cumulative(share), data)
        return below, upto

    def describe(self) -> Description:
        channels = {
            column: channel
            for key, part in self.parts.items()
            for column, channel in zip(_group(key), part.describe().channels, strict=True)
        }
        return Description([channels[column] for column in self.columns], self.columns, self.parts)

    @classmethod
    def initialise(cls, data: Data, states: int, parts: Mapping[Any, Any] | None = None) -> Joint:
        columns = _columns_of(parts)
        assert parts
        shares = _shares(data, list(parts), columns)
        return cls({key: initial_emission(parts[key], share, states) for key, share in zip(parts, shares, strict=True)})

    def features(self, training: Training) -> FloatArray:
        return np.hstack([part.features(prepared) for _, part, prepared in self._children_with(training.extra)])

    def started(self, training: Training, states: IntArray, random: np.random.Generator) -> Self:
        parts = [part.started(prepared, states, random) for _, part, prepared in self._children_with(training.extra)]
        return self if parts == list(self.children.values()) else self._with_children(parts)

    def with_final_symbols(self, data: Data, states: Names, exact: IntArray, enters: Array) -> Self:
        parts = self._children_observing(data)
        return self._with_children([part.with_final_symbols(share, states, exact, enters) for part, share in parts])

    def ranks(self) -> FloatArray:
        return next(iter(self.children.values())).ranks()


def _group(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _name(key: Any) -> str:
    return ",".join(map(str, _group(key)))


def _from_entry(key: Any, part: Any) -> tuple[Any, Any]:
    """Undo `Joint.document` for one part, and return its key and its document."""
    if not isinstance(part, dict) or "columns" not in part:
        return key, part
    document = dict(part)
    columns = document.pop("columns")
    key = tuple(columns) if isinstance(columns, list) else columns
    _check_key(key)
    return key, document


def _check_key(key: Any) -> None:
    valid = [isinstance(column, str) or (type(column) is int and column >= 0) for column in _group(key)]
    if not valid or not all(valid):
        raise ModelError(f"The key {key!r:.60} must be a column's name, its number from 0, or a tuple of those.")


def _columns_of(parts: Any) -> tuple[Any, ...]:
    """Check the keys of a Joint, and return its columns in order."""
    if not isinstance(parts, Mapping) or not parts:
        raise ModelError(f"A Joint needs a mapping from columns to emissions, not {parts!r:.60}.")
    for key in parts:
        _check_key(key)
    columns = [column for key in parts for column in _group(key)]
    if len(set(columns)) < len(columns):
        repeated, _ = Counter(columns).most_common(1)[0]
        raise ModelError(f"The column {repeated!r} is named twice; it can have one emission.")
    return tuple(sorted(columns) if _are_numbers(columns) else columns)


def _are_numbers(columns: Sequence[Any]) -> bool:
    return all(isinstance(column, int) for column in columns)


def resolve_columns(data: Data, columns: Sequence[Any]) -> Sequence[Any]:
    """Find a model's columns in the data, by name or by position, and return them as `data.select` knows them."""
    names, width = data.columns or (), len(data.levels)
    if names:
        folded = {str(name).casefold(): name for name in names} if data.origin.file else {}
        found = [column if column in names else folded.get(str(column).casefold()) for column in columns]
        if None not in found:
            return found
    if _are_numbers(columns):
        if width > max(columns):
            return [names[column] for column in columns] if names else columns
    elif len(columns) > 1 and any(isinstance(name, str) for name in names):
        raise DataError(f"The model reads the columns {listed(columns)}, but the data has {listed(names)}.")
    if width != len(columns):
        raise DataError(
            f"The model reads the columns {listed(columns)}, but the data has {width} value(s) a step. "
            "Give those columns alone and in that order, or a frame that names them."
        )
    return names or range(width)


def _shares(data: Data, keys: Sequence[Any], columns: Sequence[Any]) -> list[Data]:
    if not data.n_rows:
        return [Data(np.empty((0, len(_group(key))))) for key in keys]
    found, shares = dict(zip(columns, resolve_columns(data, columns), strict=True)), []
    for group in map(_group, keys):
        shares.append(share := data.select([found[column] for column in group]))
        share.columns = share.columns or group
    return shares
