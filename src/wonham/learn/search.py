"""The search for the best local optimum: race many starts, vary the best of them, and finish the winner."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain, cycle, islice, pairwise
from operator import attrgetter

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.data import Data, thinned
from wonham.engine import STACK, SharedRows
from wonham.learn.aitken import accelerated
from wonham.learn.collapse import Rating, can_collapse, expected_moves, rating
from wonham.learn.objective import Objective
from wonham.learn.optimiser import Limits, OptimiserRun, Reason, first_run
from wonham.learn.outliers import sample_with_outlying_segments
from wonham.learn.partitioned import PartitionedObjective, on_sample
from wonham.learn.race import Race
from wonham.learn.stack import OPEN_START, Stacks, can_stack
from wonham.learn.starts import SHRINKAGE, SplitMerge, Starts, Views, crossed, drawn_states, swapped, within_limits
from wonham.parameters import TOLERANCE

_SAME = 0.02  # nats; a smaller gain is the same optimum
_IN_SIGHT = 3.0  # nats; a run that is further below an optimum is not compared with it
_CLOSE = 4.0  # nats; an optimum within this of the best is a nearby one
_NEAR = 0.4  # for each state, as a sum of squares of the differences between two signatures
_REACH = 2.0  # nats; a run of a race that may gain more has not yet come to an optimum
_MOST_KEPT = 20

_FEWEST_ITERATIONS, _MOST_ITERATIONS = 4, 52  # of a run, before it may be given up and in all
_RACE_TOLERANCE = 2e-3
# A run is given up when at least this many times its recent gain would still leave it so many nats behind the best.
_LEAST_HOPE, _BEHIND = 6.0, 2.0
_FINALISTS = 3
_ROWS_A_STATE, _LEAST_ROWS_A_STATE = 4000, 1000  # of the sample that a search on long data begins with
_NARROW, _FEW_ROWS = 0.55, 400  # the share of first guesses that have a narrow state, which falls beyond these rows

_VARIATIONS = "split", "cross", "swap", "cross", "fresh", "swap", "split", "cross", "swap"  # taken in turn
_PARENTS, _FROM_THE_BEST = 10, 0.6  # the optima that are varied, and the share of variations that begin with the best
_CHEAP = 30_000  # rows times states
_RUGGED = 1.0  # nats; once variations have gained this much, they are worth more tries

_NOTABLE = 0.1  # nats; a likelier model that was set aside gets a note from here on


class LocalOptimum:
    """Where a run has nearly converged, and how many runs have arrived at the same place."""

    def __init__(self, objective: float, run: Callable[[], OptimiserRun], is_doubtful: bool = True) -> None:
        """`run` is called only if need be. One that `is_doubtful` may owe its objective to a spurious state."""
        self.objective, self._run, self.arrivals = objective, run, 1
        self.rating = rating(self.run.objective, self.run.point) if is_doubtful else Rating(objective, True)
        self._states: IntArray | None = None

    @cached_property
    def run(self) -> OptimiserRun:
        return self._run()

    def states(self, random: np.random.Generator) -> IntArray:
        """Return a guess of each row's state, which is drawn once."""
        if self._states is None:
            self._states = drawn_states(self.run, random)
        return self._states

    @cached_property
    def signature(self) -> FloatArray:
        return _signature(self.run)


class LocalOptima(list[LocalOptimum]):
    """The optima that a search has reached on one objective, with the best first."""

    def add(self, run: OptimiserRun) -> None:
        self._insert(LocalOptimum(run.point.objective, lambda: run))

    def add_from(self, race: Race, runs: int) -> None:
        """Count each of a race's first `runs` as an arrival at a known optimum, or else as a new one."""
        objectives, hopes, doubts = race.standing.score.tolist(), race.hope.tolist(), race.standing.is_doubtful.tolist()
        for number in sorted((at for at in range(runs) if objectives[at] > -np.inf), key=lambda at: -objectives[at]):
            objective, hope = objectives[number], max(hopes[number], 0.0)
            reach = min(hope, _REACH) + _SAME
            if ahead := [optimum for optimum in self if -_SAME < optimum.objective - objective < reach]:
                min(ahead, key=attrgetter("objective")).arrivals += 1
            elif not self or objective > self[0].rating.score or (hope < _REACH and not doubts[number]):
                self._insert(LocalOptimum(objective, partial(race.run_of, number), doubts[number]))

    def _insert(self, optimum: LocalOptimum) -> None:
        self.append(optimum)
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
            if -_SAME < optimum.objective - score < _IN_SIGHT:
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
    """One search. `best` is at all times the best run so far, so an interruption loses little.

    `learns_start` is false if the fit will set its start from the states' shares of the rows.
    """

    def __init__(self, neutral: OptimiserRun, effort: float, random: np.random.Generator, learns_start: bool) -> None:
        self.objective, self.effort, self.random = neutral.objective, effort, random
        self.states, self._learns_start = len(self.objective.process.states), learns_start
        self.best = neutral
        self.set_aside: OptimiserRun | None = None  # one that is likelier than `best`, but ranks lower
        self.stacks: Stacks | None = None  # if the runs on the present rows share the lanes
        self._optima = LocalOptima()

    @property
    def has_choices(self) -> bool:
        """Whether any row's state is in doubt."""
        labels = self.objective.labels
        return self.states > 1 and (labels is None or bool(labels.max() >= self.states))

    @property
    def runners_up(self) -> Iterator[OptimiserRun]:
        return (optimum.run for optimum in self._optima[1:_FINALISTS] if optimum.rating.is_sound)

    def run(self) -> None:
        """Search a sample of long data first, and then all of it from the best few optima of the sample."""
        objective = self.objective
        if not self.has_choices:
            self.best = Starts(objective, self.random).run_from(np.zeros(objective.data.n_rows, np.int64))
            return
        rows, whole = rows_to_search(objective.data, self.states, self.effort), objective.data
        most = SharedRows.most_rows(self.states) if can_stack(objective, self.best.point) else 0
        if most >= _LEAST_ROWS_A_STATE * self.states:  # a smaller sample is worth it if its runs can share the lanes
            rows = min(rows, most)
        for data in [whole] if rows == whole.n_rows else [sample_of(whole, rows), whole]:
            finalists, self._optima = self._optima[:_FINALISTS], LocalOptima()
            stage = self._stage(data, is_stacked=not finalists and rows <= most)
            starts, views = Starts(stage, self.random), Views(stage.process.emission.features(stage.training))
            if finalists:
                self._race(OptimiserRun(stage, within_limits(stage, optimum.run.point.values)) for optimum in finalists)
                self._improve(starts, views, None)
            else:
                guesses = views.guesses(self.states, self.random)
                self._race_first(starts, views, guesses)
                self._improve(starts, views, guesses)
            likeliest = max(self._optima, key=attrgetter("objective"))
            if likeliest.objective > self._optima[0].objective + _SAME:
                self.set_aside = likeliest.run

    def _stage(self, data: Data, is_stacked: bool) -> Objective:
        """Return the objective on these rows, and set up its stacks if it is to have them."""
        whole, self.stacks = self.objective, None
        if is_stacked:
            stage = whole if data is whole.data else Objective(whole.process, data, whole.settings, whole.on_pass)
            self.stacks = Stacks(stage, self._learns_start)
            return stage
        return Objective(whole.process, data, whole.settings, whole.on_pass, open_start=OPEN_START)

    def _race_first(self, starts: Starts, views: Views, guesses: Iterator[IntArray]) -> None:
        if starts.objective.labels is not None:
            self._race([OptimiserRun(starts.objective, starts.neutral)])
        count, narrow = max(2, round(self.effort * (4 + 3 * self.states))), 0
        if self.stacks:
            count = STACK * math.ceil(max(count / STACK, self.effort * self.states * _thrift(views.rows, self.states)))
            # On few rows, the best optimum often has a state that is far narrower than any cluster.
            narrow = int(count * min(_NARROW, _FEW_ROWS / views.rows))
        mixed = chain(islice(guesses, count - narrow), islice(views.narrow_guesses(self.states, self.random), narrow))
        self._race_from(starts, list({guess.tobytes(): guess for guess in map(starts.aligned, mixed)}.values()))

    def _improve(self, starts: Starts, views: Views, guesses: Iterator[IntArray] | None) -> None:
        """Race variations on the best optima, until so many in a row have failed as are worth trying.

        Without fresh `guesses` the optima are those of a sample, which only need a few splits.
        """
        first = self._optima[0].rating.score
        for _ in range(4 * self.states):
            best, tried = self._optima[0], 0
            moves = SplitMerge(partial(best.states, self.random), views, self.states, self.random)
            # With the usual shrinkage, a rare state would begin with many more rows than it has.
            rare = chain(moves.to_outlying_segment(), moves.to_repeats() if can_collapse(self.objective) else ())
            self._race_from(starts, list(rare), shrinkage=10 / views.rows)
            variations = moves.splits() if guesses is None else self._variations(starts, views, moves.splits(), guesses)
            while self._optima[0].rating.score <= best.rating.score + _SAME:
                most = self._worth_trying(views.rows, best.rating.score > first + _RUGGED)
                if guesses is None:
                    most = min(most, int(self.effort * self.states))
                if tried >= most or not (field := list(islice(variations, self._at_once(most - tried)))):
                    return
                self._race_from(starts, field)
                tried += len(field)

    def _at_once(self, left: int) -> int:
        """Return how many of the tries that are left to race together. A stack takes as long full as not."""
        if not self.stacks:
            return min(left, 2 * self.states)
        return STACK * min(math.ceil(left / STACK), 2 if self.states < 5 else 4 if self.states < 8 else 6)

    def _worth_trying(self, rows: int, has_gained: bool) -> int:
        """Return how many variations to try on the best optimum: none if many runs led to it, and none to one near."""
        best, states, nearby = self._optima[0], self.states, self._optima.n_nearby
        arrivals = best.arrivals * best.rating.is_sound / max(1.0, self.effort)
        if arrivals >= states if self.stacks and states < 4 else arrivals >= 2 + 2 * states and not nearby:
            return 0
        if self.stacks:
            tries = STACK * (states - 1) if states < 5 else min(states, 10) * (48 if has_gained else 10)
            return math.ceil(self.effort * tries * _thrift(rows, states))
        # Where optima are nearly tied there are usually more. Few states have few; many states or rows cost much.
        rounds = min(min(states * (states - 1), 160 / states**2) * min(1.0, _FEW_ROWS / rows), nearby * states / 2)
        return int(self.effort * states * (2 * min(states, 5) + 5 * round(rounds)))

    def _variations(
        self, starts: Starts, views: Views, splits: Iterator[IntArray], guesses: Iterator[IntArray]
    ) -> Iterator[IntArray]:
        """Yield without end splits of the best optimum, crosses and swaps between the best few, and fresh guesses."""
        random = self.random
        for kind in cycle(_VARIATIONS):
            if kind == "split" and (split := next(splits, None)) is not None:
                yield split
            elif kind == "fresh":
                yield starts.aligned(next(guesses))
            else:
                ranks = random.permutation(min(len(self._optima), _PARENTS))[:2].tolist() * 2
                first, second = (0, max(ranks)) if random.random() < _FROM_THE_BEST else ranks[:2]
                parents = self._optima[first].states(random), self._optima[second].states(random)
                vary = crossed if kind == "cross" and first != second else swapped
                yield starts.aligned(vary(*parents, views, self.states, random))

    def _race_from(self, starts: Starts, guesses: list[IntArray], shrinkage: float = SHRINKAGE) -> None:
        """Race the runs from these guesses: in step if there are stacks, and otherwise one after another."""
        if not self.stacks or not guesses:
            self._race(starts.run_from(guess, shrinkage) for guess in guesses)
            return
        stack = self.stacks.holding(len(guesses))
        parts = (guesses[first : first + stack.models] for first in range(0, len(guesses), stack.models))
        race = Race(self.stacks, stack, [starts.stacked(stack, part, shrinkage) for part in parts])
        try:
            race.run(self._optima[0].rating.score if self._optima else -np.inf)
        finally:  # after Ctrl-C too
            self._optima.add_from(race, len(guesses))
            self.best = self._optima[0].run if self._optima else self.best
        self._race(map(race.run_of, np.flatnonzero(~(race.standing.score[: len(guesses)] > -np.inf)).tolist()))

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


def _thrift(rows: int, states: int) -> float:
    """Return the share of the usual runs to make. Stacks make small problems cheap, and large ones hardly so."""
    return min(1.0, _CHEAP / (rows * states))


def rows_to_search(data: Data, states: int, effort: float) -> int:
    """Return how many rows a search begins with, which is all of them unless there are many more."""
    rows = int(_ROWS_A_STATE * states * effort**0.5)
    return data.n_rows if data.n_rows <= 2 * rows else rows


def sample_of(data: Data, rows: int) -> Data:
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


def best_run(
    objective: Objective, effort: float, random: np.random.Generator, limits: Limits, learns_start: bool = True
) -> OptimiserRun:
    """Search, and optimise the winner to convergence on all the data."""
    trial = on_sample(objective)
    search = Search(first_run(trial, trial.start()), effort, random, learns_start)
    with suppress(KeyboardInterrupt):
        search.run()
        search.best.reason = Reason.ITERATIONS
        if search.stacks and search.stacks.objective is trial:
            search.best = accelerated(search.stacks, search.best, limits[0])
        run = _continued(objective, search.best)
        if trial.data.n_rows < objective.data.n_rows and search.has_choices:
            run = _with_rare_regimes(run, effort, random)
        # A start that is about to be replaced need not be learnt first.
        is_ready = run.reason is Reason.CONVERGED and not learns_start and "initial" in objective.blocks
        run = _finish_soundly(run, search, limits, is_ready)
        run.runners_up = (other.point.values for other in search.runners_up)
        return run
    run = _continued(objective, search.best)
    run.reason = Reason.INTERRUPTED
    return run


def _finish_soundly(winner: OptimiserRun, search: Search, limits: Limits, is_ready: bool) -> OptimiserRun:
    """Finish the winner, and the runners-up too if one of its states collapses onto scattered ties on the way."""
    objective, finished = winner.objective, []
    others = (OptimiserRun(objective, within_limits(objective, other.point.values)) for other in search.runners_up)
    for run in chain([winner], others):
        finished.append(run if run is winner and is_ready else run.finish(limits))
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
    search = Search(first_run(trial, trial.start()), effort, random, True)
    search.run()
    # The sample overstates how often the regime comes, which the first steps on all the rows put right.
    candidates = [run, OptimiserRun(objective, within_limits(objective, search.best.point.values))]
    for candidate in candidates:
        candidate.iterate(2, TOLERANCE)
    return max(candidates, key=_score)


def _continued(objective: Objective, best: OptimiserRun) -> OptimiserRun:
    """Carry a run of the search on under the whole objective."""
    if best.objective is objective:
        return best
    run = first_run(objective, within_limits(objective, best.point.values))
    if best.objective.data.n_rows == objective.data.n_rows:
        run.history[:0], run.reason = best.history[:-1], best.reason
    return run
