"""The arrows of a state diagram, for any kind of chain."""

from typing import Any, NamedTuple

import numpy as np

from wonham.display.words import number, short
from wonham.process import Process
from wonham.transitions import Fixed, Logit, Rates, SemiMarkov, Switched

_ACTIONS_LISTED = 3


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


def moves_of(process: Process) -> Moves:
    dynamics = process.dynamics
    given = dynamics.matrix if isinstance(dynamics, Fixed) else dynamics.public
    if hasattr(given, "tocoo"):
        entries = given.tocoo()
        kept = entries.data > 0
        return Moves("transition probabilities", entries.row[kept], entries.col[kept], entries.data[kept, None])
    if isinstance(dynamics, Switched):
        stack = np.array([dynamics[action] for action in dynamics.actions])
        if len(stack) > _ACTIONS_LISTED:
            return _range_of(stack, "actions")
        return _from_stack("transition probabilities for each action", stack, dynamics.actions)
    if isinstance(dynamics, Rates):
        title = "transition rates" + f" per {dynamics.unit}" * bool(dynamics.unit)
        return _from_stack(
            title + ", with the inputs at their centre" * bool(dynamics.n_covariates), np.asarray(given)[None]
        )
    if isinstance(dynamics, SemiMarkov):
        return _from_stack("jump probabilities at the end of a visit", dynamics.jumps[None])
    if isinstance(dynamics, Logit):
        from scipy.special import softmax

        allowed = np.ones(dynamics.intercept.shape, bool) if dynamics.allowed is None else dynamics.allowed
        matrix = softmax(np.where(allowed, dynamics.intercept, -np.inf), axis=1)
        sources, targets = np.nonzero(allowed)
        return Moves("transition probabilities at inputs of 0", sources, targets, matrix[allowed][:, None])
    if hasattr(given, "__array__"):
        matrix = np.asarray(given)
        if matrix.ndim == 3:
            return _range_of(matrix, "steps")
        return _from_stack("transition probabilities", matrix[None])
    sources, targets = np.divmod(np.arange(dynamics.n_states**2), dynamics.n_states)
    return Moves(
        f"{type(dynamics).__name__} chain, whose probabilities vary", sources, targets, np.empty((len(sources), 0))
    )


def possible_steps(process: Process) -> Any:
    """[from, to]: whether one state can follow another in the next row."""
    moves, count = moves_of(process), len(process.states)
    possible = np.zeros((count, count), bool)
    possible[moves.sources, moves.targets] = True
    if process.dynamics.is_continuous:  # any number of jumps may fall between two rows
        return np.linalg.matrix_power(possible | np.eye(count, dtype=bool), count)
    return possible | (np.eye(count, dtype=bool) & isinstance(process.dynamics, SemiMarkov))


def _range_of(stack: Any, what: str) -> Moves:
    bounds = np.array([stack.min(axis=0), stack.max(axis=0)])
    return _from_stack(f"transition probabilities over {len(stack):,} {what}", bounds)


def _from_stack(title: str, stack: Any, actions: tuple[Any, ...] | None = None) -> Moves:
    sources, targets = np.nonzero((stack > 0).any(axis=0))
    return Moves(title, sources, targets, stack[:, sources, targets].T, actions)
