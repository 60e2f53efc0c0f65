"""What each state emits. One object holds the parameters of all the states."""

from wonham.emissions.autoregressive import Autoregressive
from wonham.emissions.base import Emission
from wonham.emissions.beta import Beta
from wonham.emissions.binomial import Bernoulli, Binomial
from wonham.emissions.categorical import Categorical
from wonham.emissions.diffusion import Diffusion
from wonham.emissions.events import Events
from wonham.emissions.exponential import Exponential
from wonham.emissions.family import Family, NonNegative, Positive, Probability, Real, Shape
from wonham.emissions.gamma import Gamma
from wonham.emissions.gaussian import Gaussian
from wonham.emissions.joint import Joint
from wonham.emissions.log_normal import LogNormal
from wonham.emissions.mixture import Mixture
from wonham.emissions.multinomial import Multinomial
from wonham.emissions.multivariate import MultivariateGaussian
from wonham.emissions.negative_binomial import NegativeBinomial
from wonham.emissions.poisson import Poisson
from wonham.emissions.regression import Regression
from wonham.emissions.scores import Scores
from wonham.emissions.student_t import StudentT
from wonham.emissions.von_mises import VonMises
from wonham.emissions.weibull import Weibull
from wonham.emissions.zero_inflated import ZeroInflated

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
