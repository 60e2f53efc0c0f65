"""From what a user gives as `transition` to a kind of chain."""

from typing import Any

import numpy as np

from wonham.component import Recipe
from wonham.data import Data
from wonham.errors import ModelError
from wonham.transitions.base import Dynamics
from wonham.transitions.fixed import Fixed
from wonham.transitions.per_step import PerStep


def _depth(given: Any) -> int:
    if isinstance(given, list | tuple) and given:
        return 1 + _depth(given[0])
    return getattr(given, "ndim", 0)


def dynamics_of(transition: Any, end: Any = None) -> Dynamics:
    if not isinstance(transition, Dynamics) and _depth(transition) != 3:
        return Fixed(transition, end)
    if end is not None:
        raise ModelError("end= goes with one fixed matrix. In another kind of chain, add an absorbing state.")
    return transition if isinstance(transition, Dynamics) else PerStep(transition)


def neutral_dynamics(given: Any, data: Data, states: int) -> Dynamics:
    """What a search sets out from, for anything that `fit` takes as its transition."""
    given = Dynamics.named(given) if isinstance(given, str) else given
    if isinstance(given, Recipe) or (isinstance(given, type) and issubclass(given, Dynamics)):
        return given.neutral(data, states)
    dynamics = dynamics_of(np.full((states, states), 1 / states) if given is None else given)
    if dynamics.n_states != states:
        raise ModelError(f"states is {states}, but the transition has {dynamics.n_states}.")
    return dynamics
