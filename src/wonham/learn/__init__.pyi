from .bayes.verbs import gibbs, variational
from .climbing import Reason
from .fitted import Fit
from .online import OnlineFit
from .problem import Settings
from .progress import Progress
from .run import Choices, EMStep, climb_from, em_step, fit_from, search_from, to_learn_from
from .soundness import standing
from .summary import counted

__all__ = [
    "Choices",
    "EMStep",
    "Fit",
    "OnlineFit",
    "Progress",
    "Reason",
    "Settings",
    "climb_from",
    "counted",
    "em_step",
    "fit_from",
    "gibbs",
    "search_from",
    "standing",
    "to_learn_from",
    "variational",
]
