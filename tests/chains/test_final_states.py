"""Searches that settle the form of a chain: states that are never left, and first visits that are censored."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wonham as wh

ALLOWED = [[0, 1, 1], [1, 0, 1], [0, 0, 0]]
STAGES = [[0, 1, 0], [0, 0, 1], [0, 0, 1]]


def staged(count):
    random = np.random.default_rng(0)
    lengths = [[1 + random.poisson(10), 1 + random.poisson(15), random.integers(20, 60)] for _ in range(count)]
    return wh.Data.from_sequences([random.normal(np.repeat([0, 4, 8], own)) for own in lengths])


@pytest.mark.parametrize(
    ("count", "durations"), [(1, wh.Poisson([9] * 3)), (10, wh.Poisson([9] * 3)), (1, wh.NegativeBinomial([9] * 3, 5))]
)
def test_a_semi_markov_search_finds_a_stage_that_is_never_left(count, durations):
    data = staged(count)
    fit = wh.fit(data, 3, transition=wh.SemiMarkov.of(type(durations)), initial="free", effort=0.3)
    known = wh.HMM(wh.SemiMarkov(STAGES, durations), wh.Gaussian([0, 4, 8], 1), initial=0).fit(data)
    assert fit.converged
    assert len(fit.history) < 100
    assert_allclose(fit.log_likelihood, known.log_likelihood, atol=1e-4)
    assert_allclose(fit.model.expected_durations(), known.model.expected_durations(), rtol=1e-2)
    assert "never left" in fit.summary()


def test_a_given_chain_converges_and_keeps_its_jumps():
    cycle = wh.SemiMarkov(np.roll(np.eye(3), 1, axis=1), wh.Poisson([9, 9, 9]))
    fit = wh.HMM(cycle, wh.Gaussian([0, 4, 8], 1), initial=0).fit(staged(10), max_iterations=40)
    assert fit.converged
    assert fit.model.transition.jumps[2].tolist() == [1, 0, 0]


def patients(symbols=("clear", "signs", "died")):
    rates = wh.Rates([[-0.35, 0.3, 0.05], [0.1, -0.35, 0.25], [0, 0, 0]], exact=True)
    model = wh.HMM(rates, wh.Categorical([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]], symbols), initial=0)
    drawn = [model.simulate(8, times=np.arange(8.0), seed=seed) for seed in range(200)]
    values = np.concatenate([one.observations for one in drawn])
    times, lengths = np.concatenate([one.data.times for one in drawn]), [len(one.states) for one in drawn]
    return model, values, {"times": times, "lengths": lengths}


@pytest.mark.parametrize("symbols", [("clear", "signs", "died"), (7, 8, 1)])
def test_a_search_gives_an_exact_state_the_symbol_that_ends_sequences(symbols):
    model, values, roles = patients(symbols)
    data = wh.Data(values, **roles)
    fit = wh.fit(data, 3, wh.Categorical, transition=wh.Rates.of(ALLOWED, exact=True), initial=0)
    assert fit.converged
    assert fit.log_likelihood > model.fit(data).log_likelihood - 1e-4
    assert ((fit.model.viterbi(data).indices == 2) == (values == symbols[2])).all()


def test_two_symbols_that_end_sequences_need_a_name():
    _, values, roles = patients()
    values = values.astype(object)
    values[np.flatnonzero(values == "died")[0]] = "moved"
    data, chain = wh.Data(values, **roles), wh.Rates.of(ALLOWED, exact=True)
    with pytest.raises(wh.DataError, match="'died', 'moved' only ever end a sequence"):
        wh.fit(data, 3, transition=chain, initial=0)
    model = wh.fit(data, ["well", "ill", "died"], transition=chain, initial="well", effort=0.3).model
    assert model.emission.probabilities[2, model.emission.symbols.index("died")] == 1


@pytest.mark.parametrize("initial", [None, [0.5, 0.5]])
def test_a_search_finds_out_whether_recordings_begin_in_mid_visit(initial):
    model = wh.HMM(wh.SemiMarkov([[0, 1], [1, 0]], wh.Poisson([19, 7])), wh.Gaussian([0, 3], 1), initial=initial)
    data = wh.Data.from_sequences([model.simulate(50, seed=seed).observations for seed in range(40)])
    fit = wh.fit(data, 2, transition=wh.SemiMarkov.of(wh.Poisson), effort=0.3)
    assert fit.converged
    assert fit.model.transition.censored == (initial is None)
    assert_allclose(fit.model.expected_durations(), [20, 8], atol=1)
    told = wh.fit(data, 2, transition=wh.SemiMarkov.of(wh.Poisson, censored=False), effort=0.3)
    assert not told.model.transition.censored
