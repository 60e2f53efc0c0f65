"""The optima that a search has reached, and whether a climb is on its way to one of them."""

from functools import cached_property
from itertools import pairwise
from operator import attrgetter

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.learn.climbing import Climb
from wonham.learn.soundness import expected_moves, standing

SAME = 0.02  # nats; a smaller gain is the same optimum
_IN_SIGHT = 3.0  # nats
_CLOSE = 4.0  # nats
_NEAR = 0.4  # for each state, as a sum of squares of the differences between two outlines
_MOST_KEPT = 20


class Summit:
    def __init__(self, climb: Climb) -> None:
        self.climb, self.arrivals = climb, 1
        self.standing = standing(climb.problem, climb.point)

    @cached_property
    def outline(self) -> FloatArray:
        return _outline(self.climb)


class Summits(list[Summit]):
    """Of one problem, the best first."""

    def add(self, climb: Climb) -> None:
        self.append(Summit(climb))
        self.sort(key=attrgetter("standing.height"), reverse=True)
        del self[_MOST_KEPT:]

    @property
    def rivals(self) -> int:
        """How many others the data hardly tells from the best."""
        (top, _), *others = (summit.standing for summit in self)
        heights = [top, *(height for height, is_sound in others if is_sound and top - height < _CLOSE)]
        return sum(higher - lower > 2 * SAME for higher, lower in pairwise(heights))

    def ahead_of(self, climb: Climb) -> Summit | None:
        """One that is a little higher, and has nearly the same states and moves."""
        height, outline = climb.point.objective, None
        for summit in self if climb.pace < _IN_SIGHT else ():
            if -SAME < summit.climb.point.objective - height < _IN_SIGHT:
                outline = _outline(climb) if outline is None else outline
                apart = outline - summit.outline
                if apart.dot(apart) < _NEAR * climb.point.dynamics.n_states:
                    return summit
        return None


def _outline(climb: Climb) -> FloatArray:
    """The expected moves and starts, with the states in order. The root of a count varies by about a half."""
    sums, states = climb.point.expectations, climb.point.dynamics.n_states
    places = np.arange(states)
    if climb.problem.has_like_states and not climb.problem.settings.fixed:
        places = climb.point.emission.ranks().argsort().argsort()
    return np.sqrt(np.append(expected_moves(sums, places), np.bincount(places, sums.first, states)))
