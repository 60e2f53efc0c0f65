"""The limits on an emission's size, and a fit's memory. The capped process runs this file as a script."""

import sys

import numpy as np
import pytest
from capped import print_refusals, refusals_of
from memory import peak_of

import wonham as wh

MOVES, HEADROOM = [[0.9, 0.1], [0.2, 0.8]], 2**28


def view(*shape):
    return np.broadcast_to(0.5, shape)


def wide(channels):
    return wh.Mixture(view(2, 2), [wh.Gaussian(view(2, channels), 1)] * 2)


TOO_MUCH = {
    "symbols": (lambda: wh.Categorical(view(2, 10**10)), "5,000,000 symbols"),
    "rows that are one list": (lambda: wh.Categorical([[1e-5] * 10**5] * 10**5), "268,435,456"),
    "symbols to fit": (lambda: wh.fit([0, 1], 2, wh.Categorical.of(symbols=range(10**12))), "5,000,000 symbols"),
    "rare": (lambda: wh.Categorical([[1, 0]], [0, "<unseen>"], "rare", range(10**12)), "5,000,000 symbols"),
    "ids as symbols": (lambda: wh.fit(np.arange(300_000), 1000, wh.Categorical), "1,000 states and 300,000 symbols"),
    "channels": (lambda: wh.Gaussian(0, view(2, 10**10)), "100,000 channels"),
    "kinds": (lambda: wh.Multinomial(view(10**5, 10**5)), "268,435,456"),
    "time along the columns": (lambda: wh.fit(np.eye(2, 100_001), 2), "100,000 channels"),
    "kinds to fit": (lambda: wh.fit(np.eye(2, 100_001), 2, wh.Multinomial), "100,000 channels"),
    "covariances": (lambda: wh.MultivariateGaussian(view(2000, 500), np.eye(500)), "2,000 covariances"),
    "components": (lambda: wh.fit(np.arange(50_000), 2, wh.Mixture.of(wh.Categorical, 4000)), "parts of this Mixture"),
    "a wide component": (lambda: wide(90_000), "40,000"),
    "states of a joint": (lambda: wh.Joint({0: wh.Poisson(view(200_000))}), "40,000"),
}


def refusals():
    wh.fit([0, 1, 1, 0], 2, wh.Categorical)  # libraries take their share first
    print_refusals(TOO_MUCH, HEADROOM)


@pytest.fixture(scope="module")
def messages():
    return refusals_of(__file__)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
@pytest.mark.parametrize("name", TOO_MUCH)
def test_too_much_is_refused_in_little_memory(messages, name):
    assert TOO_MUCH[name][1] in messages[name]


def test_the_widest_mixture_fits_the_stack():
    found = wh.HMM(MOVES, wide(39_992)).log_likelihood(view(2, 39_992))
    assert found == pytest.approx(-39_992 * np.log(2 * np.pi))


def test_a_stray_code_is_one_more_symbol():
    assert wh.fit([0, 1, 10**12, 1], 2, wh.Categorical).model.emission.symbols == (0, 1, 10**12)


@pytest.mark.parametrize("emission", [wh.StudentT(np.arange(16) * 3, 1, 5), wh.Weibull(5, np.arange(1, 17) ** 2)])
def test_a_fit_without_statistics_keeps_one_posterior_for_each_of_three_points(emission):
    model = wh.HMM(0.01 + 0.84 * np.eye(16), emission, initial=np.full(16, 1 / 16))
    y = np.array(model.simulate(20_000, seed=0).observations)
    y[::10] = np.nan
    assert peak_of(lambda: model.fit(y, max_iterations=3)) < 3.5 * 16 * y.nbytes


def test_a_mixture_scores_the_data_where_it_lies():
    model, y = wh.HMM(MOVES, wide(3)), np.zeros((300_000, 3))
    assert peak_of(lambda: model.log_likelihood(y)) < y.nbytes / 4


if __name__ == "__main__":
    refusals()
