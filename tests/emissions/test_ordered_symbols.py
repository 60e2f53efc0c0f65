"""Symbols that have an order, and symbols that depend on those before them."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import wonham as wh

MATRIX = np.array([[0.95, 0.05], [0.1, 0.9]])
RATINGS = ["poor", "fair", "good", "great"]


def test_a_search_finds_locations_and_common_cutpoints():
    truth = wh.HMM(MATRIX, wh.Ordinal([-0.5, 3], [0, 1.5, 3], RATINGS))
    y = truth.simulate(3000, seed=0).observations
    fit = wh.fit(y, 2, wh.Ordinal.of(symbols=RATINGS), initial="stationary")
    assert fit.converged and fit.n_parameters == 6 and fit.model.emission.cutpoints[0] == 0
    assert 0 < 2 * (fit.log_likelihood - truth.log_likelihood(y)) < stats.chi2.ppf(0.999, 6)
    assert_allclose(fit.model.forecast(y, steps=1).symbols.sum(), 1)
    assert np.isfinite(fit.model.residuals(y)).all()


@pytest.mark.parametrize("symbols", [None, [-2, -1, 0, 1, 2]])
def test_one_state_has_the_frequencies_even_with_a_symbol_that_never_occurs(symbols):
    counts = np.array([10, 25, 40, 5])
    fit = wh.fit(np.repeat([-2, -1, 1, 2], counts), 1, wh.Ordinal.of(symbols=symbols))
    assert fit.log_likelihood == pytest.approx(counts @ np.log(counts / 80), abs=1e-2)


def test_one_state_of_an_order_counts_the_transitions():
    fit = wh.fit(wh.Data.from_sequences([list("aabab"), list("bba")]), 1, wh.Categorical.of(order=1))
    assert_allclose(fit.model.emission.probabilities[0], [[1 / 3, 2 / 3], [2 / 3, 1 / 3]])
    assert fit.n_observations == 6 and fit.log_likelihood == pytest.approx(2 * np.log(4 / 27))


def test_the_criteria_choose_the_order():
    table = np.random.default_rng(0).dirichlet([1, 1, 1], (2, 3))
    y = wh.HMM(MATRIX, wh.MarkovCategorical(table, list("abc"))).simulate(3000, seed=0).observations
    assert np.argmin([wh.fit(y, 2, wh.Categorical.of(order=order), effort=0.3).bic for order in range(3)]) == 1


def test_a_forecast_of_symbols_is_a_ratio_of_likelihoods():
    model = wh.HMM(MATRIX, wh.MarkovCategorical(np.random.default_rng(0).dirichlet([1, 1], (2, 2, 2))))
    y, futures = [0, 1, 1, 0, 1], np.array(list(itertools.product(range(2), repeat=3)))
    chances = np.exp([model.log_likelihood([*y, *future]) - model.log_likelihood(y) for future in futures.tolist()])
    live = model.stream()
    live.extend(y)
    for forecast in model.forecast(y, steps=3), live.forecast(steps=3):
        assert_allclose(forecast.symbols[:, 1], chances @ futures)
        assert_allclose(forecast.sample(40_000, seed=0).mean(axis=0), chances @ futures, atol=0.01)
        assert_allclose(forecast.to_frame("polars").to_numpy()[:, -2:], forecast.symbols)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: wh.fit(RATINGS, 1, wh.Ordinal), r"Ordinal.of\(symbols="),
        (lambda: wh.fit([3, 3], 1, wh.Ordinal), "from 2 to"),
        (lambda: wh.Ordinal([0], [1, 0]), "must rise"),
        (lambda: wh.HMM([[1]], wh.Ordinal([0], [0])).filter([0, 2]), "position 1"),
        (lambda: wh.MarkovCategorical(np.full((1, 3, 2), 0.5)), "contexts"),
        (lambda: wh.fit(list("abcdefgh"), 1, wh.Categorical.of(order=12)), "the most is"),
        (lambda: wh.fit(list("ab"), 1, wh.Categorical.of(order=-1)), "order"),
        (lambda: wh.fit(["a", None, "b", None] * 30, 1, wh.Categorical.of(order=1)), "gap"),
    ],
)
def test_messages_about_symbols(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_a_choice_driven_by_inputs_is_a_multinomial_logit(tmp_path):
    from sklearn.linear_model import LogisticRegression

    random = np.random.default_rng(0)
    x = random.normal(size=600)
    y = np.array(["bus", "car", "foot"])[(x[:, None] * [0, 1, -2] + random.gumbel(size=(600, 3))).argmax(axis=1)]
    data, peer = wh.Data(y, inputs={"x": x}), LogisticRegression(alpha=0, tol=1e-10).fit(x[:, None], y)
    wh.fit(data, 1, wh.Categorical, formulas={"emission.probabilities": "x"}).model.save(tmp_path / "model.toml")
    model, expected = wh.load(tmp_path / "model.toml"), peer.predict_proba([[-1], [2]])
    assert_allclose(model.forecast(data, steps=2, inputs={"x": [-1, 2]}).symbols, expected, atol=1e-3)
    assert_allclose(model.at({"x": 2}).emission.probabilities, expected[1:], atol=1e-3)
    drawn = model.simulate(4000, inputs={"x": np.full(4000, -1)}, seed=0).observations
    assert_allclose(np.unique(drawn, return_counts=True)[1] / 4000, expected[0], atol=0.03)
    live = model.stream()
    for symbol, value in zip(y[:5], x, strict=False):
        live.update(symbol, inputs={"x": value})
    assert live.log_likelihood == pytest.approx(model.log_likelihood(wh.Data(y[:5], inputs={"x": x[:5]})))


def test_a_search_finds_states_that_choose_differently():
    random = np.random.default_rng(1)
    x, path = random.normal(size=1500), np.repeat([0, 1, 0, 1, 0], 300)
    y = (x[:, None] * np.array([[0, 2, -2], [0, -2, 2]])[path] + random.gumbel(size=(1500, 3))).argmax(axis=1)
    data = wh.Data(y, inputs={"x": x})
    fit = wh.fit(data, 2, wh.Categorical, formulas={"emission": "x"})
    assert abs(np.mean(fit.model.viterbi(data).indices == path) - 0.5) > 0.47 and fit.n_parameters == 10
