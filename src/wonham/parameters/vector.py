"""A model's free parameters as one flat vector."""

from collections.abc import Iterable, Mapping
from itertools import accumulate, combinations, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import TINY, Array, FloatArray, IntArray
from wonham.errors import ModelError
from wonham.parameters.blocks import FIXED, Block, TiedRows, ties_whole_rows
from wonham.parameters.domains import COVARIANCE, LAW, MULTIPLE, REAL, Parameter, Pivot
from wonham.parameters.paths import Paths
from wonham.parameters.restrictions import Held, Tied, restricted

Values = dict[str, FloatArray]  # by the parameters' keys

_FAR = 1e4  # of its own units from zero; such a parameter is measured from its start, to keep its digits


class _Slopes(NamedTuple):
    """Coefficients whose regressors' centre adds to an intercept."""

    key: str
    intercept: str
    shares: FloatArray  # of each entry of the intercept in the shift of its value
    pivot: Pivot


class ParameterVector:
    """Maps the parameters to unbounded coordinates and back, with held entries left out and tied ones counted once.

    An intercept's coordinate is the predictor at the regressors' centre, so that their offsets change nothing.
    `spans` has the places of each block's coordinates in the vector. A block that is restricted just as in the vector
    `like` is taken from there, since building one costs as much as a pass over a short sequence.
    """

    _joined: frozenset[str] = frozenset()  # the blocks that have an entry tied to another block's
    _firsts: IntArray | None = None  # then, among all the blocks' coordinates, one for each place in the vector

    def __init__(
        self,
        paths: Paths,
        fixed: Held,
        shared: Tied,
        pseudocounts: Mapping[str, Any],
        like: ParameterVector | None = None,
    ) -> None:
        self.paths = paths
        parameters, groups = restricted(paths, fixed, shared)
        if shared:
            parameters = _with_common_units(parameters, groups)
        self.blocks: dict[str, Block] = {}
        self._groups = groups
        for key, own in parameters.items():
            known = None if like is None or key in pseudocounts else like._block_for(key, own, groups[key])
            self.blocks[key] = known or _block(key, own, groups[key], pseudocounts.get(key, 0.0))
        bounds = list(accumulate((block.size for block in self.blocks.values()), initial=0))
        self.spans: dict[str, slice | IntArray] = dict(zip(self.blocks, map(slice, bounds, bounds[1:]), strict=True))
        self.size = bounds[-1]
        if shared:
            self._join_blocks(groups, bounds)
        self._origins = {
            key: block.tied(block.start)
            for key, block in self.blocks.items()
            if block.domain is REAL
            and key not in self._joined
            and (abs(block.start) > _FAR * block.parameter.scale).any()
        }
        self._slopes = [
            _Slopes(key, base, self.blocks[base].free / self.blocks[base].sharers, pivot)
            for key, block in self.blocks.items()
            if (pivot := block.parameter.pivot)
            and (base := f"{key.rpartition('.')[0]}.{pivot.intercept}".removesuffix(".")) not in self._joined
        ]
        # Closed forms are stated for entries that are free, so under these conditions they have to be checked.
        self.is_restricted = bool(self._joined) or any(block.is_restricted for block in self.blocks.values())

    def _block_for(self, key: str, parameter: Parameter, groups: IntArray) -> Block | None:
        """Return this vector's block if it has that parameter and those groups, and no pseudocounts."""
        block = self.blocks[key]
        is_same = block.parameter is parameter and self._groups[key].tobytes() == groups.tobytes()
        return block if is_same and block.pseudocounts is None else None

    def _join_blocks(self, groups: Mapping[str, IntArray], bounds: list[int]) -> None:
        """Give entries of different parameters that are tied one coordinate."""
        numbers = np.concatenate([groups[key].take(block.sources) for key, block in self.blocks.items()])
        _, firsts, places, counts = np.unique(numbers, return_index=True, return_inverse=True, return_counts=True)
        if len(firsts) == self.size:
            return
        spans = dict(zip(self.blocks, (places[start:stop] for start, stop in pairwise(bounds)), strict=True))
        self._joined = frozenset(key for key, span in spans.items() if (counts[span] > 1).any())
        self.spans, self.size, self._firsts = dict(spans), len(firsts), firsts
        laws = [key for key in self._joined if self.blocks[key].domain is LAW]
        rows = {row for key in laws for row in self._rows(key)}
        if any(type(self.blocks[key]) is TiedRows for key in laws) or (
            sum(len(row) - 1 for row in rows) > len({place for key in laws for place in spans[key]})
        ):
            raise ModelError(
                f"Probabilities of different parameters ({', '.join(sorted(laws))}) share only whole rows."
            )

    def _rows(self, key: str, chosen: Any = True) -> set[tuple[float, ...]]:
        """Each distinct row of probabilities, as their sum and then their places in the vector."""
        block = self.blocks[key]
        places = np.append(np.arange(self.size)[self.spans[key]], FIXED)[np.where(chosen, block.numbers, FIXED)]
        rows = zip(block.mass.ravel().tolist(), places.reshape(block.mass.size, -1), strict=True)
        return {(mass, *np.sort(row[row != FIXED]).tolist()) for mass, row in rows if row.max() != FIXED}

    @property
    def ties_parameters(self) -> bool:
        """Whether different parameters share a value, which no closed form allows for."""
        return bool(self._joined)

    def start(self) -> Values:
        """The model's own values, with tied entries at their mean."""
        return self.conformed({key: block.start for key, block in self.blocks.items()})

    def conformed(self, values: Values) -> Values:
        """The nearest values that keep every restriction."""
        values = {key: block.tied(values[key]) for key, block in self.blocks.items()}
        return values | self.decode(self.encode(values), self._joined) if self._joined else values

    def encode(self, values: Values) -> FloatArray:
        return self.encode_each([values])[0]

    def encode_each(self, several: Iterable[Values]) -> FloatArray:
        """A row for each. They cost little more than one."""
        centred = [self._centred(self._shifted(values, -1), +1) for values in several]
        stacks = ((block, np.array(list(map(itemgetter(key), centred)))) for key, block in self.blocks.items())
        coordinates = np.concatenate([block.encode(stack) for block, stack in stacks], axis=1)
        return coordinates if self._firsts is None else coordinates[:, self._firsts]

    def decode(self, coordinates: FloatArray, keys: Iterable[str] | None = None) -> Values:
        values = {key: block.decode(coordinates[self.spans[key]]) for key, block in self.blocks.items()}
        values = self._shifted(self._centred(values, -1), +1)
        return values if keys is None else {key: values[key] for key in keys}

    def pull(self, coordinates: FloatArray, values: Values, gradient: Values) -> FloatArray:
        """A gradient with respect to some of the parameters, as one with respect to the coordinates."""
        pulled = np.zeros(self.size)
        for key, own in self._centred_gradient(gradient, values).items():
            pulled[self.spans[key]] += self.blocks[key].pull(coordinates[self.spans[key]], values[key], own)
        return pulled

    def gathered(self, amounts: Mapping[str, Any]) -> FloatArray:
        """For each coordinate, the sum of the amounts of its entries."""
        sums = np.zeros(self.size)
        for key, own in amounts.items():
            sums[self.spans[key]] += self.blocks[key].gathered(own)
        return sums

    def degrees_of_freedom(self, counted: Mapping[str, Array] | None = None) -> int:
        """The number of free values, less one for each row that sums to 1. `counted` may leave out entries or rows."""
        if counted is None and not self._joined:
            return sum(block.degrees_of_freedom for block in self.blocks.values())
        is_tied = {key: type(block) is TiedRows for key, block in self.blocks.items()}
        chosen = {key: True if counted is None else counted[key] for key in self.blocks if not is_tied[key]}
        rows = {row for key, own in chosen.items() if self.blocks[key].domain is LAW for row in self._rows(key, own)}
        of_tied = sum(block.degrees_of_freedom for key, block in self.blocks.items() if is_tied[key])
        return int(np.count_nonzero(self.gathered(chosen))) - len(rows) + of_tied

    def _shifted(self, values: Values, direction: int) -> Values:
        for key, origin in self._origins.items():
            values = values | {key: np.where(self.blocks[key].free, values[key] + direction * origin, origin)}
        return values

    def _centred(self, values: Values, direction: int) -> Values:
        """With the intercepts taken to the centre (+1) or back (-1). Tied ones move together, and held ones stay."""
        for key, base, shares, pivot in self._slopes:
            block = self.blocks[base]
            shift = direction * block.pooled(np.add.reduce(values[key] * pivot.centre, pivot.axes) * shares)
            values = values | {base: values[base] * np.exp(shift) if block.domain is MULTIPLE else values[base] + shift}
        return values

    def _centred_gradient(self, gradient: Values, values: Values) -> Values:
        for key, base, shares, pivot in self._slopes:
            if key in gradient:
                block, by_shift = self.blocks[base], gradient[base]
                if block.domain is MULTIPLE:
                    by_shift = by_shift * values[base]
                    centred = self._centred(self._shifted(values, -1), +1)[base]
                    gradient = gradient | {base: by_shift / np.maximum(centred, TINY)}
                through = np.expand_dims(block.pooled(by_shift * shares), pivot.axes)
                gradient = gradient | {key: gradient[key] - through * pivot.centre}
        return gradient


def _block(key: str, parameter: Parameter, groups: IntArray, pseudocounts: Any) -> Block:
    block = Block(parameter, groups, pseudocounts)
    if block.domain is LAW and block.is_shared and not ties_whole_rows(block):
        return TiedRows(key, parameter, groups, pseudocounts)
    return block


def _with_common_units(parameters: dict[str, Parameter], groups: Mapping[str, IntArray]) -> dict[str, Parameter]:
    """Tied entries have one coordinate, so they need one unit and one pair of limits."""
    count, parameters = sum(own.size for own in groups.values()), dict(parameters)
    plain = [key for key, own in parameters.items() if own.domain not in (LAW, COVARIANCE)]
    for field, pick in {"scale": np.fmin, "low": np.fmax, "high": np.fmin}.items():
        given = {key: amounts for key in plain if (amounts := getattr(parameters[key], field)) is not None}
        common = np.full(count + 1, np.nan)  # the last is that of the held entries
        for key, amounts in given.items():
            pick.at(common, groups[key], np.broadcast_to(amounts, groups[key].shape))
        for key, amounts in given.items():
            change: dict[str, Any] = {field: np.where(groups[key] == FIXED, amounts, common[groups[key]])}
            if (change[field] != amounts).any():
                parameters[key] = parameters[key]._replace(**change)
    for first, key in combinations([key for key, own in parameters.items() if own.domain is COVARIANCE], 2):
        if np.intersect1d(groups[first], groups[key]).max(initial=FIXED) != FIXED:
            parameters[key] = parameters[key]._replace(scale=parameters[first].scale, low=parameters[first].low)
    return parameters
