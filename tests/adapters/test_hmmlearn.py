"""Conversions, against hmmlearn's own likelihoods."""

import pickle

import numpy as np
import pytest
from hmmlearn import hmm, vhmm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import wonham as wh

MATRIX, LENGTHS = [[0.9, 0.1], [0.2, 0.8]], [70, 50]
FORMS = ["spherical", "diag", "tied", "full"]
RANDOM = np.random.default_rng(0)
REALS = RANDOM.normal(size=(120, 3)) @ RANDOM.normal(size=(3, 3)) + 3 * RANDOM.integers(0, 3, (120, 1))
COUNTS = RANDOM.poisson([1, 3, 5], (120, 3))
NORMAL = wh.Gaussian([[0, 1, 2], [3, 2, 1]], [[1, 2, 3], [2, 2, 1]])
SPHERES = wh.Gaussian(NORMAL.mean, [1, 2])
COVARIANCE = np.array([[2, 1, 0], [1, 2, 0], [0, 0, 1]])
TIED, FULL = (wh.MultivariateGaussian(NORMAL.mean, own) for own in (COVARIANCE, [COVARIANCE, 2 * COVARIANCE]))


def assert_same(ours, theirs, x):
    data = wh.Data(x, lengths=LENGTHS)
    total, laws = theirs.score_samples(x, LENGTHS)
    assert ours.log_likelihood(data) == pytest.approx(total, rel=1e-11)
    assert_allclose(ours.smooth(data).probabilities, laws, atol=1e-9)


def fitted_cases():
    for form in FORMS:
        # As many states as channels or components would hide a mix-up of axes, and so would one channel.
        for channels in (1, 2, 3):
            yield hmm.GaussianHMM(2, form), REALS[:, :channels]
            yield hmm.GMMHMM(2, 4 if channels == 3 else 2, covariance_type=form), REALS[:, :channels]
        yield vhmm.VariationalGaussianHMM(2, covariance_type=form), REALS
    yield hmm.CategoricalHMM(3), COUNTS[:, :1]
    yield vhmm.VariationalCategoricalHMM(3), COUNTS[:, :1]
    yield hmm.PoissonHMM(2), COUNTS
    yield hmm.PoissonHMM(2), COUNTS[:, :1]
    yield hmm.MultinomialHMM(2), COUNTS + 1
    yield hmm.MultinomialHMM(2, n_trials=6), RANDOM.multinomial(6, [0.2, 0.3, 0.5], 120)


@pytest.mark.parametrize(("theirs", "x"), list(fitted_cases()), ids=lambda own: getattr(own, "covariance_type", None))
def test_a_fitted_model_there_and_back(theirs, x):
    theirs.set_params(n_iter=2, random_state=0).fit(x, LENGTHS)
    before = pickle.dumps(theirs)
    ours = wh.from_hmmlearn(theirs)
    assert pickle.dumps(theirs) == before
    assert_same(ours, theirs, x)
    back = wh.to_hmmlearn(ours, form := getattr(theirs, "covariance_type", None))
    assert type(back).__name__ == type(theirs).__name__.removeprefix("Variational")
    assert getattr(back, "covariance_type", None) == form
    assert_same(ours, back, x)
    assert_same(wh.from_hmmlearn(back), back, x)


@pytest.mark.parametrize(
    ("emission", "form"),
    [
        (wh.Gaussian([0, 1], [1, 2]), "diag"),
        (NORMAL, "diag"),
        (SPHERES, "spherical"),
        (TIED, "tied"),
        (FULL, "full"),
        (wh.Mixture(MATRIX, [SPHERES, SPHERES]), "spherical"),
        (wh.Mixture(MATRIX, [SPHERES, NORMAL]), "diag"),
        (wh.Mixture(MATRIX, [FULL, FULL]), "tied"),
        (wh.Mixture(MATRIX, [NORMAL, TIED]), "full"),
        (wh.Poisson([1, 4]), None),
        (wh.Multinomial([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]], 5), None),
        (wh.Categorical([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]], symbols=[4, 1, 2]), None),
    ],
)
def test_a_converted_model_scores_samples_and_carries_on_fitting(emission, form):
    ours = wh.HMM(MATRIX, emission, before=0)
    x, theirs = ours.simulate(120, seed=0).observations.reshape(120, -1), wh.to_hmmlearn(ours)
    assert getattr(theirs, "covariance_type", None) == form
    assert theirs.sample(3, random_state=0)[0].shape == (3, x.shape[1])
    assert_same(ours, theirs, x)
    if form:
        assert_same(ours, wh.to_hmmlearn(ours, "full"), x)
    theirs.set_params(n_iter=1).fit(x, LENGTHS)
    assert theirs.monitor_.history[0] == pytest.approx(ours.log_likelihood(wh.Data(x, lengths=LENGTHS)), rel=1e-11)


@pytest.mark.parametrize("chain", [csr_array([[0.9, 0.1], [0, 1]]), wh.LeftToRight(2), wh.Banded(2)])
def test_a_sparse_chain_becomes_a_dense_matrix(chain):
    ours = wh.HMM(chain, NORMAL, initial=0)
    assert_same(ours, wh.to_hmmlearn(ours), REALS)


def test_named_symbols_are_numbered_in_their_order():
    ours = wh.HMM(MATRIX, wh.Categorical([[0.1, 0.9], [0.7, 0.3]], ["wet", "dry"]))
    theirs = wh.to_hmmlearn(ours)
    assert theirs.score([[0], [0], [1]]) == pytest.approx(ours.log_likelihood(["wet", "wet", "dry"]))
    assert_array_equal(theirs.predict([[0], [0], [1]]), ours.viterbi(["wet", "wet", "dry"]).indices)


@pytest.mark.parametrize(
    ("model", "form", "message"),
    [
        (wh.HMM(MATRIX, wh.Exponential([1, 2])), None, "Exponential emission"),
        (wh.HMM(MATRIX, wh.Mixture(MATRIX, [wh.Poisson([1, 2])] * 2)), None, "Mixture of Poisson"),
        (wh.HMM(MATRIX, wh.Categorical(MATRIX, ["a", "<unseen>"], "symbol")), None, "unseen='symbol'"),
        (wh.HMM([MATRIX] * 3, NORMAL, initial=0), None, "a matrix for each row"),
        (wh.HMM(wh.Switched({"go": MATRIX}), NORMAL, initial=0), None, "Switched chain"),
        (wh.HMM(np.eye(2) / 2, NORMAL, initial=0, end=[0.5, 0.5]), None, "end probabilities"),
        (wh.HMM(MATRIX, NORMAL), "spherical", "not 'spherical'"),
        (wh.HMM(MATRIX, TIED), "diag", "not 'diag'"),
        (wh.HMM(MATRIX, FULL), "tied", "not 'tied'"),
        (wh.HMM(MATRIX, FULL), "round", "'round'; it must be one of"),
        (wh.HMM(MATRIX, wh.Poisson([1, 2])), "full", "Poisson has no covariance"),
        (hmm.GaussianHMM(), None, "not a GaussianHMM"),
    ],
)
def test_what_hmmlearn_lacks_is_refused_by_name(model, form, message):
    with pytest.raises(wh.ModelError, match=message):
        wh.to_hmmlearn(model, form)


def test_only_a_whole_model_with_a_known_density_is_taken():
    class Renamed(hmm.PoissonHMM):
        pass

    class Censored(hmm.PoissonHMM):
        def _compute_log_likelihood(self, x):
            return super()._compute_log_likelihood(np.minimum(x, 3))

    for model, message in [(Censored(), "Censored cannot"), ({}, "dict cannot"), (Renamed(), "no startprob_, transm")]:
        with pytest.raises(wh.ModelError, match=message):
            wh.from_hmmlearn(model)
    model = Renamed(2)
    model.startprob_, model.transmat_, model.lambdas_ = [1, 0], MATRIX, [[1], [3]]
    assert_same(wh.from_hmmlearn(model), model, COUNTS[:, :1])
