"""The order of a search's states, and the figures that a fit reports."""

import numpy as np
import pytest
from fitted import readings
from numpy.testing import assert_allclose

import wonham as wh

STICKY = [[0.97, 0.03], [0.06, 0.94]]


def series(emission, length=3000):
    return wh.HMM(STICKY, emission).simulate(length, seed=0).observations


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("family", "spread"),
    [
        (wh.Gaussian, "std"),
        (wh.StudentT, "scale"),
        (wh.MultivariateGaussian, "covariance"),
        (wh.Autoregressive.of(order=1), "std"),
    ],
)
def test_states_whose_means_overlap_go_by_their_spread(family, spread, sign):
    fit = wh.fit(sign * series(wh.Gaussian([0.2, -0.5], [0.7, 2])), ["calm", "wild"], family)
    calm, wild = np.ravel(getattr(fit.model.emission, spread))
    assert calm < wild and f"in order of their spread, emission.{spread}, since their mean hardly" in fit.summary()


def test_states_whose_means_differ_go_by_them():
    fit = wh.fit(series(wh.Gaussian([0, 9], [3, 0.5])), 2)
    assert_allclose(fit.model.emission.mean, [0, 9], atol=0.3)
    assert "The states are in order of their mean." in fit.summary()


@pytest.mark.parametrize("sign", [1, -1])
def test_a_first_channel_of_noise_does_not_decide(sign):
    y = series(wh.Gaussian([[0, 0], [0, 4]], 1)) * [sign, 1]
    assert_allclose(wh.fit(y, 2).model.emission.mean[:, 1], [0, 4], atol=0.2)


def test_the_order_can_be_asked_for():
    y = series(wh.Gaussian([[0, 5], [9, 0]], [[3, 1], [0.5, 1]]), 500)
    for path in ("emission.std", "emission.mean[:, 1]"):
        assert_allclose(wh.fit(y, 2, order_by=path).model.emission.mean[:, 0], [9, 0], atol=0.5)
    assert wh.select(y, [1, 2], order_by="emission.std").best.model.emission.mean[0, 0] > 8


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"order_by": "emission.sd"}, "no parameter"),
        ({"order_by": "emission.std[0]"}, "of every state"),
        ({"order_by": "transition"}, "of moves"),
        ({"order_by": "emission.mean", "fixed": {"emission.mean": [3, 0]}}, "cannot be honoured"),
        ({"order_by": "emission.mean", "transition": wh.LeftToRight}, "cannot be honoured"),
    ],
)
def test_an_order_that_cannot_be_had_is_refused(keywords, message):
    with pytest.raises(wh.ModelError, match=message):
        wh.fit(readings(), 2, **keywords)


def test_a_state_that_is_known_only_by_labels_has_no_emission_to_count():
    runs = [np.r_[readings(9, seed), np.nan] for seed in range(10)]
    data = wh.Data.from_sequences(runs, labels=[["alive"] * 9 + ["dead"]] * 10)
    fit = wh.HMM([[0.9, 0.1], [0, 1]], wh.Gaussian([1, 0], 1), states=["alive", "dead"]).fit(data)
    assert (fit.n_parameters, fit.n_observations) == (3, 100)


def test_a_matrix_that_no_row_uses_is_not_counted():
    symbols = np.random.default_rng(0).choice(["a", "b"], 300)
    data = wh.Data(symbols, lengths=[3] * 100, inputs=[1, 2, 3] * 100, labels=symbols)
    assert wh.fit(data, transition=wh.Switched, fixed={"emission.probabilities": np.eye(2)}).n_parameters == 5


@pytest.mark.parametrize("offset", [1e9, 1e13])
@pytest.mark.parametrize("family", [wh.Gaussian, wh.StudentT, wh.MultivariateGaussian, wh.Regression])
def test_standard_errors_ignore_an_offset(family, offset):
    inputs = np.random.default_rng(0).normal(5, size=1000) if family is wh.Regression else None
    y = series(wh.StudentT([0, 5], 1, 5), 1000)
    near, far = (wh.fit(wh.Data(y + shift, inputs=inputs), 2, family).standard_errors() for shift in (0, offset))
    for path, errors in near.items():
        assert_allclose(far[path], errors, rtol=0.02, err_msg=path)


def test_an_input_that_nothing_reads_is_pointed_out():
    with pytest.warns(UserWarning, match="Nothing in the model reads the input 'x'"):
        wh.fit(wh.Data(readings(), inputs={"x": readings(seed=5)}), 2)
