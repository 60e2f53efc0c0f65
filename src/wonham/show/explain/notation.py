"""How an explanation writes things down: formulas from templates, long sums, wide tables and numbers."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from wonham.show.document import Line, Math, Number, Paragraph, Script, Table, Text

_FORMULA_WIDTH, _TABLE_WIDTH = 56, 96  # in characters, before a line is broken or a table split
_TOKEN = re.compile(r"(\{\}|[_^](?:\[[^]]*\]|\w))")
_EXTRA_IF_EXACT = 3  # digits
_MOST_EXACT = 10  # digits that survive a logarithm
_LARGEST_LOG = 1e9  # beyond it the leading digits are noise
_LEAST_IN_DECIMALS, _MOST_IN_DECIMALS = math.log(0.01), math.log(1e6)


def _filled(template: str, values: Iterator[Any]) -> Text:
    pieces: list[Any] = []
    for token in filter(None, _TOKEN.split(template)):
        if token == "{}":
            value = next(values)
            pieces += value if isinstance(value, tuple) else [value]
        elif token[0] in "_^":
            pieces.append(Script(token[1:].strip("[]"), token[0] == "^"))
        else:
            pieces.append(token)
    return tuple(pieces)


def formula(template: str, *values: Any) -> Text:
    """Fill a template. `{}` takes a piece or a text, `x_t` and `x_[t-1]` are subscripts, and `x^2` is a power."""
    return _filled(template, iter(values))


def words(template: str, *values: Any) -> Text:
    """Fill a template of prose, in which formulas stand between dollar signs."""
    remaining, pieces = iter(values), list[Any]()
    for number, part in enumerate(template.split("$")):
        filled = _filled(part, remaining)
        pieces += [Math(filled)] if number % 2 else filled
    return tuple(pieces)


def say(template: str, *values: Any) -> Paragraph:
    """Make a paragraph from a template of prose."""
    return Paragraph(words(template, *values))


def joined(separator: str, parts: Iterable[Any]) -> Text:
    listed = list(parts)
    return formula(separator.join(["{}"] * len(listed)), *listed)


def length(text: Text) -> int:
    return sum(
        len(piece) if isinstance(piece, str) else length(piece.pieces) if isinstance(piece, Math) else len(piece.text)
        for piece in text
    )


def series(
    left: Text, terms: Sequence[Text], sign: str, result: Text, opening: str = "", closing: Text = ()
) -> list[Line]:
    """Write `left = opening term sign term ... closing = result` over as many lines as it needs.

    Without terms, it is just `left = result`.
    """
    if not terms or (list(terms) == [result] and not opening):
        return [Line(left, ("= ", *result))]
    lines, current = [], formula(f"= {opening}{{}}", terms[0])
    for term in terms[1:]:
        if length(current) + length(term) < _FORMULA_WIDTH:
            current += (sign, *term)
        elif sign == ", ":
            lines.append((*current, ","))
            current = ("    ", *term)
        else:
            lines.append(current)
            current = ("  " + sign.lstrip(), *term)
    *earlier, last = [*lines, current + closing]
    lefts = [left, *[()] * len(earlier)]
    return [*map(Line, lefts, earlier), Line(lefts[-1], last, result and ("= ", *result))]


def tables(header: Sequence[Text], rows: Sequence[Sequence[Text]], keys: int = 1) -> Iterator[Table]:
    """Yield one table, or several that repeat the first `keys` columns if one would be too wide."""
    widths = [max(map(length, column)) + 2 for column in zip(header, *rows, strict=True)]
    groups: list[list[int]] = []
    for column in range(keys, len(header)):
        if not groups or sum(widths[at] for at in groups[-1]) + widths[column] > _TABLE_WIDTH:
            groups.append(list(range(keys)))
        groups[-1].append(column)
    for group in groups:
        yield Table([header[at] for at in group], [[row[at] for at in group] for row in rows])


class Figures:
    """Numbers as a person would write them: a short decimal whole, and any other to `digits` significant digits.

    Most are given as logarithms, so that none is too small to show.
    """

    def __init__(self, digits: int) -> None:
        self.digits = digits

    def of_log(self, log: float, sign: str = "") -> Number:
        """Format the number whose logarithm is given."""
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
        """Format a probability or an expected count from its logarithm, with decimals that can be seen to add up."""
        if log < _LEAST_IN_DECIMALS or log > _MOST_IN_DECIMALS or _exact(math.exp(log), self.digits):
            return self.of_log(log)
        return Number(f"{math.exp(log):.{self.digits}f}")

    def logarithm(self, log: float) -> Number:
        """Format a logarithm as it is."""
        if abs(log) < _LARGEST_LOG:
            return Number(f"{log:.{self.digits}f}".replace(f"-{0:.{self.digits}f}", "0"))
        return self.plain(log)

    def plain(self, value: float) -> Number:
        """Format an ordinary number."""
        if not math.isfinite(value):
            return Number(str(value))
        return self.of_log(math.log(abs(value)), "-" * bool(value < 0)) if value else Number("0")


def _exact(value: float, digits: int) -> str | None:
    """Return the value in scientific notation if a few more than `digits` digits give it exactly."""
    text = f"{value:.{min(digits + _EXTRA_IF_EXACT, _MOST_EXACT) - 1}e}"
    return text if abs(float(text) - value) <= 1e-13 * value else None
