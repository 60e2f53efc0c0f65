"""From what a user gives as `transition` to a kind of chain."""

import math
from typing import Any

import numpy as np

from wonham.chains.base import Dynamics
from wonham.chains.fixed import Fixed
from wonham.chains.sizes import check_states, check_weights
from wonham.chains.sparse.dynamics import Sparse, is_sparse
from wonham.chains.time_varying.per_step import PerStep
from wonham.data import Data
from wonham.emissions import shape_of
from wonham.errors import ModelError
from wonham.parameters import Recipe, shares

_SMALL, _DENSITY = 256, 0.1  # states; and the share of non-zeros, up to which a larger matrix counts as sparse


def _fixed(matrix: Any, end: Any) -> Fixed:
    """A large matrix that is mostly zeros is held as a sparse one."""
    shape = shape_of(matrix)
    check_states(max(shape, default=0), "transition", advice=" Give a larger chain as a scipy.sparse matrix.")
    check_weights(math.prod(shape), "transition")
    if len(shape) != 2 or shape[0] <= _SMALL:
        return Fixed(matrix, end)
    if type(matrix) is not np.ndarray or matrix.dtype.kind not in "biuf":
        matrix = shares(matrix, "transition", [2], "a square matrix")
    return (Sparse if np.count_nonzero(matrix) <= _DENSITY * matrix.size else Fixed)(matrix, end)


def dynamics_of(transition: Any, end: Any = None) -> Dynamics:
    if is_sparse(transition):
        return Sparse(transition, end)
    if not isinstance(transition, Dynamics) and len(shape_of(transition)) != 3:
        return _fixed(transition, end)
    if end is not None:
        raise ModelError("end= goes with one fixed matrix. In another kind of chain, add an absorbing state.")
    return transition if isinstance(transition, Dynamics) else PerStep(transition)


def count_states(given: Any) -> int | None:
    """Of anything that `fit` takes as its transition, if that says."""
    return None if given is None or isinstance(given, str | type | Recipe) else dynamics_of(given).n_states


def initial_dynamics(given: Any, data: Data, states: int) -> Dynamics:
    """What a search sets out from, for anything that `fit` takes as its transition."""
    given = Dynamics.named(given) if isinstance(given, str) else given
    if isinstance(given, Recipe) or (isinstance(given, type) and issubclass(given, Dynamics)):
        return given.initialise(data, states)
    dynamics = dynamics_of(np.full((states, states), 1 / states) if given is None else given)
    if dynamics.n_states != states:
        raise ModelError(f"states is {states}, but the transition has {dynamics.n_states}.")
    return dynamics
