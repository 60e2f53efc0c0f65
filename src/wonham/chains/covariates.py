"""What `Logit` and `Rates` share: each move has a linear predictor in the inputs of the row that it leads into."""

from typing import Any

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data, Inputs, check_independent, covariates, inputs_to_learn
from wonham.parameters import REAL, Parameter, Pivot

COEFFICIENTS = "transition.coefficients"
UNIT = 3.0  # of a log-odds or a log-rate: about what one row can tell of a rare move


def covariates_to_learn(data: Data, inputs: Any, reader: str) -> tuple[Inputs | None, FloatArray]:
    """Return the covariates' names, and their values in the rows that a move leads into, if they are independent."""
    names, count = inputs_to_learn(data, inputs)
    later = data.later_rows()
    rows = covariates(data, names, count, reader, later)[later]
    check_independent(rows, names or range(count))
    return names, rows


def slopes_parameter(
    coefficients: FloatArray, names: Inputs | None, scaling: tuple[FloatArray, FloatArray], held: Array, intercept: str
) -> Parameter:
    """Describe (from, to, covariates) coefficients to a fit.

    The fit turns them about the covariates' centre and measures them by their spread, which are the `scaling`.
    `held` marks the (from, to) moves that have no coefficients, and `intercept` names the parameter that they go with.
    """
    centre, spread = scaling
    pivot = Pivot(intercept, centre, (2,))
    return Parameter(
        coefficients, REAL, UNIT / spread, between_states=True, held=held[..., None], pivot=pivot, labels=names
    )
