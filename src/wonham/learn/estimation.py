"""Maximum likelihood from a model or from the data alone, from the arguments to a finished run."""

import re
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from wonham.chains import Dynamics, Variant
from wonham.data import (
    Data,
    Partitioned,
    as_data,
    as_partitions,
    is_frame,
    takes_positions,
    taking_inputs,
    transformed_for_fit,
    usual_interval,
)
from wonham.errors import ModelError
from wonham.formulas import Formulas
from wonham.inference import Process, with_formulas
from wonham.learn.e_step import unmergeable_parts
from wonham.learn.formulas import FormulaSearch, start_rule_with
from wonham.learn.initial import (
    first_limits,
    learns_start,
    rule_of,
    with_final_start,
    with_one_in_hand,
    with_start_rule,
)
from wonham.learn.marginal import before_variances, penalised, with_variances
from wonham.learn.objective import Settings
from wonham.learn.optimiser import METHODS, Limits, OptimiserRun, Reason, first_run
from wonham.learn.ordering import asked_entries, in_order
from wonham.learn.partitioned import objective_for
from wonham.learn.progress import Progress
from wonham.learn.search import best_run
from wonham.parameters import Domain, Held, Paths, Tied, Values, checked_limits, held_values, numbers, one_of

_EFFORT = Domain("above 0 and at most 1000", lambda effort: (effort > 0) & (effort <= 1000))


class Choices(NamedTuple):
    """What a search is asked for, besides its `Settings`."""

    initial: Any = "free"
    order_by: str | None = None
    has_transition: bool = False  # the user gave the chain's values, so they may be held
    formulas: Formulas | None = None


_TEXTBOOK = Choices()
_CLEAR_GAIN, _TRIAL = 3.0, (10, 0.02)  # nats; and the iterations and the tolerance in which they must be gained


def to_learn_from(
    source: Any, can_stream: bool = True, transform: Any = None, emission: Any = None
) -> tuple[Data | Partitioned, Data]:
    """Return the data to fit, and rows in memory that show its form. It is a copy, unless it is too large for one.

    A `transform` is applied to the columns that suit the `emission`. Partitions stay raw until they are read.
    """
    if (partitions := as_partitions(source)) is not None and (can_stream or partitions is source):
        return partitions, transformed_for_fit(partitions.survey.census, transform, emission)
    return (data := transformed_for_fit(as_data(source).copy(), transform, emission)), data


def search_from(
    process: Process,
    data: Data | Partitioned,
    settings: Settings,
    effort: float,
    random: np.random.Generator,
    max_iterations: int,
    tolerance: float,
    choices: Choices = _TEXTBOOK,
) -> OptimiserRun:
    """Search for the best model of the form of `process`, whose parameters are only a point of departure."""
    effort = float(numbers(effort, "effort", _EFFORT, [0], "a number"))
    if choices.formulas is not None:
        limits = checked_limits(max_iterations, tolerance)
        return _search_with_formulas(process, data, settings, effort, random, limits, choices)
    limits, rule = checked_limits(max_iterations, tolerance), rule_of(choices.initial, settings)
    with Progress() as progress:
        form, restrictions = with_start_rule(process, data, settings, choices.initial, is_search=True)
        objective = objective_for(form, data, restrictions, progress)
        _refuse_held_guesses(
            settings, {"transition": choices.has_transition, "initial": rule in ("known", "stationary")}
        )
        asked = None if choices.order_by is None else asked_entries(objective, choices.order_by)
        run = best_run(objective, effort, random, first_limits(objective, rule, limits), learns_start(objective, rule))
        try:
            run = in_order(run, asked)
            run = _with_variants(run, limits, may_change_start=rule == "auto")
            return with_final_start(run, rule, (0, 0.0) if run.reason is Reason.ITERATIONS else limits)
        except KeyboardInterrupt:
            run.reason = Reason.INTERRUPTED
            return run


def _search_with_formulas(
    process: Process,
    data: Data | Partitioned,
    settings: Settings,
    effort: float,
    random: np.random.Generator,
    limits: Limits,
    choices: Choices,
) -> OptimiserRun:
    assert choices.formulas is not None
    rule = rule_of(start_rule_with(process, choices.initial, choices.formulas), settings)
    with Progress() as progress:
        form, restrictions = with_start_rule(process, data, settings, choices.initial, is_search=True)
        search = FormulaSearch(form, data, restrictions, choices.formulas, progress)
        has_transition = choices.has_transition and not choices.formulas.naming("transition")
        _refuse_held_guesses(settings, {"transition": has_transition, "initial": rule == "known"})
        first = before_variances(search.objective, first_limits(search.objective, rule, limits))
        run = search.best(effort, random, choices.order_by, first)
        return _finished(run, rule, (0, 0.0) if run.reason is Reason.ITERATIONS else limits, limits)


def _finished(run: OptimiserRun, rule: str, left: Limits, limits: Limits, method: str = "auto") -> OptimiserRun:
    """Settle the start within the iterations that are `left`, and then learn any variances."""
    try:
        run = with_final_start(run, rule, before_variances(run.objective, left), method)
        return with_variances(run, limits)
    except KeyboardInterrupt:
        run.reason = Reason.INTERRUPTED
        return run


def _refuse_held_guesses(settings: Settings, is_given: dict[str, bool]) -> None:
    """Refuse a bare path in `fixed`: it holds present values, and a search has only those that the user gave."""
    for path, values in held_values(settings.fixed).items():
        if values is None and not is_given.get(re.split(r"[.\[]", path)[0].strip()):
            raise ModelError(
                f"A search has no values of its own to hold {path!r} at. Give them, as in fixed={{{path!r}: ...}} "
                f"(--fixed '{path}=...'), or build a model and call its fit (--start)."
            )


def _with_variants(run: OptimiserRun, limits: Limits, may_change_start: bool) -> OptimiserRun:
    """Adopt the other forms that the fitted chain proposes: first its limits, and then other ways to begin."""
    for is_limit in (True, False) if may_change_start else (True,):
        if _may_take_limit(run) if is_limit else run.reason is Reason.CONVERGED:
            for variant in run.point.dynamics.variants(run.point.expectations, run.objective.process.states):
                if variant.is_limit == is_limit:
                    run = _with_variant(run, variant, limits)
    return run


def _may_take_limit(run: OptimiserRun) -> bool:
    """Whether the chain may go to a limit. It needs an explicit start, and no restriction or prior on its moves."""
    objective, settings = run.objective, run.objective.settings
    if run.reason is Reason.INTERRUPTED or run.point.objective == -np.inf or "initial" not in run.point.values:
        return False
    named = [*settings.fixed, *chain(*settings.shared), *(settings.priors or ())]
    named += [key for key, block in objective.blocks.items() if block.pseudocounts is not None]
    return not any(str(path).startswith("transition") for path in named)


def _with_variant(run: OptimiserRun, variant: Variant, limits: Limits) -> OptimiserRun:
    """Carry the run on with another form of chain, or return it as it is if that form fails its trial."""
    old, point = run.objective, run.point
    process = old.process.with_parts(variant.dynamics, old.process.emission, old.process.start.initial)
    objective = objective_for(process, old.data, old.settings, old.on_pass)
    of_chain = {key: parameter.values for key, parameter in variant.dynamics.parameters(objective.schedule).items()}
    varied = (first_run if variant.is_limit else OptimiserRun)(objective, point.values | of_chain)
    if variant.is_limit:
        varied.history[:0] = run.history[:-1]
    elif not varied.iterate(*_TRIAL, roughly=True).point.objective > point.objective + _CLEAR_GAIN:
        return run
    varied.notes = [*run.notes, variant.note]
    return varied if run.reason is Reason.ITERATIONS else varied.finish(limits)


def fit_from(
    process: Process,
    data: Any,
    *,
    initial: Any,
    fixed: Held,
    shared: Tied,
    pseudocount: Any,
    priors: Any,
    method: str,
    max_iterations: int,
    tolerance: float,
    formulas: Any = None,
) -> OptimiserRun:
    """Optimise from a model to the nearest local optimum. This is `HMM.fit`."""
    if takes_positions(process.transform) and process.step_interval is None:
        raw = data.survey.sample if isinstance(data, Partitioned) else process.selected(data)
        process = process._replaced(step_interval=usual_interval(process.transform, raw))
    if wanted := Formulas.of(formulas):
        data = taking_inputs(data, (*process.named_inputs, *wanted.inputs), process.expected, wanted.ids)
    if isinstance(data, Partitioned):  # its columns get the roles that the model remembers before they are read
        data = data.as_expected(process.expected)
    elif is_frame(data) and not wanted:
        data = process.observed(data)
    data, shown = to_learn_from(data, not process.dynamics.is_per_step)
    if wanted:
        start_rule_with(process, initial, wanted)
        process = with_formulas(process, wanted.on(process.without_inputs().observed(shown), process.states))
    process = process.remembering(process.observed(shown))
    settings = Settings.of(fixed, shared, pseudocount, priors)
    return refine_from(process, data, settings, initial, max_iterations, tolerance, method)


def refine_from(
    process: Process,
    data: Data | Partitioned,
    settings: Settings,
    initial: Any,
    max_iterations: int,
    tolerance: float,
    method: str = "auto",
) -> OptimiserRun:
    """Optimise from the parameters of `process` to the nearest local optimum."""
    one_of(method, "method", METHODS)
    initial = start_rule_with(process, initial)
    limits, rule = checked_limits(max_iterations, tolerance), rule_of(initial, settings)
    if rule == "auto" and (method == "em" or not limits[0]):
        rule = "free"
    process, settings = with_start_rule(process, data, settings, initial, is_search=False)
    with Progress() as progress:
        objective = penalised(objective_for(process, data, settings, progress))
        if method == "em" and isinstance(data, Partitioned) and (lacking := unmergeable_parts(process)):
            raise ModelError(f"method='em' for {lacking[0]} needs all the rows in one place. Leave method out.")
        first = before_variances(objective, first_limits(objective, rule, limits))
        first = with_one_in_hand(objective, rule, first) if method == "auto" else first
        run = first_run(objective, objective.start()).finish(first, method)
        return _finished(run, rule, (limits[0] - len(run.history) + 1, limits[1]), limits, method)


class EMStep(NamedTuple):
    """The parameters before and after one step of EM, and what they become."""

    before: Values
    after: Values
    dynamics: Dynamics
    log_likelihood: float
    paths: Paths


def em_step(process: Process, data: Data) -> EMStep | None:
    """Take exactly one step of EM. Return None if the chain's M-step has no closed form."""
    objective = objective_for(process, data, Settings())
    run = first_run(objective, objective.start())
    if objective.chain_m_step(run.point) is None:
        return None
    before, after = run.point, run.iterate(1, 0.0, "em").point
    return EMStep(before.values, after.values, after.dynamics, after.log_likelihood, objective.paths)
