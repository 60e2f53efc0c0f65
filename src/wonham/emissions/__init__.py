"""What each state emits. One object holds the parameters of all the states."""

from wonham.emissions.base import Emission
from wonham.emissions.categorical import Categorical
from wonham.emissions.family import Family, NonNegative, Positive, Probability, Real
from wonham.emissions.gaussian import Gaussian
from wonham.emissions.poisson import Poisson
from wonham.emissions.scores import Scores

__all__ = [
    "Categorical",
    "Emission",
    "Family",
    "Gaussian",
    "NonNegative",
    "Poisson",
    "Positive",
    "Probability",
    "Real",
    "Scores",
]
