"""A model's likelihood on given data, as a function of its parameters."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from wonham import engine
from wonham.chains import Dynamics, Start, TooLong
from wonham.common.arrays import Array, FloatArray, above_zero
from wonham.data import Data
from wonham.emissions import Emission, Training
from wonham.engine import NO_FLOATS, Chain, Expectations, Trellis, evidence_of
from wonham.errors import DataError, ModelError
from wonham.inference import Process, arrivals, by_state, weighted_total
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
    held_values,
    tie_lists,
)
from wonham.parameters import Values as Values

EMISSION = "emission."
_NO_SLOPE = 1e-60  # far above the engine's floor, and far below what any row contributes
_LEAST_WEIGHT = 1e-8  # of all the rows; with much less, every state would count as unused


class Settings(NamedTuple):
    fixed: Held = ()
    shared: Tied = ()
    pseudocount: float | Mapping[str, Any] = 0.0
    priors: Mapping[str, Any] | None = None
    start_counts: Any = 0.0  # further pseudocounts for the start
    given_first: bool = False  # the likelihood is conditional on each sequence's first state

    @classmethod
    def of(cls, fixed: Held, shared: Tied, pseudocount: Any = 0.0, priors: Any = None) -> "Settings":
        """From a user's arguments, which may be iterators."""
        return cls(held_values(fixed), tie_lists(shared), pseudocount, priors)

    def holding(self, values: Mapping[str, Any]) -> "Settings":
        return self._replace(fixed=held_values(self.fixed) | dict(values))


class Point(NamedTuple):
    """Parameters, and what one pass over the data says of them."""

    values: Values
    log_likelihood: float
    objective: float  # with the priors
    dynamics: Dynamics
    emission: Emission
    expectations: Expectations
    statistics: Any
    laws: FloatArray = NO_FLOATS  # the posterior, if it was wanted
    slopes: Values | None = None  # the gradient, for the parameters whose statistics stayed with the rows


class Trial(NamedTuple):
    """A model to take over the data."""

    values: Values
    dynamics: Dynamics
    emission: Emission
    schedule: Any
    chain: Chain
    scored: int  # how many of the chain's states the emission tells apart


def observed_rows(process: Process, training: Training, data: Data) -> Array:
    """Whether each row has an observation or a label."""
    present, labels = (
        np.asarray(~np.isnan(process.emission.features(training)).all(1)),
        data.label_codes(process.states),
    )
    return present if labels is None else present | (labels < len(process.states))


class Problem:
    def __init__(
        self,
        process: Process,
        data: Data,
        settings: Settings,
        on_pass: Callable[[], None] = lambda: None,
        open_start: float = 0.0,
    ) -> None:
        """`open_start` is a further pseudocount for the law of the first state."""
        if not data.n_rows or (data.weights is not None and not data.weights @ data.lengths):
            raise DataError("There is nothing to learn from: the data has no rows of any weight.")
        if data.weights is not None and (total := data.weights @ data.lengths) < _LEAST_WEIGHT:
            raise DataError(f"The rows weigh {total:.3g} in all. Weights count copies, so scale them up.")
        if data.weights is not None and not data.weights.all():
            data = data.take(np.flatnonzero(data.weights))
        self.process, self.data, self.on_pass = process, data, on_pass
        self.training = process.emission.prepare(data)
        self.schedule = process.prepare(data)
        self.labels = data.label_codes(process.states)
        self._offsets = None if data.n_sequences == 1 else data.offsets
        self._row_weights = None if data.weights is None else np.repeat(data.weights, data.lengths)[:, None]

        self._of_dynamics = process.dynamics.parameters(self.schedule)
        self._of_emission = process.emission.parameters(self.training)
        self.parameters = {} if process.start.initial is None else {"initial": Parameter(process.start.initial, LAW)}
        self.parameters |= self._of_dynamics | {EMISSION + name: own for name, own in self._of_emission.items()}
        if not self.parameters:
            raise ModelError("The model has nothing to fit: its matrices and scores are given, and it has no initial=.")
        self.paths = Paths(self.parameters, process.states)
        self._restrict(settings, open_start)

    def _restrict(self, settings: Settings, open_start: float = 0.0) -> None:
        fixed = held_values(settings.fixed)
        if "initial" not in self.parameters and fixed.get("initial") is None:
            fixed.pop("initial", None)  # a start that follows from the chain has nothing of its own to hold
        self.settings = settings
        self.priors = Priors(self.paths, settings.pseudocount, {} if settings.priors is None else settings.priors)
        counts = self.priors.pseudocounts
        if "initial" in self.parameters and np.any(further := open_start + settings.start_counts):
            counts["initial"] = counts.get("initial", np.zeros(())) + further
        self.vector = ParameterVector(self.paths, fixed, settings.shared, counts)
        self.blocks = self.vector.blocks

    def under(self, settings: Settings) -> Self:
        """The same model and data with other settings, at no cost in preparing the data again."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        for name in ("has_like_states", "n_parameters"):
            vars(twin).pop(name, None)
        twin._restrict(settings)
        return twin

    def start(self) -> Values:
        return self.vector.start()

    def emission_at(self, values: Values) -> Emission:
        return self.process.emission.with_parameters({name: values[EMISSION + name] for name in self._of_emission})

    def values_of(self, emission: Emission) -> Values:
        return {EMISSION + name: own.values for name, own in emission.parameters(self.training).items()}

    def parts_at(self, values: Values) -> tuple[Dynamics, Emission]:
        dynamics = self.process.dynamics.with_parameters({key: values[key] for key in self._of_dynamics})
        return self.emission_at(values).coupled(dynamics)

    def _start_at(self, values: Values) -> Start:
        return Start(values.get("initial"), self.process.start.before)

    def process_at(self, point: Point) -> Process:
        """A checked model."""
        emission = point.emission.finished(self.training, point.statistics)
        return self.process.with_parts(point.dynamics.finished(), emission, point.values.get("initial"))

    def _chain(self, dynamics: Dynamics, values: Values, schedule: Any) -> Chain:
        try:
            return dynamics.build(self._start_at(values), schedule)
        except TooLong:  # as if the data were impossible
            return Chain.of(np.zeros(dynamics.n_states), np.eye(dynamics.n_states))

    def evaluate(
        self, values: Values, *, laws: bool = False, chain: Chain | None = None, labels: Array | None = None
    ) -> Point:
        """One pass. `chain` and `labels` take the place of the model's and the data's."""
        if self.vector.is_restricted:  # whatever a kind's own formulas made of the restrictions
            values = self.vector.conformed(values)
        (dynamics, emission), schedule = self.parts_at(values), self.schedule
        while True:
            lifted, scored = emission.lifted(chain or self._chain(dynamics, values, schedule))
            point = self._pass(Trial(values, dynamics, emission, schedule, lifted, scored), laws, labels)
            self.on_pass()
            if (schedule := dynamics.extended(schedule, lifted.pattern, partial(arrivals, point.expectations))) is None:
                return point

    def _pass(self, trial: Trial, laws: bool, labels: Array | None) -> Point:
        emission, chain = trial.emission, trial.chain
        scorer, observed, size, wants_laws = emission.accumulator(self.training)
        evidence = evidence_of(scorer, observed, trial.scored, self.labels if labels is None else labels, chain.owners)
        posterior = engine.by_row(len(observed), trial.scored) if laws or wants_laws else NO_FLOATS
        trellis = Trellis(chain, evidence, len(observed), self._offsets)
        expectations, totals = engine.expectations(trellis, self.data.weights, size, posterior)
        if not -np.inf < (log_likelihood := weighted_total(self.data, totals)) < np.inf:
            return self._point(trial, -np.inf, expectations, None, posterior)
        weighted = posterior * self._row_weights if wants_laws and self._row_weights is not None else posterior
        statistics = emission.statistics(self.training, emission.sums(expectations), weighted)
        return self._point(
            trial, log_likelihood, expectations, statistics, by_state(chain, posterior) if laws else NO_FLOATS
        )

    def _point(self, trial: Trial, log_likelihood: float, expectations: Expectations, *found: Any) -> Point:
        if self.settings.given_first and log_likelihood > -np.inf:
            log_likelihood -= float(expectations.first @ np.log(above_zero(trial.values["initial"])))
        prior = self.priors.log_density(trial.values, self.blocks) if log_likelihood > -np.inf else 0.0
        return Point(
            trial.values, log_likelihood, log_likelihood + prior, trial.dynamics, trial.emission, expectations, *found
        )

    def require_possible(self) -> None:
        self.process.require_possible(self.data, self.process.log_likelihoods(self.data))

    def chain_step(self, point: Point, roughly: bool = False) -> Values | None:
        """The closed-form M-step of the start and the transitions, if there is one. A rough one need not climb."""
        if self.vector.ties_parameters:
            return None
        update = Update(self.blocks, point.values)
        values = point.dynamics.m_step(point.expectations, self._start_at(point.values), self.schedule, update, roughly)
        if values is not None and "initial" in self.blocks:
            values["initial"] = update.law("initial", point.expectations.first)
        return values

    def emission_step(self, point: Point) -> Values | None:
        own = point.emission.m_step(point.statistics, Update(self.blocks, point.values, EMISSION))
        return None if own is None else {EMISSION + name: values for name, values in own.items()}

    def emission_gradient(self, emission: Emission, statistics: Any) -> Values:
        return {EMISSION + name: own for name, own in emission.gradient(statistics, self._of_emission).items()}

    def _chain_gradient(self, point: Point) -> Values:
        return point.dynamics.gradient(point.expectations, self._start_at(point.values), self.schedule)

    def _slopes(self, point: Point) -> Values:
        return self._chain_gradient(point) | self.emission_gradient(point.emission, point.statistics)

    def _score(self, point: Point) -> Values:
        """The gradient of the log-likelihood, which by Fisher's identity is that of what an M-step maximises."""
        gradient = self._slopes(point)
        if "initial" in self.blocks:
            gradient["initial"] = point.expectations.first / above_zero(point.values["initial"])
        return gradient

    def gradient(self, point: Point) -> Values:
        """Of the objective."""
        return self.priors.with_gradient(self._score(point), point.values, self.blocks)

    def information(self, point: Point) -> FloatArray:
        """For each coordinate, roughly the curvature along it: the number of rows that bear on it."""
        amounts = {}
        for key, block in self.blocks.items():
            rows = point.expectations.first.sum(keepdims=True) if key == "initial" else point.expectations.occupancy
            states = point.dynamics.states_of(key, block.start)
            amounts[key] = rows[states % len(rows)] * (4 if block.domain is LAW else 1)
        return self.vector.gathered(amounts) + 1

    def count_informed(self, values: Values) -> int:
        """The number of free parameters that some row bears on. The likelihood's gradient in any other is 0 everywhere.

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
                informed[key] = informed[key] | (block.free & (abs(slopes) > _NO_SLOPE)).any(together, keepdims=True)
            if all(own.all() for own in informed.values()):
                return self.n_parameters
        return self.vector.degrees_of_freedom(informed)

    @cached_property
    def has_like_states(self) -> bool:
        """Whether the labels, the priors and the kind of chain leave the states free to change their numbers."""
        return self.labels is None and not self.priors.tell_states_apart and self.process.dynamics.is_symmetric

    @cached_property
    def n_parameters(self) -> int:
        return self.vector.degrees_of_freedom()

    @cached_property
    def n_observations(self) -> float:
        """The rows that have an observation or a label, by their weights."""
        present = observed_rows(self.process, self.training, self.data)
        return float(present.sum() if self._row_weights is None else self._row_weights[present].sum())

    def __getstate__(self) -> dict[str, Any]:
        return {"process": self.process, "data": self.data, "settings": self.settings}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Problem.__init__(self, **state)
