"""Parameters that depend on inputs: each is `inverse_link(intercept + design @ coefficients)`."""

from wonham.formulas.covariates import Covariates, has_inputs
from wonham.formulas.design import ODDS_UNIT, Design, ModelMatrix, periods_in
from wonham.formulas.predictor import Predictor
from wonham.formulas.request import Formulas

__all__ = ["ODDS_UNIT", "Covariates", "Design", "Formulas", "ModelMatrix", "Predictor", "has_inputs", "periods_in"]
