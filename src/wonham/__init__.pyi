from .data import Data
from .emissions import Categorical, Family, Gaussian, NonNegative, Poisson, Positive, Probability, Real, Scores
from .engine.pool import set_threads
from .errors import DataError, ModelError
from .fitting import fit
from .io import read
from .model import HMM, load
from .selection import select
from .stream import load_stream
from .transitions import Switched

__all__ = [
    "HMM",
    "Categorical",
    "Data",
    "DataError",
    "Family",
    "Gaussian",
    "ModelError",
    "NonNegative",
    "Poisson",
    "Positive",
    "Probability",
    "Real",
    "Scores",
    "Switched",
    "fit",
    "load",
    "load_stream",
    "read",
    "select",
    "set_threads",
]
