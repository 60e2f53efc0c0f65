"""Many independent fits as one batch: a model for each series, bootstrap sample, window or class.

Results come in the order of the problems, and none depends on the other problems of its batch. A problem that cannot be
fitted yields its error. Ctrl-C raises KeyboardInterrupt, and the results that were yielded before it stand.
"""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from wonham.data import Data
from wonham.errors import DataError, ModelError
from wonham.inference import Process
from wonham.learn.estimation import Choices, refine_from, search_from
from wonham.learn.objective import Settings
from wonham.learn.optimiser import OptimiserRun, Reason

type Problem = tuple[Process, Data]
type Outcome = OptimiserRun | ModelError | DataError


def search_each(
    problems: Iterable[Problem],
    settings: Settings,
    effort: float,
    random: np.random.Generator,
    max_iterations: int,
    tolerance: float,
    choices: Choices,
) -> Iterator[Outcome]:
    """Search each problem as `search_from` does. Every search draws from its own copy of `random`."""
    for process, data in problems:
        yield _outcome(
            search_from, process, data, settings, effort, deepcopy(random), max_iterations, tolerance, choices
        )


def refine_each(
    problems: Iterable[Problem], settings: Settings, initial: Any, max_iterations: int, tolerance: float
) -> Iterator[Outcome]:
    """Optimise each problem from the parameters of its process, as `refine_from` does."""
    for process, data in problems:
        yield _outcome(refine_from, process, data, settings, initial, max_iterations, tolerance)


def _outcome(fit: Callable[..., OptimiserRun], *arguments: Any) -> Outcome:
    try:
        run = fit(*arguments)
    except (ModelError, DataError) as error:
        return error
    if run.reason is Reason.INTERRUPTED:
        raise KeyboardInterrupt
    return run
