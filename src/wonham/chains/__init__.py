"""How the hidden state moves."""

from wonham.chains.base import KINDS, Dynamics, NoStationaryStart, Start, TooManyStates, Variant
from wonham.chains.choice import count_states, dynamics_of, initial_dynamics
from wonham.chains.clusters import Clusters
from wonham.chains.continuous_time.rates import Rates
from wonham.chains.description import ChainDescription
from wonham.chains.fixed import Fixed
from wonham.chains.graph import Graph
from wonham.chains.live_filter import LOG_WEIGHT, Impossible, LiveFilter, saved_vector, spelt_logs
from wonham.chains.passage import Moves, Passage
from wonham.chains.semi_markov.dynamics import SemiMarkov
from wonham.chains.sizes import MOST_WEIGHTS
from wonham.chains.sparse.bands import Banded, LeftToRight, Ring
from wonham.chains.sparse.dynamics import Sparse
from wonham.chains.start_formula import StartFormula
from wonham.chains.stationary import normalise_rows, source_states
from wonham.chains.time_varying.logit import Logit
from wonham.chains.time_varying.stepwise import PerStep, flatten_matrices
from wonham.chains.time_varying.switched import Switched

__all__ = [
    "KINDS",
    "LOG_WEIGHT",
    "MOST_WEIGHTS",
    "Banded",
    "ChainDescription",
    "Clusters",
    "Dynamics",
    "Fixed",
    "Graph",
    "Impossible",
    "LeftToRight",
    "LiveFilter",
    "Logit",
    "Moves",
    "NoStationaryStart",
    "Passage",
    "PerStep",
    "Rates",
    "Ring",
    "SemiMarkov",
    "Sparse",
    "Start",
    "StartFormula",
    "Switched",
    "TooManyStates",
    "Variant",
    "count_states",
    "dynamics_of",
    "flatten_matrices",
    "initial_dynamics",
    "normalise_rows",
    "saved_vector",
    "source_states",
    "spelt_logs",
]
