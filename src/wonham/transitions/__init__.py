"""How the hidden state moves."""

from typing import Any

import numpy as np

from wonham.data import Data
from wonham.errors import ModelError
from wonham.transitions.base import Dynamics, Start
from wonham.transitions.fixed import Fixed

__all__ = ["Dynamics", "Fixed", "Start", "neutral_dynamics"]


def neutral_dynamics(given: Any, data: Data, states: int) -> Fixed:
    """What a search sets out from."""
    dynamics = Fixed(np.full((states, states), 1 / states) if given is None else given)
    if dynamics.n_states != states:
        raise ModelError(f"states is {states}, but the transition has {dynamics.n_states}.")
    return dynamics
