"""Numbers as a person would write them. Most come as logarithms, so that none is too small to show."""

import math
from decimal import Decimal

from wonham.show.explain.document import Number

_EXTRA_IF_EXACT = 3  # digits
_MOST_EXACT = 10  # digits that survive a logarithm
_LARGEST_LOG = 1e9  # beyond it the leading digits are noise
_LEAST_IN_DECIMALS, _MOST_IN_DECIMALS = math.log(0.01), math.log(1e6)


class Figures:
    """A short decimal is shown whole; any other number is rounded to `digits` significant digits."""

    def __init__(self, digits: int) -> None:
        self.digits = digits

    def of_log(self, log: float, sign: str = "") -> Number:
        if log == -math.inf:
            return Number("0")
        if abs(log) > _LARGEST_LOG:
            return Number(f"exp({self.plain(log).text})")
        exponent = math.floor(log / math.log(10))
        mantissa = math.exp(log - exponent * math.log(10))
        rounded = Decimal(_exact(mantissa, self.digits) or f"{mantissa:.{self.digits - 1}e}")
        exponent, rounded = exponent + rounded.adjusted(), rounded.scaleb(-rounded.adjusted())
        rounded = rounded.normalize() if _exact(mantissa, self.digits) else rounded
        return Number(f"{sign}{rounded.scaleb(exponent):f}" if -5 < exponent < 6 else f"{sign}{rounded:f}e{exponent}")

    def share(self, log: float) -> Number:
        """An entry of a law, or an expected count. These have `digits` decimals, so that they can be seen to add up."""
        if log < _LEAST_IN_DECIMALS or log > _MOST_IN_DECIMALS or _exact(math.exp(log), self.digits):
            return self.of_log(log)
        return Number(f"{math.exp(log):.{self.digits}f}")

    def logarithm(self, log: float) -> Number:
        if abs(log) < _LARGEST_LOG:
            return Number(f"{log:.{self.digits}f}".replace(f"-{0:.{self.digits}f}", "0"))
        return self.plain(log)

    def plain(self, value: float) -> Number:
        if not math.isfinite(value):
            return Number(str(value))
        return self.of_log(math.log(abs(value)), "-" * bool(value < 0)) if value else Number("0")


def _exact(value: float, digits: int) -> str | None:
    text = f"{value:.{min(digits + _EXTRA_IF_EXACT, _MOST_EXACT) - 1}e}"
    return text if abs(float(text) - value) <= 1e-13 * value else None
