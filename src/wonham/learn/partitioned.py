"""The likelihood of data in partitions, as a function of the parameters."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wonham.chains import Start
from wonham.common.arrays import Array
from wonham.data import Partitioned
from wonham.emissions import pooled, unpooled
from wonham.engine import NO_FLOATS
from wonham.inference import (
    ADDED,
    Given,
    Pass,
    Prepared,
    Process,
    Report,
    Solved,
    added,
    parts_for,
    prepared,
    tallied,
    weighted_total,
)
from wonham.learn.problem import EMISSION, Point, Problem, Settings, Trial, observed_rows
from wonham.parameters import Values


class _Question(NamedTuple):
    """All that travels to a partition."""

    of_dynamics: Values
    of_emission: Values
    start: Start
    scales: dict[str, Any] | None  # of the emission's parameters, if its gradient is wanted
    counts_rows: bool
    schedule: Any  # if the chain's does not come from the rows


class _Answer(NamedTuple):
    log_likelihood: float
    sums: dict[str, Any]  # those fields of the expectations that add up
    statistics: Any
    slopes: Values
    observations: float


class PartitionedProblem(Problem):
    """The form of the problem comes from the data's census, and every number from a pass over all the partitions."""

    data: Any

    def __init__(
        self, process: Process, data: Partitioned, settings: Settings, on_pass: Callable[[], None] = lambda: None
    ) -> None:
        parts = parts_for(process, data)
        super().__init__(process, process.observed(data.survey.census), settings, on_pass)
        self.data, executor = data, data.executor
        self._prepared = executor.keep([executor.defer(partial(prepared, process), part) for part in parts])
        self._pools_chain = process.dynamics.adds_up(process.start)
        self._pools_emission = not unpooled(process.emission)
        self._counted: float | None = None
        if not process.dynamics.reads_data:  # it may still ask how long the sequences are
            self.schedule = process.dynamics.prepare(self.data, process.start)

    def _pass(self, trial: Trial, laws: bool, labels: Array | None) -> Point:
        assert not laws and labels is None, "A search's guesses are made on the sample."
        values, chain = trial.values, trial.chain
        question = _Question(
            {key: values[key] for key in self._of_dynamics},
            {name: values[EMISSION + name] for name in self._of_emission},
            self._start_at(values),
            None if self._pools_emission else {name: own.scale for name, own in self._of_emission.items()},
            self._counted is None,
            None if trial.dynamics.reads_data else trial.schedule,
        )
        blank = chain.expectations(np.zeros(chain.initial.size), np.zeros(chain.pattern.moves), NO_FLOATS, NO_FLOATS)
        done = (
            Pass(self.data, self._prepared, partial(_answer, question), backward=True) if chain.initial.any() else None
        )
        if done is None or not done.is_possible:
            return self._point(trial, -np.inf, blank, None)

        answers: list[_Answer] = done.results
        if self._counted is None:
            self._counted = sum(answer.observations for answer in answers)
        shares = [1.0] * len(answers)
        log_likelihood = float(np.sum([answer.log_likelihood for answer in answers]))
        expectations = added([blank._replace(**answer.sums) for answer in answers], shares)
        statistics = pooled(trial.emission, [answer.statistics for answer in answers], shares)
        slopes = {key: np.sum([answer.slopes[key] for answer in answers], axis=0) for key in answers[0].slopes}
        return self._point(trial, log_likelihood, expectations, statistics, NO_FLOATS, slopes)

    def require_possible(self) -> None:
        Solved(self.process, self.data).require_possible()

    def chain_step(self, point: Point, roughly: bool = False) -> Values | None:
        return super().chain_step(point, roughly) if self._pools_chain else None

    def emission_step(self, point: Point) -> Values | None:
        return super().emission_step(point) if self._pools_emission else None

    def _slopes(self, point: Point) -> Values:
        slopes = dict(point.slopes or {})
        if self._pools_chain:
            slopes |= self._chain_gradient(point)
        if self._pools_emission:
            slopes |= self.emission_gradient(point.emission, point.statistics)
        return slopes

    @property
    def n_observations(self) -> float:
        if self._counted is None:
            self.evaluate(self.start())
        return self._counted or 0.0

    def __setstate__(self, state: dict[str, Any]) -> None:
        PartitionedProblem.__init__(self, **state)


def _answer(question: _Question, given: Given, backward: bool, own: Prepared) -> Report:
    process, part, start = own.process, own.part, question.start
    own = own if process.dynamics.reads_data else own._replace(schedule=question.schedule)
    dynamics, emission = process.emission.with_parameters(question.of_emission).coupled(
        process.dynamics.with_parameters(question.of_dynamics)
    )
    with np.errstate(all="ignore"):  # an optimiser may try parameters at which things overflow
        crossings, expectations, statistics = tallied(own, dynamics, emission, start, given, backward)
        if expectations is None:
            return Report.of(part, crossings, None)
        slopes: Values = {}
        if not process.dynamics.adds_up(process.start):
            slopes = dynamics.gradient(expectations, start, own.schedule)
            expectations = expectations._replace(own=NO_FLOATS)
        if (scales := question.scales) is not None:
            parameters = process.emission.parameters(own.training)
            parameters = {name: parameter._replace(scale=scales[name]) for name, parameter in parameters.items()}
            slopes |= {EMISSION + name: slope for name, slope in emission.gradient(statistics, parameters).items()}
        statistics = pooled(emission, [statistics], [1.0])
    firsts = expectations.firsts.reshape(-1, expectations.pattern.states).sum(axis=0)
    sums = {name: getattr(expectations, name) for name in ADDED} | {"firsts": firsts}
    observations = _count_rows(own) if question.counts_rows else 0.0
    answer = _Answer(weighted_total(part, crossings.totals), sums, statistics, slopes, observations)
    return Report.of(part, crossings, answer)


def _count_rows(own: Prepared) -> float:
    part = own.part
    present = observed_rows(own.process, own.training, part)[part.own]
    return float(present.sum() if part.weights is None else np.repeat(part.weights, part.margins.lengths) @ present)
