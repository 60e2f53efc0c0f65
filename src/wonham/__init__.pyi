from .bayes import gibbs, variational
from .data import Data
from .emissions import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Exponential,
    Family,
    Gamma,
    Gaussian,
    Joint,
    LogNormal,
    Mixture,
    Multinomial,
    MultivariateGaussian,
    NegativeBinomial,
    NonNegative,
    Poisson,
    Positive,
    Probability,
    Real,
    Scores,
    Shape,
    StudentT,
    VonMises,
    Weibull,
    ZeroInflated,
)
from .engine.pool import set_threads
from .errors import DataError, ModelError
from .fitting import fit
from .hmmlearn import from_hmmlearn, to_hmmlearn
from .io import read
from .model import HMM, load
from .selection import select
from .stream import load_stream
from .transitions import Logit, Switched

__all__ = [
    "HMM",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Data",
    "DataError",
    "Exponential",
    "Family",
    "Gamma",
    "Gaussian",
    "Joint",
    "LogNormal",
    "Logit",
    "Mixture",
    "ModelError",
    "Multinomial",
    "MultivariateGaussian",
    "NegativeBinomial",
    "NonNegative",
    "Poisson",
    "Positive",
    "Probability",
    "Real",
    "Scores",
    "Shape",
    "StudentT",
    "Switched",
    "VonMises",
    "Weibull",
    "ZeroInflated",
    "fit",
    "from_hmmlearn",
    "gibbs",
    "load",
    "load_stream",
    "read",
    "select",
    "set_threads",
    "to_hmmlearn",
    "variational",
]
