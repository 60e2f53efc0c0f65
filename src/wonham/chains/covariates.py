"""What `Logit` and `Rates` share: each move has a linear predictor in the inputs of the row that it leads into."""

from typing import Any

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data, Inputs, check_independent, covariates, inputs_to_learn
from wonham.formulas import ODDS_UNIT
from wonham.parameters import REAL, Parameter


def covariates_to_learn(data: Data, inputs: Any, reader: str) -> tuple[Inputs | None, FloatArray]:
    """Return the covariates' names, and their values in the rows that a move leads into, if they are independent."""
    names, count = inputs_to_learn(data, inputs)
    later = data.later_rows()
    rows = covariates(data, names, count, reader, later)[later]
    check_independent(rows, names or range(count))
    return names, rows


def moves_parameter(intercept: FloatArray, held: Array) -> Parameter:
    """Describe the moves' log-odds or log-rates. `held` marks the moves that have no coefficients."""
    return Parameter(intercept, REAL, ODDS_UNIT, between_states=True, held=held)
