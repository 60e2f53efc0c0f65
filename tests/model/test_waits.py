"""`time_to`, against closed forms and plain sums."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import wonham as wh

STAGES = wh.Gaussian([0, 2, 4], 1)
LEVELS = [0.01, 0.5, 0.9, 0.999]


@pytest.mark.parametrize("chance", [0.5, 0.03, 1e-9])
def test_two_geometric_stages_make_a_negative_binomial(chance):
    model = wh.HMM([[1 - chance, chance, 0], [0, 1 - chance, chance], [0, 0, 1]], STAGES)
    wait, exact = model.time_to(2), stats.nbinom(2, chance, loc=2)
    assert wait.mean == pytest.approx(exact.mean(), rel=1e-12)
    assert_allclose(wait.quantile(LEVELS), exact.ppf(LEVELS), rtol=1e-6)
    limits = [0, 1, 2, 7.5, 3 / chance, np.inf]
    assert_allclose(wait.probability(within=limits), exact.cdf(limits), rtol=1e-6)


@pytest.mark.parametrize("rate", [1e-6, 0.7, 1e5])
def test_two_exponential_stages_make_a_gamma(rate):
    model = wh.HMM(wh.Rates(rate * np.array([[-1, 1, 0], [0, -1, 1], [0, 0, 0]])), STAGES)
    wait, exact = pickle.loads(pickle.dumps(model.time_to([2]))), stats.gamma(2, scale=1 / rate)
    assert wait.mean == pytest.approx(exact.mean(), rel=1e-12)
    assert_allclose(wait.quantile(LEVELS), exact.ppf(LEVELS), rtol=1e-10)
    limits = np.array([0, 1e-4, 1, 30, 1e30]) / rate
    assert_allclose(wait.probability(limits), exact.cdf(limits), rtol=1e-10)
    data, live = wh.Data([0.5, 1.4], times=[0, 1 / rate]), model.stream()
    expected = live.extend(data)[-1] @ [2 / rate, 1 / rate, 0]
    assert [model.filter(data).time_to(2).mean, live.time_to(2).mean] == pytest.approx([expected] * 2)


def test_every_row_and_sequence_waits_as_a_forecast_of_the_stopped_chain_says():
    matrix = np.random.default_rng(1).dirichlet(np.ones(3), 3)
    (stopped := matrix.copy())[1] = [0, 1, 0]
    filtered = wh.HMM(matrix, STAGES).filter(wh.Data([0.1, 3, 4, 1, 2], lengths=[3, 2], times=[3, 2, 1, 1, 2]))
    expected = filtered.probabilities @ np.array([np.linalg.matrix_power(stopped, h)[:, 1] for h in range(900)]).T
    each = filtered.time_to(1, each_row=True)
    assert_allclose(each.probability(range(900)), expected, atol=1e-12)
    assert_allclose(each.mean, (1 - expected).sum(axis=1), rtol=1e-9)
    assert_array_equal(each.quantile(0.8), (expected < 0.8).sum(axis=1))
    assert_allclose(filtered.time_to(1).mean, each.mean[[0, 4]])
    assert filtered.time_to(1).to_frame(quantiles=[0.5], within=[3]).shape == (2, 4)


def test_a_wait_that_may_never_end_is_defective():
    model = wh.HMM([[0.5, 0.2, 0.1], [0, 0.9, 0], [0, 0, 1]], STAGES, end=[0.2, 0.1, 0], initial=0)
    wait = model.time_to(1)
    assert (wait.mean, wait.probability()) == (np.inf, pytest.approx(0.4))
    assert_array_equal(wait.quantile([0.2, 0.3, 0.41]), [1, 2, np.inf])
    assert model.time_to([1, 2, "end"]).mean == pytest.approx(2)
    assert model.time_to(start=1).mean == pytest.approx(10)
    assert model.time_to().probability() == pytest.approx(0.8)


def test_a_large_sparse_chain_is_stepped_through():
    matrix = sparse.diags_array([np.append(np.full(599, 0.5), 1), np.full(599, 0.5)], offsets=[0, 1])
    wait = wh.HMM(matrix, wh.Poisson(np.ones(600)), initial=0).time_to(599)
    exact = stats.nbinom(599, 0.5, loc=599)
    assert wait.mean == pytest.approx(exact.mean())
    assert_array_equal(wait.quantile([0.1, 0.7]), exact.ppf([0.1, 0.7]))
    assert_allclose(wait.probability([1100, 1250]), exact.cdf([1100, 1250]))


@pytest.mark.parametrize("age", [1, 5, 30, 200])
def test_a_semi_markov_wait_depends_on_the_age_of_the_visit(age):
    chain = wh.SemiMarkov([[0, 1, 0], [0, 0, 1], [0, 0, 1]], wh.Poisson([20, 6, 1]))
    model = wh.HMM(chain, wh.Categorical(np.eye(3)), initial=0)
    # The first visit has had `age` rows, so its count of further rows is at least age - 1.
    logs = stats.poisson(20).logpmf(np.arange(age - 1, age + 300))
    rest = np.append(0, np.exp(logs - np.logaddexp.reduce(logs)))
    chances = np.convolve(rest, stats.poisson(6, loc=1).pmf(np.arange(100)))
    live = model.stream()
    live.extend([0] * age)
    several = model.filter(wh.Data.from_sequences([[0], [0] * age]))
    for wait in (model.filter([0] * age).time_to(2), live.time_to(2), live.copy().time_to(2), several[1].time_to(2)):
        assert wait.mean == pytest.approx(chances @ np.arange(len(chances)), rel=1e-9)
        assert_allclose(wait.probability(range(60)), chances.cumsum()[:60], atol=1e-10)
        assert wait.quantile(0.9) == (chances.cumsum() < 0.9).sum()
    assert_allclose(several.time_to(2).mean, [model.time_to(2).mean, wait.mean])
    assert model.time_to(2).mean == pytest.approx(28)


def test_a_stationary_semi_markov_start_waits_the_residual_life():
    model = wh.HMM(wh.SemiMarkov([[0, 1], [1, 0]], wh.Poisson([9, 4])), wh.Poisson([1, 1]))
    expected = 10 / 15 * (9 + 100 + 10) / (2 * 10)  # the share of the rows, times E[D (D + 1)] / 2 E[D]
    assert [model.time_to(1).mean, model.filter([1, 2, 0]).time_to(1).mean] == pytest.approx([expected] * 2)


def test_silent_nodes_take_no_time():
    edges = {("a", "a"): 0.75, ("a", "gate"): 0.25, ("gate", "b"): 0.5, ("gate", "a"): 0.5, ("b", "b"): 1}
    model = wh.HMM(wh.Graph(edges, start="a", emits={"a": 0, "b": 1}), wh.Categorical(np.eye(2)))
    live = model.stream()
    live.extend([0] * 40)
    waits = model.time_to("b"), model.filter([0, 0]).time_to("b"), live.time_to("b")
    assert [wait.mean for wait in waits] == pytest.approx([8] * 3)
    assert live.forecast(steps=2).sample(20_000, seed=0).mean(axis=0) == pytest.approx([1 / 8, 15 / 64], abs=0.01)


def test_what_has_no_answer_is_refused():
    model = wh.HMM(np.full((3, 3), 1 / 3), STAGES)
    for states, message in ((None, "no end"), ("end", "no end"), ("worn", "no state 'worn'"), ([], "at least one")):
        with pytest.raises(wh.ModelError, match=message):
            model.time_to(states)
    switched = wh.HMM(wh.Switched({"a": np.eye(3)}), STAGES, initial=0)
    with pytest.raises(wh.ModelError, match="Switched"):
        switched.time_to(1)
    with pytest.raises(wh.ModelError, match="within"):
        model.time_to(1).probability(-1)
