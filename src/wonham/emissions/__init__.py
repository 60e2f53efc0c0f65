"""What each state emits. One object holds the parameters of all the states."""

from wonham.emissions.base import Emission
from wonham.emissions.combinators.joint import Joint
from wonham.emissions.combinators.mixture import Mixture
from wonham.emissions.combinators.zero_inflated import ZeroInflated
from wonham.emissions.continuous_time.diffusion import Diffusion
from wonham.emissions.continuous_time.events import Events
from wonham.emissions.families.beta import Beta
from wonham.emissions.families.binomial import Bernoulli, Binomial
from wonham.emissions.families.categorical import Categorical
from wonham.emissions.families.exponential import Exponential
from wonham.emissions.families.gamma import Gamma
from wonham.emissions.families.gaussian import Gaussian
from wonham.emissions.families.log_normal import LogNormal
from wonham.emissions.families.multinomial import Multinomial
from wonham.emissions.families.multivariate_gaussian import MultivariateGaussian
from wonham.emissions.families.negative_binomial import NegativeBinomial
from wonham.emissions.families.poisson import Poisson
from wonham.emissions.families.student_t import StudentT
from wonham.emissions.families.von_mises import VonMises
from wonham.emissions.families.weibull import Weibull
from wonham.emissions.family import Family, NonNegative, Positive, Probability, Real, Shape
from wonham.emissions.regressions.autoregressive import Autoregressive
from wonham.emissions.regressions.regression import Regression
from wonham.emissions.scores import Scores

__all__ = [
    "Autoregressive",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Diffusion",
    "Emission",
    "Events",
    "Exponential",
    "Family",
    "Gamma",
    "Gaussian",
    "Joint",
    "LogNormal",
    "Mixture",
    "Multinomial",
    "MultivariateGaussian",
    "NegativeBinomial",
    "NonNegative",
    "Poisson",
    "Positive",
    "Probability",
    "Real",
    "Regression",
    "Scores",
    "Shape",
    "StudentT",
    "VonMises",
    "Weibull",
    "ZeroInflated",
]
