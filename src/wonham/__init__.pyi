from .alignment import Lexicon, Trellis, ctc_align
from .chains import Banded, Clusters, Graph, LeftToRight, Logit, Rates, Ring, SemiMarkov, Switched
from .data import Data
from .data.files import read, scan
from .emissions import (
    Autoregressive,
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Diffusion,
    Events,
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
    Observed,
    Poisson,
    Positive,
    Probability,
    Real,
    Regression,
    Scores,
    Shape,
    StudentT,
    VonMises,
    Weibull,
    WithFormulas,
    ZeroInflated,
)
from .engine import set_threads
from .errors import DataError, ModelError
from .fitting import fit, gibbs, load_fit, variational
from .formulas import Design
from .hmmlearn import from_hmmlearn, to_hmmlearn
from .learn import compare
from .many import fit_each, walk_forward
from .migration import load_pickle
from .model import HMM, load
from .results import load_alarm, load_stream
from .selection import select

__version__: str

def _unpickle(kind: str, version: int, document: dict[str, object]) -> object: ...

__all__ = [
    "HMM",
    "Autoregressive",
    "Banded",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Clusters",
    "Data",
    "DataError",
    "Design",
    "Diffusion",
    "Events",
    "Exponential",
    "Family",
    "Gamma",
    "Gaussian",
    "Graph",
    "Joint",
    "LeftToRight",
    "Lexicon",
    "LogNormal",
    "Logit",
    "Mixture",
    "ModelError",
    "Multinomial",
    "MultivariateGaussian",
    "NegativeBinomial",
    "NonNegative",
    "Observed",
    "Poisson",
    "Positive",
    "Probability",
    "Rates",
    "Real",
    "Regression",
    "Ring",
    "Scores",
    "SemiMarkov",
    "Shape",
    "StudentT",
    "Switched",
    "Trellis",
    "VonMises",
    "Weibull",
    "WithFormulas",
    "ZeroInflated",
    "compare",
    "ctc_align",
    "fit",
    "fit_each",
    "from_hmmlearn",
    "gibbs",
    "load",
    "load_alarm",
    "load_fit",
    "load_pickle",
    "load_stream",
    "read",
    "scan",
    "select",
    "set_threads",
    "to_hmmlearn",
    "variational",
    "walk_forward",
]
