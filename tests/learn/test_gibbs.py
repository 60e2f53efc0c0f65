import pickle
import sys

import numpy as np
import polars as pl
import pytest
from bayes_cases import CASES, LENGTHS, exact, simulated
from scipy import stats

import wonham as wh
from wonham.engine import inference
from wonham.learn.bayes import gibbs
from wonham.learn.bayes.conjugates import NormalWishart

QUICK = {"effort": 0.2, "warmup": 20, "chains": 2}


def standard_error(draws):
    """Of the mean of one chain, by batch means."""
    return draws.reshape(20, -1, *draws.shape[2:]).mean(axis=1).std(axis=0, ddof=1) / np.sqrt(20)


@pytest.mark.parametrize(
    "name", ["categorical", "multinomial", "binomial", "poisson", "exponential", "gaussian channels"]
)
def test_means_equal_the_exact_posteriors(name):
    case = CASES[name]
    data = wh.Data(case.y, lengths=LENGTHS)
    start = wh.variational(wh.Data(case.y, labels=[0, 0, 0, 1, 1]), 2, case.family, priors=case.priors).model
    fit = wh.gibbs(data, start=start, priors=case.priors, draws=1200, **QUICK | {"chains": 1, "effort": 1})
    _, laws, *means = exact(case)
    for draws, mean in zip(list(fit.draws.values())[1:], means, strict=False):
        assert (np.abs(draws.mean(axis=(0, 1)) - mean) < 4 * standard_error(draws)).all()
    np.testing.assert_allclose(fit.probabilities, laws, atol=0.05)


RANKS, ROWS = 8, 20
# Sticky states that overlap, so that a path drawn wrongly shows.
MOVES, WEIGHT, DOF = np.array([[4, 1], [1, 4]]), 2, 6
PRIORS = {"initial": 1, "transition": MOVES, "emission": {"mean": 0, "weight": WEIGHT, "dof": DOF, "scale": 4}}


def _features(model, data):
    """Numbers that do not depend on the states' order."""
    mean, covariance = model.emission.mean, model.emission.covariance
    spreads = np.linalg.slogdet(covariance)[1].sum(), covariance[:, 0, 1].sum()
    return np.trace(model.transition), mean[:, 0].max(), mean[:, 1].min(), *spreads, model.log_likelihood(data)


def calibration(replicates):
    """Simulation-based calibration: a truth drawn from the prior has a uniform rank among its posterior's draws.

    Returns the least p-value, over the features, of two tests: that the ranks lean to neither side, and that they
    gather neither in the middle nor at the ends.
    """
    random, ranks = np.random.default_rng(0), []
    for _ in range(replicates):
        covariance = stats.invwishart.rvs(DOF, 4 * np.eye(2), 2, random_state=random)
        mean = [random.multivariate_normal([0, 0], own / WEIGHT) for own in covariance]
        initial, *matrix = map(random.dirichlet, [[1, 1], *MOVES])
        truth = wh.HMM(matrix, wh.MultivariateGaussian(mean, covariance), initial=initial)
        y = truth.simulate(ROWS, seed=random).observations.copy()
        y[::3, 0] = y[1::4, 1] = np.nan
        fit = wh.gibbs(y, start=truth, priors=PRIORS, chains=1, warmup=12, thin=6, draws=RANKS - 1, seed=random)
        ranks.append(np.less([_features(model, y) for model in fit.models()], _features(truth, y)).sum(axis=0))
    centred, uniform = np.array(ranks) - (RANKS - 1) / 2, np.arange(RANKS) - (RANKS - 1) / 2
    scores = [((centred**n).mean(axis=0) - (uniform**n).mean()) / (uniform**n).std() for n in (1, 2)]
    return 2 * stats.norm.sf(np.abs(scores).max() * np.sqrt(replicates))


def test_the_sampler_is_calibrated():
    assert calibration(100) > 1e-3


def test_calibration_finds_out_a_sampler_that_draws_each_row_from_the_filter(monkeypatch):
    def row_by_row(trellis, count, random):
        return [(random.random(trellis.rows) < inference.filtered(trellis)[0][:, 1]).astype(int)]

    monkeypatch.setattr(gibbs, "sample_paths", row_by_row)
    assert calibration(40) < 1e-4


def test_gaps_widen_the_posterior():
    y = np.random.default_rng(0).normal(size=(400, 2))
    y[120:, 1] = np.nan
    fit = wh.gibbs(y, 1, wh.MultivariateGaussian, draws=2000, **QUICK | {"chains": 1})
    expected = np.nanstd(y, axis=0) / np.sqrt([400, 120])
    np.testing.assert_allclose(fit.draws["emission.mean"][0, :, 0].std(axis=0), expected, rtol=0.12)


def test_gaps_are_drawn_from_their_conditional_law():
    mean, covariance = np.array([1.0, 2, 3]), np.array([[2, 1, -0.5], [1, 1.5, 0.3], [-0.5, 0.3, 1]])
    emission, y = wh.MultivariateGaussian([mean * 0, mean], covariance), np.tile([np.nan, 4, np.nan], (20_000, 1))
    training = emission.prepare(wh.Data(np.eye(4)[:, :3]))._replace(values=y)
    prior = NormalWishart(*np.ones((4, 1)))
    filled = prior.completed(emission, training, np.ones(len(y), int), np.random.default_rng(0)).values
    slope = covariance[1] / covariance[1, 1]
    np.testing.assert_allclose(filled.mean(axis=0), mean + 2 * slope, atol=0.03)
    np.testing.assert_allclose(np.cov(filled.T), covariance - np.outer(slope, covariance[1]), atol=0.04)
    assert np.isnan(y[:, 0]).all()


@pytest.fixture(scope="module")
def fit():
    frame = pl.DataFrame({"y": simulated("gaussian", 300).observations, "id": np.arange(300) // 50 % 2})
    return wh.gibbs(wh.Data.from_frame(frame, by="id"), ["low", "mid", "high"], draws=100, **QUICK)


def test_intervals_and_probabilities_find_the_truth(fit):
    lower, upper = fit.intervals(0.99)["emission.mean"]
    assert ((lower < [0, 3, 6]) & (upper > [0, 3, 6]) & (upper - lower < 1)).all()
    assert (fit.probabilities.argmax(axis=1) == simulated("gaussian", 300).indices).mean() > 0.95
    assert fit.to_frame().columns == ["id", "low", "mid", "high", "state"]
    with pytest.raises(wh.ModelError, match="level is 95"):
        fit.intervals(95)


def test_label_switching_is_undone(monkeypatch):
    sweep, random = gibbs.Sampler.sweep, np.random.default_rng(0)

    def switching(self):
        path, order = sweep(self), random.permutation(3)
        self.values = {key: own[order] for key, own in self.values.items()}
        self.values["transition"] = self.values["transition"][:, order]
        return order.argsort()[path]

    y = simulated("gaussian", 300).observations
    plain = wh.gibbs(y, 3, draws=60, **QUICK)
    monkeypatch.setattr(gibbs.Sampler, "sweep", switching)
    switched = wh.gibbs(y, 3, draws=60, **QUICK)
    assert np.abs(switched.draws["emission.mean"] - [0, 3, 6]).max() < 1
    np.testing.assert_allclose(switched.model.transition, plain.model.transition, atol=0.02)


def test_diagnostics_are_arvizs_and_tell_when_chains_disagree(fit):
    posterior = fit.to_arviz().posterior
    arviz = sys.modules["arviz"]
    assert posterior["transition"].sel(state="low", to="mid").shape == (2, 100)
    assert fit.r_hat()["emission.std"][1] == arviz.rhat(fit.draws["emission.std"][..., 1])
    assert fit.effective_size()["transition"][0, 1] == arviz.ess(fit.draws["transition"][..., 0, 1])
    tails = arviz.ess(fit.draws["transition"][..., 0, 1], method="tail", prob=(0.05, 0.95))
    assert fit.effective_size(tail=True)["transition"][0, 1] == tails
    assert not fit.converged
    assert "have not converged" in fit.summary()

    random = np.random.default_rng(0)
    independent = {path: random.normal(size=(2, 2000, *own.shape[2:])) for path, own in fit.draws.items()}
    apart = independent | {"initial": independent["initial"] + np.reshape([0, 1], (2, 1, 1))}
    drifting = {path: own[:1] + np.linspace(0, 2, own[:1].size).reshape(own[:1].shape) for path, own in apart.items()}
    made_up = [type(fit)(**fit._document() | {"draws": draws}) for draws in (independent, apart, drifting)]
    assert [own.converged for own in made_up] == [True, False, False]
    assert made_up[2].r_hat()["initial"].min() > 1.05


def test_without_arviz_only_the_diagnostics_are_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    fit = wh.gibbs([1, 0, 4], 1, wh.Poisson, draws=4, **QUICK)
    assert "97.5%" in fit.summary()
    assert "pip install arviz" in fit.summary()
    with pytest.raises(ImportError, match="pip install arviz"):
        fit.r_hat()


def test_results_pickle_and_print(fit):
    twin = pickle.loads(pickle.dumps(fit))
    assert twin.summary() == fit.summary()
    assert "transition[low, mid]" in fit.summary()
    assert len(repr(twin).splitlines()) == 6


def test_a_seed_fixes_the_draws_and_a_weight_is_as_many_copies():
    y, options = (
        [[0, 1, 7], [9, 2]],
        {"start": wh.HMM(np.full((2, 2), 0.5), wh.Poisson([1, 8])), "draws": 5} | QUICK | {"effort": 1},
    )
    weighted = wh.gibbs(wh.Data.from_sequences([*y, [3]], weights=[2, 1, 0]), **options)
    same, other = (wh.gibbs(wh.Data.from_sequences([y[0], *y]), seed=seed, **options).draws for seed in (0, 1))
    assert np.array_equal(weighted.draws["emission.rate"], same["emission.rate"])
    assert len(np.unique([same["emission.rate"], other["emission.rate"]])) == 40
    assert weighted.probabilities.shape == (6, 2)
    with pytest.raises(wh.DataError, match=r"weight of sequence 1 is 0\.5"):
        wh.gibbs(wh.Data.from_sequences(y, weights=[1, 0.5]), **options)
    with pytest.raises(wh.DataError, match="repeats at most"):
        wh.gibbs(wh.Data.from_sequences(y, weights=[1, 1e12]), **options)


def test_labels_hold_their_states():
    truth = simulated("gaussian", 200)
    labels = [["c", "b", "a"][state] if row % 10 == 0 else None for row, state in enumerate(truth.indices)]
    fit = wh.gibbs(wh.Data(truth.observations, labels=labels), list("abc"), draws=20, **QUICK)
    np.testing.assert_allclose(fit.model.emission.mean, [6, 3, 0], atol=0.5)
    np.testing.assert_allclose(fit.probabilities[::10].max(axis=1), 1)


@pytest.mark.parametrize("name", CASES)
def test_empty_states_under_vague_priors_stay_finite(name):
    case = CASES[name]
    vague = {key: 1e-3 for key in case.prior if key != "mean" and (key, name) != ("dof", "multivariate")}
    priors = {"initial": 1e-3, "transition": 1e-3, "emission": vague}
    fit = wh.gibbs(case.y, 4, case.family, priors=priors, draws=10, **QUICK | {"chains": 1})
    assert all(np.isfinite(own).all() for own in fit.draws.values())
    np.testing.assert_allclose(fit.probabilities.sum(axis=1), 1)
    assert wh.variational(case.y, 4, case.family, priors=priors, effort=0.1).converged


def test_an_interruption_keeps_the_draws_so_far(monkeypatch):
    sweep, left = gibbs.Sampler.sweep, iter(range(2 * 20 + 13))

    def interrupted(self):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return sweep(self)

    monkeypatch.setattr(gibbs.Sampler, "sweep", interrupted)
    fit = wh.gibbs([1, 0, 4], 1, wh.Poisson, **QUICK)
    assert fit.interrupted
    assert "2 chains of 6 draws, interrupted" in repr(fit)


@pytest.mark.parametrize("wrong", [{"draws": 3}, {"draws": 10**9}, {"chains": 0}, {"warmup": -1}, {"thin": 1.5}])
def test_counts_are_checked(wrong):
    with pytest.raises(wh.ModelError, match=f"{next(iter(wrong))} is .* whole number"):
        wh.gibbs([1, 0, 4], 2, wh.Poisson, **wrong)


def test_earthquake_rates_agree_with_the_maximum_likelihood_fit(shared):
    counts = wh.read(shared / "cases" / "earthquakes" / "earthquakes.csv", columns="count")
    best = wh.fit(counts, 2, wh.Poisson)
    rates = wh.gibbs(counts, 2, wh.Poisson, draws=200, **QUICK).draws["emission.rate"]
    errors = best.standard_errors()["emission.rate"]
    assert (np.abs(rates.mean(axis=(0, 1)) - best.model.emission.rate) < errors / 2).all()
    np.testing.assert_allclose(rates.std(axis=(0, 1)), errors, rtol=0.25)
