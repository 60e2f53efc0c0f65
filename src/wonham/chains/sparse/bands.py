"""Sparse chains whose states lie along a line or round a circle, and move a few places at a time."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains.base import Dynamics, Start
from wonham.chains.sparse.dynamics import MOST_STATES, Sparse
from wonham.common.arrays import FloatArray, IntArray, frozen
from wonham.common.names import Names
from wonham.data import Data
from wonham.engine import Pattern
from wonham.errors import ModelError
from wonham.parameters import laws, whole_number

_MOST_MOVES = 2**25


class _Band(Sparse, abstract=True):
    """`steps` is the law of the move, from the longest one back to the longest forward: one for all states or each."""

    wraps: ClassVar[bool] = False
    states: int
    steps: FloatArray
    back: int  # how many of the steps lead backwards
    _columns: IntArray  # the step of each move

    def _lay_out(self, states: int, steps: FloatArray, back: int) -> None:
        states, width = whole_number(states, "states", 1, MOST_STATES), steps.shape[-1]
        if steps.ndim == 2 and len(steps) != states:
            raise ModelError(f"steps has {len(steps)} rows; give one law for all {states} states, or one for each.")
        if self.wraps and width > states:
            raise ModelError(f"steps has {width} entries, but a ring of {states} states has only {states} moves.")
        if states * width > _MOST_MOVES:
            raise ModelError(f"{states:,} states with {width:,} steps each are more than {_MOST_MOVES:,} moves.")
        targets = np.arange(states)[:, None] + np.arange(-back, width - back)
        weights = np.where(self.wraps | (targets >= 0) & (targets < states), steps, 0.0)
        weights[~weights.any(axis=1), back] = 1.0
        sums = weights.sum(axis=1, keepdims=True)
        weights /= np.where(np.abs(sums - 1) > 1e-14, sums, 1.0)
        sources, columns = np.nonzero(weights)
        order = np.lexsort((targets := targets[sources, columns] % states, sources))
        self._hold_moves(Pattern(states, sources, targets[order]), frozen(weights[sources, columns][order]), None)
        vars(self).update(states=states, steps=steps, back=back, _columns=columns[order])

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        twin, steps = super().with_parameters(values), np.zeros((self.states, self.steps.shape[-1]))
        steps[self._pattern.sources, self._columns] = twin._weights
        vars(twin).update(steps=steps)
        return twin

    def document(self) -> Any:
        return Dynamics.document(self)

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Any:
        return super(Sparse, cls).from_arguments(arguments)


def _steps(given: ArrayLike) -> FloatArray:
    return laws(given, "steps", [1, 2], "a list of probabilities, or one for each state")


def _even(back: int, reach: int) -> FloatArray:
    """Half to stay, and the rest shared out."""
    steps = np.ones(back + 1 + reach)
    steps[back] = max(1, back + reach)
    return steps / steps.sum()


def _clipped(reach: Any, name: str, least: int, most: int) -> int:
    """A search over several numbers of states has one reach for them all."""
    return min(whole_number(reach, name, least, MOST_STATES), most)


class LeftToRight(_Band):
    """A line of `states` states along which the chain never moves back.

    `steps[j]` is the chance of moving j states on. Unless told otherwise, the chain starts in the first state.
    """

    has_own_start = True

    def __init__(self, states: int, steps: ArrayLike = (0.5, 0.5)) -> None:
        self._lay_out(states, _steps(steps), 0)

    def first_law(self, start: Start, states: Names | None = None) -> FloatArray:
        return super().first_law(start if start.before is not None or start.initial is not None else self._first)

    @property
    def _first(self) -> Start:
        return Start(1.0 * (np.arange(self.states) == 0))

    def _follows(self, start: Start) -> bool:
        return start.before is not None

    def renumbering(self, counts: FloatArray) -> None:
        """Guesses come in order of time already."""

    @classmethod
    def initialise(cls, data: Data, states: int, reach: int = 1) -> "LeftToRight":
        return cls(states, _even(0, _clipped(reach, "reach", 1, states - 1)))


class Banded(_Band):
    """A line of `states` states. `steps` is the law of the move, from the longest one back to the longest forward.

    Its middle entry is the chance of staying. Near an edge the steps that remain are scaled to sum to 1.
    """

    def __init__(self, states: int, steps: ArrayLike = (0.25, 0.5, 0.25)) -> None:
        checked = _steps(steps)
        if (width := checked.shape[-1]) % 2 == 0:
            raise ModelError(f"steps has {width} entries; it needs an odd number, with staying put in the middle.")
        self._lay_out(states, checked, width // 2)

    @classmethod
    def initialise(cls, data: Data, states: int, reach: int = 1) -> "Banded":
        reach = _clipped(reach, "reach", 1, states - 1)
        return cls(states, _even(reach, reach))


class Ring(_Band):
    """A circle of `states` states. `steps[back + j]` is the chance of moving j states on, for j from -`back` up."""

    wraps = True

    def __init__(self, states: int, steps: ArrayLike = (0.5, 0.5), back: int = 0) -> None:
        checked = _steps(steps)
        self._lay_out(states, checked, whole_number(back, "back", 0, checked.shape[-1] - 1))

    @classmethod
    def initialise(cls, data: Data, states: int, reach: int = 1, back: int = 0) -> "Ring":
        reach = _clipped(reach, "reach", 1, states - 1)
        back = _clipped(back, "back", 0, states - 1 - reach)
        return cls(states, _even(back, reach), back)
