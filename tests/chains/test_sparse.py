"""Sparse and banded chains give the answers of their dense twins, at a cost that follows their non-zeros."""

import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import oracles
import pytest
from command_line import run
from numpy.testing import assert_allclose, assert_array_equal
from places import SAVED
from scipy import sparse

import wonham as wh
from wonham.chains import Sparse, source_states, stationary


def random_matrix(random, states, hub=False):
    matrix = random.random((states, states)) * (random.random((states, states)) < 1.5 / states)
    matrix += (0.5 + random.random(states)) * np.eye(states) + 0.4 * np.roll(np.eye(states), 1, axis=1)
    matrix[1] += hub
    return matrix / matrix.sum(axis=1, keepdims=True)


def twins(states=6, start="initial", ends=False, hub=False):
    random = np.random.default_rng(states)
    matrix, end = random_matrix(random, states, hub), None
    if ends:
        end = np.where(np.arange(states) == 2, 0.0, 0.05 * random.random(states))
        matrix *= 1 - end[:, None]
    keywords = {"end": end} | ({start: random.dirichlet(np.ones(states))} if start else {})
    emission = wh.Gaussian(np.arange(states), np.full(states, 0.5))
    ours, dense = (wh.HMM(given, emission, **keywords) for given in (sparse.coo_matrix(matrix), matrix))
    y = wh.HMM(matrix / matrix.sum(axis=1, keepdims=True), emission).simulate(300, seed=1).observations
    return ours, dense, y


each_start = pytest.mark.parametrize("start", ["initial", "before", None])
with_and_without_ends = pytest.mark.parametrize("ends", [False, True])


@each_start
@with_and_without_ends
def test_verbs(start, ends):
    model, dense, y = twins(7, start, ends)
    assert_allclose(model.initial, dense.initial, rtol=1e-12)
    terms = *oracles.logs_of(model), oracles.scores_of(model.emission, y)
    expected, filtered, smoothed = oracles.log_space(*terms), model.filter(y), model.smooth(y)
    assert_allclose(model.log_likelihood(y), expected.log_likelihood, rtol=1e-11)
    assert_allclose(filtered.probabilities, expected.filtered, atol=1e-9)
    assert_allclose(filtered.predicted, expected.predicted, atol=1e-9)
    assert_allclose(smoothed.probabilities, expected.smoothed, atol=1e-9)
    assert_allclose(smoothed.transition_counts.toarray(), expected.counts, atol=1e-9)
    assert_allclose(smoothed.pairwise().sum(axis=0), expected.counts, atol=1e-9)
    assert_allclose(model.viterbi(y).log_probability, expected.best, rtol=1e-11)
    assert_allclose(model.stream().extend(y), expected.filtered, atol=1e-9)
    assert_allclose(model.forecast(y, steps=3).probabilities, dense.forecast(y, steps=3).probabilities, atol=1e-12)
    assert_allclose(model.expected_durations(), dense.expected_durations())
    assert_array_equal(model.simulate(50, seed=0).indices, dense.simulate(50, seed=0).indices)


def test_paths_against_enumeration():
    model, _, y = twins(5, ends=True)
    paths, logs = oracles.enumerate_paths(*oracles.logs_of(model), oracles.scores_of(model.emission, y[:4]))
    assert_allclose(model.best_paths(y[:4], 1000).log_probability, np.sort(logs[logs > -np.inf])[::-1])
    drawn = np.bincount(5 ** np.arange(4)[::-1] @ model.sample_paths(y[:4], 40_000, seed=0).indices, None, len(paths))
    assert not drawn[logs == -np.inf].any()
    assert_allclose(drawn / 40_000, np.exp(logs - oracles.log_sum(logs)), atol=0.01)


@each_start
@with_and_without_ends
def test_fit_and_standard_errors(start, ends):
    model, dense, y = twins(4, start, ends)
    data = wh.Data(y, lengths=[30] * 10)
    fit, expected = (own.fit(data, fixed=["emission.std", "transition[1, 2]"]) for own in (model, dense))
    assert fit.converged and fit.n_parameters == expected.n_parameters
    assert_allclose(fit.log_likelihood, expected.log_likelihood, atol=1e-6)
    assert_allclose(fit.model.transition.toarray(), expected.model.transition, atol=1e-4)
    assert_allclose(fit.model.transition[1, 2], dense.transition[1, 2])
    errors = fit.standard_errors()
    assert sparse.issparse(errors["transition"])
    for path, own in expected.standard_errors().items():
        assert_allclose(np.asarray(errors[path]), own, atol=1e-4)


@with_and_without_ends
def test_the_gradient_through_a_start(ends):
    for start in ("before", None):
        model, _, y = twins(4, start, ends)
        fit = model.fit(wh.Data(y[:60], lengths=[3] * 20), fixed="emission", max_iterations=0)
        problem = fit._objective
        centre = problem.vector.encode(fit._values)
        point = problem.evaluate(problem.vector.decode(centre))
        heights = [
            [problem.evaluate(problem.vector.decode(centre + side)).objective for side in (step, -step)]
            for step in 1e-6 * np.eye(len(centre))
        ]
        slopes = -np.diff(heights)[:, 0] / 2e-6
        assert_allclose(problem.vector.pull(centre, point.values, problem.gradient(point)), slopes, atol=1e-5)


def test_a_state_with_many_moves_pads_no_other():
    model, dense, y = twins(60, ends=True, hub=True)
    fit, expected = (
        own.fit(y, fixed=["transition[1, 3:5]", "end[7]"], method="em", max_iterations=2) for own in (model, dense)
    )
    assert sum(own.size for path, own in fit._values.items() if "transition" in path) < 600
    assert_allclose(fit.model.transition.toarray(), expected.model.transition, atol=1e-9)
    assert_allclose(fit.model.end, expected.model.end, atol=1e-9)
    assert "transition[1, 15]" in fit.summary()


def test_intervals_at_a_boundary():
    emission, y = wh.Categorical(np.eye(3)), [0, 0, 1, 1, 1, 2, 2, 1, 2, 2]
    model = wh.HMM(wh.Banded(3), emission, initial=0)
    found, expected = (own.fit(y) for own in (model, wh.HMM(np.asarray(model.transition), emission, initial=0)))
    assert_allclose(found.intervals()["transition"].upper.toarray(), expected.intervals()["transition"].upper, 1e-3)
    assert set(found.summary().split("\n")) <= set(expected.summary().split("\n"))


@pytest.mark.parametrize(
    ("chain", "matrix"),
    [
        (wh.LeftToRight(3, [0.5, 0.3, 0.2]), [[0.5, 0.3, 0.2], [0, 0.625, 0.375], [0, 0, 1]]),
        (wh.LeftToRight(3, [0, 1]), [[0, 1, 0], [0, 0, 1], [0, 0, 1]]),
        (wh.Banded(3, [0.2, 0.6, 0.2]), [[0.75, 0.25, 0], [0.2, 0.6, 0.2], [0, 0.25, 0.75]]),
        (wh.Ring(3, [[0.9, 0.1], [0.8, 0.2], [0.7, 0.3]]), [[0.9, 0.1, 0], [0, 0.8, 0.2], [0.3, 0, 0.7]]),
        (wh.Ring(3, [0.1, 0.6, 0.3], back=1), [[0.6, 0.3, 0.1], [0.1, 0.6, 0.3], [0.3, 0.1, 0.6]]),
        (sparse.csc_array([[0.5, 0.5, 0], [0, 0.1, 0.9], [1, 0, 0]]), [[0.5, 0.5, 0], [0, 0.1, 0.9], [1, 0, 0]]),
    ],
)
def test_constructors_and_files(chain, matrix, tmp_path):
    model = wh.HMM(chain, wh.Poisson([1, 5, 9]))
    assert_allclose(np.asarray(model.transition), matrix)
    for own in (model, model.fit([1, 4, 6, 8, 9, 12], max_iterations=2).model):
        for name in ("m.toml", "m.json"):
            own.save(tmp_path / name)
            for copy in (wh.load(tmp_path / name), pickle.loads(pickle.dumps(own))):
                assert_array_equal(copy.transition.toarray(), own.transition.toarray())
                assert_array_equal(copy.initial, own.initial)


def test_saved_models():
    folder = SAVED
    assert_array_equal(wh.load(folder / "left_to_right.toml").initial, [1, 0, 0])
    model = wh.load(folder / "sparse.toml")
    assert_array_equal(np.asarray(model.transition), [[0.5, 0.5], [0, 0.75]])
    assert_array_equal(model.end, [0, 0.25])


@pytest.mark.parametrize(
    ("truth", "recipe"),
    [
        (wh.Banded(5, [0.1, 0.8, 0.1]), wh.Banded),
        (wh.Ring(5, [0.8, 0.2]), "ring"),
        (wh.LeftToRight(5, [0.98, 0.02]), wh.LeftToRight.of(reach=2)),
    ],
)
def test_the_search_finds_the_order_of_the_states(truth, recipe):
    model = wh.HMM(truth, wh.Gaussian([4, 0, 8, 2, 6], np.full(5, 0.5)), initial=0)
    y = model.simulate(600, seed=2).observations
    fit = wh.fit(y, 5, transition=recipe, effort=0.2, initial="free")
    assert fit.log_likelihood > model.fit(y).log_likelihood - 0.01
    assert fit.model.transition.nnz <= 13


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("y.csv").write_text("y\n" + "1\n2\n" * 5 + "20\n22\n" * 5)
    run("fit y.csv -k 2 -e poisson --transition left_to_right(reach=1) -o m.toml")
    assert 'kind = "left_to_right"' in Path("m.toml").read_text()
    assert run("viterbi m.toml y.csv").stdout.split()[1:] == ["0"] * 10 + ["1"] * 10


def test_a_large_dense_matrix_of_zeros_is_held_sparse():
    matrix, emission = np.asarray(wh.Banded(300)), wh.Gaussian(np.arange(300), np.ones(300))
    model, y = wh.HMM(matrix.tolist(), emission, initial=3), [3, 4, 4, 5.0]
    assert isinstance(model._process.dynamics, Sparse)
    assert_array_equal(model.transition, matrix)
    for result in (
        model.transition,
        model.smooth(y).transition_counts,
        model.fit(y, fixed="emission").model.transition,
    ):
        assert type(result) is np.ndarray and result.shape == (300, 300)


def test_a_hundred_thousand_states(tmp_path):
    states = 100_000
    emission = wh.Gaussian(np.arange(states), np.ones(states))
    wh.HMM(wh.Banded(3), wh.Poisson([1, 2, 3])).smooth([1, 2])  # compiles
    tracemalloc.start()
    model = wh.HMM(wh.HMM(wh.Banded(states), emission, initial=0).transition, emission)
    drawn = model.simulate(6, seed=0)
    y, near = drawn.observations, slice(drawn.indices[0] - 30, drawn.indices[0] + 30)
    start, moves = oracles.log(model.initial[near]), oracles.log(model.transition[near, near].toarray())
    expected = oracles.log_space(start, moves, np.zeros(60), oracles.scores_of(emission, y)[:, near])
    smoothed = model.smooth(y)
    assert_allclose(smoothed.probabilities[:, near], expected.smoothed, atol=1e-9)
    assert_allclose(smoothed.transition_counts[near, near].toarray(), expected.counts, atol=1e-9)
    assert_allclose(model.filter(y).predicted[1:, near], expected.predicted[1:], atol=1e-9)
    assert_allclose(model.best_paths(y, 2).log_probability[0], expected.best)
    assert np.abs(np.diff(model.sample_paths(y, 5, seed=0).indices, axis=0)).max() <= 1
    assert_allclose(model.forecast(y, steps=1).mean, expected.filtered[-1] @ emission.mean[near])
    assert model.expected_durations()[1] == 2
    fit = model.fit(y, fixed="emission", max_iterations=1)
    assert fit.log_likelihood > expected.log_likelihood
    assert len(f"{model}{model.transition!r}{fit.summary()}") < 5000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000 * states
    for too_large in (smoothed.pairwise, lambda: np.asarray(model.transition), fit.standard_errors):
        with pytest.raises(ValueError, match=r"not fit in memory|too large|at most"):
            too_large()
    with pytest.raises(wh.DataError, match="GiB, more than this machine has"):
        model.filter(np.broadcast_to(np.uint8(0), 10**7))


def test_the_stationary_law_of_a_drift_keeps_its_small_entries():
    law = wh.HMM(wh.Banded(3000, [0.1, 0.5, 0.4]), wh.Scores()).stationary()
    assert_allclose(law[-400:-2] / law[-399:-1], 0.25, rtol=1e-12)


@pytest.mark.parametrize("shape", ["mixing", "resetting"])
def test_the_stationary_law_of_a_chain_with_no_band(shape, monkeypatch):
    monkeypatch.setattr(stationary, "_MOST_BAND", 0)
    matrix = random_matrix(np.random.default_rng(0), 250)
    if shape == "resetting":
        matrix = np.asarray(wh.LeftToRight(250)) * 0.999
        matrix[:, 0] += 0.001
    expected = wh.HMM(matrix, wh.Scores()).stationary()
    assert_allclose(wh.HMM(sparse.csr_array(matrix), wh.Scores()).stationary(), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sparse.csr_array([[1, 0.5], [0, 0.5]]), "Row 0 of the transition matrix sums to 1.5.*transpose"),
        (lambda: sparse.csr_array([[1, 0], [0, 0]]), "Row 1 of the transition matrix sums to 0"),
        (lambda: sparse.csr_array([[1, 0], [-1, 2]]), r"transition\[1, 0\] is -1"),
        (lambda: sparse.csr_array([[1, 0], [0, np.nan]]), r"transition\[1, 1\] is nan"),
        (lambda: sparse.csr_array([[1, 0, 0], [0, 1, 0]]), r"square.*\(2, 3\)"),
        (lambda: sparse.coo_array((10**9, 10**9)), "from 1 to 250,000"),
        (lambda: sparse.eye_array(50_000), r"50000 closed classes, \{0\}, \{1\}"),
        (lambda: wh.Banded(4, [0.5, 0.5]), "odd number"),
        (lambda: wh.Ring(2, [0.5, 0.25, 0.25]), "only 2 moves"),
        (lambda: wh.LeftToRight(3, [[0.5, 0.5]] * 2), "steps has 2 rows"),
        (lambda: wh.LeftToRight(3, [0.5, 0.6]), "sums to 1.1"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(wh.ModelError, match=message):
        wh.HMM(make(), wh.Scores())


def test_mistakes_in_a_fit():
    model = wh.HMM(wh.Banded(3), wh.Poisson([1, 2, 3]))
    with pytest.raises(wh.ModelError, match="none of the chain's moves"):
        model.fit([1, 2], fixed="transition[0, 2]")
    with pytest.raises(wh.ModelError, match="cannot share"):
        model.fit([1, 2], shared="transition")


@pytest.mark.parametrize("states", [1, 2, 3, 4, 7, 24])
def test_a_small_dense_chain_has_the_classes_that_scipy_finds(states):
    for moves in np.random.default_rng(states).random((50, states, states)) < 1.2 / states:
        assert source_states(moves).tolist() == source_states(sparse.csr_array(moves)).tolist()
