"""A regime that lies outside the sample of a search."""

import numpy as np
import pytest

import wonham as wh
from wonham.data.partitioned import survey
from wonham.learn.outliers import most_outlying, sample_with_outlying_segments

STICKY = [[0.99, 0.01], [0.01, 0.99]]
ROWS = 60_000
SYMBOLS = [[0.5, 0.3, 0.1, 0.09, 0.01], [0.1, 0.1, 0.3, 0.49, 0.01], [0.01, 0.01, 0.01, 0.01, 0.96]]
# The emission, whose last state is the rare one; how many rows a visit lasts; and how many visits there are.
REGIMES = {
    "far": (wh.Gaussian([0, 3, 12], 1), 5, 1),
    "scattered": (wh.Gaussian([0, 3, 10], 1), 2, 8),
    "quiet": (wh.Gaussian([0, 3, 3], [1, 1, 0.01]), 20, 1),
    "counts": (wh.Poisson([4, 12, 60]), 5, 1),
    "symbols": (wh.Categorical(SYMBOLS), 40, 1),
}


@pytest.mark.parametrize(
    ("regime", "in_partitions"), [*((regime, False) for regime in REGIMES), ("quiet", True), ("symbols", True)]
)
def test_the_search_is_as_good_as_a_climb_from_the_truth(regime, in_partitions, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLED_ROWS", 2**13)
    (emission, length, visits), random = REGIMES[regime], np.random.default_rng(1)
    path = wh.HMM(STICKY, wh.Poisson([1, 2])).simulate(ROWS, seed=4).indices.astype(np.int64)
    for first in random.integers(ROWS - length, size=visits):
        path[first : first + length] = 2
    y = emission.draw(path, random)
    moves = np.bincount(3 * path[:-1] + path[1:], minlength=9).reshape(3, 3) + 0.01
    truth = wh.HMM(moves / moves.sum(axis=1, keepdims=True), emission).fit(y, max_iterations=10)

    data = wh.scan(y, rows=20_000) if in_partitions else y
    fit = wh.fit(data, 3, type(emission), effort=0.3, max_iterations=10)
    assert not fit.collapsed_states
    assert fit.log_likelihood > truth.log_likelihood - 1


@pytest.mark.parametrize(
    ("emission", "features"),
    [
        (wh.Gaussian([0, 3], [1, 0.1]), lambda y: y[:, None]),
        (wh.Poisson([0.3, 50]), lambda y: np.sqrt(y)[:, None]),
        (wh.Categorical(SYMBOLS[:2]), lambda y: np.eye(5)[y]),
    ],
)
def test_nothing_is_odd_in_data_from_the_model_or_in_a_gap(emission, features):
    usual = wh.HMM(STICKY, emission).simulate(ROWS, seed=4)
    points = features(np.array(usual.observations))
    points[5000:5400] = np.nan
    assert most_outlying(points, usual.indices.astype(np.int64)) is None


def test_a_long_regime_is_not_its_own_measure():
    y = np.random.default_rng(0).normal(size=(ROWS, 1))
    y[20_000:32_000] *= 0.3
    rows = most_outlying(y, np.zeros(ROWS, np.int64)).rows
    assert np.isin(rows, np.arange(20_000, 32_000)).mean() > 0.95


@pytest.mark.parametrize("rows", [slice(5000, 9000), slice(2000, 18_000), slice(5000, 55_000)])
def test_a_regime_of_any_length_is_fetched_from_partitions(rows, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLED_ROWS", 2**11)
    usual = wh.HMM(STICKY, wh.Gaussian([0, 3], 1))
    y = usual.simulate(ROWS, seed=4).observations.copy()
    y[rows] += 20
    data = wh.scan(y, rows=20_000)
    fetched = sample_with_outlying_segments(usual._process, data).values[: -data.survey.sample.n_rows]
    assert (fetched > 15).sum() > 100
