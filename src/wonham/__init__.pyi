"""Hidden Markov models and the Wonham filter."""

from wonham.data import Data
from wonham.emissions import Categorical, Gaussian, Poisson, Scores
from wonham.engine.pool import set_threads
from wonham.errors import DataError, ModelError
from wonham.io import read
from wonham.model import HMM, load
from wonham.stream import load_stream

__all__ = [
    "HMM",
    "Categorical",
    "Data",
    "DataError",
    "Gaussian",
    "ModelError",
    "Poisson",
    "Scores",
    "load",
    "load_stream",
    "read",
    "set_threads",
]
