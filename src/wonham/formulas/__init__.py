"""Parameters that depend on inputs: each is `inverse_link(intercept + design @ coefficients)`."""

from wonham.formulas.design import ODDS_UNIT, Design, ModelMatrix, slopes_parameter
from wonham.formulas.predictor import Predictor
from wonham.formulas.request import Formulas

__all__ = ["ODDS_UNIT", "Design", "Formulas", "ModelMatrix", "Predictor", "slopes_parameter"]
