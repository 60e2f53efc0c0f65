"""Gibbs sampling: draw a path given the parameters, and the parameters given the path."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from wonham.common.arrays import FloatArray, IntArray, frozen
from wonham.data import Data
from wonham.engine import sample_paths
from wonham.errors import DataError
from wonham.learn.bayes.problem import BayesianOptions, BayesianProblem, dense_chain, renumbered
from wonham.learn.bayes.results import FEWEST_DRAWS, GibbsFit
from wonham.learn.e_step import e_step
from wonham.learn.progress import Progress
from wonham.parameters import Seed, Values, generator, most_rows, whole_number

_MOST_CHAINS = 1000
_MOST_REPEATED_ROWS = 10**8

# A chain sets out from the posterior of this share of the data, which is twice as wide. R-hat needs starts that differ.
_SHARE_AT_FIRST = 0.25


class Sampler:
    """One Markov chain."""

    def __init__(self, problem: BayesianProblem, start: Values, random: np.random.Generator) -> None:
        self.problem, self.random = problem, random
        self.values = problem.posterior(problem.counts_at(start, _SHARE_AT_FIRST)).draw(random)
        self._any_path = dense_chain(np.ones(problem.states), np.ones((problem.states, problem.states)))

    def sweep(self) -> IntArray:
        """Draw a path and then new `values`, and return the path."""
        problem, values, random, training = self.problem, self.values, self.random, self.problem.prepared.training
        chain, emission = dense_chain(values["initial"], values["transition"]), problem.emission_at(values)
        accumulator = emission.accumulator(training)
        (path,) = sample_paths(problem.prepared.trellis(chain, emission, accumulator), 1, random)
        if (completed := problem.prior.emission.completed(emission, training, path, random)) is not training:
            accumulator = emission.accumulator(completed)
        self.values = problem.posterior(problem.counts(self._any_path, emission, accumulator, path)).draw(random)
        return path


class Relabelling:
    """Undoes label switching: states that are alike are renumbered so that a draw's path agrees best with one path."""

    def __init__(self, problem: BayesianProblem, values: Values) -> None:
        chain = dense_chain(values["initial"], values["transition"])
        posterior = e_step(problem.prepared, chain, problem.emission_at(values), posterior=True).posterior
        self._path, self._states = posterior.argmax(axis=1), problem.states
        self._groups = [group for group in problem.alike if len(group) > 1]

    def order(self, path: IntArray) -> IntArray:
        """For each state of the reference path, return the one that stands for it in this path."""
        states, order = self._states, np.arange(self._states)
        overlap = np.bincount(self._path * states + path, minlength=states**2).reshape(states, states)
        for group in self._groups:
            order[group] = group[linear_sum_assignment(overlap[np.ix_(group, group)], maximize=True)[1]]
        return order


def fit_gibbs(options: BayesianOptions, draws: int, warmup: int, chains: int, thin: int, seed: Seed) -> GibbsFit:
    """Do the work of `wonham.gibbs`."""
    randoms = generator(seed).spawn(whole_number(chains, "chains", 1, _MOST_CHAINS))
    warmup, thin = whole_number(warmup, "warmup", 0, 10**9), whole_number(thin, "thin", 1, 10**9)
    with Progress("Sampling", hint="") as progress:
        problem = BayesianProblem.of(options._replace(data=_repeated(options.data)), progress)
        estimate = problem.prior.estimate()
        size = len(randoms) * sum(array.size for array in estimate.values())
        draws = whole_number(draws, "draws", FEWEST_DRAWS, most_rows(size))

        starts = [problem.start_values(random) for random in randoms]
        relabelling = Relabelling(problem, max(starts, key=lambda values: problem.counts_at(values).log_total))
        samplers = [Sampler(problem, values, random) for values, random in zip(starts, randoms, strict=True)]
        kept = {path: np.empty((len(samplers), draws, *array.shape)) for path, array in estimate.items()}
        done, rows = _fill(kept, samplers, relabelling, warmup, thin)

    kept = {path: array[:, :done] for path, array in kept.items()}
    means = {path: array.mean(axis=(0, 1)) for path, array in kept.items()}
    order, note = problem.ranked(means)
    return GibbsFit(
        model=problem.model_at(problem.form, renumbered(means, order)),
        prior=problem.prior.frozen(),
        draws={path: frozen(array) for path, array in renumbered(kept, order, leading=2).items()},
        interrupted=done < draws,
        shares=rows[order] / rows.sum(),
        data=options.data,
        note=note,
    )


def _fill(
    kept: Values, samplers: list[Sampler], relabelling: Relabelling, warmup: int, thin: int
) -> tuple[int, FloatArray]:
    """Fill `kept` with draws. The chains take turns, so that an interruption leaves them equally long.

    Returns that length, and how many rows the draws' paths put in each state.
    """
    _, draws, states = kept["initial"].shape
    rows = np.zeros(states)
    for draw in range(draws):
        try:
            for chain, sampler in enumerate(samplers):
                for _ in range(thin if draw else warmup + thin):
                    path = sampler.sweep()
                order = relabelling.order(path)
                rows += np.bincount(path, minlength=states)[order]
                for key, array in renumbered(sampler.values, order).items():
                    kept[key][chain, draw] = array
        except KeyboardInterrupt:
            if draw < FEWEST_DRAWS:
                raise
            return draw, rows
    return draws, rows


def _repeated(data: Data) -> Data:
    """Repeat each sequence by its weight, so that each copy gets its own path."""
    if (weights := data.weights) is None:
        return data
    if (broken := weights != np.round(weights)).any():
        raise DataError(
            f"The weight of sequence {broken.argmax()} is {weights[broken.argmax()]:.12g}. Gibbs sampling draws a path "
            "for each copy of a sequence, so it needs whole weights; variational takes any."
        )
    if (rows := weights @ np.maximum(data.lengths, 1)) > _MOST_REPEATED_ROWS:
        raise DataError(
            f"The weights make {rows:.3g} rows, and Gibbs sampling repeats at most {_MOST_REPEATED_ROWS:,}."
        )
    if not rows:
        return data
    return data.take(np.repeat(np.arange(data.n_sequences), weights.astype(np.int64))).replaced(weights=None)
