"""The two ways to fit, from their arguments to a finished climb."""

import re
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from wonham.chains import Dynamics
from wonham.common.names import listed
from wonham.data import Data, Partitioned, as_data, is_frame, streamed
from wonham.errors import ModelError
from wonham.inference import Process, not_adding_up
from wonham.learn.climbing import METHODS, Climb, Reason
from wonham.learn.finishing import best_climb, finish, first_climb
from wonham.learn.fitted import Fit
from wonham.learn.initial import first_limits, prepared, rule_of, with_final_start
from wonham.learn.ordering import asked_entries, in_order
from wonham.learn.partitioned import PartitionedProblem
from wonham.learn.problem import Problem, Settings
from wonham.learn.progress import Progress
from wonham.parameters import Domain, Paths, Values, checked_limits, held_values, numbers, one_of

_EFFORT = Domain("above 0 and at most 1000", lambda effort: (effort > 0) & (effort <= 1000))


class Choices(NamedTuple):
    """What a search is asked for, besides its `Settings`."""

    initial: Any = "free"
    order_by: str | None = None
    has_transition: bool = False  # the user gave the chain's values, so they may be held


_TEXTBOOK = Choices()
_CLEAR_GAIN, _TRIAL = 3.0, (10, 0.02)  # nats; and the iterations and the tolerance in which they must be gained


def _problem(process: Process, data: Data | Partitioned, settings: Settings, progress: Callable[[], None]) -> Problem:
    if isinstance(data, Partitioned):
        return PartitionedProblem(process, data, settings, progress)
    return Problem(process, process.observed(data), settings, progress)


def to_learn_from(given: Any, can_stream: bool = True) -> tuple[Data | Partitioned, Data]:
    """The data, safe from later changes unless it is too large to copy, and rows in memory that show its form."""
    if (partitions := streamed(given)) is not None and (can_stream or partitions is given):
        return partitions, partitions.survey.census
    return (data := as_data(given).copy()), data


def climb_from(
    process: Process,
    data: Data | Partitioned,
    settings: Settings,
    method: str,
    max_iterations: int,
    tolerance: float,
    initial: Any = "auto",
) -> Climb:
    one_of(method, "method", METHODS)
    limits, rule = checked_limits(max_iterations, tolerance), rule_of(initial, settings)
    if rule == "auto" and (method == "em" or not limits[0]):
        rule = "free"
    process, settings = prepared(process, data, settings, initial, is_search=False)
    with Progress() as progress:
        problem = _problem(process, data, settings, progress)
        if method == "em" and isinstance(data, Partitioned) and (lacking := not_adding_up(process)):
            raise ModelError(f"method='em' for {lacking[0]} needs all the rows in one place. Leave method out.")
        climb = finish(first_climb(problem, problem.start()), first_limits(problem, rule, limits), method)
        try:
            return with_final_start(climb, rule, (limits[0] - len(climb.history) + 1, limits[1]), method)
        except KeyboardInterrupt:
            climb.reason = Reason.INTERRUPTED
            return climb


def search_from(
    process: Process,
    data: Data | Partitioned,
    settings: Settings,
    effort: float,
    random: np.random.Generator,
    max_iterations: int,
    tolerance: float,
    choices: Choices = _TEXTBOOK,
) -> Climb:
    """`process` gives the model's form; its parameters are only a point of departure."""
    effort = float(numbers(effort, "effort", _EFFORT, [0], "a number"))
    limits, rule = checked_limits(max_iterations, tolerance), rule_of(choices.initial, settings)
    with Progress() as progress:
        form, restrictions = prepared(process, data, settings, choices.initial, is_search=True)
        problem = _problem(form, data, restrictions, progress)
        _refuse_held_guesses(
            settings, {"transition": choices.has_transition, "initial": rule in ("known", "stationary")}
        )
        asked = None if choices.order_by is None else asked_entries(problem, choices.order_by)
        climb = best_climb(problem, effort, random, first_limits(problem, rule, limits))
        try:
            climb = in_order(climb, asked)
            climb = _with_absorbing_states(climb, limits)
            climb = _with_censored_start(climb, limits) if rule == "auto" else climb
            return with_final_start(climb, rule, (0, 0.0) if climb.reason is Reason.ITERATIONS else limits)
        except KeyboardInterrupt:
            climb.reason = Reason.INTERRUPTED
            return climb


def _refuse_held_guesses(settings: Settings, is_given: dict[str, bool]) -> None:
    """A bare path holds present values, and a search has none but those that the user gave."""
    for path, values in held_values(settings.fixed).items():
        if values is None and not is_given.get(re.split(r"[.\[]", path)[0].strip()):
            raise ModelError(
                f"A search has no values of its own to hold {path!r} at. Give them, as in fixed={{{path!r}: ...}} "
                f"(--fixed '{path}=...'), or build a model and call its fit (--start)."
            )


def _with_absorbing_states(climb: Climb, limits: tuple[int, float]) -> Climb:
    """Make absorbing the states that the data never leaves, in a chain whose parameters cannot say so."""
    problem, point = climb.problem, climb.point
    if climb.reason is Reason.INTERRUPTED or point.objective == -np.inf or "initial" not in point.values:
        return climb
    if (dynamics := point.dynamics.with_absorbing_states(point.expectations)) is point.dynamics:
        return climb
    own = [block for key, block in problem.blocks.items() if key.startswith("transition")]
    named = [*problem.settings.fixed, *chain(*problem.settings.shared), *(problem.settings.priors or ())]
    if any(block.pseudocounts is not None for block in own) or any(
        str(path).startswith("transition") for path in named
    ):
        return climb
    process = problem.process.with_parts(dynamics, problem.process.emission, problem.process.start.initial)
    simpler = _problem(process, problem.data, problem.settings, problem.on_pass)
    final = first_climb(
        simpler, point.values | {key: p.values for key, p in dynamics.parameters(simpler.schedule).items()}
    )
    names = listed([process.states.names[state] for state in np.flatnonzero(np.isinf(dynamics.expected_durations()))])
    final.history[:0], final.notes = (
        climb.history[:-1],
        [*climb.notes, f"No visit to {names} ends, so it is never left."],
    )
    return finish(final, limits, "auto") if climb.reason is not Reason.ITERATIONS else final


def _with_censored_start(climb: Climb, limits: tuple[int, float]) -> Climb:
    """Recordings that begin in mid-visit have short first visits, which would bias the durations down."""
    problem, point = climb.problem, climb.point
    if climb.reason is not Reason.CONVERGED or (dynamics := point.dynamics.with_censored_start()) is point.dynamics:
        return climb
    process = problem.process.with_parts(dynamics, problem.process.emission, problem.process.start.initial)
    censored = Climb(_problem(process, problem.data, problem.settings, problem.on_pass), point.values)
    if not censored.run(*_TRIAL, roughly=True).point.objective > point.objective + _CLEAR_GAIN:
        return climb
    censored.notes = [
        *climb.notes,
        "The sequences seem to begin in mid-visit, so their first visits count as censored.",
    ]
    return finish(censored, limits, "auto")


def fit_from(
    process: Process,
    as_model: Callable[[Process], Any],
    data: Any,
    *,
    initial: Any,
    fixed: Any,
    shared: Any,
    pseudocount: Any,
    priors: Any,
    method: str,
    max_iterations: int,
    tolerance: float,
) -> Fit:
    """Optimise from a model to the nearest local optimum. This is `HMM.fit`."""
    if isinstance(data, Partitioned):  # its columns get the roles that the model remembers before they are read
        data = data.as_expected(process.expected)
    elif is_frame(data):
        data = process.observed(data)
    data, shown = to_learn_from(data, not process.dynamics.is_per_step)
    process = process.remembering(process.observed(shown))
    settings = Settings.of(fixed, shared, pseudocount, priors)
    return Fit(climb_from(process, data, settings, method, max_iterations, tolerance, initial), as_model)


class EMStep(NamedTuple):
    """The parameters before and after one step of EM, and what they become."""

    before: Values
    after: Values
    dynamics: Dynamics
    log_likelihood: float
    paths: Paths


def em_step(process: Process, data: Data) -> EMStep | None:
    """Take exactly one step of EM. Return None if the chain's M-step has no closed form."""
    climb = climb_from(process, data, Settings(), "em", 0, 0.0)
    if climb.problem.chain_step(climb.point) is None:
        return None
    before, point = climb.point.values, climb.run(1, 0.0, "em").point
    return EMStep(before, point.values, point.dynamics, point.log_likelihood, climb.problem.paths)
