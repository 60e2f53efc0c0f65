"""Many models of one form on one data set, fitted as if they were one.

A family's M-step treats each state by itself. So M emissions of K states are one emission of M * K states, and each
parameter's restrictions are repeated with it. No family needs a second E-step or M-step for this.

A start that one sequence cannot teach is held even, so that every step of EM goes uphill. What a model would gain from
its final start, which is its states' shares of the rows, follows from the E-step.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import FloatArray, IntArray, above_zero
from wonham.emissions import Emission
from wonham.engine import NO_FLOATS, NO_INTS, STACK, ModelStack, SharedRows
from wonham.learn.objective import EMISSION, Objective, Point, emission_paths
from wonham.parameters import FIXED, LAW, Block, Parameter, Update, Values

CHAIN = "transition"  # in a stack, each model's matrix has its start as one more row
# While racing, every start state is kept alive: which is best is not known until the other parameters have settled.
OPEN_START = 0.02

_MOST_MODELS = 128
_MOST_AT_ONCE = 2**18  # models times rows times states; beyond it, threads gain more than a wide stack saves


class StackPoint(NamedTuple):
    """The parameter values of a stack, with the results of an E-step at them."""

    values: Values
    objective: FloatArray  # of each model; NaN where the data is impossible, or needs the engine's unlimited range
    emission: Emission
    statistics: Any
    counts: FloatArray  # [model, source, target] of the moves, with the starts as one more source
    occupancy: FloatArray  # [model, state]


def can_stack(objective: Objective, point: Point) -> bool:
    """Say whether the chain is one plain matrix, and the emission can be repeated and has a closed form from sums."""
    process, vector, states = objective.process, objective.vector, len(objective.process.states)
    if not process.dynamics.is_dense_matrix or process.dynamics.end is not None or process.start.before is not None:
        return False
    if objective.settings.is_conditional or objective.prepared.label_weights is not None:
        return False
    if objective.priors.densities or vector.ties_parameters or process.emission.repeated(STACK) is None:
        return False
    for block in vector.blocks.values():
        # Restricted slopes are solved for all the states at once, at a cost that is cubic in their number.
        if type(block) is not Block or len(block.start) != states or (block.parameter.pivot and vector.is_restricted):
            return False
    _, values, size, wants_posterior = process.emission.accumulator(objective.training)
    has_sums = size > 0 and not wants_posterior and values is objective.training.values
    return has_sums and objective.emission_m_step(point) is not None


class Stacks:
    """An objective made ready for stacks of any size. `learns_start` says whether the data teaches the start."""

    def __init__(self, objective: Objective, learns_start: bool) -> None:
        self.objective, self.learns_start = objective, learns_start
        self.states, data = len(objective.process.states), objective.data
        self.blocks = {key: block for key, block in objective.blocks.items() if key.startswith(EMISSION)}
        self.blocks[CHAIN] = _with_start(objective.blocks[CHAIN], objective.blocks.get("initial"))
        self.rows = SharedRows(objective.training.values, data.offsets, data.weights, self.states)
        self.labels = NO_INTS if objective.labels is None else self.rows.padded(objective.labels)
        self._by_size: dict[int, Stack] = {}

    def holding(self, runs: int) -> Stack:
        """Return the stack in which to take so many runs: all at once if they are quick, and else STACK at a time."""
        models = -(-runs // STACK) * STACK
        if models > _MOST_MODELS or models * self.objective.data.n_rows * self.states > _MOST_AT_ONCE:
            models = STACK
        if models not in self._by_size:
            emission = self.objective.process.emission.repeated(models)
            self._by_size[models] = self.holding(STACK) if emission is None else Stack(self, emission, models)
        return self._by_size[models]

    def coordinates_of(self, values: Values) -> FloatArray:
        """Return a stack's row of coordinates for the objective's values."""
        start = values.get("initial", self.blocks[CHAIN].start[-1])
        return _encoded(self.blocks, values | {CHAIN: np.concatenate([values[CHAIN], [start]])}, 1)[0]

    def values_at(self, coordinates: FloatArray, initial: FloatArray) -> Values:
        """Return the objective's values for a row of coordinates, with another start."""
        values, block = _decoded(self.blocks, coordinates[None]), self.objective.blocks.get("initial")
        values[CHAIN] = values[CHAIN][:-1]
        return values if block is None else values | {"initial": block.settled(initial)}


class Stack:
    """The E-step and the M-step of a number of `models` at once. Its values have them along their first axis."""

    def __init__(self, stacks: Stacks, emission: Emission, models: int) -> None:
        self.models, self._emission = models, emission
        self.blocks = {key: block.repeated(models) for key, block in stacks.blocks.items()}
        self._objective, self._rows, self._labels = stacks.objective, stacks.rows, stacks.labels
        self._states, self._learns_start = stacks.states, stacks.learns_start
        self._names = {key: key.removeprefix(EMISSION) for key in self.blocks if key != CHAIN}
        self._with_priors = [key for key, block in self.blocks.items() if block.pseudocounts is not None]

    def emission_at(self, values: Values) -> Emission:
        return self._emission.with_parameters({name: values[key] for key, name in self._names.items()})

    def evaluate(self, several: Sequence[Values], labels: IntArray | None = None) -> list[StackPoint]:
        """Take an E-step at each of several stacks of values. With (models, rows) `labels`, any path is as likely."""
        training, shape = self._objective.training, (self.models, self._states + 1, self._states)
        emissions, models = list(map(self.emission_at, several)), []
        known = self._labels if labels is None else self._rows.padded(labels)
        for values, emission in zip(several, emissions, strict=True):
            scorer, _, size, _ = emission.accumulator(training)
            models.append(ModelStack(values[CHAIN].reshape(shape) if labels is None else np.ones(shape), scorer, known))
        points = []
        for values, emission, sums in zip(several, emissions, self._rows.e_steps(models, size), strict=True):
            objective, statistics = sums.log_likelihoods, emission.statistics(training, sums.statistics, NO_FLOATS)
            for key in self._with_priors:
                objective += self.blocks[key].log_prior(values[key]).reshape(self.models, -1).sum(axis=1)
            points.append(StackPoint(values, objective, emission, statistics, sums.counts, sums.occupancy))
        self._objective.on_pass()
        return points

    def emission_m_step(self, point: StackPoint) -> Values:
        found = point.emission.m_step(point.statistics, Update(self.blocks, point.values, EMISSION))
        assert found is not None
        values = emission_paths(found)
        if self._objective.vector.is_restricted:  # a kind's closed forms may not have kept the restrictions
            return {key: self.blocks[key].tied(entries) for key, entries in values.items()}
        return values

    def chain_m_step(self, counts: FloatArray, current: Values, starts: Any = 1.0) -> FloatArray:
        """Take the M-step of the matrices and the starts. A start that is not learnt is in proportion to `starts`."""
        counts = counts.copy()
        counts[:, -1] = counts[:, -1] + OPEN_START if self._learns_start else starts
        return Update(self.blocks, current).law(CHAIN, counts.reshape(-1, self._states))

    def m_step(self, point: StackPoint, starts: Any = 1.0) -> Values:
        values = self.emission_m_step(point)
        values[CHAIN] = self.chain_m_step(point.counts, point.values, starts)
        return values

    def with_final_starts(self, point: StackPoint) -> tuple[FloatArray, FloatArray]:
        """Return the start that a fit would give each model, and its objective under that start."""
        starts = point.values[CHAIN][self._states :: self._states + 1]
        if self._learns_start:
            return starts, point.objective
        firsts, rows = point.counts[:, -1], point.occupancy * (starts > 0)
        shares, sequences = rows / np.add.reduce(rows, 1)[:, None], np.add.reduce(firsts, 1)
        return shares, point.objective + sequences * np.log(np.vecdot(firsts, shares / above_zero(starts)) / sequences)

    def encode(self, values: Values) -> FloatArray:
        """Return a row of coordinates for each model."""
        return _encoded(self.blocks, values, self.models)

    def decode(self, coordinates: FloatArray) -> Values:
        return _decoded(self.blocks, coordinates)


def _encoded(blocks: dict[str, Block], values: Values, models: int) -> FloatArray:
    parts = [block.encode(values[key]).reshape(models, block.size // models) for key, block in blocks.items()]
    return np.concatenate(parts, axis=1)


def _decoded(blocks: dict[str, Block], coordinates: FloatArray) -> Values:
    values, stop = {}, 0
    for key, block in blocks.items():
        start, stop = stop, stop + block.size // len(coordinates)
        values[key] = block.decode(coordinates[:, start:stop].ravel())
    return values


def _with_start(transition: Block, initial: Block | None) -> Block:
    """Join the start to the matrix as its last row. A stationary start is a free row, which follows the shares."""
    states = len(transition.start)
    initial = initial or Block(Parameter(np.full(states, 1 / states), LAW), np.arange(states))
    numbers = np.concatenate([transition.numbers, [np.where(initial.free, initial.numbers + transition.size, FIXED)]])
    counts = np.zeros(numbers.shape)
    for rows, block in ((counts[:-1], transition), (counts[-1], initial)):
        if block.pseudocounts is not None:
            rows += block.pseudocounts
    return Block(Parameter(np.concatenate([transition.start, [initial.start]]), LAW), numbers, counts)
