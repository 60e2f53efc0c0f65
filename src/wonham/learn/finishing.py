"""From a search's winner to an optimum on all the data."""

from contextlib import suppress
from itertools import chain

import numpy as np

from wonham.data import Partitioned
from wonham.errors import DataError
from wonham.learn.climbing import Climb, Reason
from wonham.learn.oddities import sample_with_oddities
from wonham.learn.problem import Problem
from wonham.learn.search import Search
from wonham.learn.soundness import standing
from wonham.learn.starts import within_limits
from wonham.parameters import TOLERANCE, Values

_NOTABLE = 0.1  # nats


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
        return _finish_soundly(climb, search, limits)
    climb = _carried_on(problem, search.best)
    climb.reason = Reason.INTERRUPTED
    return climb


def _finish_soundly(winner: Climb, search: Search, limits: tuple[int, float]) -> Climb:
    """What looked like an optimum in the race may be a plateau, beyond which a state collapses onto scattered ties."""
    problem, finished = winner.problem, []
    others = (Climb(problem, within_limits(problem, other.point.values)) for other in search.runners_up)
    for climb in chain([winner], others):
        finished.append(finish(climb, limits, "auto"))
        if climb.reason is Reason.INTERRUPTED:
            return climb
        if standing(problem, climb.point).is_sound:
            break
    best = max(finished, key=_height) if len(finished) > 1 else winner
    if search.set_aside is not None:
        finished.append(Climb(problem, within_limits(problem, search.set_aside.point.values)))
    likeliest = max(finished, key=lambda own: own.point.log_likelihood)
    gain = likeliest.point.log_likelihood - best.point.log_likelihood
    if gain > _NOTABLE and _height(likeliest) < likeliest.point.objective:
        best.notes.append(
            f"A likelier model was set aside (its log-likelihood is about {gain:,.1f} higher): it spends a state on "
            "scattered ties or on a few close values, which are no regime."
        )
    return best


def _height(climb: Climb) -> float:
    return standing(climb.problem, climb.point).height


def _with_rare_regimes(climb: Climb, effort: float, random: np.random.Generator) -> Climb:
    """Search again if the partitions hold stretches that the winner on their sample does not describe."""
    problem = climb.problem
    if (rows := sample_with_oddities(problem.process_at(climb.point), problem.data)) is None:  # type: ignore[arg-type]
        return climb
    trial = Problem(problem.process, rows, problem.settings, problem.on_pass)
    search = Search(first_climb(trial, trial.start()), effort, random)
    search.run()
    # The sample overstates how often the regime comes, which the first steps on all the rows put right.
    rivals = [climb, Climb(problem, within_limits(problem, search.best.point.values))]
    for rival in rivals:
        rival.run(2, TOLERANCE)
    return max(rivals, key=_height)


def _carried_on(problem: Problem, best: Climb) -> Climb:
    climb = first_climb(problem, within_limits(problem, best.point.values))
    climb.history[:0] = best.history[:-1] if best.problem.data is problem.data else []
    return climb
