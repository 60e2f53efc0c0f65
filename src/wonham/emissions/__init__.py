"""What each state emits. `base` has the protocol, and `families/poisson.py` is the model of a new family."""

from wonham.emissions.base import FAMILIES, Emission, ForecastContext, initial_emission, inputs_named
from wonham.emissions.checks import shape_of
from wonham.emissions.combinators.joint import Joint, resolve_columns
from wonham.emissions.combinators.mixture import Mixture
from wonham.emissions.combinators.zero_inflated import ZeroInflated
from wonham.emissions.continuous_time.diffusion import Diffusion
from wonham.emissions.continuous_time.events import Events
from wonham.emissions.defaults import default_family
from wonham.emissions.description import ChannelDescription, Description, WorkedFormula
from wonham.emissions.families.beta import Beta
from wonham.emissions.families.beta_binomial import BetaBinomial
from wonham.emissions.families.binomial import Bernoulli, Binomial
from wonham.emissions.families.categorical import Categorical
from wonham.emissions.families.exponential import Exponential
from wonham.emissions.families.gamma import Gamma
from wonham.emissions.families.garch import GARCH
from wonham.emissions.families.gaussian import Gaussian, Moments
from wonham.emissions.families.log_normal import LogNormal
from wonham.emissions.families.markov_categorical import MarkovCategorical
from wonham.emissions.families.multinomial import Multinomial
from wonham.emissions.families.multivariate_gaussian import CrossMoments, MultivariateGaussian
from wonham.emissions.families.multivariate_t import MultivariateStudentT
from wonham.emissions.families.negative_binomial import NegativeBinomial, size_link
from wonham.emissions.families.ordinal import Ordinal
from wonham.emissions.families.poisson import Poisson
from wonham.emissions.families.student_t import StudentT
from wonham.emissions.families.von_mises import VonMises
from wonham.emissions.families.weibull import Weibull
from wonham.emissions.families.wrapped_cauchy import WrappedCauchy
from wonham.emissions.family import Angle, Family, NonNegative, Positive, Probability, Real, Shape
from wonham.emissions.gaps import GapCounter
from wonham.emissions.numerics import triangular_inverse
from wonham.emissions.observed import Observed, observed_states
from wonham.emissions.predictive import ByRow, Distribution, FourierSeries, Sampled, Scenarios
from wonham.emissions.regressions.autoregressive import Autoregressive
from wonham.emissions.regressions.regression import Regression
from wonham.emissions.scores import Scores
from wonham.emissions.scoring import Measurement, outer_products, scoring_m_step
from wonham.emissions.tied import stacked, tied_to
from wonham.emissions.training import Accumulator, Training, Weighted, compress_outliers, standardised
from wonham.emissions.with_formulas import WithFormulas

__all__ = [
    "FAMILIES",
    "GARCH",
    "Accumulator",
    "Angle",
    "Autoregressive",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "ByRow",
    "Categorical",
    "ChannelDescription",
    "CrossMoments",
    "Description",
    "Diffusion",
    "Distribution",
    "Emission",
    "Events",
    "Exponential",
    "Family",
    "ForecastContext",
    "FourierSeries",
    "Gamma",
    "GapCounter",
    "Gaussian",
    "Joint",
    "LogNormal",
    "MarkovCategorical",
    "Measurement",
    "Mixture",
    "Moments",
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
    "Real",
    "Regression",
    "Sampled",
    "Scenarios",
    "Scores",
    "Shape",
    "StudentT",
    "Training",
    "VonMises",
    "Weibull",
    "Weighted",
    "WithFormulas",
    "WorkedFormula",
    "WrappedCauchy",
    "ZeroInflated",
    "compress_outliers",
    "default_family",
    "initial_emission",
    "inputs_named",
    "observed_states",
    "outer_products",
    "resolve_columns",
    "scoring_m_step",
    "shape_of",
    "size_link",
    "stacked",
    "standardised",
    "tied_to",
    "triangular_inverse",
]
