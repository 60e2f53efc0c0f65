"""From a search's winner to an optimum on all the data."""

from contextlib import suppress
from itertools import chain

import numpy as np

from wonham.data.partitioned import Partitioned
from wonham.errors import DataError
from wonham.learn.climbing import Climb, Reason
from wonham.learn.oddities import sample_with_oddities
from wonham.learn.problem import Problem, Values
from wonham.learn.search import Search
from wonham.learn.soundness import collapsed_states
from wonham.parameters.stopping import TOLERANCE


def finish(climb: Climb, limits: tuple[int, float], method: str) -> Climb:
    try:
        climb.run(*limits, method)
    except KeyboardInterrupt:
        climb.reason = Reason.INTERRUPTED
    return climb


def first_climb(problem: Problem, values: Values) -> Climb:
    climb = Climb(problem, values)
    if climb.point.objective == -np.inf:
        problem.require_possible()
        raise DataError("The data or the priors give the starting model a probability of zero.")
    return climb


def best_climb(problem: Problem, effort: float, random: np.random.Generator, limits: tuple[int, float]) -> Climb:
    """The winner of a search, climbed to its optimum on all the data."""
    data, process, trial = problem.data, problem.process, problem
    if isinstance(data, Partitioned):
        trial = Problem(process, process.observed(data.survey.sample), problem.settings, problem.on_pass)
    search = Search(first_climb(trial, trial.start()), effort, random)
    with suppress(KeyboardInterrupt):
        search.run()
        climb = _carried_on(problem, search.best)
        if isinstance(data, Partitioned) and search.has_choices:
            climb = _with_rare_regimes(climb, effort, random)
        return _finish_soundly(climb, search.runners_up, limits)
    climb = _carried_on(problem, search.best)
    climb.reason = Reason.INTERRUPTED
    return climb


def _finish_soundly(winner: Climb, runners_up: list[Climb], limits: tuple[int, float]) -> Climb:
    """What looked like an optimum in the race may be a plateau, beyond which a state collapses."""
    problem = winner.problem
    for climb in chain([winner], (Climb(problem, other.point.values) for other in runners_up)):
        if finish(climb, limits, "auto").reason is Reason.INTERRUPTED or _is_sound(climb):
            return climb
    return winner


def _is_sound(climb: Climb) -> bool:
    return climb.point.objective > -np.inf and not collapsed_states(climb.problem, climb.point).any()


def _with_rare_regimes(climb: Climb, effort: float, random: np.random.Generator) -> Climb:
    """Search again if the partitions hold stretches that the winner on their sample does not describe."""
    problem = climb.problem
    if (rows := sample_with_oddities(problem.process_at(climb.point), problem.data)) is None:  # type: ignore[arg-type]
        return climb
    trial = Problem(problem.process, rows, problem.settings, problem.on_pass)
    search = Search(first_climb(trial, trial.start()), effort, random)
    search.run()
    # The sample overstates how often the regime comes, which the first steps on all the rows put right.
    rivals = [climb, Climb(problem, search.best.point.values)]
    for rival in rivals:
        rival.run(2, TOLERANCE)
    return max(rivals, key=lambda own: (_is_sound(own), own.point.objective))


def _carried_on(problem: Problem, best: Climb) -> Climb:
    climb = first_climb(problem, best.point.values)
    climb.history[:0] = best.history[:-1] if best.problem.data is problem.data else []
    return climb
