"""Random models and data of every awkward kind, and the check of all the verbs against the oracle."""

from types import SimpleNamespace

import numpy as np
import oracles
import pytest

import wonham as wh

CHAINS = ["mixing", "sticky", "barely mixing", "periodic", "reducible", "left to right", "sparse", "tiny entries"]
FAMILIES = ["categorical", "gaussian", "far apart", "channels", "poisson", "scores"]


def random_matrix(random, kind, states):
    matrix, eye = random.random((states, states)) + 0.05, np.eye(states)
    row, column = np.indices(matrix.shape)
    matrix *= {
        "mixing": 1,
        "sticky": eye + 0.002,
        "barely mixing": eye + 1e-12,
        "periodic": (row + column) % 2 + (states == 1),
        "reducible": row % 2 == column % 2,
        "left to right": eye + 0.01 * (column == row + 1),
        "sparse": (random.random(matrix.shape) < 0.3) | (column == (row + 1) % states),
        "scattered": eye + (column == (row * 7 + 3) % states) + (column == row * row % states),
        "tiny entries": eye + 10.0 ** random.choice([0, -90, -150, -310], matrix.shape),
    }[kind]
    return matrix / matrix.sum(axis=1, keepdims=True)


def random_emission(random, family, states):
    if family == "categorical":
        weights = random.random((states, 4)) * (random.random((states, 4)) < 0.85) + [0.01, 0, 0, 0]
        return wh.Categorical(weights / weights.sum(axis=1, keepdims=True))
    if family == "poisson":
        return wh.Poisson(random.random(states) * random.choice([5, 60]) + 0.1)
    shape = (states, 3) if family == "channels" else states
    return wh.Gaussian(random.normal(size=shape) * (25 if family == "far apart" else 1.5), random.random(shape) + 0.5)


def random_problem(
    seed, chain, family, states, lengths, *, ends=False, labelled=False, gaps=False, outliers=False, varying=False
):
    random = np.random.default_rng(seed)
    matrix, emission = random_matrix(random, chain, states), random_emission(random, family, states)
    initial = np.eye(states)[0] if chain == "left to right" else random.dirichlet(np.ones(states))
    source = wh.HMM(matrix, emission, initial=initial)
    drawn = [source.simulate(length, seed=random) for length in lengths]
    y = np.concatenate([sequence.observations for sequence in drawn])
    rows = len(y)
    if outliers and family != "categorical":
        y[random.integers(rows, size=3)] += 400
        # A stretch from another state's distribution, which a chain that cannot move there must sit out.
        start = random.integers(rows)
        y[start : start + rows // 8] = y[-1]
    if family == "scores":
        y, emission = oracles.scores_of(emission, y), wh.Scores()
    if gaps:
        y, start = y.astype(float), random.integers(rows)
        y[start : start + rows // 3] = y[random.random(y.shape if family == "channels" else rows) < 0.1] = np.nan

    end = random.random(states) * 0.1 if ends else None
    model = wh.HMM(matrix * (1 - end[:, None]) if ends else matrix, emission, initial=initial, end=end)
    moves = np.broadcast_to(oracles.log(model.transition), (rows, states, states))
    if varying and rows:
        # Scaling the entries keeps the zeros, and so the kind of chain.
        stack = matrix * random.uniform(0.5, 2, (rows, states, states))
        model = wh.HMM(stack / stack.sum(axis=2, keepdims=True), emission, initial=initial)
        moves = oracles.log(model.transition)
    scores, labels = oracles.scores_of(emission, y), None
    if labelled:
        truth, known = np.concatenate([sequence.indices for sequence in drawn]), random.random(rows) < 0.05
        labels = np.where(known, truth, np.nan)
        scores[known[:, None] & (np.arange(states) != truth[:, None])] = -np.inf
    data = wh.Data(y, lengths=lengths, labels=labels)
    scores, moves = (np.split(part, np.cumsum(lengths)[:-1]) for part in (scores, moves))
    return SimpleNamespace(model=model, data=data, scores=scores, moves=moves)


def assert_close_logs(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-11)


def assert_close_probabilities(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)


def check_against_oracle(problem):
    model, data, (start, _, end) = problem.model, problem.data, oracles.logs_of(problem.model)
    filled = [number for number, scores in enumerate(problem.scores) if len(scores)]
    truths = [oracles.log_space(start, problem.moves[number], end, problem.scores[number]) for number in filled]
    totals = np.zeros(data.n_sequences)
    totals[filled] = [truth.log_likelihood for truth in truths]
    assert_close_logs(model.log_likelihood(data, per="sequence"), totals)
    if totals.min() == -np.inf:
        first = next(truth.impossible for truth in truths if truth.log_likelihood == -np.inf)
        for verb in (model.filter, model.smooth, model.viterbi):
            with pytest.raises(wh.DataError, match=rf"position {first}\b.*probability zero"):
                verb(data)
        return

    def joined(name):
        return np.concatenate([getattr(truth, name) for truth in truths])

    filtered, smoothed, path = model.filter(data), model.smooth(data), model.viterbi(data)
    assert_close_logs([model.log_likelihood(data), filtered.log_likelihood, smoothed.log_likelihood], totals.sum())
    np.testing.assert_allclose(model.log_likelihood(data, per="step"), joined("steps"), rtol=1e-11, atol=1e-9)
    assert_close_probabilities(filtered.probabilities, joined("filtered"))
    assert_close_probabilities(filtered.predicted, joined("predicted"))
    assert_close_probabilities(smoothed.probabilities, joined("smoothed"))
    np.testing.assert_allclose(smoothed.transition_counts, sum(truth.counts for truth in truths), rtol=1e-9, atol=1e-9)
    scale = 1e-11 * max(1, np.abs(totals).max())
    np.testing.assert_allclose(filtered.log_alpha, joined("log_alpha"), rtol=1e-11, atol=scale)
    np.testing.assert_allclose(smoothed.log_beta, joined("log_beta"), rtol=1e-11, atol=scale)
    for number, truth in zip(filled, truths, strict=True):
        reached = oracles.path_log_probability(
            start, problem.moves[number], end, problem.scores[number], path[number].indices
        )
        assert_close_logs([path[number].log_probability, reached], truth.best)
    if model.end is None and np.ndim(model.transition) == 2:
        ahead = model.forecast(data, steps=1).probabilities[filled]
        assert_close_probabilities(ahead, [truth.filtered[-1] @ model.transition for truth in truths])
