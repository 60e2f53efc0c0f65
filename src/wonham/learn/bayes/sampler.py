"""Gibbs sampling: draw a path given the parameters, and the parameters given the path."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from wonham import engine
from wonham.common.arrays import IntArray
from wonham.engine import sample_paths
from wonham.learn.bayes.study import Study, dense_chain
from wonham.parameters import Values

# A chain sets out from the posterior of this share of the data, which is twice as wide. R-hat needs starts that differ.
_SHARE_AT_FIRST = 0.25


class Sampler:
    """One Markov chain."""

    def __init__(self, study: Study, start: Values, random: np.random.Generator) -> None:
        self.study, self.random = study, random
        self.values = study.posterior(study.counts_at(start, _SHARE_AT_FIRST)).draw(random)
        self._any_path = dense_chain(np.ones(study.states), np.ones((study.states, study.states)))

    def sweep(self) -> IntArray:
        """Renew `values`, and return the path that they were drawn from."""
        study, values, random = self.study, self.values, self.random
        emission = study.emission_at(values)
        accumulator = emission.accumulator(study.training)
        (path,) = sample_paths(
            study.trellis(dense_chain(values["initial"], values["transition"]), accumulator), 1, random
        )
        if (completed := study.prior.emission.completed(emission, study.training, path, random)) is not study.training:
            accumulator = emission.accumulator(completed)
        self.values = study.posterior(study.counts(self._any_path, emission, accumulator, path)).draw(random)
        return path


class Relabelling:
    """Undoes label switching: states that are alike are renumbered so that a draw's path agrees best with one path."""

    def __init__(self, study: Study, values: Values) -> None:
        chain = dense_chain(values["initial"], values["transition"])
        laws, _ = engine.smoothed(study.trellis(chain, study.emission_at(values).accumulator(study.training)))
        self._path, self._states = laws.argmax(axis=1), study.states
        self._groups = [group for group in study.alike if len(group) > 1]

    def order(self, path: IntArray) -> IntArray:
        """For each of the pivot's states, the one that stands for it in this path."""
        states, order = self._states, np.arange(self._states)
        overlap = np.bincount(self._path * states + path, minlength=states**2).reshape(states, states)
        for group in self._groups:
            order[group] = group[linear_sum_assignment(overlap[np.ix_(group, group)], maximize=True)[1]]
        return order
