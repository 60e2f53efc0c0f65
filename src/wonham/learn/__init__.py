"""Fitting: the objective, EM, the search, uncertainty, and the Bayesian and online fits."""

lazy from wonham.learn.backtest import WalkForward, rows_seen
lazy from wonham.learn.batch import refine_each, search_each
lazy from wonham.learn.batch_results import load_result
lazy from wonham.learn.bayes.conjugates import Conjugate, conjugate_of
lazy from wonham.learn.bayes.gibbs import fit_gibbs
lazy from wonham.learn.bayes.problem import BayesianOptions, ParameterDistribution
lazy from wonham.learn.bayes.results import GibbsFit, VariationalFit
lazy from wonham.learn.bayes.variational import fit_variational
lazy from wonham.learn.bootstrap import Bootstrap, replicates
lazy from wonham.learn.comparison import Comparison, compare
lazy from wonham.learn.derived import Covariance, Derived
lazy from wonham.learn.estimation import Choices, EMStep, em_step, fit_from, search_from, to_learn_from
lazy from wonham.learn.fit_result import FitResult, Interval
lazy from wonham.learn.fits import Fits
lazy from wonham.learn.fitted import Fit, LoadedFit
lazy from wonham.learn.marginal import NormalPenalty
lazy from wonham.learn.matching import StateKeeper
lazy from wonham.learn.objective import Settings
lazy from wonham.learn.online import OnlineFit
lazy from wonham.learn.optimiser import OptimiserRun, Reason
lazy from wonham.learn.progress import Progress
lazy from wonham.learn.series import Results, Series, as_sequences
lazy from wonham.learn.summary import Summary, counted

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
    "rows_seen",
    "search_each",
    "search_from",
    "to_learn_from",
]
