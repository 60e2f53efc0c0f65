"""Sparse chains whose states lie along a line or round a circle, and move a few places at a time."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains.base import Dynamics, Start
from wonham.chains.fixed import checked_end
from wonham.chains.sparse.dynamics import MOST_STATES, Sparse
from wonham.common.arrays import FloatArray, IntArray, frozen
from wonham.common.names import Names
from wonham.data import Data
from wonham.engine import Pattern
from wonham.errors import ModelError
from wonham.parameters import laws, whole_number

_MOST_MOVES = 2**25


class _Band(Sparse, abstract=True):
    """`steps` holds the probability of each move, from the longest one back to the longest forward."""

    _public = ("matrix",)
    wraps: ClassVar[bool] = False
    states: int
    steps: FloatArray
    back: int  # how many of the steps lead backwards
    _columns: IntArray  # the step of each move

    def _lay_out(self, states: int, steps: FloatArray, back: int, end: ArrayLike | None) -> None:
        states, width = whole_number(states, "states", 1, MOST_STATES), steps.shape[-1]
        if steps.ndim == 2 and len(steps) != states:
            raise ModelError(f"steps has {len(steps)} rows; give one row for all {states} states, or one for each.")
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
        if end is not None:
            end = checked_end(end, states)
            weights *= 1 - end[:, None]
        self._hold_moves(Pattern(states, sources, targets[order]), frozen(weights[sources, columns][order]), end)
        vars(self).update(states=states, steps=steps, back=back, _columns=columns[order])

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        twin, steps = super().with_parameters(values), np.zeros((self.states, self.steps.shape[-1]))
        steps[self._pattern.sources, self._columns] = twin._weights
        if self.end is not None:
            steps[~steps.any(axis=1), self.back] = 1.0
            steps /= steps.sum(axis=1, keepdims=True)
        vars(twin).update(steps=steps)
        return twin

    def with_end(self, end: ArrayLike) -> Self:
        if self.end is not None:
            raise ModelError(f"The {type(self).__name__} chain has end probabilities already; give them only once.")
        return self.restore(self.arguments() | {"end": end})

    def document(self) -> Any:
        return Dynamics.document(self) | {"end": None}  # a file has the model's `end` at its top

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Any:
        return super(Sparse, cls).from_arguments(arguments)


def _checked_steps(steps: ArrayLike) -> FloatArray:
    return laws(steps, "steps", [1, 2], "a list of probabilities, or one for each state")


def _even_steps(back: int, reach: int) -> FloatArray:
    """Give staying put half of the probability, and share out the rest."""
    steps = np.ones(back + 1 + reach)
    steps[back] = max(1, back + reach)
    return steps / steps.sum()


def _clipped_reach(reach: Any, name: str, least: int, most: int) -> int:
    """Cut a reach down to fit, since a search over several numbers of states has one reach for them all."""
    return min(whole_number(reach, name, least, MOST_STATES), most)


class LeftToRight(_Band):
    """A line of states along which the chain never moves back.

    It starts in the first state, unless the model has `initial` or `before`.

    Parameters
    ----------
    states : int
        The number of states.
    steps : array of shape (moves,) or (states, moves)
        `steps[j]` is the probability of moving j states on. Near the end of the line, the steps that remain are scaled
        to sum to 1.
    end : array of shape (states,), optional
        Each state's probability of ending the sequence. Its steps share what is left. `HMM` takes this too.

    Attributes
    ----------
    matrix : scipy.sparse.csr_array of shape (states, states)
        The transition matrix.

    Notes
    -----
    To learn one, give `wonham.fit` the class or `LeftToRight.of(reach=1)`, where `reach` is the longest move.

    Examples
    --------
    >>> wh.LeftToRight(3, steps=[0.9, 0.1]).matrix.toarray()
    array([[0.9, 0.1, 0. ],
           [0. , 0.9, 0.1],
           [0. , 0. , 1. ]])
    """

    has_default_start = True

    def __init__(self, states: int, steps: ArrayLike = (0.5, 0.5), end: ArrayLike | None = None) -> None:
        self._lay_out(states, _checked_steps(steps), 0, end)

    def initial_probabilities(self, start: Start, states: Names | None = None) -> FloatArray:
        if start.before is None and start.initial is None:
            return 1.0 * (np.arange(self.states) == 0)
        return super().initial_probabilities(start)

    def _start_follows(self, start: Start) -> bool:
        return start.before is not None

    def renumbering(self, counts: FloatArray) -> None:
        """Keep a guessed path's numbers, which are in order of time already."""

    @classmethod
    def initialise(cls, data: Data, states: int, reach: int = 1) -> LeftToRight:
        return cls(states, _even_steps(0, _clipped_reach(reach, "reach", 1, states - 1)))


class Banded(_Band):
    """A line of states along which the chain moves a few places either way.

    Parameters
    ----------
    states : int
        The number of states.
    steps : array of shape (moves,) or (states, moves)
        The probability of each move, from the longest one back to the longest forward. The middle entry is that of
        staying put. Near an edge, the steps that remain are scaled to sum to 1.
    end : array of shape (states,), optional
        Each state's probability of ending the sequence. Its steps share what is left. `HMM` takes this too.

    Attributes
    ----------
    matrix : scipy.sparse.csr_array of shape (states, states)
        The transition matrix.

    Notes
    -----
    To learn one, give `wonham.fit` the class or `Banded.of(reach=1)`, where `reach` is the longest move either way.

    Examples
    --------
    >>> wh.Banded(3, steps=[0.2, 0.6, 0.2]).matrix.toarray()
    array([[0.75, 0.25, 0.  ],
           [0.2 , 0.6 , 0.2 ],
           [0.  , 0.25, 0.75]])
    """

    def __init__(self, states: int, steps: ArrayLike = (0.25, 0.5, 0.25), end: ArrayLike | None = None) -> None:
        checked = _checked_steps(steps)
        if (width := checked.shape[-1]) % 2 == 0:
            raise ModelError(f"steps has {width} entries; it needs an odd number, with staying put in the middle.")
        self._lay_out(states, checked, width // 2, end)

    @classmethod
    def initialise(cls, data: Data, states: int, reach: int = 1) -> Banded:
        reach = _clipped_reach(reach, "reach", 1, states - 1)
        return cls(states, _even_steps(reach, reach))


class Ring(_Band):
    """A circle of states round which the chain moves a few places at a time.

    Parameters
    ----------
    states : int
        The number of states.
    steps : array of shape (moves,) or (states, moves)
        `steps[back + j]` is the probability of moving j states on, for j from `-back` up.
    back : int
        How many of the steps lead backwards.
    end : array of shape (states,), optional
        Each state's probability of ending the sequence. Its steps share what is left. `HMM` takes this too.

    Attributes
    ----------
    matrix : scipy.sparse.csr_array of shape (states, states)
        The transition matrix.

    Notes
    -----
    To learn one, give `wonham.fit` the class or `Ring.of(reach=1, back=0)`, where `reach` is the longest move forward
    and `back` the longest move back.

    Examples
    --------
    >>> wh.Ring(3, steps=[0.9, 0.1]).matrix.toarray()
    array([[0.9, 0.1, 0. ],
           [0. , 0.9, 0.1],
           [0.1, 0. , 0.9]])
    """

    wraps = True

    def __init__(self, states: int, steps: ArrayLike = (0.5, 0.5), back: int = 0, end: ArrayLike | None = None) -> None:
        checked = _checked_steps(steps)
        self._lay_out(states, checked, whole_number(back, "back", 0, checked.shape[-1] - 1), end)

    @classmethod
    def initialise(cls, data: Data, states: int, reach: int = 1, back: int = 0) -> Ring:
        reach = _clipped_reach(reach, "reach", 1, states - 1)
        back = _clipped_reach(back, "back", 0, states - 1 - reach)
        return cls(states, _even_steps(back, reach), back)
