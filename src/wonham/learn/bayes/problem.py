"""What variational Bayes and Gibbs sampling both work on: a form of model, a prior over its parameters, and data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np

from wonham.chains import Fixed
from wonham.common.arrays import Array, FloatArray, IntArray, frozen
from wonham.common.pickling import Pickled
from wonham.common.schema import check_keys
from wonham.data import Data
from wonham.emissions import Accumulator
from wonham.engine import Chain, Pattern
from wonham.errors import ModelError
from wonham.inference import Process
from wonham.learn.bayes.conjugates import JEFFREYS, Conjugate, Dirichlet, conjugate_of
from wonham.learn.e_step import PreparedData, e_step
from wonham.learn.estimation import search_from
from wonham.learn.initial import with_final_start
from wonham.learn.objective import EMISSION, Objective, Settings, emission_paths
from wonham.learn.optimiser import OptimiserRun, Reason
from wonham.learn.ordering import asked_entries, ordering_of
from wonham.parameters import Selection, Values

_SEARCH_LIMITS = 30, 1e-2  # iterations and tolerance; the search has only to come near the best optimum


class Counts(NamedTuple):
    """The sufficient statistics of a path, or of a distribution over paths."""

    first: FloatArray
    moves: FloatArray
    statistics: Any  # the emission's
    log_total: float  # of the weights of all paths

    @property
    def occupancy(self) -> FloatArray:
        return self.first + self.moves.sum(axis=0)


class _Parts(NamedTuple):
    initial: Dirichlet
    transition: Dirichlet
    emission: Any  # the family's Conjugate


class ParameterDistribution(_Parts, Pickled):
    """A prior or a posterior over a model's parameters, in three independent parts.

    Attributes
    ----------
    initial, transition
        Dirichlet distributions, whose `concentration` has the shape (states,) and (states, states).
    emission
        The family's conjugate distribution, with the fields that `priors` can name.

    Examples
    --------
    >>> wh.variational([1, 0, 2], 1, wh.Poisson).posterior.emission.shape
    array([3.5])
    """

    __slots__ = ()
    _kind = "ParameterDistribution"

    def _document(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        return cls(**document)

    @classmethod
    def weak(cls, states: int, emission: Conjugate) -> ParameterDistribution:
        return cls(Dirichlet(np.full(states, JEFFREYS)), Dirichlet(np.full((states, states), JEFFREYS)), emission)

    def overridden(self, priors: Any) -> ParameterDistribution:
        """Return it with the parts that a user gives as `priors`."""
        if isinstance(priors, ParameterDistribution | Mapping):
            priors = priors._asdict() if isinstance(priors, ParameterDistribution) else dict(priors)
        check_keys(priors, self._fields, (), "priors")
        return self._replace(
            **{name: getattr(self, name).overridden(part, f"the {name}") for name, part in priors.items()}
        )

    def updated(self, counts: Counts, emission: Any) -> ParameterDistribution:
        of_emission = self.emission.updated(counts.statistics, emission)
        return ParameterDistribution(
            self.initial.updated(counts.first), self.transition.updated(counts.moves), of_emission
        )

    def divergence(self, prior: ParameterDistribution) -> float:
        of_chain = self.initial.divergence(prior.initial) + self.transition.divergence(prior.transition)
        return of_chain + self.emission.divergence(prior.emission)

    def estimate(self) -> Values:
        return _by_path(self.initial.mean(), self.transition.mean(), self.emission.estimate())

    def draw(self, random: np.random.Generator) -> Values:
        return _by_path(
            self.initial.draw_probabilities(random),
            self.transition.draw_probabilities(random),
            self.emission.draw(random),
        )

    def taking(self, states: Array) -> ParameterDistribution:
        """Return it for these states in this order, given that the chain keeps to them."""
        between = Dirichlet(self.transition.concentration[np.ix_(states, states)])
        return ParameterDistribution(self.initial.taking(states), between, self.emission.taking(states))

    def arrays(self) -> list[FloatArray]:
        return [field for part in self for field in part.fields().values()]

    def is_like(self, other: ParameterDistribution) -> bool:
        return all(map(np.array_equal, self.arrays(), other.arrays()))

    def frozen(self) -> ParameterDistribution:
        """Make its arrays read-only, for a user."""
        for array in self.arrays():
            frozen(array)
        return self


def _by_path(initial: FloatArray, transition: FloatArray, emission: Values) -> Values:
    return {"initial": initial, "transition": transition} | emission_paths(emission)


def renumbered(values: Values, order: Array, leading: int = 0) -> Values:
    """Make state i what state `order[i]` was. The states' axis comes after `leading` others."""
    taken = {path: array.take(order, leading) for path, array in values.items()}
    return taken | {"transition": taken["transition"].take(order, leading + 1)}


def dense_chain(initial: FloatArray, matrix: FloatArray) -> Chain:
    return Chain(initial, Pattern.full(len(initial)), np.ascontiguousarray(matrix).reshape(-1))


class BayesianOptions(NamedTuple):
    """The arguments that `variational` and `gibbs` have in common."""

    form: Process
    as_model: Callable[[Process], Any]
    data: Data
    is_search: bool  # or else the form's parameters are the user's start
    priors: Any
    order_by: str | None
    effort: float


@dataclass(frozen=True)
class BayesianProblem:
    """A form of model, a prior and prepared data. The form's parameters are only a point of departure."""

    options: BayesianOptions
    prepared: PreparedData
    prior: ParameterDistribution
    on_pass: Callable[[], None]

    @classmethod
    def of(cls, options: BayesianOptions, on_pass: Callable[[], None]) -> Self:
        form, dynamics, priors = options.form, options.form.dynamics, options.priors
        if not dynamics.is_dense_matrix or dynamics.end is not None:
            kind = "chain with end probabilities" if dynamics.is_dense_matrix else f"{type(dynamics).__name__} chain"
            raise ModelError(f"A {kind} has no Bayesian fit; that needs one dense transition matrix. Use fit.")
        if form.start.before is not None:  # the prior is on the state at the first row
            form = form.starting_from(form.chain.initial)
        conjugate = conjugate_of(type(form.emission))
        if (emission := conjugate.adapted(form.emission)) is not form.emission:
            form = form.with_parts(dynamics, emission, form.initial)
        prepared = Objective(form, options.data, Settings()).prepared
        conjugate.check(emission, prepared.data, prepared.training)
        prior = ParameterDistribution.weak(len(form.states), conjugate.weak(emission, prepared.training))
        problem = cls(options, prepared, prior if priors is None else prior.overridden(priors), on_pass)
        problem._asked_entries()  # so that a slip in order_by does not cost a fit
        return problem

    @property
    def form(self) -> Process:
        return self.prepared.process

    @cached_property
    def states(self) -> int:
        return len(self.form.states)

    @cached_property
    def unlabelled(self) -> IntArray:
        """The states that no label names."""
        named = [self.form.states.find(name, loosely=True) for name in self.prepared.data.label_names()]
        return np.array([state for state in range(self.states) if state not in named], np.int64)

    def taking(self, kept: IntArray) -> BayesianProblem:
        """Return the problem with only these states."""
        emission = self.prior.emission.emission_of(self.form.emission, kept)
        uniform, names = np.full(len(kept), 1 / len(kept)), [self.form.states.names[state] for state in kept]
        form = Process(Fixed(np.tile(uniform, (len(kept), 1))), emission, names, uniform, None)
        vars(form).update(self.form.remembered)
        labels, weights = form.known_states(self.prepared.data)
        prepared = self.prepared._replace(process=form, labels=labels, label_weights=weights)
        return replace(self, prepared=prepared, prior=self.prior.taking(kept))

    def emission_at(self, values: Values) -> Any:
        return emission_at(self.form, values)

    def counts(
        self, chain: Chain, emission: Any, accumulator: Accumulator, path: IntArray | None = None, share: float = 1.0
    ) -> Counts:
        """Take an E-step over all paths, or along one `path`, in which each row counts as `share` of one."""
        prepared = self.prepared if path is None else self.prepared._replace(labels=path.astype(np.int32))
        step = e_step(prepared, chain, emission, accumulator=accumulator, share=share)
        self.on_pass()
        sums = step.expectations
        return Counts(sums.first, sums.pattern.dense(sums.counts), step.statistics, step.log_likelihood)

    def counts_at(self, values: Values, share: float = 1.0) -> Counts:
        emission, chain = self.emission_at(values), dense_chain(values["initial"], values["transition"])
        return self.counts(chain, emission, emission.accumulator(self.prepared.training), share=share)

    def posterior(self, counts: Counts) -> ParameterDistribution:
        return self.prior.updated(counts, self.form.emission)

    def start_values(self, random: np.random.Generator) -> Values:
        """Return the user's start, or the likeliest parameters that a search finds, numbered to suit the prior."""
        form, data = self.form, self.prepared.data
        if not self.options.is_search:
            form.require_possible(data, form.log_likelihoods(data))
            of_emission = {name: getattr(form.emission, name) for name in self.prior.emission.estimate()}
            return _by_path(form.chain.initial, form.dynamics.public, of_emission)
        run = search_from(form, data, Settings(), self.options.effort, random, *_SEARCH_LIMITS)
        if run.reason is Reason.INTERRUPTED:
            raise KeyboardInterrupt
        return renumbered(run.point.values, self._suiting_the_prior(run.point.values))

    def _swapped(self, one: int, other: int) -> IntArray:
        order = np.arange(self.states)
        order[[one, other]] = other, one
        return order

    def _is_unchanged_by(self, order: IntArray) -> bool:
        options = self.prior.emission.options_by_state(self.form.emission)
        is_alike = all(np.array_equal(option[order], option) for option in options)
        return is_alike and self.prior.taking(order).is_like(self.prior)

    @cached_property
    def alike(self) -> list[IntArray]:
        """Groups of states that nothing but their numbers tells apart: no label, and nothing in the prior."""
        groups: list[list[int]] = []
        for state in self.unlabelled:
            for group in groups:
                if self._is_unchanged_by(self._swapped(state, group[0])):
                    group.append(state)
                    break
            else:
                groups.append([state])
        return list(map(np.array, groups))

    @cached_property
    def _objective(self) -> Objective:
        return Objective(self.form, self.prepared.data, Settings())

    def _asked_entries(self) -> Selection | None:
        """Return the entries that `order_by` names, and refuse one that cannot be honoured."""
        if self.options.order_by is None:
            return None
        selection = asked_entries(self._objective, self.options.order_by)
        if len(self.alike) > 1:
            raise ModelError("order_by cannot be honoured: the priors already say which state is which.")
        return selection

    @property
    def is_exchangeable(self) -> bool:
        return [len(group) for group in self.alike] == [self.states]

    def ranked(self, values: Values) -> tuple[IntArray, str]:
        """Return the order that sorts a search's alike states as `fit` does, and a sentence on it for the summary."""
        order = np.arange(self.states)
        if not self.options.is_search:
            return order, ""
        parameters = self._objective.parameters
        ranks, words, _ = ordering_of(self.emission_at(values), parameters, values, self._asked_entries())
        for group in self.alike:
            order[group] = group[ranks[group].argsort(kind="stable")]
        return order, f"The states are in order of {words}." * (self.states > 1 and self.is_exchangeable)

    def model_at(self, form: Process, values: Values) -> Any:
        """Return the user's model, with the start that `fit` would give it unless the user put a prior on that.

        The posterior's mean would lean to where a lone sequence began.
        """
        process, priors = process_at(form, values), self.options.priors
        if not isinstance(priors, ParameterDistribution) and "initial" not in (priors or ()):
            objective = Objective(process, self.prepared.data, Settings())
            settled = with_final_start(OptimiserRun(objective, objective.start()), "auto", (0, 0.0))
            process = process.starting_from(settled.point.values["initial"])
        return self.options.as_model(process)

    def _suiting_the_prior(self, values: Values) -> IntArray:
        """Swap the states' priors, two at a time, for as long as that explains the counts better."""
        owners = np.arange(self.states)
        if len(self.alike) < 2:
            return owners
        counts = self.counts_at(values)

        def evidence(owners: IntArray) -> float:
            prior = self.prior.taking(owners)
            posterior = prior.updated(counts, self.form.emission)
            fit = self.emission_at(posterior.estimate()).q_function(counts.statistics).sum()
            fit += counts.first @ posterior.initial.mean_logs + np.vdot(counts.moves, posterior.transition.mean_logs)
            return float(fit - posterior.divergence(prior))

        while True:
            swaps = (owners[self._swapped(*pair)] for pair in combinations(self.unlabelled, 2))
            if (best := max([owners, *swaps], key=evidence)) is owners:
                return owners.argsort()
            owners = best


def emission_at(form: Process, values: Values) -> Any:
    """Return the form's emission with these values, unchecked."""
    by_name = {path.removeprefix(EMISSION): array for path, array in values.items() if path.startswith(EMISSION)}
    return form.emission.with_parameters(by_name)


def process_at(form: Process, values: Values) -> Process:
    """Return the checked model that has these values."""
    return form.with_parts(Fixed(values["transition"]), emission_at(form, values).checked(), values["initial"])
