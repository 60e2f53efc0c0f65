"""How the hidden state moves."""

from wonham.transitions.base import KINDS, Dynamics, Start
from wonham.transitions.choice import dynamics_of, neutral_dynamics
from wonham.transitions.continuous_time.rates import Rates
from wonham.transitions.fixed import Fixed
from wonham.transitions.semi_markov.dynamics import SemiMarkov
from wonham.transitions.sparse.bands import Banded, LeftToRight, Ring
from wonham.transitions.sparse.dynamics import Sparse
from wonham.transitions.time_varying.logit import Logit
from wonham.transitions.time_varying.switched import Switched

__all__ = [
    "KINDS",
    "Banded",
    "Dynamics",
    "Fixed",
    "LeftToRight",
    "Logit",
    "Rates",
    "Ring",
    "SemiMarkov",
    "Sparse",
    "Start",
    "Switched",
    "dynamics_of",
    "neutral_dynamics",
]
