from .backtest import WalkForward
from .batch import refine_each, search_each
from .batch_results import load_result
from .bayes.conjugates import Conjugate, conjugate_of
from .bayes.gibbs import fit_gibbs
from .bayes.problem import BayesianOptions, ParameterDistribution
from .bayes.results import GibbsFit, VariationalFit
from .bayes.variational import fit_variational
from .bootstrap import Bootstrap, replicates
from .comparison import Comparison, compare
from .derived import Covariance, Derived
from .estimation import Choices, EMStep, em_step, fit_from, search_from, to_learn_from
from .fit_result import FitResult, Interval
from .fits import Fits
from .fitted import Fit, LoadedFit
from .marginal import NormalPenalty
from .matching import StateKeeper
from .objective import Settings
from .online import OnlineFit
from .optimiser import OptimiserRun, Reason
from .progress import Progress
from .series import Results, Series, as_sequences, without_values
from .summary import Summary, counted

__all__ = [
    "BayesianOptions",
    "Bootstrap",
    "Choices",
    "Comparison",
    "Conjugate",
    "Covariance",
    "Derived",
    "EMStep",
    "Fit",
    "FitResult",
    "Fits",
    "GibbsFit",
    "Interval",
    "LoadedFit",
    "NormalPenalty",
    "OnlineFit",
    "OptimiserRun",
    "ParameterDistribution",
    "Progress",
    "Reason",
    "Results",
    "Series",
    "Settings",
    "StateKeeper",
    "Summary",
    "VariationalFit",
    "WalkForward",
    "as_sequences",
    "compare",
    "conjugate_of",
    "counted",
    "em_step",
    "fit_from",
    "fit_gibbs",
    "fit_variational",
    "load_result",
    "refine_each",
    "replicates",
    "search_each",
    "search_from",
    "to_learn_from",
    "without_values",
]
