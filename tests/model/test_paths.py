"""Paths and pairs of states, against the list of every path."""

import itertools

import numpy as np
import oracles
import polars as pl
import pytest
from problems import assert_close_logs, assert_close_probabilities, random_problem
from scipy import stats

import wonham as wh

LENGTHS = [4, 1, 5, 2]


@pytest.fixture(
    params=itertools.product(["mixing", "left to right", "sparse"], ["plain", "ends", "labels"], ["flat", "frame"]),
    ids=" ".join,
)
def problem(request):
    """`rows[i]` says where sequence i lies among the caller's rows, and `listed[i]` holds its paths and their logs."""
    chain, extra, layout = request.param
    problem = random_problem(7, chain, "gaussian", 3, LENGTHS, ends=extra == "ends", gaps=True)
    logs, y, labels = oracles.logs_of(problem.model), problem.data.values[:, 0], [None] * sum(LENGTHS)
    if extra == "labels":
        labels[2], problem.scores[0][2, [0, 2]] = 1, -np.inf
    problem.listed = [oracles.enumerate_paths(*logs, scores) for scores in problem.scores]
    ids = np.repeat(np.arange(len(LENGTHS)), LENGTHS)
    if layout == "frame":
        frame = pl.DataFrame({"id": ids, "y": y, "known": pl.Series(labels, dtype=pl.Int64)})
        frame = frame.sort(pl.int_range(pl.len()).over("id"), "id")
        ids, problem.data = frame["id"].to_numpy(), wh.Data.from_frame(frame, by="id", label="known")
    else:
        problem.data = wh.Data(y, lengths=LENGTHS, labels=labels)
    problem.rows = [np.flatnonzero(ids == number) for number in range(len(LENGTHS))]
    return problem


def numbers_of(paths):
    """Where paths, given as (rows, paths), stand in the list of every path."""
    return np.ravel_multi_index(tuple(paths), [3] * len(paths))


def posterior(logs):
    return np.exp(logs - oracles.log_sum(logs))


def test_viterbi(problem):
    found = problem.model.viterbi(problem.data)
    for own, rows, (_, logs) in zip(found, problem.rows, problem.listed, strict=True):
        np.testing.assert_array_equal(own.indices, found.indices[rows])
        assert_close_logs([own.log_probability, logs[numbers_of(own.indices)]], logs.max())
    assert_close_logs(found.log_probability, sum(logs.max() for _, logs in problem.listed))


@pytest.mark.parametrize("k", [1, 7, 1000])
def test_best_paths(problem, k):
    for found, (_, logs) in zip(problem.model.best_paths(problem.data, k), problem.listed, strict=True):
        expected, numbers = np.sort(logs[logs > -np.inf])[::-1][:k], numbers_of(found.indices)
        assert len(set(numbers)) == len(found) == len(expected)
        assert_close_logs(found.log_probability, expected)
        assert_close_logs(logs[numbers], expected)


def test_sample_paths(problem):
    count, totals = 20_000, 0
    drawn = problem.model.sample_paths(problem.data, count, seed=0)
    for rows, (_, logs) in zip(problem.rows, problem.listed, strict=True):
        numbers = numbers_of(drawn.indices[rows])
        least, most = stats.binom.interval(1 - 1e-7, count, posterior(logs))
        seen = np.bincount(numbers, minlength=len(logs))
        assert ((least <= seen) & (seen <= most)).all()
        totals += logs[numbers]
    assert_close_logs(drawn.log_probability, totals)
    assert_close_logs(drawn[3].log_probability, totals[3])
    np.testing.assert_array_equal(drawn[3].indices, drawn.indices[:, 3])


def test_pairwise(problem):
    pairs = {}
    for rows, (paths, logs) in zip(problem.rows, problem.listed, strict=True):
        for step in range(1, len(rows)):
            pairs[rows[step]] = np.bincount(numbers_of(paths.T[step - 1 : step + 1]), posterior(logs)).reshape(3, 3)
    smoothed = problem.model.smooth(problem.data)
    assert_close_probabilities(smoothed.pairwise(), [pairs[row] for row in sorted(pairs)])
    assert_close_probabilities(smoothed.transition_counts, sum(pairs.values()))


def test_a_seed_fixes_the_draws():
    problem = random_problem(8, "mixing", "categorical", 3, [50])
    first, again, other = (problem.model.sample_paths(problem.data, 3, seed=seed).indices for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("seed", range(20))
def test_of_tied_paths_the_lowest_at_the_last_difference_wins(seed):
    random = np.random.default_rng(seed)
    model = wh.HMM([random.permutation([0.25, 0.25, 0.5]) for _ in range(3)], wh.Scores(), initial=[0.25, 0.5, 0.25])
    scores = np.log(random.choice([0.25, 0.5], (5, 3)))
    paths, logs = oracles.enumerate_paths(*oracles.logs_of(model), scores)
    expected = min(paths[logs > logs.max() - 1e-9].tolist(), key=lambda path: path[::-1])
    assert model.viterbi(scores).indices.tolist() == model.best_paths(scores, 2)[0].indices.tolist() == expected
    assert model.viterbi(wh.Data.from_sequences([scores] * 200)).indices.tolist() == expected * 200


@pytest.mark.parametrize("rows", [6, 100_001])
def test_two_tied_paths_are_never_blended(rows):
    model = wh.HMM([[0.3, 0.7], [0.7, 0.3]], wh.Gaussian([0, 0], [1, 1]))
    y = np.random.default_rng(0).normal(size=rows)
    np.testing.assert_array_equal(model.viterbi(y).indices[::-1], np.arange(rows) % 2)


def test_segments_stop_where_a_sequence_does():
    model = wh.HMM(np.full((2, 2), 0.5), wh.Categorical(np.eye(2)), states=["low", "high"])
    path = model.viterbi(wh.Data.from_sequences([[0, 0, 1], [], [1, 1]]))
    assert path.segments() == [(0, 2, "low", 0), (2, 3, "high", 0), (0, 2, "high", 2)]
