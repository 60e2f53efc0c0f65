"""A caller's own log-weights, against a list of all the paths."""

import itertools
import pickle

import numpy as np
import oracles
import pytest
from problems import assert_close_logs, assert_close_probabilities
from scipy.special import logsumexp

import wonham as wh


@pytest.mark.parametrize("scale", [1, 2000])
@pytest.mark.parametrize("sizes", [[3], [2, 5], [3, 1, 6, 2, 4], [3, 3, 3, 3]])
def test_rows_with_any_candidates_and_weights_of_any_size(sizes, scale):
    random = np.random.default_rng(len(sizes))
    scores, (start, end) = (
        [random.normal(size=size) * scale for size in some] for some in (sizes, [sizes[0], sizes[-1]])
    )
    weights = [random.normal(size=shape) * scale for shape in itertools.pairwise(sizes)]
    for matrix in weights:
        matrix[1:, 1:][random.random(matrix[1:, 1:].shape) < 0.4] = -np.inf
    paths = np.array(list(itertools.product(*map(range, sizes))))
    logs = start[paths[:, 0]] + end[paths[:, -1]] + sum(row[at] for row, at in zip(scores, paths.T, strict=True))
    logs += sum(matrix[paths[:, row], paths[:, row + 1]] for row, matrix in enumerate(weights))
    trellis = pickle.loads(pickle.dumps(wh.Trellis(scores, weights, start=start, end=end)))
    best, smoothed = trellis.viterbi(), pickle.loads(pickle.dumps(trellis.smooth()))
    assert_close_logs(
        [trellis.log_likelihood(), smoothed.log_likelihood, best.log_probability], [logsumexp(logs)] * 2 + [logs.max()]
    )
    assert (best.indices == paths[logs.argmax()]).all()
    for found, taken in zip(smoothed.probabilities, paths.T, strict=True):
        assert_close_probabilities(found, np.bincount(taken, np.exp(logs - logsumexp(logs))))
    assert len(smoothed.to_frame()) == len(sizes)


@pytest.mark.parametrize("shape", [(6, 6), (699, 6, 6)])
def test_long_trellises_of_one_matrix_or_many(routes, shape):
    random = np.random.default_rng(0)
    scores, weights = random.normal(size=(700, 6)), random.normal(5, 3, shape)
    given, into = weights.copy(), weights if len(shape) == 2 else np.concatenate([weights[:1], weights])
    trellis, truth = wh.Trellis(scores, given), oracles.log_space(np.zeros(6), into, np.zeros(6), scores)
    assert_close_logs([trellis.log_likelihood(), trellis.viterbi().log_probability], [truth.log_likelihood, truth.best])
    assert_close_probabilities(trellis.smooth().probabilities, truth.smoothed)
    assert (given == weights).all()


@pytest.mark.parametrize(
    ("scores", "weights", "message"),
    [
        ([[0], [0, 0]], [[0, 0], [0, 0]], "a list of 1 matrices"),
        ([[0], [0, 0]], [[[0], [0]]], r"log_weights\[0\] must be of shape \(1, 2\)"),
        ([[0], [0]], [[[0]], [[0]]], "2 matrices, but 2 rows"),
        ([[0], []], [[[]]], r"scores\[1\]"),
        ([[0], [np.nan]], [[0]], r"scores\[1\]\[0\] is nan"),
        (np.zeros((2, 5000)), [[0]], "5,000 candidates"),
        ([[0], [0], [0, 0]], [[[0]], [[None, None]]], "No path reaches row 2"),
    ],
)
def test_bad_input_is_named(scores, weights, message):
    with pytest.raises((wh.ModelError, wh.DataError), match=message):
        wh.Trellis(scores, weights).viterbi()
