"""Sequences that go on, diagonal layouts, and a chain for each sequence, against the log-space oracle."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from problems import assert_close_logs, assert_close_probabilities

from wonham import engine
from wonham.engine import (
    BatchPattern,
    Chain,
    Pattern,
    SilentChain,
    SilentPattern,
    Trellis,
    evidence_of,
    precomputed_scorer,
)
from wonham.engine.simd import LANES


def trellis_of(chain, scores, **options):
    rows = np.concatenate(scores)
    evidence = evidence_of(precomputed_scorer(), rows, rows.shape[1], None, chain.owners)
    return Trellis(chain, evidence, len(rows), np.cumsum([0, *map(len, scores)]), **options)


@pytest.mark.parametrize("lengths", [[5, 1, 9], [30] * 40, [400, 300]])
def test_end_weights_apply_only_to_the_sequences_that_end(routes, lengths):
    random = np.random.default_rng(0)
    start, matrix, end = random.random(3), random.random((3, 3)), np.array([1e-3, 0.5, 0])
    scores, ends = [random.normal(size=(length, 3)) for length in lengths], np.arange(len(lengths)) % 2 == 0
    trellis, logs = trellis_of(Chain.of(start, matrix, end), scores, ends=ends), oracles.log
    truths = [
        oracles.log_space(logs(start), logs(matrix), logs(end**flag), own)
        for own, flag in zip(scores, ends, strict=True)
    ]
    step = engine.e_step(trellis, smoothed=True)
    assert_close_logs(step.totals, [truth.log_likelihood for truth in truths])
    assert_close_probabilities(step.smoothed, np.concatenate([truth.smoothed for truth in truths]))
    assert_allclose(step.expectations.last, sum(truth.smoothed[-1] for truth in truths[::2]), atol=1e-9)
    assert_allclose(engine.log_beta(trellis), np.concatenate([truth.log_beta for truth in truths]), atol=1e-8)
    path, totals = engine.best_path(trellis)
    assert_close_logs(totals, [truth.best for truth in truths])
    assert_close_logs(engine.path_log_probabilities(trellis, path[None])[0], totals)
    last = engine.sample_paths(trellis, 200, random)[:, trellis.bounds[1:] - 1]
    assert ((last == 2).any(axis=0) == ~ends).all()


def banded(random, states, distances):
    matrix = sum(np.eye(states, k=distance) for distance in distances) * random.random((states, states))
    return random.random(states) * (np.arange(states) < 3), matrix, random.random(states)


@pytest.mark.parametrize("states", [2 * LANES, 3 * LANES + 5])
@pytest.mark.parametrize("spread", [1, 300])
def test_a_band_is_read_along_its_diagonals(monkeypatch, states, spread):
    monkeypatch.setattr("wonham.engine.pattern._DIAGONAL_COST", 0)  # so that narrow vectors take this way too
    random = np.random.default_rng(1)
    (start, matrix, end), scores = (
        banded(random, states, [-1, 0, 2, LANES + 1]),
        random.normal(size=(30, states)) * spread,
    )
    chain, truth = Chain.of(start, matrix, end), oracles.log_space(*map(oracles.log, (start, matrix, end)), scores)
    step = engine.e_step(trellis := trellis_of(chain, [scores]), smoothed=True)
    assert chain.serial_sums.forward.is_diagonal
    assert chain.serial_sums.backward.is_diagonal
    assert_close_logs([*step.totals, *engine.best_path(trellis)[1]], [truth.log_likelihood, truth.best])
    assert_close_probabilities(step.smoothed, truth.smoothed)
    assert_close_probabilities(chain.pattern.dense(step.expectations.counts), truth.counts)


@pytest.mark.parametrize("spread", [1, 300])
def test_each_sequence_runs_on_its_own_chain(routes, spread):
    random, sizes, columns = np.random.default_rng(2), np.array([1, 7, LANES, 2 * LANES + 3, 7, 3]), 7
    chains = [banded(random, size, [-1, 0, 1, 3]) for size in sizes]
    reads, scores = (
        [random.integers(columns, size=size) for size in sizes],
        random.normal(size=(6, 20, columns)) * spread,
    )
    moves = [Pattern(len(start), *np.nonzero(matrix)) for start, matrix, _ in chains]
    sources, targets = np.hstack(
        [np.add([one.sources, one.targets], first) for one, first in zip(moves, sizes.cumsum() - sizes, strict=True)]
    )
    pattern = BatchPattern(sizes, sources, targets, np.concatenate(reads), columns)
    start, end = (pattern.spread(np.concatenate([chain[part] for chain in chains])) for part in (0, 2))
    weights = np.concatenate([matrix[matrix > 0] for _, matrix, _ in chains])
    trellis = trellis_of(Chain(start, pattern, weights, end, pattern.owners), scores)
    problems = [
        (*map(oracles.log, chain), rows[:, own]) for chain, rows, own in zip(chains, scores, reads, strict=True)
    ]
    truths = [oracles.log_space(*problem) for problem in problems]

    step, (path, best) = engine.e_step(trellis, smoothed=True), engine.best_path(trellis)
    assert_close_logs(step.totals, [truth.log_likelihood for truth in truths])
    assert_close_logs(best, [truth.best for truth in truths])
    assert_close_logs(
        best,
        [
            oracles.path_log_probability(*problem, own)
            for problem, own in zip(problems, path.reshape(6, -1), strict=True)
        ],
    )
    by_column = [truth.smoothed @ np.eye(columns)[own] for truth, own in zip(truths, reads, strict=True)]
    assert_close_probabilities(step.smoothed, np.concatenate(by_column))
    sums = step.expectations
    assert_close_probabilities(
        sums.counts, np.concatenate([one.weights(truth.counts) for one, truth in zip(moves, truths, strict=True)])
    )
    assert_close_probabilities(sums.firsts[pattern.places], np.concatenate([truth.smoothed[0] for truth in truths]))
    assert_close_probabilities(sums.last[pattern.places], np.concatenate([truth.smoothed[-1] for truth in truths]))


def test_a_run_of_silent_nodes_keeps_its_weight_however_small():
    """The only way from one state to the other, and from that to the end, costs 3,000 nats."""
    run = np.arange(2, 1002)
    sources, targets = np.r_[0, 0, run, 1, 1, run + 1000][:-1], np.r_[0, run, 1, 1, run + 1000]
    logs, nodes = np.where(sources < 2, np.log(0.5), -3.0), np.arange(2002)
    chain = SilentChain(
        oracles.log(nodes == 0), SilentPattern(2002, sources, targets, 2), logs, oracles.log(nodes == 2001)
    )
    trellis = trellis_of(chain, [np.array([[0, -1e4]] * 2 + [[-1e4, 0]] * 3)])
    step, (path, best) = engine.e_step(trellis), engine.best_path(trellis)
    assert_close_logs([*step.totals, *best], 5 * np.log(0.5) - 3 * 1999)
    assert chain.route(path) == [0, 0, *run, 1, 1, 1, *(run + 1000)]
    assert_allclose(step.expectations.counts[:1003], [1] * 1002 + [2], rtol=1e-12)
