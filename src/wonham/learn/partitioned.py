"""The objective for data in partitions: each takes its own E-step, and their statistics are merged."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wonham.chains import NoStationaryStart, Start
from wonham.common.arrays import Array
from wonham.data import Data, PaddedPartition, Partitioned
from wonham.engine import NO_FLOATS, Neighbours
from wonham.errors import DataError
from wonham.inference import Pass, Process, Report, Solved, parts_for
from wonham.learn.e_step import EStep, PreparedData, chain_sums, e_step, expectations_from, prepare_block, weighted_sum
from wonham.learn.objective import EMISSION, Candidate, Objective, Point, Settings, emission_paths
from wonham.parameters import Values


def objective_for(
    process: Process, data: Data | Partitioned, settings: Settings, on_pass: Callable[[], None] = lambda: None
) -> Objective:
    """Return the objective that suits the data, in memory or in partitions."""
    if isinstance(data, Partitioned):
        return PartitionedObjective(process, data, settings, on_pass)
    return Objective(process, process.observed(data), settings, on_pass)


def on_sample(objective: Objective) -> Objective:
    """Return the objective on a sample of its partitions, or itself if its data is in memory."""
    if not isinstance(objective, PartitionedObjective):
        return objective
    return objective_for(objective.process, objective.data.survey.sample, objective.settings, objective.on_pass)


class _Request(NamedTuple):
    """All that is sent to a partition."""

    of_dynamics: Values
    of_emission: Values
    start: Start
    scales: dict[str, Any] | None  # of the emission's parameters, if its gradient is wanted
    counts_rows: bool
    schedule: Any  # if the chain's does not come from the rows


class _Reply(NamedTuple):
    """All that a partition sends back."""

    log_likelihood: float
    sums: Values
    statistics: Any
    gradient: Values  # for the parts of the model whose statistics cannot be merged
    observations: float


class PartitionedObjective(Objective):
    """An objective whose form comes from the data's census, and whose every number from a pass over the partitions."""

    data: Any

    def __init__(
        self, process: Process, data: Partitioned, settings: Settings, on_pass: Callable[[], None] = lambda: None
    ) -> None:
        parts_for(process, data)  # first, since the survey can then use these
        super().__init__(process, process.observed(data.survey.census), settings, on_pass)
        self.data = data
        self._kept: dict[object, list[Any]] = {}
        self._merges_chain = process.dynamics.has_additive_statistics(process.start)
        self._merges_emission = not process.emission.unmergeable()
        self._observations: float | None = None
        if not process.dynamics.reads_data:  # it may still ask how long the sequences are
            self.schedule = process.dynamics.prepare(self.data, process.start)

    @property
    def _blocks(self) -> list[Any]:
        """Handles on the prepared partitions. They are prepared again if the cluster that kept them has gone."""
        executor, prepare = self.data.executor, partial(prepare_block, self.process)
        if (home := executor.home()) not in self._kept:
            self._kept.clear()
            self._kept[home] = executor.keep(
                [executor.defer(prepare, part) for part in parts_for(self.process, self.data)]
            )
        return self._kept[home]

    def _e_step(self, candidate: Candidate, posterior: bool, labels: Array | None) -> tuple[EStep, Values | None]:
        assert not posterior and labels is None, "A search's guesses are made on the sample."
        values, dynamics, emission, schedule, chain = candidate
        request = _Request(
            {key: values[key] for key in self._of_dynamics},
            {name: values[EMISSION + name] for name in self._of_emission},
            self._start_at(values),
            None if self._merges_emission else {name: parameter.scale for name, parameter in self._of_emission.items()},
            self._observations is None,
            None if dynamics.reads_data else schedule,
        )
        done = None
        if chain.initial.any():
            with suppress(NoStationaryStart):  # of a sequence that the census does not hold
                done = Pass(self.data, self._blocks, partial(_partition_e_step, request), backward=True)
        if done is None or not done.is_possible:
            return EStep(-np.inf, expectations_from(None, chain, emission)), None

        log_likelihoods, sums, statistics, gradients, observations = zip(*done.results, strict=True)
        if self._observations is None:
            self._observations = sum(observations)
        shares = [1.0] * len(sums)
        expectations = expectations_from(weighted_sum(sums, shares), chain, emission)
        step = EStep(float(np.sum(log_likelihoods)), expectations, emission.merge(statistics, shares))
        return step, weighted_sum(gradients, shares)

    def require_possible(self) -> None:
        Solved(self.process, self.data).require_possible()

    def chain_m_step(self, point: Point, roughly: bool = False) -> Values | None:
        return super().chain_m_step(point, roughly) if self._merges_chain else None

    def emission_m_step(self, point: Point) -> Values | None:
        return super().emission_m_step(point) if self._merges_emission else None

    def _gradient_of_parts(self, point: Point) -> Values:
        gradient = dict(point.gradient or {})
        if self._merges_chain:
            gradient |= self._chain_gradient(point)
        if self._merges_emission:
            gradient |= self.emission_gradient(point.emission, point.statistics)
        return gradient

    def count_informed(self, values: Values) -> int:
        """What some row of the sample bears on needs no pass over all the rows."""
        with suppress(DataError):
            if on_sample(self).count_informed(values) == self.n_parameters:
                return self.n_parameters
        return super().count_informed(values)

    @property
    def n_observations(self) -> float:
        if self._observations is None:
            self.evaluate(self.start())
        return self._observations or 0.0


def _partition_e_step(request: _Request, neighbours: Neighbours, backward: bool, block: PreparedData) -> Report:
    process, part, start = block.process, block.data, request.start
    assert isinstance(part, PaddedPartition)
    schedule = block.schedule if process.dynamics.reads_data else request.schedule
    dynamics = process.dynamics.with_parameters(request.of_dynamics)
    dynamics, emission = process.emission.with_parameters(request.of_emission).coupled(dynamics)
    with np.errstate(all="ignore"):  # an optimiser may try parameters at which things overflow
        step = e_step(block, dynamics.build(start, schedule), emission, neighbours=neighbours, backward=backward)
        if step.log_likelihood == -np.inf:
            return Report(step.block.seams, step.block.totals, None)
        sums, gradient = chain_sums(step.expectations), {}
        if not process.dynamics.has_additive_statistics(process.start):
            gradient, sums["varying"] = dynamics.gradient(step.expectations, start, schedule), NO_FLOATS
        if (scales := request.scales) is not None:
            parameters = process.emission.parameters(block.training)
            parameters = {name: parameter._replace(scale=scales[name]) for name, parameter in parameters.items()}
            gradient |= emission_paths(emission.gradient(step.statistics, parameters))
        statistics = emission.merge([step.statistics], [1.0])
    observations = block.count_observations() if request.counts_rows else 0.0
    return Report(
        step.block.seams, step.block.totals, _Reply(step.log_likelihood, sums, statistics, gradient, observations)
    )
