"""Turn what a user gives as `transition` into a kind of chain."""

import math
from typing import Any

import numpy as np

from wonham.chains.base import Dynamics
from wonham.chains.fixed import Fixed
from wonham.chains.sizes import check_states, check_weights
from wonham.chains.sparse.dynamics import Sparse, is_sparse
from wonham.chains.time_varying.stepwise import PerStep
from wonham.data import Data
from wonham.emissions import shape_of
from wonham.errors import ModelError
from wonham.parameters import Recipe, shares

_SMALL, _DENSITY = 256, 0.1  # states; and the share of non-zeros, up to which a larger matrix counts as sparse


def _fixed(matrix: Any, end: Any) -> Fixed:
    """Hold one matrix as it is, or as a sparse chain if it is large and mostly zeros."""
    shape = shape_of(matrix)
    check_states(max(shape, default=0), "transition", advice=" Give a larger chain as a scipy.sparse matrix.")
    check_weights(math.prod(shape), "transition")
    if len(shape) != 2 or shape[0] <= _SMALL:
        return Fixed(matrix, end)
    if type(matrix) is not np.ndarray or matrix.dtype.kind not in "biuf":
        matrix = shares(matrix, "transition", [2], "a square matrix")
    return (Sparse if np.count_nonzero(matrix) <= _DENSITY * matrix.size else Fixed)(matrix, end)


def dynamics_of(transition: Any, end: Any = None) -> Dynamics:
    """Return the chain for anything that `HMM` takes as its transition."""
    if isinstance(end, str | bool):
        raise ModelError(f"end={end!r:.60} is for wonham.fit. A model takes each state's probability of ending.")
    if is_sparse(transition):
        return Sparse(transition, end)
    if not isinstance(transition, Dynamics) and len(shape_of(transition)) != 3:
        return _fixed(transition, end)
    dynamics = transition if isinstance(transition, Dynamics) else PerStep(transition)
    return dynamics if end is None else dynamics.with_end(end)


def count_states(transition: Any) -> int | None:
    """Return the number of states of anything that `fit` takes as its transition, if that settles it."""
    return (
        None if transition is None or isinstance(transition, str | type | Recipe) else dynamics_of(transition).n_states
    )


def initial_dynamics(transition: Any, data: Data, states: int, end: Any = None) -> Dynamics:
    """Return the chain that a search starts from, for anything that `fit` takes as its transition."""
    transition = Dynamics.named(transition) if isinstance(transition, str) else transition
    if isinstance(transition, Recipe) or (isinstance(transition, type) and issubclass(transition, Dynamics)):
        return _with_initial_end(transition.initialise(data, states), end, data)
    dynamics = dynamics_of(np.full((states, states), 1 / states) if transition is None else transition)
    if dynamics.n_states != states:
        raise ModelError(f"states is {states}, but the transition has {dynamics.n_states}.")
    return _with_initial_end(dynamics, end, data)


def _with_initial_end(dynamics: Dynamics, end: Any, data: Data) -> Dynamics:
    """Return the chain with the end probabilities that a search starts from, for what `fit` takes as its `end`."""
    if end is None or end is False:
        return dynamics
    states, share = dynamics.n_states, data.n_sequences / max(data.n_rows, 1)
    if end is True:
        end = np.full(states, min(share, 0.5))
    elif isinstance(end, str):
        if end != "last":
            raise ModelError(f"end is {end!r:.60}; it must be True, 'last' or a probability for each state.")
        end = (np.arange(states) == states - 1) * min(share * states, 0.5)
    return dynamics.with_end(end)
