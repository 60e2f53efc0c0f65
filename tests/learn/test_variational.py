import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from bayes_cases import CASES, LENGTHS, REGIMES, STICKY, exact, given_path, simulated
from hmmlearn import vhmm
from scipy.special import gammaln

import wonham as wh
from wonham.learn.bayes import variational

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
QUICK = {"effort": 0.2}


def first_parameter(fit):
    return next(iter(fit.posterior.emission.estimate().values()))


@each_case
def test_with_every_state_known_the_bound_and_the_posterior_are_exact(case):
    path = [0, 1, 1, 1, 0]
    fit = wh.variational(wh.Data(case.y, lengths=LENGTHS, labels=path), 2, case.family, priors=case.priors)
    evidence, matrix, mean = given_path(case, path)
    assert fit.lower_bound == pytest.approx(evidence, abs=1e-10)
    np.testing.assert_allclose(fit.model.transition, matrix, rtol=1e-10)
    np.testing.assert_allclose(first_parameter(fit), mean, rtol=1e-10)


@each_case
def test_the_bound_lies_between_the_best_path_and_the_evidence(case):
    data = wh.Data(case.y, lengths=LENGTHS)
    fit = wh.variational(data, 2, case.family, priors=case.priors, prune=False, tolerance=0, **QUICK)
    assert given_path(case, fit.model.viterbi(data).indices)[0] < fit.lower_bound < exact(case)[0]
    assert fit.converged


@pytest.mark.parametrize("name", ["categorical", "gaussian", "multivariate"])
def test_iterations_equal_hmmlearns(name):
    y, lengths, start = simulated(name, 200).observations, [120, 80], wh.HMM(np.full((3, 3), 1 / 3), REGIMES[name])
    first, last = (
        wh.variational(wh.Data(y, lengths=lengths), start=start, prune=False, max_iterations=count, tolerance=0)
        for count in (0, 6)
    )

    def in_their_terms(belief):
        own, chain = belief.emission, {"startprob": belief.initial, "transmat": belief.transition}
        chain = {key: part.concentration for key, part in chain.items()}
        if name == "categorical":
            return chain | {"emissionprob": own.concentration}
        mean = own.mean.reshape(3, -1)
        scale = own.scale.reshape(*mean.shape, -1)
        return chain | {"means": mean, "beta": own.weight, "dof": own.dof, "scale": scale}

    kind = vhmm.VariationalCategoricalHMM if name == "categorical" else vhmm.VariationalGaussianHMM
    theirs = kind(3, n_iter=6, tol=-np.inf, init_params="")
    for role, belief in {"prior": first.prior, "posterior": first.posterior}.items():
        vars(theirs).update({f"{key}_{role}_": own.copy() for key, own in in_their_terms(belief).items()})
    theirs.fit(y.reshape(len(y), -1), lengths)

    for key, own in in_their_terms(last.posterior).items():
        np.testing.assert_allclose(own, getattr(theirs, f"{key}_posterior_"), rtol=1e-8)
    left_out = 0 if name == "categorical" else y.size * np.log(2 * np.pi) / 2  # of hmmlearn's bound
    np.testing.assert_allclose(last.history[:-1] + left_out, theirs.monitor_.history, rtol=1e-10)


@pytest.mark.parametrize("name", REGIMES)
def test_spare_states_are_pruned(name):
    truth = simulated(name)
    fit = wh.variational(truth.observations, 6, type(REGIMES[name]), **QUICK)
    assert (fit.model.states, fit.n_pruned, fit.reason) == ((0, 1, 2), 3, "converged")
    assert (np.diff(fit.history) >= 0).all()
    assert (fit.model.viterbi(truth.observations).indices == truth.indices).mean() > 0.9
    from_the_truth = wh.variational(truth.observations, start=wh.HMM(STICKY, REGIMES[name]), prune=False)
    assert fit.lower_bound == pytest.approx(from_the_truth.lower_bound, abs=1e-4)


def test_noise_keeps_one_state_and_its_exact_evidence():
    y = np.random.default_rng(0).integers(3, size=300)
    fit, counts = wh.variational(y, 4, wh.Categorical, **QUICK), np.bincount(y)
    evidence = (gammaln(counts + 0.5) - gammaln(0.5)).sum() - gammaln(301.5) + gammaln(1.5)
    assert fit.model.states == (0,)
    assert fit.lower_bound == pytest.approx(evidence, abs=1e-9)


def test_a_start_keeps_its_names_and_loses_its_empty_states():
    start = wh.HMM(np.full((5, 5), 0.2), wh.Gaussian([6, 100, 0, 3, -100], 1), states=list("abcde"))
    fit = wh.variational(simulated("gaussian").observations, start=start)
    assert fit.model.states == ("a", "c", "d")
    np.testing.assert_allclose(fit.model.emission.mean, [6, 0, 3], atol=0.3)


def test_labelled_states_stay_even_if_they_are_alike():
    y, labels = np.random.default_rng(0).normal(size=200), ["b", "a", *[None] * 198]
    assert sorted(wh.variational(wh.Data(y, labels=labels), 4, **QUICK).model.states) == ["a", "b"]


@pytest.mark.parametrize(("name", "scale", "offset"), [("gaussian", 1e-8, 1e-2), ("multivariate", [1e9, 1e-9], 0)])
def test_default_priors_follow_units_and_offset(name, scale, offset):
    y, family = simulated(name, 200).observations, type(REGIMES[name])
    plain, moved = (wh.variational(own, 3, family, **QUICK) for own in (y, y * scale + offset))
    np.testing.assert_allclose((moved.model.emission.mean - offset) / scale, plain.model.emission.mean, atol=1e-3)
    assert moved.lower_bound + len(y) * np.log(scale).sum() == pytest.approx(plain.lower_bound, abs=1e-4)


def test_default_priors_leave_narrow_rare_and_quick_states_alone():
    random, path = np.random.default_rng(0), np.repeat([0, 1, 0], [2000, 100, 900])
    data = {
        wh.Gaussian: (random.normal(1000.0 * path, 0.01), "std"),
        wh.Poisson: (random.poisson(0.001 + 5 * path), "rate"),
        wh.Exponential: (random.exponential(1 - 0.99 * path), "rate"),
    }
    for family, (y, name) in data.items():
        labelled = wh.Data(y, labels=path)
        ours, plain = (getattr(fit(labelled, 2, family).model.emission, name)[1] for fit in (wh.variational, wh.fit))
        assert ours == pytest.approx(plain, rel=0.05)


def test_rows_with_some_channels_missing_keep_the_bound_rising_and_the_correlation():
    y = simulated("multivariate", 1000).observations.copy()
    y[np.random.default_rng(0).random(y.shape) < 0.3] = np.nan
    fit = wh.variational(y, start=wh.HMM(STICKY, REGIMES["multivariate"]), tolerance=0)
    assert fit.converged
    np.testing.assert_allclose(fit.model.emission.covariance.mean(axis=0), [[1, 0.5], [0.5, 1]], atol=0.1)


@each_case
def test_a_weight_is_as_many_copies(case):
    y = np.array(case.y)
    start = wh.variational(y, 2, case.family, priors=case.priors, prune=False, max_iterations=0, **QUICK).model
    weighted = wh.Data.from_sequences([y[:2], y[2:], y], weights=[2, 1, 0])
    one, other = (
        wh.variational(data, start=start, priors=case.priors, prune=False, max_iterations=3)
        for data in (weighted, wh.Data.from_sequences([y[:2], y[:2], y[2:]]))
    )
    np.testing.assert_allclose(one.history, other.history, rtol=1e-10)


def test_states_are_numbered_to_suit_the_prior():
    priors = {"emission": {"mean": [3, 6, 0], "weight": 5}}
    fit = wh.variational(simulated("gaussian").observations, ["mid", "high", "low"], priors=priors, **QUICK)
    np.testing.assert_allclose(fit.model.emission.mean, [3, 6, 0], atol=0.3)


def test_a_posterior_serves_as_the_next_prior():
    truth = simulated("poisson", 100)
    both = wh.Data(truth.observations, labels=truth.indices, lengths=[50, 50])
    whole = wh.variational(both, 3, wh.Poisson)
    first = wh.variational(both[0], 3, wh.Poisson, priors=whole.prior)
    second = wh.variational(both[1], 3, wh.Poisson, priors=first.posterior)
    assert first.lower_bound + second.lower_bound == pytest.approx(whole.lower_bound, abs=1e-9)


def test_it_says_why_it_stopped(monkeypatch):
    y, start = simulated("gaussian", 100).observations, wh.HMM(STICKY, wh.Gaussian([1, 2, 3], 2))
    fit = wh.variational(y, start=start, prune=False, max_iterations=2)
    assert (fit.reason, fit.converged, len(fit.history)) == ("reached max_iterations", False, 3)

    def interrupt(step):
        raise KeyboardInterrupt

    honest = variational._step
    for mishap, reason in {interrupt: "interrupted", lambda step: step._replace(bound=-1e9): variational.FELL}.items():
        fates = iter([lambda step: step] * 3 + [mishap])
        monkeypatch.setattr(variational, "_step", lambda *given, fates=fates: next(fates)(honest(*given)))
        stopped = wh.variational(y, start=start, prune=False)
        assert (stopped.reason, stopped.converged, stopped.lower_bound) == (reason, False, fit.lower_bound)


def test_results_pickle_print_and_sample():
    frame = pd.DataFrame(simulated("multivariate", 200).observations, columns=["x", "y"])
    fit = wh.variational(frame, ["a", "b\x1b", "c"], wh.MultivariateGaussian, **QUICK)
    twin = pickle.loads(pickle.dumps(fit))
    assert twin.summary() == fit.summary()
    assert "emission.covariance['b\\x1b', x, y]" in fit.summary()
    assert len(repr(fit).splitlines()) == 6
    assert twin.model.log_likelihood(frame[["y", "x"]]) == fit.model.log_likelihood(frame)
    draws = fit.sample(1000, seed=0)
    precision = np.linalg.inv(draws["emission.covariance"]).mean(axis=0)
    np.testing.assert_allclose(np.linalg.inv(precision), fit.model.emission.covariance, atol=0.03)
    np.testing.assert_allclose(draws["transition"].mean(axis=0), fit.model.transition, atol=0.01)


def test_an_open_vocabulary_gives_new_words_the_priors_share():
    words = [f"w{number}" for number in range(30)] + ["the"] * 30
    assert wh.variational(words, 2, **QUICK).model.log_likelihood(["the", "new"]) > -10


Y = np.array([[0, 1], [2, 0], [1, 3], [4, 2]])
ONE = wh.Poisson([[1, 1]])


@pytest.mark.parametrize("method", [wh.variational, wh.gibbs])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"emission": wh.StudentT}, "StudentT emission has no conjugate prior.*Poisson"),
        ({"emission": "log_normal"}, "LogNormal emission has no conjugate"),
        ({"emission": {0: wh.Poisson, 1: wh.Gaussian}}, "Joint emission has no conjugate"),
        ({"emission": wh.Gaussian.of(spherical=True)}, "spherical"),
        ({"states": None, "start": wh.HMM([[0.5]], ONE, end=[0.5])}, "end probabilities"),
        ({"states": None, "start": wh.HMM(wh.Switched({0: [[1]]}), ONE, initial=[1])}, "Switched chain"),
        ({"start": wh.HMM([[1]], ONE)}, "leave out states="),
        ({"start": 3}, "start must be an HMM"),
        ({"priors": 3}, "must be a table"),
        ({"priors": {"transitions": 1}}, "Did you mean 'transition'"),
        ({"priors": {"transition": [[1, 0], [1, 1]]}}, r"transition\[0, 1\] is 0; it must be a positive"),
        ({"priors": {"initial": [1, 1, 1]}}, r"shape \(3,\); give \(2,\)"),
        ({"priors": {"emission": {"std": 1}}}, "choices are mean, weight, dof, scale"),
        ({"emission": wh.MultivariateGaussian, "priors": {"emission": {"dof": 1}}}, "at least 2"),
        ({"emission": wh.MultivariateGaussian, "priors": {"emission": {"scale": [[1, 2], [2, 1]]}}}, "scale.*definite"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_refusals(method, arguments, message):
    with pytest.raises(wh.ModelError, match=message):
        method(Y, **{"states": 2} | arguments)


@pytest.mark.parametrize("method", [wh.variational, wh.gibbs])
def test_refusals_of_data(method):
    with pytest.raises(wh.DataError, match="some of the counts are missing at position 1"):
        method([[1, 2], [np.nan, 1]], 2, wh.Multinomial)
    with pytest.raises(wh.DataError, match="position 1 has probability zero"):
        method([0, 3], start=wh.HMM([[1]], wh.Poisson([0])))
    with pytest.raises(wh.DataError, match="nothing to learn"):
        method(wh.Data([0, 3], weights=[0]), 2, wh.Poisson)
    with pytest.raises(wh.ModelError, match="unseen='rare'"):
        method(["a", "b", "b"], 2, wh.Categorical.of(unseen="rare"))


@pytest.mark.parametrize("method", [wh.variational, partial(wh.gibbs, draws=4, warmup=0, chains=1)])
def test_a_start_may_say_where_the_chain_was_before(method):
    y, matrix, emission = [0, 1, 9, 8, 1], [[0.75, 0.25], [0.5, 0.5]], wh.Poisson([1, 8])
    fit = method(y, start=wh.HMM(matrix, emission, before=[1, 0]))
    assert repr(fit) == repr(method(y, start=wh.HMM(matrix, emission, initial=matrix[0])))
