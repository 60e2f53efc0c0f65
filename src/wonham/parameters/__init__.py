"""Parameters: their domains and names, the checks of what a user gives, and the vector that a fit moves."""

from wonham.parameters.axes import axes_of, require_one_order, require_order
from wonham.parameters.checks import (
    ROUNDING,
    Seed,
    confidence,
    flag,
    generator,
    laws,
    most_rows,
    normalised,
    numbers,
    one_of,
    shares,
    whole_number,
)
from wonham.parameters.component import Component, Recipe, signature_of
from wonham.parameters.constraints import LEAST_PROBABILITY, Block, Update
from wonham.parameters.domains import (
    ANGLE,
    COUNT,
    COVARIANCE,
    LAW,
    MULTIPLE,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    REAL,
    Domain,
    Link,
    Moves,
    Parameter,
    Pivot,
    wrapped,
)
from wonham.parameters.freedom import Freedom, numbered
from wonham.parameters.negligible import as_shown, shown_arguments, shown_durations
from wonham.parameters.paths import Paths, Selection
from wonham.parameters.priors import Priors
from wonham.parameters.restrictions import Held, Tied, held_values, tie_lists
from wonham.parameters.stopping import MAX_ITERATIONS, TOLERANCE, checked_limits
from wonham.parameters.vector import ParameterVector, Values

__all__ = [
    "ANGLE",
    "COUNT",
    "COVARIANCE",
    "LAW",
    "LEAST_PROBABILITY",
    "MAX_ITERATIONS",
    "MULTIPLE",
    "NON_NEGATIVE",
    "POSITIVE",
    "PROBABILITY",
    "REAL",
    "ROUNDING",
    "TOLERANCE",
    "Block",
    "Component",
    "Domain",
    "Freedom",
    "Held",
    "Link",
    "Moves",
    "Parameter",
    "ParameterVector",
    "Paths",
    "Pivot",
    "Priors",
    "Recipe",
    "Seed",
    "Selection",
    "Tied",
    "Update",
    "Values",
    "as_shown",
    "axes_of",
    "checked_limits",
    "confidence",
    "flag",
    "generator",
    "held_values",
    "laws",
    "most_rows",
    "normalised",
    "numbered",
    "numbers",
    "one_of",
    "require_one_order",
    "require_order",
    "shares",
    "shown_arguments",
    "shown_durations",
    "signature_of",
    "tie_lists",
    "whole_number",
    "wrapped",
]
