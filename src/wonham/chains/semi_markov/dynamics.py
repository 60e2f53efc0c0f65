"""A chain whose visits have durations of their own."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains.base import Dynamics, Start
from wonham.chains.semi_markov.durations import ParametricDurations, TabulatedDurations, durations_of
from wonham.chains.semi_markov.ladders import MOST_RUNGS, Expanded, Ladders, expanded, log_ratio, visits_of
from wonham.chains.semi_markov.openings import Opening, aged, mixed
from wonham.chains.stationary import stationary_gradient, stationary_law
from wonham.common.arrays import FloatArray, IntArray, above_zero
from wonham.common.names import Names
from wonham.data import Data
from wonham.emissions import Emission, NegativeBinomial, Poisson
from wonham.engine import Expectations, Pattern, logarithm
from wonham.errors import ModelError
from wonham.parameters import LAW, Parameter, Update, flag, laws, whole_number

_JUMPS = "transition.jumps"
_UNUSED = 1e-10  # expected rows in a tail
_FEW_RUNGS = 1024
_CHECKED_PASSES = 3  # what a verb costs, with its check of the tails
_NEVER = 1e-3  # expected visits that end


class Reach(NamedTuple):
    """How many ages to follow."""

    most: int = MOST_RUNGS + 1  # more than any sequence has rows, so that no visit gets to the last
    least: tuple[int, ...] | int = 0  # for each state
    has_tails: bool = True  # without them, whoever runs the chain sees to it that no visit outlasts its ladder
    is_summed: bool = False  # nobody asks about single paths, so the first visit needs no ladders of its own


class SemiMarkov(Dynamics):
    """`jumps[i, j]` is the chance that a visit to i is followed by one to j; a 1 on the diagonal is a state never left.

    `durations` is a `Poisson` or `NegativeBinomial` count of the rows that a visit has after its first, or a table
    whose entry [k, d] is the chance that a visit to k lasts d + 1 rows. With `censored`, the first visit began at an
    unknown time before the data, as it always did in a stationary start. A stream follows every visit that matters,
    and one that is far behind for `followed` rows, if that is over 10,000.
    """

    jumps: FloatArray
    censored: bool
    followed: int | None
    _durations: TabulatedDurations | ParametricDurations
    _may_be_censored = False  # a search is free to choose

    def __init__(self, jumps: ArrayLike, durations: Any, censored: bool = False, followed: int | None = None) -> None:
        matrix = laws(jumps, "jumps", [2], "a square matrix")
        if matrix.shape[0] != matrix.shape[1]:
            raise ModelError(f"jumps must be a square matrix, but its shape is {matrix.shape}.")
        if (staying := (matrix.diagonal() > 0) & (matrix.diagonal() < 1)).any():
            state = staying.argmax()
            raise ModelError(
                f"jumps[{state}, {state}] is {matrix[state, state]:.6g}. The durations say how long a state stays, so "
                "it must be 0, or 1 for a state that is never left."
            )
        censored = flag(censored, "censored")
        followed = followed if followed is None else whole_number(followed, "followed", 1, MOST_RUNGS)
        own = durations_of(durations, matrix.diagonal() > 0)
        vars(self).update(jumps=matrix, _durations=own, censored=censored, followed=followed, n_states=len(matrix))
        _ = own.usual_ages  # refuses what is too long

    @cached_property
    def is_approximate(self) -> bool:  # type: ignore[override]
        return bool(self._durations.are_unbounded.any())

    @property
    def durations(self) -> Any:
        return self._durations.given

    def document(self) -> Any:
        own = self.durations.document() if isinstance(self.durations, Emission) else self.durations
        return super().document() | {"durations": own}

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        if isinstance(arguments.get("durations"), dict):
            arguments["durations"] = Emission.from_document(arguments["durations"])
        return super().from_arguments(arguments)

    def possible_moves(self) -> FloatArray:
        return self.jumps

    def expected_durations(self) -> FloatArray:
        return np.where(self._durations.absorbing, np.inf, self._durations.means())

    def _visited(self, states: Names | None = None) -> FloatArray:
        """The long-run share of the visits that go to each state."""
        return stationary_law(self.jumps, states or Names(None, self.n_states, "state"))

    def stationary(self, states: Names | None) -> FloatArray:
        rows = self._visited(states) * self._durations.means()
        return rows / rows.sum()

    def first_law(self, start: Start, states: Names) -> FloatArray:
        if start.before is None:
            return self.stationary(states) if start.initial is None else start.initial
        return np.exp(mixed(self._openings(start), self._durations.usual_levels)[1, 0])

    def _begins_earlier(self, start: Start) -> bool:
        """Whether the first visit may have begun before the first row."""
        return self.censored or start.initial is None

    def _openings(self, start: Start) -> list[Opening]:
        log_means = self._durations.usual_levels[2, 0]
        if start.before is None:
            if start.initial is not None and not self.censored:
                return [Opening(logarithm(start.initial), level=0)]
            law = self.stationary(None) if start.initial is None else start.initial
            return [Opening(logarithm(law) - log_means, level=1)]
        if self.censored:
            going_on = Opening(logarithm(start.before) - log_means, level=1, shift=1)
        else:
            going_on = Opening(logarithm(start.before), level=0, shift=1)
        return [going_on, Opening(np.logaddexp.reduce(self._first_jumps(going_on)), level=0)]

    def _first_jumps(self, going_on: Opening) -> FloatArray:
        """The log chance of each jump from the row before the first."""
        return (going_on.logs + self._durations.usual_levels[going_on.level, 0])[:, None] + logarithm(self.jumps)

    def prepare(self, data: Data, start: Start) -> Reach:
        rows = max(2, int(data.lengths.max(initial=0)) + 1)
        # Rounding up by at most an eighth lets data of similar lengths use the same chain.
        step = 1 << max(0, rows.bit_length() - 4)
        return Reach(-(-rows // step) * step)

    def cheapest(self, schedule: Reach, start: Start, may_sum: bool) -> Reach:
        """For a verb, which unlike a fit has to check the tails by passes of its own."""
        each = 2 if self._begins_earlier(start) else 1
        usual = self._durations.usual_ages.tolist()
        apart = each * sum(min(ages, schedule.most) for ages in usual)
        checked = min(apart, sum(usual)) if may_sum else apart
        if each * schedule.most * self.n_states <= min(_FEW_RUNGS, _CHECKED_PASSES * checked):
            return Reach(schedule.most, schedule.most, has_tails=False)
        return Reach(is_summed=True) if checked < apart else schedule

    def _levels(self, heights: IntArray) -> FloatArray:
        durations = self._durations
        return durations.usual_levels if (heights <= durations.usual_ages).all() else durations.levels(heights)

    @property
    def _own_reach(self) -> Reach:
        """Where there is no data to go by."""
        return Reach(least=(self.followed or 0) + 1)

    def _heights(self, schedule: Reach) -> IntArray:
        usual = self._durations.usual_ages
        return np.where(
            self._durations.are_unbounded, np.minimum(np.maximum(usual, schedule.least), schedule.most), usual
        )

    def build(self, start: Start, schedule: Reach | None) -> Expanded:
        schedule = Reach(*schedule) if schedule else self._own_reach
        heights = self._heights(schedule)
        levels, openings = self._levels(heights), self._openings(start)
        first = openings if self._begins_earlier(start) and not schedule.is_summed else aged(openings, levels, heights)
        return expanded(levels, heights, self._durations.are_unbounded & schedule.has_tails, self.jumps, first)

    def extended(self, schedule: Reach, pattern: Pattern, visits: Callable[[], FloatArray]) -> Reach | None:
        if not isinstance(pattern, Ladders) or not len(pattern.tails):
            return None
        if not len(tails := pattern.tails[pattern.ages[pattern.tails] + 1 < schedule.most]):
            return None
        outgrown = np.bincount(pattern.owners[tails], visits()[tails], self.n_states) > _UNUSED
        return schedule._replace(least=tuple((pattern.heights * (1 + outgrown)).tolist())) if outgrown.any() else None

    def with_room(self, heights: IntArray, oldest: IntArray, rows: int) -> tuple[IntArray, int]:
        """Heights that visits of these ages cannot outlast within `rows` rows, and how many rows they do allow.

        Those given are kept unless they are too low or twice too high, so that a stream seldom changes its chain.
        """
        needed, own = oldest + 1 + rows, self._heights(self._own_reach)
        ample = np.maximum(own, needed + needed // 4)
        heights = np.where((heights >= needed) & (heights <= 2 * ample), heights, ample)
        is_unbounded = self._durations.are_unbounded
        return np.where(is_unbounded, heights, own), int((heights - 1 - oldest)[is_unbounded].min())

    @property
    def longest_usual_visit(self) -> int:
        return int(self._durations.usual_ages.max())

    # Learning.

    @classmethod
    def initialise(
        cls, data: Data, states: int, durations: Any = NegativeBinomial, longest: Any = None, censored: Any = None
    ) -> "SemiMarkov":
        """`durations` is `NegativeBinomial`, `Poisson` or "table", which needs the `longest` that a visit may be.

        Without `censored`, a search takes first visits for censored if the data clearly shows that they are.
        """
        kind = Emission.named(durations) if isinstance(durations, str) and durations != "table" else durations
        if (longest is not None) != (isinstance(kind, str) and kind == "table"):
            raise ModelError('A table of durations, and no other, needs a length: SemiMarkov.of("table", longest=30).')
        if longest is not None:
            longest = whole_number(longest, "longest", 1, MOST_RUNGS // states)
            given: Any = np.full((states, longest), 1 / longest)
        elif kind is Poisson or kind is NegativeBinomial:
            given = Poisson(np.full(states, 5.0)) if kind is Poisson else NegativeBinomial(np.full(states, 5.0), 2.0)
        else:
            raise ModelError(f'durations is {durations!r:.60}; it must be NegativeBinomial, Poisson or "table".')
        jumps = (1 - np.eye(states)) / (states - 1) if states > 1 else [[1.0]]
        if censored is None:
            return cls(jumps, given)._twin({"_may_be_censored": True})
        return cls(jumps, given, censored)

    def with_censored_start(self) -> "SemiMarkov":
        if not self._may_be_censored or self._durations.absorbing.all():
            return self
        return self._twin({"censored": True, "_may_be_censored": False})

    def parameters(self, schedule: Reach) -> dict[str, Parameter]:
        return {_JUMPS: Parameter(self.jumps, LAW, between_states=True)} | self._durations.parameters()

    def derived(self, values: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
        return {"expected_durations": self.with_parameters(values).expected_durations()}

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        durations = self._durations.with_parameters(values, values[_JUMPS].diagonal() > 0)
        return self._twin({"jumps": values[_JUMPS], "_durations": durations})

    def finished(self) -> "SemiMarkov":
        return SemiMarkov(self.jumps, self._durations.finished(), self.censored, self.followed)

    def _counts(self, expectations: Expectations, start: Start) -> tuple[FloatArray, FloatArray]:
        """For each jump and for each duration, its probability times the gradient with respect to it.

        They are expected counts, with each censored visit spread over the durations that it may have had, less what a
        start at a random time takes back: it meets long visits more often.
        """
        assert isinstance(expectations.pattern, Ladders)
        levels = self._levels(expectations.pattern.heights)
        ages = levels.shape[1]
        jumps, visits = visits_of(expectations, ages)
        counts, met = np.zeros(levels.shape), np.zeros(self.n_states)  # of each level, and of division by the mean
        counts[:2] = visits[0]
        if self._begins_earlier(start):
            met = self._count_first_visits(visits[1], start, levels, jumps, counts)
        for level in (2, 1):
            shares = np.logaddexp.accumulate(log_ratio(logarithm(counts[level]), levels[level]))
            counts[level - 1] += np.exp(levels[level - 1] + shares)
        lengths = counts[0] - met * np.arange(1, ages + 1)[:, None] * np.exp(levels[0] - levels[2, 0])
        return jumps, lengths * ~self._durations.absorbing

    def _count_first_visits(
        self, visits: FloatArray, start: Start, levels: FloatArray, jumps: FloatArray, counts: FloatArray
    ) -> FloatArray:
        """Add their part to `jumps` and `counts`. Returns how often each state's mean duration divides their weight."""
        openings = self._openings(start)
        going_on, whole, met = openings[0], mixed(openings, levels), np.zeros(self.n_states)
        for opening in openings:
            own = visits * np.exp(log_ratio(opening.weights(levels), whole))
            counts[opening.level : opening.level + 2, opening.shift :] += own[:, : levels.shape[1] - opening.shift]
            firsts = own.sum(axis=(0, 1))
            if opening is not going_on:  # a jump into the first row, which ended the visit before it
                flows = firsts * np.exp(log_ratio(self._first_jumps(going_on), opening.logs))
                jumps += flows
                firsts = flows.sum(axis=1)
                counts[going_on.level, 0] += firsts
            elif start.before is None and start.initial is None:
                visited, means = self._visited(), self._durations.means()
                gains = firsts / above_zero(visited) - firsts.sum() * means / (visited @ means)
                jumps += self.jumps * stationary_gradient(self.jumps - np.eye(len(jumps)), visited, gains)
                firsts = firsts.sum() * self.stationary(None)
            met += going_on.level * firsts
        return met

    def m_step(
        self, expectations: Expectations, start: Start, schedule: Reach, update: Update, roughly: bool
    ) -> dict[str, FloatArray] | None:
        at_random = self.censored or (start.initial is None and start.before is None)
        if at_random and not roughly:
            return None
        jumps, lengths = (np.maximum(own, 0.0) for own in self._counts(expectations, start))
        durations = self._durations.m_step(lengths, update)
        if durations is None:
            return None
        if isinstance(self._durations, ParametricDurations) and not self._begins_earlier(start):
            durations = self._durations.lengthened(durations, _visits(expectations)[0], update)
        return {_JUMPS: update.law(_JUMPS, jumps)} | durations

    def with_absorbing_states(self, expectations: Expectations) -> "SemiMarkov":
        """No finite duration is likeliest for a state that is visited and never left. Given zeros are respected."""
        ended, cut_off = _visits(expectations).sum(axis=(0, 2))
        may_go_anywhere = (self.jumps > 0).sum(axis=1) == self.n_states - 1
        is_final = (ended < _NEVER * np.minimum(cut_off, 1.0)) & may_go_anywhere & ~self._durations.absorbing
        if not is_final.any():
            return self
        jumps = np.where(is_final[:, None], np.eye(self.n_states), self.jumps)
        return self.with_parameters(
            {path: own.values for path, own in self._durations.parameters().items()} | {_JUMPS: jumps}
        )

    def gradient(self, expectations: Expectations, start: Start, schedule: Reach) -> dict[str, FloatArray]:
        jumps, lengths = self._counts(expectations, start)
        return {_JUMPS: jumps / above_zero(self.jumps)} | self._durations.gradient(lengths)

    def started(self, counts: FloatArray, update: Update, schedule: Reach) -> dict[str, FloatArray]:
        stays = counts.diagonal()
        visits = np.maximum(counts.sum(axis=1) - stays, 1.0)
        return {_JUMPS: update.law(_JUMPS, counts)} | self._durations.started(stays, visits, update)


def _visits(expectations: Expectations) -> FloatArray:
    """[which ladder, ended or cut off by the end of the data, age, state]"""
    assert isinstance(expectations.pattern, Ladders)
    return visits_of(expectations, int(expectations.pattern.heights.max()))[1]
