"""Slow, obvious twins of the engine, which share no code with it."""

import itertools
from types import SimpleNamespace

import numpy as np
from scipy import stats

import wonham as wh

log_sum = np.logaddexp.reduce


def log(weights):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(weights, float))


def scores_of(emission, y):
    """(rows, states) log-likelihoods, by SciPy."""
    y = np.asarray(y, float).reshape(len(y), -1)
    if isinstance(emission, wh.Scores):
        return np.where(np.isnan(y), 0.0, y)
    if isinstance(emission, wh.Categorical):
        terms = log(emission.probabilities).T[np.nan_to_num(y[:, 0]).astype(int)][..., None]
    elif isinstance(emission, wh.Gaussian):
        shape = len(emission.mean), -1
        terms = stats.norm.logpdf(y[:, None], emission.mean.reshape(shape), emission.std.reshape(shape))
    else:
        terms = stats.poisson.logpmf(y[:, None], emission.rate.reshape(len(emission.rate), -1))
    return np.where(np.isnan(y)[:, None], 0.0, terms).sum(axis=2)


def logs_of(model):
    end = np.ones(len(model.states)) if model.end is None else model.end
    return log(model.initial), log(model.transition), log(end)


def log_space(start, moves, end, scores):
    """Forward, backward and Viterbi in logarithms. `moves` is one matrix, or the one into each row."""
    rows, states = scores.shape
    moves = np.broadcast_to(moves, (rows, states, states))
    # Taking out a constant at each row keeps the logarithms small, and so exact.
    shifts = scores.max(axis=1, initial=-1e300)
    scores = scores - shifts[:, None]
    predicted, filtered, beta, steps = np.empty((rows, states)), np.empty((rows, states)), np.empty((rows, states)), []
    best, best_total = start, shifts.sum()
    for t in range(rows):
        predicted[t] = log_sum(filtered[t - 1][:, None] + moves[t], axis=0) if t else start
        steps.append(log_sum(predicted[t] + scores[t]))
        if steps[t] == -np.inf:
            return SimpleNamespace(log_likelihood=-np.inf, impossible=t)
        filtered[t] = predicted[t] + scores[t] - steps[t]
        best = ((best[:, None] + moves[t]).max(axis=0) if t else start) + scores[t]
        best, best_total = best - best.max(), best_total + best.max()
    if (ending := log_sum(filtered[-1] + end)) == -np.inf:
        return SimpleNamespace(log_likelihood=-np.inf, impossible=rows - 1)

    beta[-1], counts = end - ending, np.zeros((states, states))
    for t in range(rows - 1, 0, -1):
        onward = moves[t] + (scores[t] + beta[t] - steps[t])
        beta[t - 1] = log_sum(onward, axis=1)
        counts += np.exp(filtered[t - 1][:, None] + onward)
    steps = np.array(steps) + shifts
    so_far = steps.cumsum()[:, None]
    steps[-1] += ending
    return SimpleNamespace(
        log_likelihood=steps.sum(),
        steps=steps,
        predicted=np.exp(predicted - log_sum(predicted, axis=1)[:, None]),
        filtered=np.exp(filtered),
        smoothed=np.exp(filtered + beta),
        counts=counts,
        log_alpha=filtered + so_far,
        log_beta=beta + (steps.sum() - so_far),
        best=best_total + (best + end).max(),
    )


def path_log_probability(start, moves, end, scores, path):
    path, rows = np.asarray(path), np.arange(len(scores))
    moves = np.broadcast_to(moves, (len(scores), *moves.shape[-2:]))
    return start[path[0]] + moves[rows[1:], path[:-1], path[1:]].sum() + scores[rows, path].sum() + end[path[-1]]


def enumerate_paths(start, moves, end, scores):
    """Every path, and log P(path, observations)."""
    paths = np.array(list(itertools.product(range(len(start)), repeat=len(scores))))
    return paths, np.array([path_log_probability(start, moves, end, scores, path) for path in paths])
