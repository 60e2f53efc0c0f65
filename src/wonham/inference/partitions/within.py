"""A recursion over one part."""

from typing import NamedTuple

from wonham.common.arrays import FloatArray
from wonham.data import Part
from wonham.engine import Neighbours, Outputs, Recursion, Seams, Trellis, solve_with_margins

Given = Neighbours


class Crossings(NamedTuple):
    totals: FloatArray
    seams: Seams
    is_whole: bool


def solve_within(recursion: Recursion, trellis: Trellis, part: Part, given: Given, out: Outputs) -> Crossings:
    return Crossings(*solve_with_margins(recursion, trellis, out, part.margins, given, part.weights))
