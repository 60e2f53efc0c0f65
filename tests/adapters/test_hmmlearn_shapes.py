"""The shapes in which hmmlearn may hold a spherical model's variances."""

import numpy as np
import pytest
from hmmlearn import hmm

import wonham as wh


def spherical(kind, variances, channels, **options):
    model = kind(2, covariance_type="spherical", **options)
    model.startprob_, model.transmat_ = np.array([0.3, 0.7]), np.array([[0.9, 0.1], [0.2, 0.8]])
    states = (2, 2) if options else (2,)
    model.means_ = np.arange(np.prod(states) * channels, dtype=float).reshape(*states, channels)
    model.weights_, model.covars_ = np.full((2, 2), 0.5), variances
    return model


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("axes", [(1,), (1, 1), (1, 1, 1), (-1,), (-1, 1), (1, -1)])
def test_axes_of_length_one_mean_nothing(channels, axes):
    x, variances = np.random.default_rng(0).normal(1, 2, (30, channels)), np.array([0.5, 4])
    given = np.multiply.outer(variances, np.ones([channels if size < 0 else size for size in axes]))
    ours = wh.from_hmmlearn(spherical(hmm.GaussianHMM, given, channels))
    assert ours.log_likelihood(x) == pytest.approx(spherical(hmm.GaussianHMM, variances, channels).score(x))
    assert ours.emission.std.shape == (2,)


@pytest.mark.parametrize("axes", [(1,), (1, 1)])
def test_nor_do_they_in_a_mixture(axes):
    x, variances = np.random.default_rng(0).normal(1, 2, (30, 3)), np.array([[0.5, 4], [1, 2]])
    ours = wh.from_hmmlearn(spherical(hmm.GMMHMM, variances.reshape(2, 2, *axes), 3, n_mix=2))
    assert ours.log_likelihood(x) == pytest.approx(spherical(hmm.GMMHMM, variances, 3, n_mix=2).score(x))
