"""What the coefficients of `Regression`, `Logit` and `Rates` multiply: some inputs as they are, or a design."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray
from wonham.data import Data, Inputs, checked_inputs, covariates
from wonham.errors import ModelError
from wonham.formulas.design import Design, ModelMatrix, Scaling, key_of, slopes_parameter
from wonham.parameters import Parameter, Values


class Covariates(NamedTuple):
    """The `width` columns of a part's linear predictor. `path` is what the paths of its coefficients begin with."""

    path: str
    inputs: Inputs | None
    design: Design | None
    width: int

    @classmethod
    def of(cls, path: str, inputs: Any, design: Any, shape: tuple[int, ...]) -> Self:
        """Check a constructor's arguments, for coefficients of this shape."""
        if design is None:
            return cls(path, checked_inputs(inputs, shape[-1]), None, shape[-1])
        if inputs is not None:
            raise ModelError("A design names its own inputs, so leave out inputs=.")
        return cls(path, (design := Design.checked(design, shape)).inputs, design, shape[-1])

    def arguments(self) -> dict[str, Any]:
        return {"inputs": None, "design": self.design.document()} if self.design else {"inputs": self.inputs or None}

    def described(self, coefficients: FloatArray | None) -> dict[str, Any]:
        """Return the coefficients that are worth a place in a table, with the names of what they multiply."""
        if self.design is None or coefficients is None:
            return {"coefficients": coefficients, "inputs": self.inputs}
        count = self.design.n_ordinary
        return {"coefficients": coefficients[..., :count], "inputs": self.design.names[:count]}

    @property
    def is_penalised(self) -> bool:
        return self.design is not None and self.design.is_penalised

    def matrix(self, data: Data, needed: Array, reader: str, advice: str = "") -> ModelMatrix:
        """Read the columns, which are arbitrary in the rows that are not `needed`."""
        if self.design is not None:
            return self.design.matrix(data, needed)
        values = covariates(data, self.inputs, self.width, reader, needed, advice)
        return ModelMatrix.of(np.ascontiguousarray(values), needed)

    def values(self, data: Data, needed: Array | None, reader: str) -> FloatArray:
        """Return a new array of the columns, with NaN in the rows that lack their inputs and are not `needed`."""
        if self.design is None:
            return covariates(data, self.inputs, self.width, reader, needed)
        rows = np.ones(data.n_rows, bool) if needed is None else needed | has_inputs(data)
        return np.where(rows[:, None], self.design.matrix(data, rows).whole(), np.nan)

    def parameters(
        self, coefficients: FloatArray, scaling: Scaling, base: Parameter, intercept: str
    ) -> dict[str, Parameter]:
        """Describe the coefficients to a fit. `base` describes their intercept, whose name is `intercept`."""
        if self.design is not None:
            return self.design.parameters(self.path, coefficients, scaling, base, intercept)
        return {self._key: slopes_parameter(coefficients, self.inputs, scaling, base, intercept)}

    @property
    def _key(self) -> str:
        return key_of(self.path, "coefficients")

    def split(self, amounts: FloatArray) -> Values:
        """Put amounts for the coefficients under the keys of `parameters`."""
        return {self._key: amounts} if self.design is None else self.design.split(self.path, amounts)

    def joined(self, values: Mapping[str, FloatArray]) -> FloatArray:
        return values[self._key] if self.design is None else self.design.joined(self.path, values)


def has_inputs(data: Data) -> Array:
    """Mark the rows in which no input is missing."""
    if data.inputs is None:
        return np.zeros(data.n_rows, bool)
    is_known = (data.inputs == data.inputs) & (data.inputs.dtype != object or np.not_equal(data.inputs, np.array(None)))
    return is_known if is_known.ndim == 1 else is_known.all(axis=1)
