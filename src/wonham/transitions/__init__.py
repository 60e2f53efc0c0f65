"""How the hidden state moves."""

from wonham.transitions.bands import Banded, LeftToRight, Ring
from wonham.transitions.base import KINDS, Dynamics, Start
from wonham.transitions.choice import dynamics_of, neutral_dynamics
from wonham.transitions.fixed import Fixed
from wonham.transitions.logit import Logit
from wonham.transitions.rates import Rates
from wonham.transitions.semi_markov import SemiMarkov
from wonham.transitions.sparse import Sparse
from wonham.transitions.switched import Switched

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
