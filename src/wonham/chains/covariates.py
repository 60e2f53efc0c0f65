"""What `Logit` and `Rates` share: each move has a linear predictor in the inputs of the row that it leads into."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data, Inputs, check_independent, checked_inputs, covariates, inputs_to_learn
from wonham.errors import ModelError
from wonham.formulas import ODDS_UNIT, Design, ModelMatrix, slopes_parameter
from wonham.parameters import REAL, Parameter, Values

COEFFICIENTS = "transition.coefficients"


def covariates_to_learn(data: Data, inputs: Any, reader: str) -> tuple[Inputs | None, FloatArray]:
    """Return the covariates' names, and their values in the rows that a move leads into, if they are independent."""
    names, count = inputs_to_learn(data, inputs)
    later = data.later_rows()
    rows = covariates(data, names, count, reader, later)[later]
    check_independent(rows, names or range(count))
    return names, rows


class Terms(NamedTuple):
    """What the moves' coefficients multiply: some inputs as they are, or the columns of a formula's design."""

    inputs: Inputs | None
    design: Design | None
    width: int

    @classmethod
    def of(cls, inputs: Any, design: Any, shape: tuple[int, ...]) -> "Terms":
        """Check a constructor's arguments, for (from, to, columns) coefficients of this shape."""
        if design is None:
            return cls(checked_inputs(inputs, shape[2]), None, shape[2])
        if inputs is not None:
            raise ModelError("A design names its own inputs, so leave out inputs=.")
        return cls((design := Design.checked(design, shape)).inputs, design, shape[2])

    def arguments(self) -> dict[str, Any]:
        return {"inputs": None, "design": self.design.document()} if self.design else {"inputs": self.inputs or None}

    def described(self, coefficients: FloatArray | None) -> dict[str, Any]:
        """Return the fields of a `ChainDescription`, without any penalised coefficients."""
        if self.design is None or coefficients is None:
            return {"coefficients": coefficients, "inputs": self.inputs}
        count = self.design.n_ordinary
        return {"coefficients": coefficients[..., :count], "inputs": self.design.names[:count]}

    @property
    def is_penalised(self) -> bool:
        return self.design is not None and self.design.is_penalised

    def matrix(self, data: Data, needed: Array, reader: str, advice: str = "") -> ModelMatrix:
        if self.design is not None:
            return self.design.matrix(data, needed)
        values = covariates(data, self.inputs, self.width, reader, needed, advice)
        return ModelMatrix.of(np.ascontiguousarray(values), needed)

    def parameters(
        self, coefficients: FloatArray, matrix: ModelMatrix, held: Array, intercept: str
    ) -> dict[str, Parameter]:
        """`held` marks the moves that have no coefficients, and `intercept` names the parameter that they go with."""
        base = Parameter(coefficients[..., 0], REAL, ODDS_UNIT, between_states=True, held=held)
        if self.design is not None:
            return self.design.parameters("transition", coefficients, matrix, base, intercept)
        return {COEFFICIENTS: slopes_parameter(coefficients, self.inputs, matrix.centre_and_spread, base, intercept)}

    def split(self, amounts: FloatArray) -> Values:
        return {COEFFICIENTS: amounts} if self.design is None else self.design.split("transition", amounts)

    def joined(self, values: Mapping[str, FloatArray]) -> FloatArray:
        return values[COEFFICIENTS] if self.design is None else self.design.joined("transition", values)
