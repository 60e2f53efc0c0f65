"""The two ways to fit, from their arguments to a finished climb."""

from typing import Any

import numpy as np

from wonham.data import Data, as_data
from wonham.data.partitioned import Partitioned, streamed
from wonham.errors import ModelError
from wonham.learn.climbing import METHODS, Climb
from wonham.learn.finishing import best_climb, finish, first_climb
from wonham.learn.partitioned import PartitionedProblem
from wonham.learn.paths import as_paths
from wonham.learn.problem import Problem, Settings
from wonham.learn.progress import Progress
from wonham.parameters.checks import numbers, one_of
from wonham.parameters.domains import Domain
from wonham.parameters.stopping import checked_limits
from wonham.partitions.tallies import not_adding_up
from wonham.process import Process

_EFFORT = Domain("above 0 and at most 1000", lambda effort: (effort > 0) & (effort <= 1000))


def _problem(process: Process, data: Data | Partitioned, settings: Settings, progress: Progress) -> Problem:
    if isinstance(data, Partitioned):
        return PartitionedProblem(process, data, settings, progress)
    return Problem(process, process.observed(data), settings, progress)


def to_learn_from(given: Any, can_stream: bool = True) -> tuple[Data | Partitioned, Data]:
    """The data, safe from later changes unless it is too large to copy, and rows in memory that show its form."""
    if (partitions := streamed(given)) is not None and (can_stream or partitions is given):
        return partitions, partitions.survey.census
    return (data := as_data(given).copy()), data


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
        return finish(first_climb(problem, problem.start()), limits, method)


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
        return _in_order(best_climb(_problem(process, data, settings, progress), effort, random, limits))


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
