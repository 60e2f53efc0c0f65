"""The objective that a fit maximises: the log-likelihood of the data plus any log-priors."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from wonham.chains import Dynamics, NoStationaryStart, Start, TooManyStates
from wonham.common.arrays import Array, FloatArray, above_zero
from wonham.data import Data
from wonham.emissions import Emission
from wonham.engine import NO_FLOATS, Chain, Expectations
from wonham.errors import DataError, ModelError
from wonham.inference import Process, arrivals
from wonham.learn.e_step import EStep, e_step, prepare_data
from wonham.parameters import (
    COVARIANCE,
    LAW,
    Held,
    Parameter,
    ParameterVector,
    Paths,
    Priors,
    Tied,
    Update,
    Values,
    held_values,
    tie_lists,
)

EMISSION = "emission."
_STARTS = "initial", "clusters."  # how the keys begin of the parameters that only first rows bear on
_NO_GRADIENT = 1e-60  # far above the engine's floor, and far below what any row contributes
_LEAST_WEIGHT = 1e-8  # of all the rows; with much less, every state would count as unused


class Settings(NamedTuple):
    """The restrictions and priors of a fit."""

    fixed: Held = ()
    shared: Tied = ()
    pseudocount: float | Mapping[str, Any] = 0.0
    priors: Mapping[str, Any] | None = None
    start_counts: Any = 0.0  # further pseudocounts for the start
    is_conditional: bool = False  # the likelihood is conditional on each sequence's first state
    derives_start: bool = False  # what these hold of the start was set by a rule, and not by the user

    @classmethod
    def of(cls, fixed: Held, shared: Tied, pseudocount: Any = 0.0, priors: Any = None) -> Settings:
        """Take the settings from a user's arguments, which may be iterators."""
        return cls(held_values(fixed), tie_lists(shared), pseudocount, priors)

    def holding(self, values: Mapping[str, Any]) -> Settings:
        """Return the settings with these paths fixed too."""
        return self._replace(fixed=held_values(self.fixed) | dict(values))


class Point(NamedTuple):
    """Parameter values, with the results of an E-step at them."""

    values: Values
    log_likelihood: float
    objective: float  # with the priors
    dynamics: Dynamics
    emission: Emission
    expectations: Expectations
    statistics: Any
    posterior: FloatArray = NO_FLOATS  # (rows, states), if it was asked for
    gradient: Values | None = None  # for the parameters whose statistics could not leave their partitions


class Candidate(NamedTuple):
    """Parameter values, with the parts of the model that an E-step needs."""

    values: Values
    dynamics: Dynamics
    emission: Emission
    schedule: Any
    chain: Chain


def emission_paths[T](by_name: Mapping[str, T]) -> dict[str, T]:
    """Key what an emission has for each of its parameters by the parameter's whole path."""
    return {EMISSION + name: item for name, item in by_name.items()}


def _channels(process: Process, data: Data) -> dict[str, Sequence[Any]]:
    """Name the columns of the emission, and those of each of its parts, by path."""
    if process.emission.channels == 1:
        return {}
    groups = (key if isinstance(key, tuple) else (key,) for key in getattr(process.emission, "parts", ()))
    return {"emission": process.channel_names(data)} | {EMISSION + ",".join(map(str, at)): at for at in groups}


class Objective:
    """The log-likelihood plus the log-priors, as a function of the parameters of one form of model.

    `on_pass` is called after each pass over the data. `open_start` is a further pseudocount for the first state.
    """

    def __init__(
        self,
        process: Process,
        data: Data,
        settings: Settings,
        on_pass: Callable[[], None] = lambda: None,
        open_start: float = 0.0,
    ) -> None:
        if not data.n_rows or (data.weights is not None and not data.weights @ data.lengths):
            raise DataError("There is nothing to learn from: the data has no rows of any weight.")
        if data.weights is not None and (total := data.weights @ data.lengths) < _LEAST_WEIGHT:
            raise DataError(f"The rows weigh {total:.3g} in all. Weights count copies, so scale them up.")
        if data.weights is not None and not data.weights.all():
            data = data.take(np.flatnonzero(data.weights))
        self.process, self.data, self.on_pass = process, data, on_pass
        self.prepared = prepare_data(process, data)
        self.training, self.schedule, self.labels = self.prepared.training, self.prepared.schedule, self.prepared.labels

        self._of_dynamics = process.dynamics.parameters(self.schedule)
        self._of_emission = process.emission.parameters(self.training)
        self.parameters = {} if process.start.initial is None else {"initial": Parameter(process.start.initial, LAW)}
        self.parameters |= self._of_dynamics | emission_paths(self._of_emission)
        if not self.parameters:
            raise ModelError("The model has nothing to fit: its matrices and scores are given, and it has no initial=.")
        self.paths = Paths(self.parameters, process.states, _channels(process, data))
        self._restrict(settings, open_start)

    def _restrict(self, settings: Settings, open_start: float = 0.0, like: ParameterVector | None = None) -> None:
        fixed = held_values(settings.fixed)
        if "initial" not in self.paths.parts and fixed.get("initial") is None:
            fixed.pop("initial", None)  # a start that follows from the chain has no parameters to hold
        self.settings = settings
        self.priors = Priors(self.paths, settings.pseudocount, {} if settings.priors is None else settings.priors)
        counts = self.priors.pseudocounts
        if "initial" in self.parameters and np.count_nonzero(further := open_start + settings.start_counts):
            counts["initial"] = counts.get("initial", np.zeros(())) + further
        self.vector = ParameterVector(self.paths, fixed, settings.shared, counts, like)
        self.blocks = self.vector.blocks

    def under(self, settings: Settings) -> Self:
        """Return the same model and data under other settings, without preparing the data again."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        for name in ("has_exchangeable_states", "n_parameters"):
            vars(twin).pop(name, None)
        twin._restrict(settings, like=self.vector)
        return twin

    def start(self) -> Values:
        return self.vector.start()

    def emission_at(self, values: Values) -> Emission:
        return self.process.emission.with_parameters({name: values[EMISSION + name] for name in self._of_emission})

    def values_of(self, emission: Emission) -> Values:
        return {EMISSION + name: parameter.values for name, parameter in emission.parameters(self.training).items()}

    def parts_at(self, values: Values) -> tuple[Dynamics, Emission]:
        dynamics = self.process.dynamics.with_parameters({key: values[key] for key in self._of_dynamics})
        return self.emission_at(values).coupled(dynamics)

    def _start_at(self, values: Values) -> Start:
        return Start(values.get("initial"), self.process.start.before)

    def process_at(self, point: Point) -> Process:
        """Return the finished and checked model at a point."""
        emission = point.emission.finished(self.training, point.statistics)
        return self.process.with_parts(point.dynamics.finished(), emission, point.values.get("initial"))

    def _chain(self, dynamics: Dynamics, values: Values, schedule: Any) -> Chain:
        try:
            return dynamics.build(self._start_at(values), schedule)
        except TooManyStates, NoStationaryStart:
            # An optimiser then keeps away, as if the data were impossible.
            return Chain.of(np.zeros(dynamics.n_states), np.eye(dynamics.n_states))

    def evaluate(
        self, values: Values, *, posterior: bool = False, chain: Chain | None = None, labels: Array | None = None
    ) -> Point:
        """Take an E-step at these values. `chain` and `labels` take the place of the model's and the data's."""
        if self.vector.is_restricted:  # a kind's closed forms may not have kept the restrictions
            values = self.vector.conformed(values)
        (dynamics, emission), schedule = self.parts_at(values), self.schedule
        while True:  # an approximate chain is refined until it is exact enough for this data
            candidate = Candidate(
                values, dynamics, emission, schedule, chain or self._chain(dynamics, values, schedule)
            )
            step, gradient = self._e_step(candidate, posterior, labels)
            self.on_pass()
            sums = step.expectations
            if (schedule := dynamics.refine(schedule, sums.pattern, partial(arrivals, sums))) is None:
                break
        log_likelihood, prior = step.log_likelihood, 0.0
        if log_likelihood > -np.inf:
            prior = self.priors.log_density(values, self.blocks)
            if self.settings.is_conditional:
                log_likelihood -= float(sums.first @ np.log(above_zero(values["initial"])))
        total = log_likelihood + prior
        return Point(values, log_likelihood, total, dynamics, emission, sums, step.statistics, step.posterior, gradient)

    def _e_step(self, candidate: Candidate, posterior: bool, labels: Array | None) -> tuple[EStep, Values | None]:
        """Return the E-step, and any part of the gradient that had to be found along with it."""
        prepared = self.prepared if labels is None else self.prepared._replace(labels=labels, label_weights=None)
        return e_step(prepared, candidate.chain, candidate.emission, posterior=posterior), None

    def require_possible(self) -> None:
        self.process.require_possible(self.data, self.process.log_likelihoods(self.data))

    def chain_m_step(self, point: Point, roughly: bool = False) -> Values | None:
        """Return the closed-form M-step of the start and the transitions, or None if there is none.

        `roughly` accepts an approximate one, which need not raise the objective.
        """
        if self.vector.ties_parameters:
            return None
        update = Update(self.blocks, point.values)
        values = point.dynamics.m_step(point.expectations, self._start_at(point.values), self.schedule, update, roughly)
        if values is not None and "initial" in self.blocks:
            values["initial"] = update.law("initial", point.expectations.first)
        return values

    def emission_m_step(self, point: Point) -> Values | None:
        """Return the emission's closed-form M-step, or None if there is none."""
        values = point.emission.m_step(point.statistics, Update(self.blocks, point.values, EMISSION))
        return None if values is None else emission_paths(values)

    def emission_gradient(self, emission: Emission, statistics: Any) -> Values:
        return emission_paths(emission.gradient(statistics, self._of_emission))

    def _chain_gradient(self, point: Point) -> Values:
        return point.dynamics.gradient(point.expectations, self._start_at(point.values), self.schedule)

    def _gradient_of_parts(self, point: Point) -> Values:
        return self._chain_gradient(point) | self.emission_gradient(point.emission, point.statistics)

    def _score(self, point: Point) -> Values:
        """Return the log-likelihood's gradient, which by Fisher's identity is the Q function's."""
        gradient = self._gradient_of_parts(point)
        if "initial" in self.blocks:
            gradient["initial"] = point.expectations.first / above_zero(point.values["initial"])
        return gradient

    def gradient(self, point: Point) -> Values:
        """Return the objective's gradient, by path."""
        return self.priors.with_gradient(self._score(point), point.values, self.blocks)

    def information(self, point: Point) -> FloatArray:
        """Estimate the curvature along each coordinate, by the number of rows that bear on it."""
        amounts = {}
        for key, block in self.blocks.items():
            rows = (
                point.expectations.first.sum(keepdims=True) if key.startswith(_STARTS) else point.expectations.occupancy
            )
            states = point.dynamics.states_of(key, block.start)
            amounts[key] = rows[states % len(rows)] * (4 if block.domain is LAW else 1)
        return self.vector.gathered(amounts) + 1

    def count_informed(self, values: Values) -> int:
        """Count the free parameters that some row bears on. The likelihood's gradient in any other is 0 everywhere.

        At an optimum it may be 0 for them all, so this looks just beside `values`, and if need be beside the start.
        """
        informed = {key: ~block.free for key, block in self.blocks.items()}
        for near in (values, self.start()):
            centre = self.vector.encode(near)
            with np.errstate(all="ignore"):
                point = self.evaluate(self.vector.decode(centre * (1 + 1e-6) + 1e-4 * np.cos(np.arange(len(centre)))))
            if point.objective == -np.inf:
                return self.n_parameters
            for key, slopes in self._score(point).items():
                block = self.blocks[key]
                together = {LAW: (-1,), COVARIANCE: (-2, -1)}.get(block.domain, ())
                informed[key] = informed[key] | (block.free & (abs(slopes) > _NO_GRADIENT)).any(together, keepdims=True)
            if all(flags.all() for flags in informed.values()):
                return self.n_parameters
        return self.vector.degrees_of_freedom(informed)

    @cached_property
    def has_exchangeable_states(self) -> bool:
        """Whether the labels, the priors and the kind of chain leave the states free to change their numbers."""
        return self.labels is None and not self.priors.tell_states_apart and self.process.dynamics.is_symmetric

    @cached_property
    def n_parameters(self) -> int:
        return self.vector.degrees_of_freedom()

    @cached_property
    def n_observations(self) -> float:
        """The rows that have an observation or a label, by their weights."""
        return self.prepared.count_observations()
