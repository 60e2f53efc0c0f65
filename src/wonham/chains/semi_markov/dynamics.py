"""A chain whose visits have durations of their own."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains.base import Dynamics, Start, Variant
from wonham.chains.description import ChainDescription
from wonham.chains.live_filter import LiveFilter
from wonham.chains.passage import Passage
from wonham.chains.semi_markov.durations import ParametricDurations, TabulatedDurations, durations_of, initial_durations
from wonham.chains.semi_markov.expansion import (
    MOST_PAIRS,
    AgeLimits,
    AgePattern,
    ExpandedChain,
    FirstSojourn,
    expand,
    first_ages,
    first_weights,
    log_ratio,
)
from wonham.chains.semi_markov.live_filter import SemiMarkovFilter
from wonham.chains.stationary import stationary_distribution, stationary_gradient
from wonham.common.arrays import Array, FloatArray, IntArray, above_zero
from wonham.common.names import Names, listed
from wonham.data import Data
from wonham.emissions import Emission, Family, NegativeBinomial
from wonham.engine import Chain, Expectations, Pattern, logarithm
from wonham.errors import ModelError
from wonham.parameters import LAW, Parameter, Update, flag, laws, whole_number

_JUMPS = "transition.jumps"
_UNUSED = 1e-10  # expected rows in a tail
_FEW_PAIRS = 1024
_CHECKED_PASSES = 3  # what a verb costs, with its check of the tails
_NEVER = 1e-3  # expected visits that end


class SemiMarkov(Dynamics):
    """A chain in which the length of each visit is drawn from a distribution of its own.

    In an ordinary chain a visit's length is geometric, so one row is always the likeliest. Here it can be any length.

    Parameters
    ----------
    jumps : array_like of shape (states, states)
        ``jumps[i, j]`` is the probability that a visit to state i is followed by one to state j. The diagonal is 0,
        or 1 for a state that is never left.
    durations : Poisson, NegativeBinomial, Gamma, LogNormal or array_like of shape (states, longest)
        A distribution with an entry for each state. A Poisson or a NegativeBinomial counts the rows that a visit has
        after its first. With a Gamma or a LogNormal, a visit lasts 1, 2, 3, ... rows with probabilities in proportion
        to the density there. In a table, entry ``[k, d]`` is the probability that a visit to k lasts d + 1 rows.
    censored : bool, default False
        Whether the first visit began at an unknown time before the data. With a stationary start it always did.
    followed : int, optional
        For how many rows a stream follows a visit that has fallen far behind, if that is to be more than 10,000. It
        follows every other visit that matters, however long.

    Examples
    --------
    >>> chain = wh.SemiMarkov([[0, 1], [1, 0]], wh.Poisson([9, 2]))
    >>> model = wh.HMM(chain, wh.Gaussian([0, 3], 1))
    >>> model.expected_durations().round(1)
    array([10.,  3.])

    To learn one from data, pass ``transition=wh.SemiMarkov`` to `wonham.fit`, or choose the durations with
    ``wh.SemiMarkov.of(wh.Poisson)`` or ``wh.SemiMarkov.of("table", longest=30)``.
    """

    jumps: FloatArray
    censored: bool
    followed: int | None
    _durations: TabulatedDurations | ParametricDurations
    _may_be_censored = False  # whether a search may still choose `censored`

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
        followed = followed if followed is None else whole_number(followed, "followed", 1, MOST_PAIRS)
        checked = durations_of(durations, matrix.diagonal() > 0)
        vars(self).update(jumps=matrix, _durations=checked, censored=censored, followed=followed, n_states=len(matrix))
        _ = checked.usual_ages  # refuses visits that are too long to follow

    @cached_property
    def is_approximate(self) -> bool:  # type: ignore[override]
        return bool(self._durations.are_unbounded.any())

    @property
    def durations(self) -> Family | FloatArray:
        """The distribution or the table of the visits' lengths.

        >>> wh.SemiMarkov([[0, 1], [1, 0]], wh.Poisson([9, 2])).durations.rate
        array([9., 2.])
        """
        return self._durations.distribution

    def document(self) -> Any:
        durations = self.durations
        return super().document() | {
            "durations": durations.document() if isinstance(durations, Emission) else durations
        }

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        if isinstance(arguments.get("durations"), dict):
            arguments["durations"] = Emission.from_document(arguments["durations"])
        return super().from_arguments(arguments)

    def describe(self) -> ChainDescription:
        title = "jump probabilities at the end of a visit"
        return ChainDescription.of_matrices(title, self.jumps[None], may_stay=True, durations=self.durations)

    def possible_moves(self) -> FloatArray:
        return self.jumps

    def expected_durations(self) -> FloatArray:
        return np.where(self._durations.absorbing, np.inf, self._durations.means())

    def _visited(self, states: Names | None = None) -> FloatArray:
        """The long-run share of the visits that go to each state."""
        return stationary_distribution(self.jumps, states or Names(None, self.n_states, "state"))

    def stationary(self, states: Names | None) -> FloatArray:
        rows = self._visited(states) * self._durations.means()
        return rows / rows.sum()

    def initial_probabilities(self, start: Start, states: Names) -> FloatArray:
        if start.before is None:
            return self.stationary(states) if start.initial is None else start.initial
        return np.exp(first_weights(self._first_sojourns(start), self._durations.usual_levels)[1, 0])

    # The first sojourn.

    def _begins_earlier(self, start: Start) -> bool:
        """Whether the first visit may have begun before the first row."""
        return self.censored or start.initial is None

    def _first_sojourns(self, start: Start) -> list[FirstSojourn]:
        """The ways in which the first visit may have begun. One that was going on already comes first."""
        log_means = self._durations.usual_levels[2, 0]
        if start.before is None:
            if start.initial is not None and not self.censored:
                return [FirstSojourn(logarithm(start.initial), level=0)]
            shares = self.stationary(None) if start.initial is None else start.initial
            return [FirstSojourn(logarithm(shares) - log_means, level=1)]
        if self.censored:
            ongoing = FirstSojourn(logarithm(start.before) - log_means, level=1, shift=1)
        else:
            ongoing = FirstSojourn(logarithm(start.before), level=0, shift=1)
        return [ongoing, FirstSojourn(np.logaddexp.reduce(self._first_jumps(ongoing)), level=0)]

    def _first_jumps(self, ongoing: FirstSojourn) -> FloatArray:
        """The log chance of each jump from the row before the first."""
        return (ongoing.logs + self._durations.usual_levels[ongoing.level, 0])[:, None] + logarithm(self.jumps)

    # The age-expanded chain.

    def prepare(self, data: Data, start: Start) -> AgeLimits:
        rows = max(2, int(data.lengths.max(initial=0)) + 1)
        # Rounding up by at most an eighth lets data of similar lengths use the same chain.
        step = 1 << max(0, rows.bit_length() - 4)
        return AgeLimits(-(-rows // step) * step)

    def first_schedule(self, data: Data, start: Start, needs_paths: bool) -> AgeLimits:
        """The cheapest schedule for a verb, which unlike a fit has to check the tails by extra passes."""
        limits, usual = self.prepare(data, start), self._durations.usual_ages.tolist()
        n_tracks = 2 if self._begins_earlier(start) else 1
        pairs = n_tracks * sum(min(ages, limits.most) for ages in usual)
        fewest = pairs if needs_paths else min(pairs, sum(usual))
        if n_tracks * limits.most * self.n_states <= min(_FEW_PAIRS, _CHECKED_PASSES * fewest):
            return AgeLimits(limits.most, limits.most, has_tails=False)  # every age that the data allows
        return AgeLimits(is_summed=True) if fewest < pairs else limits

    def _levels(self, n_ages: IntArray) -> FloatArray:
        durations = self._durations
        return durations.usual_levels if (n_ages <= durations.usual_ages).all() else durations.levels(n_ages)

    def build(self, start: Start, schedule: tuple[Any, ...] | None) -> ExpandedChain:
        limits = AgeLimits(*schedule) if schedule else AgeLimits(least=(self.followed or 0) + 1)
        usual, is_unbounded = self._durations.usual_ages, self._durations.are_unbounded
        n_ages = np.where(is_unbounded, np.minimum(np.maximum(usual, limits.least), limits.most), usual)
        levels, sojourns = self._levels(n_ages), self._first_sojourns(start)
        has_own_track = self._begins_earlier(start) and not limits.is_summed
        first = sojourns if has_own_track else first_ages(sojourns, levels, n_ages)
        return expand(levels, n_ages, is_unbounded & limits.has_tails, self.jumps, first)

    def refine(self, schedule: AgeLimits, pattern: Pattern, visits: Callable[[], FloatArray]) -> AgeLimits | None:
        """Double the ages of each state whose tail is in use."""
        if not isinstance(pattern, AgePattern) or not len(pattern.tails):
            return None
        if not len(tails := pattern.tails[pattern.ages[pattern.tails] + 1 < schedule.most]):
            return None
        outgrown = np.bincount(pattern.owners[tails], visits()[tails], self.n_states) > _UNUSED
        return schedule._replace(least=tuple((pattern.n_ages * (1 + outgrown)).tolist())) if outgrown.any() else None

    def approximate_states(self, pattern: Pattern) -> IntArray:
        return pattern.tails if isinstance(pattern, AgePattern) else np.zeros(0, np.int64)

    def exact_part(self, chain: Chain) -> Chain:
        assert isinstance(chain, ExpandedChain)
        return chain.without_tails

    def first_passage(self, start: Start, chain: Chain | None, starts: FloatArray, is_target: Array) -> Passage:
        """Lengthen the tracks first, so that the oldest visit has as long to go as a fresh one."""
        assert chain is not None
        if isinstance(old := chain.pattern, AgePattern) and self.is_approximate:
            oldest = np.maximum.reduceat(old.ages * (starts > _UNUSED**2).any(axis=0), old.entries[:, 0])
            ages = np.maximum(old.n_ages, oldest + self._durations.usual_ages)
            chain = self.build(start, AgeLimits(least=tuple(ages.tolist()), is_summed=old.n_tracks == 1))
            moved = np.zeros((len(starts), chain.states))
            moved[:, chain.pattern.entries[old.owners, old.tracks] + old.ages] = starts
            starts = moved
        return Passage.of_chain(chain, starts, is_target)

    def live_filter(self, chain: Chain, build: Callable[[Any], Chain], lag: int) -> LiveFilter:
        if not self.is_approximate:
            return super().live_filter(chain, build, lag)
        assert isinstance(chain, ExpandedChain)
        return SemiMarkovFilter(chain, self._durations, build, lag)

    # Learning.

    @classmethod
    def initialise(
        cls, data: Data, states: int, durations: Any = NegativeBinomial, longest: Any = None, censored: Any = None
    ) -> SemiMarkov:
        """`durations` is a family or "table", which needs the `longest` that a visit may be.

        Without `censored`, a search takes first visits for censored if the data clearly shows that they are.
        """
        kind = Emission.named(durations) if isinstance(durations, str) and durations != "table" else durations
        if (longest is not None) != (isinstance(kind, str) and kind == "table"):
            raise ModelError('A table of durations, and no other, needs a length: SemiMarkov.of("table", longest=30).')
        if longest is not None:
            longest = whole_number(longest, "longest", 1, MOST_PAIRS // states)
            lengths: Any = np.full((states, longest), 1 / longest)
        else:
            lengths = initial_durations(kind, states)
        jumps = (1 - np.eye(states)) / (states - 1) if states > 1 else [[1.0]]
        if censored is None:
            return cls(jumps, lengths)._twin({"_may_be_censored": True})
        return cls(jumps, lengths, censored)

    def variants(self, expectations: Expectations, states: Names) -> Iterator[Variant]:
        # No finite duration is likeliest for a state that is visited and never left. The user's zeros are respected.
        ended, cut_off = _visits(expectations).sum(axis=(0, 2))
        absorbing, may_go_anywhere = self._durations.absorbing, (self.jumps > 0).sum(axis=1) == self.n_states - 1
        if (is_final := (ended < _NEVER * np.minimum(cut_off, 1.0)) & may_go_anywhere & ~absorbing).any():
            values = {path: entry.values for path, entry in self._durations.parameters().items()}
            values[_JUMPS] = np.where(is_final[:, None], np.eye(self.n_states), self.jumps)
            names = listed([states.names[state] for state in np.flatnonzero(is_final | absorbing)])
            note = f"No visit to {names} ends, so it is never left."
            yield Variant(self.with_parameters(values), note, is_limit=True)
        # Recordings that begin in mid-visit have short first visits, which would bias the durations down.
        if self._may_be_censored and not absorbing.all():
            note = "The sequences seem to begin in mid-visit, so their first visits count as censored."
            yield Variant(self._twin({"censored": True, "_may_be_censored": False}), note, is_limit=False)

    def parameters(self, schedule: AgeLimits) -> dict[str, Parameter]:
        return {_JUMPS: Parameter(self.jumps, LAW, between_states=True)} | self._durations.parameters()

    def derived(self, values: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
        return {"expected_durations": self.with_parameters(values).expected_durations()}

    def with_parameters(self, values: Mapping[str, FloatArray]) -> Self:
        durations = self._durations.with_parameters(values, values[_JUMPS].diagonal() > 0)
        return self._twin({"jumps": values[_JUMPS], "_durations": durations})

    def finished(self) -> SemiMarkov:
        return SemiMarkov(self.jumps, self._durations.finished(), self.censored, self.followed)

    def _counts(self, expectations: Expectations, start: Start) -> tuple[FloatArray, FloatArray]:
        """For each jump and for each duration, its probability times the gradient with respect to it.

        They are expected counts, with each censored visit spread over the durations that it may have had, less what a
        start at a random time takes back: it meets long visits more often.
        """
        assert isinstance(expectations.pattern, AgePattern)
        levels = self._levels(expectations.pattern.n_ages)
        ages = levels.shape[1]
        jumps, visits = expectations.pattern.count_visits(expectations, ages)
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
        """Add the first visits to `jumps` and `counts`. Returns how often each state's mean divides their weight."""
        sojourns = self._first_sojourns(start)
        ongoing, whole, met = sojourns[0], first_weights(sojourns, levels), np.zeros(self.n_states)
        for sojourn in sojourns:
            share = visits * np.exp(log_ratio(sojourn.weights(levels), whole))
            counts[sojourn.level : sojourn.level + 2, sojourn.shift :] += share[:, : levels.shape[1] - sojourn.shift]
            firsts = share.sum(axis=(0, 1))
            if sojourn is not ongoing:  # a jump into the first row, which ended the visit before it
                flows = firsts * np.exp(log_ratio(self._first_jumps(ongoing), sojourn.logs))
                jumps += flows
                firsts = flows.sum(axis=1)
                counts[ongoing.level, 0] += firsts
            elif start.before is None and start.initial is None:
                visited, means = self._visited(), self._durations.means()
                gains = firsts / above_zero(visited) - firsts.sum() * means / (visited @ means)
                jumps += self.jumps * stationary_gradient(self.jumps - np.eye(len(jumps)), visited, gains)
                firsts = firsts.sum() * self.stationary(None)
            met += ongoing.level * firsts
        return met

    def m_step(
        self, expectations: Expectations, start: Start, schedule: AgeLimits, update: Update, roughly: bool
    ) -> dict[str, FloatArray] | None:
        at_random = self.censored or (start.initial is None and start.before is None)
        if at_random and not roughly:
            return None
        jumps, lengths = (np.maximum(counts, 0.0) for counts in self._counts(expectations, start))
        durations = self._durations.m_step(lengths, update)
        if durations is None:
            return None
        if isinstance(self._durations, ParametricDurations) and not self._begins_earlier(start):
            durations = self._durations.lengthened(durations, _visits(expectations)[0], update)
        return {_JUMPS: update.law(_JUMPS, jumps)} | durations

    def gradient(self, expectations: Expectations, start: Start, schedule: AgeLimits) -> dict[str, FloatArray]:
        jumps, lengths = self._counts(expectations, start)
        return {_JUMPS: jumps / above_zero(self.jumps)} | self._durations.gradient(lengths)

    def started(self, counts: FloatArray, update: Update, schedule: AgeLimits) -> dict[str, FloatArray]:
        stays = counts.diagonal()
        visits = np.maximum(counts.sum(axis=1) - stays, 1.0)
        return {_JUMPS: update.law(_JUMPS, counts)} | self._durations.started(stays, visits, update)


def _visits(expectations: Expectations) -> FloatArray:
    """The expected visits, as [track, ended or cut off by the data's end, age, state]."""
    assert isinstance(expectations.pattern, AgePattern)
    return expectations.pattern.count_visits(expectations, int(expectations.pattern.n_ages.max()))[1]
