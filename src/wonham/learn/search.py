"""The search for the best local optimum: race many starts, split and merge the winner's states, and finish it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice, pairwise
from operator import attrgetter

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.data import Data, thinned
from wonham.learn.collapse import can_collapse, expected_moves, rating
from wonham.learn.objective import Objective
from wonham.learn.optimiser import Limits, OptimiserRun, Reason, first_run
from wonham.learn.outliers import sample_with_outlying_segments
from wonham.learn.partitioned import PartitionedObjective, on_sample
from wonham.learn.starts import SplitMerge, Starts, Views, within_limits
from wonham.parameters import TOLERANCE

_SAME = 0.02  # nats; a smaller gain is the same optimum
_IN_SIGHT = 3.0  # nats; a run that is further below an optimum is not compared with it
_CLOSE = 4.0  # nats; an optimum within this of the best is a nearby one
_NEAR = 0.4  # for each state, as a sum of squares of the differences between two signatures
_MOST_KEPT = 20

_FEWEST_ITERATIONS, _MOST_ITERATIONS = 4, 52  # of a run, before it may be given up and in all
_RACE_TOLERANCE = 2e-3
# A run is given up when at least this many times its recent gain would still leave it so many nats behind the best.
_LEAST_HOPE, _BEHIND = 6.0, 2.0
_FINALISTS = 3
_ROWS_A_STATE = 4000  # of the sample that a search on long data begins with
# While racing, keep every start state alive: which is best is not known until the other parameters have settled.
_OPEN_START = 0.02

_NOTABLE = 0.1  # nats; a likelier model that was set aside gets a note from here on


class LocalOptimum:
    """A run that has nearly converged, and how many runs have arrived at the same place."""

    def __init__(self, run: OptimiserRun) -> None:
        self.run, self.arrivals = run, 1
        self.rating = rating(run.objective, run.point)

    @cached_property
    def signature(self) -> FloatArray:
        return _signature(self.run)


class LocalOptima(list[LocalOptimum]):
    """The optima that a search has reached on one objective, with the best first."""

    def add(self, run: OptimiserRun) -> None:
        self.append(LocalOptimum(run))
        self.sort(key=attrgetter("rating.score"), reverse=True)
        del self[_MOST_KEPT:]

    @property
    def n_nearby(self) -> int:
        """The number of other optima that the data hardly tells from the best."""
        (top, _), *others = (optimum.rating for optimum in self)
        scores = [top, *(score for score, is_sound in others if is_sound and top - score < _CLOSE)]
        return sum(higher - lower > 2 * _SAME for higher, lower in pairwise(scores))

    def destination_of(self, run: OptimiserRun) -> LocalOptimum | None:
        """Return the known optimum that a run is heading for: one a little higher, with nearly the same moves."""
        score, signature = run.point.objective, None
        for optimum in self if run.recent_gain < _IN_SIGHT else ():
            if -_SAME < optimum.run.point.objective - score < _IN_SIGHT:
                signature = _signature(run) if signature is None else signature
                apart = signature - optimum.signature
                if apart.dot(apart) < _NEAR * run.point.dynamics.n_states:
                    return optimum
        return None


def _signature(run: OptimiserRun) -> FloatArray:
    """Return the roots of the expected moves and starts, with the states sorted. Each varies by about a half."""
    sums, states = run.point.expectations, run.point.dynamics.n_states
    places = np.arange(states)
    if run.objective.has_exchangeable_states and not run.objective.settings.fixed:
        places = run.point.emission.ranks().argsort().argsort()
    return np.sqrt(np.append(expected_moves(sums, places), np.bincount(places, sums.first, states)))


class Search:
    """One search. `best` is at all times the best run so far, so an interruption loses little."""

    def __init__(self, neutral: OptimiserRun, effort: float, random: np.random.Generator) -> None:
        self.objective, self.effort, self.random = neutral.objective, effort, random
        self.states = len(self.objective.process.states)
        self.best = neutral
        self.set_aside: OptimiserRun | None = None  # one that is likelier than `best`, but ranks lower
        self._optima = LocalOptima()

    @property
    def has_choices(self) -> bool:
        """Whether any row's state is in doubt."""
        labels = self.objective.labels
        return self.states > 1 and (labels is None or bool(labels.max() >= self.states))

    @property
    def runners_up(self) -> list[OptimiserRun]:
        return [optimum.run for optimum in self._optima[1:_FINALISTS] if optimum.rating.is_sound]

    def run(self) -> None:
        """Search a sample of long data first, and then all of it from the best few optima of the sample."""
        objective = self.objective
        if not self.has_choices:
            self.best = Starts(objective, self.random).run_from(np.zeros(objective.data.n_rows, np.int64))
            return
        rows = int(_ROWS_A_STATE * self.states * self.effort**0.5)
        whole = objective.data
        for data in [whole] if whole.n_rows <= 2 * rows else [_sample(whole, rows), whole]:
            stage = Objective(objective.process, data, objective.settings, objective.on_pass, open_start=_OPEN_START)
            starts, views = Starts(stage, self.random), Views(stage.process.emission.features(stage.training))
            finalists, self._optima = self._optima[:_FINALISTS], LocalOptima()
            if finalists:
                self._race(OptimiserRun(stage, within_limits(stage, optimum.run.point.values)) for optimum in finalists)
                self._split_and_merge(starts, views, int(self.effort * self.states))
            else:
                guesses = views.guesses(self.states, self.random)
                self._race(self._first_runs(starts, guesses))
                self._split_and_merge(starts, views, int(self.effort * 2 * self.states * min(self.states, 5)))
                self._try_more(starts, views, guesses)
            likeliest = max((optimum.run for optimum in self._optima), key=lambda run: run.point.objective)
            if likeliest.point.objective > self.best.point.objective + _SAME:
                self.set_aside = likeliest

    @property
    def _is_agreed(self) -> bool:
        """Whether many runs have led to the best optimum, and none to another that is nearly as good."""
        best, many = self._optima[0], max(1.0, self.effort) * (2 + 2 * self.states)
        return best.rating.is_sound and best.arrivals >= many and not self._optima.n_nearby

    def _first_runs(self, starts: Starts, guesses: Iterator[IntArray]) -> Iterable[OptimiserRun]:
        if starts.objective.labels is not None:
            yield OptimiserRun(starts.objective, starts.neutral)
        seen = set()
        for guess in map(starts.aligned, islice(guesses, max(2, round(self.effort * (4 + 3 * self.states))))):
            if (key := guess.tobytes()) not in seen:
                seen.add(key)
                yield starts.run_from(guess)

    def _moves(self, views: Views) -> SplitMerge:
        point = self.best.objective.evaluate(self.best.point.values, posterior=True)
        return SplitMerge(point.posterior, views, self.random)

    def _split_and_merge(self, starts: Starts, views: Views, budget: int) -> None:
        """Split and merge the best model, and again any that improves on it, until `budget` tries in a row fail."""
        for _ in range(4 * self.states):
            score, moves = self._optima[0].rating.score, self._moves(views)
            # With the usual shrinkage, a rare state would begin with many more rows than it has.
            rare = chain(moves.to_outlying_segment(), moves.to_repeats() if can_collapse(self.objective) else ())
            self._race(starts.run_from(guess, shrinkage=10 / views.rows) for guess in rare)
            splits = islice(moves.splits(), budget)
            while self._optima[0].rating.score <= score + _SAME:
                if self._is_agreed or not (field := list(map(starts.run_from, islice(splits, 2 * self.states)))):
                    return
                self._race(field)

    def _try_more(self, starts: Starts, views: Views, guesses: Iterator[IntArray]) -> None:
        """Race further rounds where optima are nearly tied, since there are then usually more to find."""
        # Few states have few optima; many states, or many rows, make a round costly.
        most = min(self.states * (self.states - 1), 160 / self.states**2) * min(1.0, 400 / views.rows)
        rounds = 0
        while rounds < round(self.effort * min(most, self._optima.n_nearby * self.states / 2)):
            fresh = map(starts.aligned, islice(guesses, 2 * self.states))
            self._race(map(starts.run_from, [*fresh, *islice(self._moves(views).splits(), 3 * self.states)]))
            rounds += 1

    def _race(self, entrants: Iterable[OptimiserRun]) -> None:
        """Iterate each run until it is settled. The highest goes first, so that the others can be given up early."""
        optima = self._optima
        for run in sorted(entrants, key=lambda run: -run.point.objective):
            if not optima:
                self.best = run
            run.iterate(_MOST_ITERATIONS, _RACE_TOLERANCE, roughly=True, until=self._is_in_vain)
            if known := optima.destination_of(run):
                known.arrivals += 1
            elif not self._is_hopeless(run):
                optima.add(run)
                self.best = optima[0].run

    def _is_in_vain(self, run: OptimiserRun) -> bool:
        return len(run.history) > 2 and (self._is_hopeless(run) or self._optima.destination_of(run) is not None)

    def _is_hopeless(self, run: OptimiserRun) -> bool:
        if not self._optima or len(run.history) <= _FEWEST_ITERATIONS:
            return False
        best = self._optima[0]
        # Where the best took many iterations, as it does if the states overlap, a slow run may yet go far.
        hope = max(_LEAST_HOPE, len(best.run.history) / 2)
        return best.rating.is_sound and run.point.objective + hope * run.recent_gain < best.rating.score - _BEHIND


def _sample(data: Data, rows: int) -> Data:
    """Thin the data. A channel that is constant in the sample keeps the mean and spread that it has in the whole."""
    sample = thinned(data, rows)
    if sample.moments is not None:
        return sample
    resting = ~(np.fmin.reduce(sample.values) < np.fmax.reduce(sample.values))
    moments = np.full((2, len(resting)), np.nan)
    for channel in np.flatnonzero(resting):
        if len(column := data.values[np.isfinite(data.values[:, channel]), channel]) and np.ptp(1.0 * column):
            moments[:, channel] = column.mean(dtype=np.float64), column.std(dtype=np.float64)
    return sample.replaced(moments=moments) if resting.any() else sample


def best_run(objective: Objective, effort: float, random: np.random.Generator, limits: Limits) -> OptimiserRun:
    """Search, and optimise the winner to convergence on all the data."""
    trial = on_sample(objective)
    search = Search(first_run(trial, trial.start()), effort, random)
    with suppress(KeyboardInterrupt):
        search.run()
        run = _continued(objective, search.best)
        if trial is not objective and search.has_choices:
            run = _with_rare_regimes(run, effort, random)
        return _finish_soundly(run, search, limits)
    run = _continued(objective, search.best)
    run.reason = Reason.INTERRUPTED
    return run


def _finish_soundly(winner: OptimiserRun, search: Search, limits: Limits) -> OptimiserRun:
    """Finish the winner, and the runners-up too if one of its states collapses onto scattered ties on the way."""
    objective, finished = winner.objective, []
    others = (OptimiserRun(objective, within_limits(objective, other.point.values)) for other in search.runners_up)
    for run in chain([winner], others):
        finished.append(run.finish(limits))
        if run.reason is Reason.INTERRUPTED:
            return run
        if rating(objective, run.point).is_sound:
            break
    best = max(finished, key=_score) if len(finished) > 1 else winner
    if search.set_aside is not None:
        finished.append(OptimiserRun(objective, within_limits(objective, search.set_aside.point.values)))
    likeliest = max(finished, key=lambda run: run.point.log_likelihood)
    gain = likeliest.point.log_likelihood - best.point.log_likelihood
    if gain > _NOTABLE and _score(likeliest) < likeliest.point.objective:
        best.notes.append(
            f"A likelier model was set aside (its log-likelihood is about {gain:,.1f} higher): it spends a state on "
            "scattered ties or on a few close values, which are no regime."
        )
    return best


def _score(run: OptimiserRun) -> float:
    return rating(run.objective, run.point).score


def _with_rare_regimes(run: OptimiserRun, effort: float, random: np.random.Generator) -> OptimiserRun:
    """Search again if the partitions hold stretches that the winner on their sample does not describe."""
    objective = run.objective
    assert isinstance(objective, PartitionedObjective)
    if (rows := sample_with_outlying_segments(objective.process_at(run.point), objective.data)) is None:
        return run
    trial = Objective(objective.process, rows, objective.settings, objective.on_pass)
    search = Search(first_run(trial, trial.start()), effort, random)
    search.run()
    # The sample overstates how often the regime comes, which the first steps on all the rows put right.
    candidates = [run, OptimiserRun(objective, within_limits(objective, search.best.point.values))]
    for candidate in candidates:
        candidate.iterate(2, TOLERANCE)
    return max(candidates, key=_score)


def _continued(objective: Objective, best: OptimiserRun) -> OptimiserRun:
    """Carry a run of the search on under the whole objective."""
    run = first_run(objective, within_limits(objective, best.point.values))
    run.history[:0] = best.history[:-1] if best.objective.data is objective.data else []
    return run
