"""A parameter as a function of the inputs: `inverse_link(intercept + design @ coefficients)`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from wonham.common.arrays import FloatArray, Immutable, IntArray
from wonham.common.schema import check_keys
from wonham.errors import ModelError
from wonham.formulas.design import ODDS_UNIT, Design, ModelMatrix
from wonham.parameters import ANGLE, LAW, REAL, Domain, Link, Parameter, Values, numbers

_WIDEST = 300.0  # logarithm; an optimiser's wild step must not overflow
_LEAST_CHANCE = 1e-3  # at the start of a fit, since longer odds leave the coefficients no gradient
_KEYS = "intercept", "coefficients", "design"


def _exp(x: FloatArray) -> FloatArray:
    return np.exp(np.minimum(np.maximum(x, -_WIDEST), _WIDEST))


def _logit(chance: FloatArray) -> FloatArray:
    chance = np.clip(chance, _LEAST_CHANCE, 1 - _LEAST_CHANCE)
    return np.log(chance / (1 - chance))


def _expit(x: FloatArray) -> FloatArray:
    return np.minimum(1 / (1 + _exp(-x)), 1 - 1e-16)


def _log_odds(probabilities: FloatArray) -> FloatArray:
    logs = np.log(np.maximum(probabilities, _LEAST_CHANCE / probabilities.shape[-1]))
    return logs - logs[..., :1]


def _softmax(x: FloatArray) -> FloatArray:
    weights = _exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


_LOG = Link(lambda x: np.log(np.maximum(x, 1e-100)), _exp, _exp)
_LOGIT = Link(_logit, _expit, lambda x: 1 / (2 + _exp(x) + _exp(-x)))
_SOFTMAX = Link(_log_odds, _softmax, _softmax)  # its slope is a matrix, which `Predictor.pull` applies
_PROBES = np.array([-1e9, 1e-9, 1 - 1e-9, 1e9])


def _link_of(domain: Domain) -> Link:
    """Choose by the domain's range, so that a user's own domains get the usual links too."""
    usual = {(False, True, True, True): _LOG, (False, True, True, False): _LOGIT}
    link = _SOFTMAX if domain is LAW else usual.get(tuple(domain.contains(_PROBES).tolist()), domain.link)
    assert link is not None
    return link


class Predictor(Immutable):
    """One parameter's linear predictor. Probabilities that sum to 1 have log-odds against their first.

    `intercept` has the parameter's shape and is on the scale of the link. `coefficients` has one more axis, for the
    `design`'s columns.
    """

    intercept: FloatArray
    coefficients: FloatArray
    design: Design
    domain: Domain
    _link: Link

    def __init__(self, intercept: FloatArray, coefficients: FloatArray, design: Design, domain: Domain) -> None:
        vars(self).update(intercept=intercept, coefficients=coefficients, design=design)
        vars(self).update(domain=domain, _link=_link_of(domain))

    @classmethod
    def starting_at(cls, values: FloatArray, domain: Domain, design: Design) -> Self:
        """Return the predictor that has about these values in every row, apart from any offset."""
        return cls(_link_of(domain).to_coordinate(values), design.first_coefficients(values.shape), design, domain)

    @classmethod
    def checked(cls, given: Any, domain: Domain, shape: tuple[int, ...]) -> Self:
        """Take a predictor or its document, for a parameter of this domain and shape."""
        document = {key: getattr(given, key) for key in _KEYS} if isinstance(given, Predictor) else given
        check_keys(document, _KEYS, _KEYS, "a predictor")
        intercept = numbers(document["intercept"], "intercept", REAL, [len(shape)], f"of shape {shape}")
        slopes = numbers(document["coefficients"], "coefficients", REAL, [len(shape) + 1], "a list for each intercept")
        if not intercept.shape == shape == slopes.shape[:-1]:
            raise ModelError(f"intercept and coefficients have the shapes {intercept.shape} and {slopes.shape}, "
                             f"but the parameter has {shape}.")  # fmt: skip
        return cls(intercept, slopes, Design.checked(document["design"], slopes.shape), domain)

    def document(self) -> dict[str, Any]:
        return {"intercept": self.intercept, "coefficients": self.coefficients, "design": self.design.document()}

    def __repr__(self) -> str:
        return f"Predictor({' and '.join(map(repr, self.design.formulas))})"

    def linear(self, matrix: ModelMatrix, rows: slice | IntArray) -> FloatArray:
        """Return the predictor of some rows, as (rows, *shape)."""
        return self.intercept + matrix.effects(self.coefficients, rows)

    def value(self, linear: FloatArray) -> FloatArray:
        """Apply the inverse link."""
        return self._link.to_value(linear)

    def typical(self, matrix: ModelMatrix) -> FloatArray:
        """Return the parameter at the mean of the design's columns, without random intercepts."""
        centre = matrix.centre_and_spread[0]
        return self.value(self.intercept + self.coefficients[..., : len(centre)] @ centre)

    def pull(self, path: str, matrix: ModelMatrix, rows: slice | IntArray, linear: FloatArray, slopes: Any) -> Values:
        """Turn a gradient in each row's value into one in the `parameters`. `linear` is those rows' predictor."""
        slopes = slopes * (steepness := self._link.slope(linear))
        if self.domain is LAW:
            slopes -= steepness * slopes.sum(axis=-1, keepdims=True)
        return {f"{path}.intercept": slopes.sum(axis=0)} | self.design.split(path, matrix.pull(slopes, rows))

    def parameters(self, path: str, matrix: ModelMatrix, plain: Parameter) -> dict[str, Parameter]:
        """Describe the intercept and the coefficients to a fit, in place of the `plain` parameter."""
        unit = plain.scale if self.domain is REAL else ODDS_UNIT if self._link in (_LOGIT, _SOFTMAX) else 1.0
        held = np.arange(self.intercept.shape[-1]) == 0 if self.domain is LAW else False
        base = Parameter(self.intercept, ANGLE if self.domain is ANGLE else REAL, unit, held=held, labels=plain.labels)
        return {f"{path}.intercept": base} | self.design.parameters(
            path, self.coefficients, matrix.centre_and_spread, base
        )

    def with_parameters(self, path: str, values: Mapping[str, FloatArray]) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), intercept=values[f"{path}.intercept"])
        vars(twin).update(coefficients=self.design.joined(path, values))
        return twin
