"""The two ways to fit, from their arguments to a finished climb."""

from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from wonham.data import Data, as_data
from wonham.data.partitioned import Partitioned, streamed
from wonham.errors import DataError, ModelError
from wonham.learn.climbing import METHODS, Climb, Reason
from wonham.learn.oddities import sample_with_oddities
from wonham.learn.partitioned import PartitionedProblem
from wonham.learn.paths import as_paths
from wonham.learn.problem import Problem, Settings, Values
from wonham.learn.progress import Progress
from wonham.learn.search import Search
from wonham.learn.soundness import collapsed_states
from wonham.parameters.checks import numbers, one_of
from wonham.parameters.domains import Domain
from wonham.parameters.stopping import TOLERANCE, checked_limits
from wonham.partitions.tallies import not_adding_up
from wonham.process import Process

_EFFORT = Domain("above 0 and at most 1000", lambda effort: (effort > 0) & (effort <= 1000))


def _finish(climb: Climb, limits: tuple[int, float], method: str) -> Climb:
    try:
        climb.run(*limits, method)
    except KeyboardInterrupt:
        climb.reason = Reason.INTERRUPTED
    return climb


def _problem(process: Process, data: Data | Partitioned, settings: Settings, progress: Progress) -> Problem:
    if isinstance(data, Partitioned):
        return PartitionedProblem(process, data, settings, progress)
    return Problem(process, process.observed(data), settings, progress)


def to_learn_from(given: Any, can_stream: bool = True) -> tuple[Data | Partitioned, Data]:
    """The data, safe from later changes unless it is too large to copy, and rows in memory that show its form."""
    if (partitions := streamed(given)) is not None and (can_stream or partitions is given):
        return partitions, partitions.survey.census
    return (data := as_data(given).copy()), data


def _first_climb(problem: Problem, values: Values) -> Climb:
    climb = Climb(problem, values)
    if climb.point.objective == -np.inf:
        problem.require_possible()
        raise DataError("The data or the priors give the starting model a probability of zero.")
    return climb


def climb_from(
    process: Process, data: Data | Partitioned, settings: Settings, method: str, max_iterations: int, tolerance: float
) -> Climb:
    one_of(method, "method", METHODS)
    limits = checked_limits(max_iterations, tolerance)
    settings = settings._replace(fixed=as_paths(settings.fixed), shared=as_paths(settings.shared))
    with Progress() as progress:
        problem = _problem(process, data, settings, progress)
        if method == "em" and isinstance(data, Partitioned) and (lacking := not_adding_up(process)):
            raise ModelError(f"method='em' for {lacking[0]} needs all the rows in one place. Leave method out.")
        return _finish(_first_climb(problem, problem.start()), limits, method)


def search_from(
    process: Process,
    data: Data | Partitioned,
    settings: Settings,
    effort: float,
    random: np.random.Generator,
    max_iterations: int,
    tolerance: float,
) -> Climb:
    """`process` gives the model's form; its parameters are only a point of departure."""
    effort = float(numbers(effort, "effort", _EFFORT, [0], "a number"))
    limits = checked_limits(max_iterations, tolerance)
    with Progress() as progress:
        problem = trial = _problem(process, data, settings, progress)
        if isinstance(data, Partitioned):
            trial = Problem(process, process.observed(data.survey.sample), settings, progress)
        search = Search(_first_climb(trial, trial.start()), effort, random)
        with suppress(KeyboardInterrupt):
            search.run()
            climb = _carried_on(problem, search.best)
            if isinstance(data, Partitioned) and search.has_choices:
                climb = _with_rare_regimes(climb, effort, random)
            return _in_order(_finish_soundly(climb, search.runners_up, limits))
        climb = _carried_on(problem, search.best)
        climb.reason = Reason.INTERRUPTED
        return _in_order(climb)


def _finish_soundly(winner: Climb, runners_up: list[Climb], limits: tuple[int, float]) -> Climb:
    """What looked like an optimum in the race may be a plateau, beyond which a state collapses."""
    problem = winner.problem
    for climb in chain([winner], (Climb(problem, other.point.values) for other in runners_up)):
        if _finish(climb, limits, "auto").reason is Reason.INTERRUPTED or _is_sound(climb):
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
    search = Search(_first_climb(trial, trial.start()), effort, random)
    search.run()
    # The sample overstates how often the regime comes, which the first steps on all the rows put right.
    rivals = [climb, Climb(problem, search.best.point.values)]
    for rival in rivals:
        rival.run(2, TOLERANCE)
    return max(rivals, key=lambda own: (_is_sound(own), own.point.objective))


def _carried_on(problem: Problem, best: Climb) -> Climb:
    climb = _first_climb(problem, best.point.values)
    climb.history[:0] = best.history[:-1] if best.problem.data is problem.data else []
    return climb


def _in_order(climb: Climb) -> Climb:
    """The states sorted by the emission's ranks, unless labels or constraints already tell them apart."""
    problem, values = climb.problem, climb.point.values
    order = np.argsort(climb.point.emission.ranks(), kind="stable")
    if not problem.has_like_states:
        return climb
    moved = {}
    for key, block in problem.blocks.items():
        index = np.ix_(order, order) if block.parameter.between_states else order
        if len(block.start) != len(order):  # common to all the states
            moved[key] = values[key]
            continue
        alike = block.sharers * block.free
        if not np.array_equal(alike[index], alike):
            return climb
        moved[key] = values[key][index]
    climb.point = problem.evaluate(moved)
    return climb
