from .data import Data
from .emissions import Categorical, Gaussian, Poisson, Scores
from .engine.pool import set_threads
from .errors import DataError, ModelError
from .io import read
from .model import HMM, load
from .stream import load_stream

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
