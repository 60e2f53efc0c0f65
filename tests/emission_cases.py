"""The table of two-state emissions that test_emissions.py runs over, each with an oracle from SciPy."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

import wonham as wh


class Case(NamedTuple):
    emission: Any
    recipe: Any  # what `wh.fit` takes to find it
    laws: Any  # each state's frozen distribution, channel by channel; None if there is none
    parameters: tuple = ()  # attributes to fix, share and spoil
    invalid: tuple = ()  # values outside the support
    log_density: Any = None  # (rows with NaN, state) -> logs, if the channels are not independent
    has_units: bool = False
    on_a_line: bool = True

    def scores(self, y):
        density = self.log_density or self._independent
        return np.column_stack([density(y, state) for state in range(2)])

    def _independent(self, y, state):
        law = self.laws[state]
        terms = (law.logpmf if hasattr(law, "logpmf") else law.logpdf)(y)
        return np.where(np.isnan(y), 0.0, terms).reshape(len(y), -1).sum(axis=1)


def family(kind, law, parameters, recipe=None, given=None, **options):
    """`law` takes one state's parameters, in order."""
    emission = kind(**parameters, **given or {})
    laws = [law(*(np.array(values[state]) for values in parameters.values())) for state in range(2)]
    return Case(emission, recipe or kind, laws, tuple(parameters), **options)


NOT_COUNTS = (-1, 0.5)

CASES = {
    "gaussian": family(wh.Gaussian, stats.norm, {"mean": [0, 3], "std": [1, 2]}, has_units=True),
    "gaussian channels": family(wh.Gaussian, stats.norm, {"mean": [[0, 1], [3, 2]], "std": [[1, 2], [2, 1]]}),
    "poisson": family(wh.Poisson, stats.poisson, {"rate": [2, 9]}, invalid=NOT_COUNTS),
    "poisson channels": family(wh.Poisson, stats.poisson, {"rate": [[2, 150], [9, 120]]}, invalid=NOT_COUNTS),
}
