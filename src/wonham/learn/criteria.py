"""The log-likelihood and the number of rows on which AIC and BIC are based."""

from typing import Any, NamedTuple

from wonham.data import Partitioned
from wonham.emissions import unconditional
from wonham.learn.partitioned import PartitionedProblem
from wonham.learn.problem import Problem, Settings
from wonham.parameters import Values


class Basis(NamedTuple):
    log_likelihood: float
    rows: float


def basis_of_criteria(problem: Problem, values: Values, log_likelihood: float) -> Basis:
    """Those of the fit, unless an autoregression leaves observed rows unscored. Then they are of every observed row.

    Otherwise two orders would be compared on different rows, and the choice would depend on the data's units.
    """
    if not problem.process.emission.feeds_back:
        return Basis(log_likelihood, problem.n_observations)
    point = problem.evaluate(values)
    fitted = problem.process_at(point)
    emission = unconditional(fitted.emission, point.statistics)
    process = fitted.with_parts(fitted.dynamics, emission, fitted.start.initial)
    kind: Any = PartitionedProblem if isinstance(problem.data, Partitioned) else Problem
    whole = kind(process, problem.data, Settings(given_first=problem.settings.given_first))
    return Basis(whole.evaluate(whole.start()).log_likelihood, whole.n_observations)
