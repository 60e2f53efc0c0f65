"""Regressions, diffusions and events are fitted no finer than the data's resolution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wonham as wh

TWO = [[0.95, 0.05], [0.1, 0.9]]
KINDS = {
    "regression": (wh.Regression, None, "std"),
    "autoregression": (wh.Autoregressive.of(inputs=[]), None, "std"),
    "diffusion": (wh.Diffusion.of(increments=True, switching_noise=True), wh.Rates, "noise"),
}


def fitted_noise(kind, y, states):
    emission, transition, name = KINDS[kind]
    inputs = np.random.default_rng(0).normal(size=len(y)) if kind == "regression" else None
    fit = wh.fit(wh.Data(y, times=np.arange(len(y)), inputs=inputs), states, emission, transition=transition)
    assert fit.converged
    return np.sort(getattr(fit.model.emission, name))


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_that_always_reads_zero_has_the_noise_of_rounding(kind):
    run = wh.HMM(TWO, wh.Gaussian([0, 120], [1, 8])).simulate(1000, seed=0)
    noise = fitted_noise(kind, np.where(run.indices == 0, 0, run.observations).round(), 2)
    assert_allclose(noise[0], 12**-0.5)


@pytest.mark.parametrize("kind", KINDS)
def test_two_vast_values_do_not_blur_the_other_states(kind):
    y = np.array(wh.HMM(TWO, wh.Gaussian([0, 3], 1)).simulate(2000, seed=0).observations)
    y[[700, 1200]] = 1e9, 1.7e9
    assert np.isclose(fitted_noise(kind, y, 3), 1, rtol=0.1).sum() == 2


def events():
    return wh.HMM(wh.Rates([[-0.1, 0.1], [0.2, -0.2]]), wh.Events([1, 8])).simulate(2000, seed=0).data.times


def test_events_with_rounded_times_keep_their_rates():
    fit = wh.fit(wh.Events.at(events().round(1)), 2, wh.Events, transition=wh.Rates)
    assert_allclose(fit.model.emission.rate, [1, 8], rtol=0.15)


def test_events_that_mostly_share_their_times_are_refused():
    with pytest.raises(wh.DataError, match="rounded to steps of 1"):
        wh.fit(wh.Events.at(events().round()), 2, wh.Events, transition=wh.Rates)


@pytest.mark.parametrize("span", [{}, {"start": 0, "stop": 9}])
def test_a_log_of_events_may_have_the_newest_first(span):
    model = wh.HMM(wh.Rates([[-0.1, 0.1], [0.2, -0.2]]), wh.Events([1, 8]))
    forwards, backwards = (wh.Events.at(times, **span) for times in ([1, 4, 4, 4.2], [4.2, 4, 4, 1]))
    assert model.log_likelihood(backwards) == model.log_likelihood(forwards)


def test_a_watch_that_ends_before_it_starts_is_refused():
    with pytest.raises(wh.DataError, match="follows"):
        wh.Events.at([4], start=9, stop=0)
