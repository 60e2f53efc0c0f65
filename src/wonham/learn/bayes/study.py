"""A form of model, a prior and data: what both methods work on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from wonham import engine
from wonham.chains import Fixed
from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Data
from wonham.emissions import Accumulator, Binomial, Categorical, Family, Training
from wonham.engine import NO_FLOATS, Chain, Pattern, Trellis, evidence_of
from wonham.errors import ModelError
from wonham.inference import Process, weighted_total
from wonham.learn.bayes.belief import Belief, Counts, conjugate_of, renumbered
from wonham.learn.climbing import Climb, Reason
from wonham.learn.initial import with_final_start
from wonham.learn.ordering import asked_entries, default_ordering
from wonham.learn.problem import EMISSION, Problem, Settings
from wonham.learn.run import search_from
from wonham.parameters import Selection, Values

# A search only has to find the right hill.
_SEARCH_ITERATIONS = 30
_SEARCH_TOLERANCE = 1e-2


def dense_chain(initial: FloatArray, matrix: FloatArray) -> Chain:
    return Chain(initial, Pattern.full(len(initial)), np.ascontiguousarray(matrix).reshape(-1))


@dataclass(frozen=True)
class Study:
    form: Process  # only its names and the family's options matter, and its parameters as a search's departure
    data: Data
    training: Training
    prior: Belief
    on_pass: Callable[[], None]

    @classmethod
    def of(cls, form: Process, data: Data, priors: Any, on_pass: Callable[[], None]) -> "Study":
        dynamics, emission = form.dynamics, form.emission
        if type(dynamics) is not Fixed or dynamics.end is not None:
            kind = "chain with end probabilities" if type(dynamics) is Fixed else f"{type(dynamics).__name__} chain"
            raise ModelError(f"A {kind} has no Bayesian fit; that needs one dense transition matrix. Use fit.")
        conjugate = conjugate_of(type(emission))
        if isinstance(emission, Categorical) and emission.unseen == "auto":  # the prior is a pseudocount
            emission = Categorical(emission.probabilities, emission.alphabet, "symbol")
            form = form.with_parts(dynamics, emission, form.initial)
        problem = Problem(form, data, Settings())
        conjugate.check(emission, problem.data, problem.training)
        prior = Belief.weak(len(form.states), conjugate.weak(emission, problem.training))
        return cls(form, problem.data, problem.training, prior if priors is None else prior.overridden(priors), on_pass)

    @cached_property
    def states(self) -> int:
        return len(self.form.states)

    @cached_property
    def labels(self) -> Array | None:
        return self.data.label_codes(self.form.states)

    @cached_property
    def unlabelled(self) -> IntArray:
        """The states that no label names."""
        labels = np.empty(0, np.int64) if self.labels is None else self.labels
        return np.flatnonzero(np.bincount(labels, minlength=self.states)[: self.states] == 0)

    def taking(self, kept: IntArray) -> "Study":
        """With only some of the states."""
        own: Any = self.form.emission
        if isinstance(own, Family):
            emission = own.taking(kept)
        else:
            parameters = {name: getattr(own, name)[kept] for name in self.prior.emission.estimate()}
            emission = own.with_parameters(parameters | {"n_states": len(kept)})
        uniform, names = np.full(len(kept), 1 / len(kept)), [self.form.states.names[state] for state in kept]
        form = Process(Fixed(np.tile(uniform, (len(kept), 1))), emission, names, uniform, None)
        form.columns = self.form.columns
        return replace(self, form=form, prior=self.prior.taking(kept))

    def emission_at(self, values: Values) -> Any:
        return emission_at(self.form, values)

    def trellis(self, chain: Chain, accumulator: Accumulator, path: IntArray | None = None) -> Trellis:
        labels = self.labels if path is None else path.astype(np.int32)
        evidence = evidence_of(accumulator.scorer, accumulator.values, self.states, labels)
        return Trellis(chain, evidence, self.data.n_rows, None if self.data.n_sequences == 1 else self.data.offsets)

    def counts(
        self, chain: Chain, emission: Any, accumulator: Accumulator, path: IntArray | None = None, share: float = 1.0
    ) -> Counts:
        """One pass, over all paths or along the one given, in which each row counts as `share` of one."""
        data, weights = self.data, self.data.weights
        if share != 1:
            weights = np.full(data.n_sequences, share) * (1 if weights is None else weights)
        laws = np.empty((data.n_rows, self.states)) if accumulator.wants_laws else NO_FLOATS
        sums, totals = engine.expectations(self.trellis(chain, accumulator, path), weights, accumulator.size, laws)
        self.on_pass()
        if accumulator.wants_laws and weights is not None:
            laws *= np.repeat(weights, data.lengths)[:, None]
        statistics = emission.statistics(self.training, sums.statistics, laws)
        return Counts(sums.first, sums.pattern.dense(sums.counts), statistics, weighted_total(data, totals))

    def counts_at(self, values: Values, share: float = 1.0) -> Counts:
        emission, chain = self.emission_at(values), dense_chain(values["initial"], values["transition"])
        return self.counts(chain, emission, emission.accumulator(self.training), share=share)

    def posterior(self, counts: Counts) -> Belief:
        return self.prior.updated(counts, self.form.emission)

    def own_values(self) -> Values:
        """The form's parameters, as a start that the user gave."""
        form = self.form
        form.require_possible(self.data, form.log_likelihoods(self.data))
        own = {EMISSION + name: getattr(form.emission, name) for name in self.prior.emission.estimate()}
        return {"initial": form.chain.initial, "transition": form.dynamics.public} | own

    def searched(self, effort: float, random: np.random.Generator) -> Values:
        """The likeliest parameters that a search finds, with the states numbered to suit the prior."""
        limits = _SEARCH_ITERATIONS, _SEARCH_TOLERANCE
        climb = search_from(self.form, self.data, Settings(), effort, random, *limits)
        if climb.reason is Reason.INTERRUPTED:
            raise KeyboardInterrupt
        return renumbered(climb.point.values, self._suiting_the_prior(climb.point.values))

    def _swapped(self, one: int, other: int) -> IntArray:
        order = np.arange(self.states)
        order[[one, other]] = other, one
        return order

    def _is_unchanged_by(self, order: IntArray) -> bool:
        emission = self.form.emission
        if type(emission) is Binomial and not np.array_equal(emission.trials[order], emission.trials):
            return False
        return self.prior.taking(order).is_like(self.prior)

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
    def _problem(self) -> Problem:
        return Problem(self.form, self.data, Settings())

    def asked_entries(self, order_by: str) -> Selection:
        """What `order_by` names, if it can be honoured."""
        selection = asked_entries(self._problem, order_by)
        if len(self.alike) > 1:
            raise ModelError("order_by cannot be honoured: the priors already say which state is which.")
        return selection

    def ranked(self, values: Values, order_by: str | None) -> tuple[IntArray, str]:
        """The order that sorts the states that are alike as `fit` does, and a sentence on it for the summary."""
        if order_by is None:
            ranks, words, _ = default_ordering(self.emission_at(values), self._problem.parameters, values)
        else:
            asked = self.asked_entries(order_by)
            ranks = values[asked.key].take(asked.positions).reshape(self.states, -1)[:, 0]
            words = f"{asked.key}, as asked"
        order = np.arange(self.states)
        for group in self.alike:
            order[group] = group[ranks[group].argsort(kind="stable")]
        is_sorted = self.states > 1 and [len(group) for group in self.alike] == [self.states]
        return order, f"The states are in order of {words}." * is_sorted

    def for_new_data(self, process: Process) -> Process:
        """With the start that `fit` would give it. The posterior's mean leans to where a lone sequence began."""
        problem = Problem(process, self.data, Settings())
        settled = with_final_start(Climb(problem, problem.start()), "auto", (0, 0.0))
        return process.starting_from(settled.point.values["initial"])

    def _suiting_the_prior(self, values: Values) -> IntArray:
        """Hand the states' priors round, two at a time, for as long as they explain the counts better."""
        owners = np.arange(self.states)
        if len(self.alike) < 2:
            return owners
        counts = self.counts_at(values)

        def evidence(owners: IntArray) -> float:
            prior = self.prior.taking(owners)
            belief = prior.updated(counts, self.form.emission)
            fit = self.emission_at(belief.estimate()).q_function(counts.statistics).sum()
            fit += counts.first @ belief.initial.mean_logs + np.vdot(counts.moves, belief.transition.mean_logs)
            return float(fit - belief.divergence(prior))

        while True:
            swaps = (owners[self._swapped(*pair)] for pair in combinations(self.unlabelled, 2))
            if (best := max([owners, *swaps], key=evidence)) is owners:
                return owners.argsort()
            owners = best


def emission_at(form: Process, values: Values) -> Any:
    """Unchecked."""
    own = {path.removeprefix(EMISSION): array for path, array in values.items() if path.startswith(EMISSION)}
    return form.emission.with_parameters(own)


def process_at(form: Process, values: Values) -> Process:
    """Checked."""
    return form.with_parts(Fixed(values["transition"]), emission_at(form, values).checked(), values["initial"])
