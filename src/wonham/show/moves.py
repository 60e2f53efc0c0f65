"""The arrows of a state diagram, for any kind of chain."""

from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from wonham.chains import Dynamics, Logit, Rates, SemiMarkov, Sparse, Switched
from wonham.parameters import LAW, MULTIPLE, Domain, as_shown
from wonham.show.words import number, short

_ACTIONS_LISTED = 3
_PROBABILITIES = "transition probabilities"


class Move(NamedTuple):
    source: int
    target: int
    strength: float  # from 0 to 1
    label: str


class Moves(NamedTuple):
    title: str  # what the labels are
    sources: Any
    targets: Any
    weights: Any  # [move, matrix], with no matrices if the model alone does not give them
    actions: tuple[Any, ...] | None = None  # of the matrices
    may_stay: bool = False  # a state can last, though no arrow says so

    @property
    def strengths(self) -> Any:
        if not self.weights.size:
            return np.full(len(self.sources), 0.2)
        return self.weights.mean(axis=1) / max(self.weights.max(), 1e-300)

    def listed(self) -> list[Move]:
        labels = map(self._label, self.weights)
        return list(map(Move, self.sources.tolist(), self.targets.tolist(), self.strengths.tolist(), labels))

    def _label(self, weights: Any) -> str:
        if self.actions:
            own = zip(self.actions, weights, strict=True)
            return "\n".join(f"{short(action, 12)}: {number(weight)}" for action, weight in own if weight)
        return " to ".join(dict.fromkeys(map(number, weights)))


@singledispatch
def moves_of(dynamics: Dynamics) -> Moves:
    """From the matrix or matrices that the chain shows its user, if any. Other kinds register below."""
    given = dynamics.public
    if hasattr(given, "__array__"):
        matrix = np.asarray(given)
        return _range_of(matrix, "steps") if matrix.ndim == 3 else _from_stack(_PROBABILITIES, matrix[None])
    sources, targets = np.divmod(np.arange(dynamics.n_states**2), dynamics.n_states)
    title = f"{type(dynamics).__name__} chain, whose probabilities vary"
    return Moves(title, sources, targets, np.empty((len(sources), 0)))


@moves_of.register
def _(dynamics: Sparse) -> Moves:
    from scipy.sparse import coo_array

    entries = coo_array(dynamics.matrix)
    kept = (weights := as_shown(entries.data)) > 0
    return Moves(_PROBABILITIES, entries.row[kept], entries.col[kept], weights[kept, None])


@moves_of.register
def _(dynamics: Switched) -> Moves:
    stack = np.array([dynamics[action] for action in dynamics.actions])
    if len(stack) > _ACTIONS_LISTED:
        return _range_of(stack, "actions")
    return _from_stack(f"{_PROBABILITIES} for each action", stack, dynamics.actions)


@moves_of.register
def _(dynamics: Logit) -> Moves:
    from scipy.special import softmax

    allowed = np.ones(dynamics.intercept.shape, bool) if dynamics.allowed is None else dynamics.allowed
    matrix = as_shown(softmax(np.where(allowed, dynamics.intercept, -np.inf), axis=1))
    has_slopes = np.any(dynamics.coefficients, axis=(1, 2), keepdims=True)[..., 0]
    allowed = allowed & ((matrix > 0) | has_slopes)  # other inputs may open the move
    sources, targets = np.nonzero(allowed)
    return Moves(f"{_PROBABILITIES} at inputs of 0", sources, targets, matrix[allowed][:, None])


@moves_of.register
def _(dynamics: Rates) -> Moves:
    title = "transition rates" + f" per {dynamics.unit}" * bool(dynamics.unit)
    title += ", with the inputs at their centre" * bool(dynamics.n_covariates)
    return _from_stack(title, np.asarray(dynamics.public)[None], domain=MULTIPLE)._replace(may_stay=True)


@moves_of.register
def _(dynamics: SemiMarkov) -> Moves:
    return _from_stack("jump probabilities at the end of a visit", dynamics.jumps[None])._replace(may_stay=True)


def possible_steps(dynamics: Dynamics) -> Any:
    """[from, to]: whether one state can follow another in the next row."""
    moves, count = moves_of(dynamics), dynamics.n_states
    possible = np.eye(count, dtype=bool) & moves.may_stay
    possible[moves.sources, moves.targets] = True
    # In continuous time any number of jumps may fall between two rows.
    return np.linalg.matrix_power(possible, count) if dynamics.is_continuous else possible


def _range_of(stack: Any, what: str) -> Moves:
    bounds = np.array([stack.min(axis=0), stack.max(axis=0)])
    return _from_stack(f"{_PROBABILITIES} over {len(stack):,} {what}", bounds)


def _from_stack(title: str, stack: Any, actions: tuple[Any, ...] | None = None, domain: Domain = LAW) -> Moves:
    stack = as_shown(stack, domain)
    sources, targets = np.nonzero((stack > 0).any(axis=0))
    return Moves(title, sources, targets, stack[:, sources, targets].T, actions)
