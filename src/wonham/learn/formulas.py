"""The search for a model with formulas: find the plain model's best optima, and add the terms to each.

Inputs can explain so much of the observations that the plain model's states mislead, so an emission with formulas is
also searched directly. All of this is done on a sample of long data, and only the winner sees every row.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from wonham.data import Data, Partitioned
from wonham.errors import ModelError
from wonham.formulas import Formulas
from wonham.inference import Process, with_formulas
from wonham.learn.collapse import FEW_ROWS, rating
from wonham.learn.marginal import penalised
from wonham.learn.objective import EMISSION, Objective, Settings
from wonham.learn.optimiser import Limits, OptimiserRun, Reason, first_run, numerical_m_step
from wonham.learn.ordering import asked_entries, in_order, ordering_of, renumbered
from wonham.learn.partitioned import objective_for
from wonham.learn.search import best_run, rows_to_search, sample_of
from wonham.learn.starts import within_limits
from wonham.parameters import Paths, held_values, tie_lists

_ROUGH: Limits = 60, 1e-2
_DIRECT_EFFORT = 0.25  # a direct search has no closed forms, so each of its starts costs many of the plain model's
_CLEAR_GAIN = 0.1  # nats, by which a later candidate must beat an earlier one


def start_rule_with(process: Process, initial: Any, formulas: Formulas | None = None) -> Any:
    """Return the `initial` to fit by. A start that has a formula follows from its chain, and allows no other rule."""
    if formulas is None:
        has_formula = process.initial is None and process.dynamics.has_default_start
    else:
        has_formula = any(formulas.texts[path].strip(" ~") != "1" for path in formulas.naming("initial"))
    if has_formula and not (isinstance(initial, str) and initial in ("auto", "free")):
        raise ModelError(f"The start has a formula, so it cannot also be initial={initial!r:.60}.")
    return "stationary" if has_formula else initial


def _applying_to(settings: Settings, paths: Paths) -> Settings:
    """Keep the restrictions and priors that a simpler model has the parameters for."""

    def applies(path: str) -> bool:
        try:
            return bool(paths.select(path, may_be_empty=True))
        except ModelError:
            return False

    def kept(by_path: Any) -> Any:
        return {path: at for path, at in by_path.items() if applies(path)} if isinstance(by_path, Mapping) else by_path

    ties = [tie for tie in tie_lists(settings.shared) if all(map(applies, [tie] if isinstance(tie, str) else tie))]
    fixed, counts, priors = kept(held_values(settings.fixed)), kept(settings.pseudocount), kept(settings.priors)
    return settings._replace(fixed=fixed, shared=ties, pseudocount=counts, priors=priors)


class FormulaSearch:
    """One search. `form` is the plain model, and `objective` is that of the model with the formulas."""

    def __init__(
        self,
        form: Process,
        data: Data | Partitioned,
        settings: Settings,
        formulas: Formulas,
        on_pass: Callable[[], None],
    ) -> None:
        shown = form.without_inputs().observed(data.survey.census if isinstance(data, Partitioned) else data)
        self._form = form.with_parts(
            form.dynamics, form.emission.parameterised(formulas.emission_paths), form.start.initial
        )
        self._formulas = formulas.on(shown, form.states)
        self._data, self._settings, self._on_pass = data, settings, on_pass
        process = with_formulas(self._form, self._formulas)
        self.objective = penalised(objective_for(process, data, settings, on_pass))

    def _simpler(self, process: Process, data: Data | Partitioned) -> Objective:
        bare = objective_for(process, data, Settings(is_conditional=self._settings.is_conditional), self._on_pass)
        return bare.under(_applying_to(self._settings, bare.paths))

    def _with_terms(self, run: OptimiserRun, objective: Objective) -> OptimiserRun:
        """Begin a run of the model with formulas, from a simpler model's optimum."""
        point = run.point
        simpler = run.objective.process.with_parts(point.dynamics, point.emission, point.values.get("initial"))
        process, values = with_formulas(simpler, self._formulas), objective.start()
        found = {key: at.values for key, at in process.dynamics.parameters(objective.schedule).items()}
        found |= objective.values_of(process.emission) | ({"initial": process.initial} if "initial" in values else {})
        # New coefficients that are held, as an offset's is, then leave the intercepts right at the inputs' centre.
        found |= {key: 0 * found[key] for key in found.keys() - point.values.keys() if key.endswith(".coefficients")}
        values = objective.vector.decode(objective.vector.encode(within_limits(objective, values | found)))
        started = OptimiserRun(objective, values)
        started.notes = run.notes
        return started

    def _plain_optima(self, effort: float, random: np.random.Generator, order_by: str | None) -> list[OptimiserRun]:
        plain = self._simpler(self._form, self._data)
        asked = None if order_by is None else asked_entries(plain, order_by)
        best = best_run(plain, effort, random, _ROUGH)
        others = [OptimiserRun(plain, within_limits(plain, values)) for values in best.runners_up]
        return [in_order(run, asked) for run in (best, *others)]

    def _direct_optimum(
        self, sample: Data, effort: float, random: np.random.Generator, order_by: str | None
    ) -> Iterator[OptimiserRun]:
        """Search the model whose emission has its formulas, and yield the winner if its states can be put in order."""
        process = with_formulas(self._form, self._formulas, only_emission=True)
        stage = self._simpler(process, sample)
        # The states are told apart best once the inputs have been fitted to all the rows alike.
        alike = penalised(stage)
        pooled = stage.emission_at(numerical_m_step(alike, first_run(alike, alike.start()).point, _ROUGH[0]))
        stage = self._simpler(process.with_parts(process.dynamics, pooled, process.start.initial), sample)
        run = best_run(penalised(stage), effort * _DIRECT_EFFORT, random, _ROUGH)
        if run.reason is Reason.INTERRUPTED:
            raise KeyboardInterrupt
        sizes = [
            block.size for key, block in stage.blocks.items() if key.startswith(EMISSION) and block.parameter.pivot
        ]
        # A state of hardly more rows than coefficients fits them exactly, with a spread that no floor holds up.
        if run.point.expectations.occupancy.min() < FEW_ROWS + sum(sizes) / len(process.states):
            return
        if not stage.has_exchangeable_states:
            yield run
            return
        # The order is that of the plain model at the mean inputs.
        typical = run.point.emission.finished(stage.training, run.point.statistics).without_formulas()
        plain = self._simpler(self._form, sample)
        asked = None if order_by is None else asked_entries(plain, order_by)
        ranks, words, _ = ordering_of(typical, plain.parameters, run.point.values | plain.values_of(typical), asked)
        if (moved := renumbered(stage, run.point.values, process.dynamics.state_order(ranks))) is not None:
            run.point, run.notes = stage.evaluate(moved), [f"The states are in order of {words}."]
            yield run

    def best(self, effort: float, random: np.random.Generator, order_by: str | None, limits: Limits) -> OptimiserRun:
        """Return the best run, optimised to the limits. Its variances are still to be learnt."""
        objective, states = self.objective, len(self._form.states)
        data = self._data.survey.sample if isinstance(self._data, Partitioned) else self._data
        rows = rows_to_search(data, states, effort)
        sample = data if rows == data.n_rows else sample_of(data, rows)
        trial = objective
        if sample is not self._data:
            trial = objective_for(objective.process, sample, objective.settings, self._on_pass)
        optima = self._plain_optima(effort, random, order_by)
        best, is_interrupted = self._with_terms(optima[0], trial), True
        with suppress(KeyboardInterrupt):
            if optima[0].reason is not Reason.INTERRUPTED:
                if states > 1 and self._formulas.naming("emission"):
                    optima += self._direct_optimum(sample, effort, random, order_by)
                best.iterate(*_ROUGH)
                for other in (self._with_terms(run, trial).iterate(*_ROUGH) for run in optima[1:]):
                    if rating(trial, other.point).score > rating(trial, best.point).score + _CLEAR_GAIN:
                        best = other
                is_interrupted = False
        run = first_run(objective, within_limits(objective, best.point.values))
        run.history[:0], run.notes = best.history[:-1] if trial is objective else [], list(best.notes)
        run.reason = Reason.INTERRUPTED
        return run if is_interrupted else run.finish(limits)
