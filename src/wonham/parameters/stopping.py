"""When a fit stops."""

from wonham.parameters.checks import numbers, whole_number
from wonham.parameters.domains import NON_NEGATIVE

MAX_ITERATIONS = 2000
TOLERANCE = 1e-8


def checked_limits(max_iterations: int, tolerance: float) -> tuple[int, float]:
    gain = float(numbers(tolerance, "tolerance", NON_NEGATIVE, [0], "a number"))
    return whole_number(max_iterations, "max_iterations", 0, 10**9), gain
