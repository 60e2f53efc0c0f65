"""Hidden Markov models and the Wonham filter.

`fit` learns a model from data, and `HMM` builds one from its parameters. A model's methods, such as `filter`, `smooth`,
`viterbi`, `forecast` and `plot`, then apply it to data. Each name below has its own `help`.

- Data: a list, an array or a frame; `Data` for several sequences, times and covariates; `read` and `scan` for files.
- Emissions: `Gaussian`, `Categorical`, `Poisson` and many more; `Joint` and `Mixture` combine them.
- Chains: a matrix, `LeftToRight`, `SemiMarkov`, `Graph`, `Logit`, or `Rates` in continuous time.
- Other fits: `select` for the number of states, `fit_each`, `walk_forward`, `variational` and `gibbs`.
- Alignment: `Lexicon`, `ctc_align` and `Trellis`.
- Saved work: `load` for a model, and `load_fit`.

Examples
--------
>>> import wonham as wh
>>> model = wh.fit([0.1, -0.3, 0.2, 5.1, 4.8, 5.3, 0.0, 0.4], ["low", "high"]).model
>>> model.viterbi([0.2, 5.0, 4.9]).states.tolist()
['low', 'high', 'high']
"""

# Each name is imported on first use, so that `wonham --help` is instant.
lazy from wonham.alignment import Lexicon, Trellis, ctc_align, load_lexicon
lazy from wonham.chains import Banded, Clusters, Graph, LeftToRight, Logit, Rates, Ring, SemiMarkov, Switched
lazy from wonham.common.pickling import restore as _restore
lazy from wonham.data import Data
lazy from wonham.data.files import read, scan
lazy from wonham.emissions import (
    GARCH,
    Angle,
    Autoregressive,
    Bernoulli,
    Beta,
    BetaBinomial,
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
    MarkovCategorical,
    Mixture,
    Multinomial,
    MultivariateGaussian,
    MultivariateStudentT,
    NegativeBinomial,
    NonNegative,
    Observed,
    Ordinal,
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
    WrappedCauchy,
    ZeroInflated,
)
lazy from wonham.engine import set_threads
lazy from wonham.errors import DataError, ModelError
lazy from wonham.fitting import fit, gibbs, load_fit, variational
lazy from wonham.formulas import Design
lazy from wonham.hmmlearn import from_hmmlearn, to_hmmlearn
lazy from wonham.learn import compare
lazy from wonham.many import fit_each, walk_forward
lazy from wonham.migration import load_pickle
lazy from wonham.model import HMM, load
lazy from wonham.results import load_alarm, load_stream
lazy from wonham.selection import select

__version__ = "0.2.0"

__all__ = [
    "GARCH",
    "HMM",
    "Angle",
    "Autoregressive",
    "Banded",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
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
    "MarkovCategorical",
    "Mixture",
    "ModelError",
    "Multinomial",
    "MultivariateGaussian",
    "MultivariateStudentT",
    "NegativeBinomial",
    "NonNegative",
    "Observed",
    "Ordinal",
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
    "WrappedCauchy",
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
    "load_lexicon",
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


def _unpickle(kind: str, version: int, document: dict[str, object]) -> object:
    """Every pickle names this function, so it must keep its name and its place."""
    return _restore(kind, version, document)
