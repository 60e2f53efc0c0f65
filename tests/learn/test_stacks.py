"""Models in lanes must take the steps that each would take alone."""

import numpy as np
import pytest
from oracles import log, log_space

import wonham as wh
from wonham import engine
from wonham.fitting import initial_process
from wonham.learn import search, stack
from wonham.learn.aitken import accelerated
from wonham.learn.clustering import k_means, merged
from wonham.learn.objective import Objective, Settings
from wonham.learn.optimiser import OptimiserRun, Reason
from wonham.learn.stack import Stacks

RANDOM = np.random.default_rng(0)
LEVELS = np.repeat(RANDOM.integers(3, size=33), 10)[:321]
REAL = RANDOM.normal(2.0 * LEVELS[:, None], 1, (321, 2))
COUNTS = RANDOM.poisson(1 + 3 * LEVELS[:, None], (321, 3))
GAPS = np.where(RANDOM.random(REAL.shape) < 0.1, np.nan, REAL)
LABELS = [int(level) if RANDOM.random() < 0.2 else None for level in LEVELS]
PROBLEMS = {
    "gaussian": (wh.Data(REAL[:, 0]), wh.Gaussian, {}),
    "gaps": (wh.Data(GAPS), wh.Gaussian, {}),
    "spherical": (wh.Data(REAL), wh.Gaussian.of(spherical=True), {}),
    "full": (wh.Data(GAPS), wh.MultivariateGaussian, {}),
    "sequences": (wh.Data(REAL, lengths=[1, 0, 290, 3, 27], weights=[2, 1, 0.5, 1, 3]), wh.Gaussian, {}),
    "labels": (wh.Data(REAL, labels=LABELS), wh.Gaussian, {}),
    "shared": (wh.Data(REAL), wh.Gaussian, {"shared": "emission.std"}),
    "held": (wh.Data(REAL[:, 0]), wh.Gaussian, {"fixed": {"emission.mean[0]": 0.0, "transition[0, 1]": 0.1}}),
    "pseudocounts": (wh.Data(COUNTS[:, 0]), wh.Poisson, {"pseudocount": 2.0}),
    "counts": (wh.Data(COUNTS), wh.Poisson, {}),
    "binomial": (wh.Data(COUNTS[:, 0]), wh.Binomial.of(trials=30), {}),
    "few symbols": (wh.Data(COUNTS[:, 0] // 4), wh.Categorical, {}),
    "many symbols": (wh.Data(COUNTS.sum(axis=1)), wh.Categorical, {}),
    "gamma": (wh.Data(np.exp(REAL / 3)), wh.Gamma, {}),
    "angles": (wh.Data(REAL[:, 0] / 2), wh.VonMises, {}),
    "mixture": (wh.Data(REAL), wh.Mixture.of(wh.Gaussian, 2), {}),
    "joint": (wh.Data(np.column_stack([REAL[:, 0], COUNTS[:, 0]])), {0: wh.Gaussian, 1: wh.Poisson}, {}),
    "regression": (wh.Data(REAL[:, 0], inputs=REAL[:, 1]), wh.Regression, {}),
    "autoregression": (wh.Data(REAL[:, 0]), wh.Autoregressive.of(order=2), {}),
}


def objective_of(name, states=3):
    data, emission, options = PROBLEMS[name]
    process = initial_process(data, states, emission)
    settings = Settings.of(options.get("fixed", ()), options.get("shared", ()), options.get("pseudocount", 0.0))
    return Objective(process, process.observed(data), settings)


@pytest.mark.parametrize("name", PROBLEMS)
def test_each_lane_takes_the_step_of_its_model_alone(name, monkeypatch):
    monkeypatch.setattr(stack, "OPEN_START", 0.0)
    objective = objective_of(name)
    assert stack.can_stack(objective, objective.evaluate(objective.start()))
    stacks = Stacks(objective, learns_start=True)
    lanes = stacks.holding(32)
    neutral = stacks.coordinates_of(objective.start())
    coordinates = neutral + 0.1 * np.random.default_rng(1).normal(size=(lanes.models, len(neutral)))
    (point,) = lanes.evaluate([lanes.decode(coordinates)])
    stepped, starts = lanes.m_step(point), lanes.with_final_starts(point)[0]
    for model in (0, 7, lanes.models - 1):
        alone = objective.evaluate(stacks.values_at(coordinates[model], starts[model]))
        assert point.objective[model] == pytest.approx(alone.objective, rel=1e-11)
        expected = objective.chain_m_step(alone) | objective.emission_m_step(alone)
        expected["transition"] = np.vstack([expected["transition"], expected.pop("initial")])
        for key, values in expected.items():
            np.testing.assert_allclose(np.split(stepped[key], lanes.models)[model], values, rtol=1e-7, atol=1e-10)


def test_the_lanes_agree_with_the_plain_recursion_or_hand_the_model_back():
    # A state of the one-way chain falls 1,000 nats behind and then wins, which plain doubles cannot follow.
    y = np.array([0.0, 10, 10, 10, *[0.0] * 20])[:, None]
    one_way, dense = [[0.9, 0.1], [0, 1], [1, 0]], [[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]]
    emission = wh.Gaussian(np.tile([0.0, 10.0], engine.STACK), 0.3)
    scorer, _, size, _ = emission.accumulator(emission.prepare(wh.Data(y)))
    rows = engine.SharedRows(y, np.array([0, len(y)]), None, 2)
    (sums,) = rows.e_steps([engine.ModelStack(np.array([one_way, dense] * (engine.STACK // 2)), scorer)], size)
    assert np.isnan(sums.log_likelihoods[::2]).all()
    scores = wh.Gaussian([0.0, 10.0], 0.3).log_density(y)
    expected = log_space(log(dense[2]), log(dense[:2]), np.zeros(2), scores)
    np.testing.assert_allclose(sums.log_likelihoods[1::2], expected.log_likelihood, rtol=1e-11)
    np.testing.assert_allclose(sums.occupancy[1], expected.smoothed.sum(axis=0), rtol=1e-9)


def test_the_score_is_the_likelihood_under_the_final_start():
    objective = objective_of("gaussian")
    stacks = Stacks(objective, learns_start=False)
    lanes, neutral = stacks.holding(1), stacks.coordinates_of(objective.start())
    coordinates = neutral + 0.2 * np.random.default_rng(2).normal(size=(lanes.models, len(neutral)))
    starts, scores = lanes.with_final_starts(*lanes.evaluate([lanes.decode(coordinates)]))
    alone = objective.evaluate(stacks.values_at(coordinates[3], starts[3]))
    assert scores[3] == pytest.approx(alone.log_likelihood, rel=1e-11)


@pytest.mark.parametrize("name", ["gaussian", "counts", "full", "regression"])
def test_aitken_ends_where_plain_em_does(name, monkeypatch):
    monkeypatch.setattr(stack, "OPEN_START", 0.0)
    objective = objective_of(name, states=2)
    guess = search.Starts(objective, np.random.default_rng(0)).run_from(np.minimum(LEVELS, 1)).iterate(5, 0.0, "em")
    fast = accelerated(Stacks(objective, learns_start=True), guess, 30)
    slow = OptimiserRun(objective, guess.point.values).iterate(2000, 1e-11, "em")
    assert fast.reason is Reason.CONVERGED
    assert fast.point.log_likelihood == pytest.approx(slow.point.log_likelihood, abs=1e-6)


@pytest.mark.parametrize("name", ["gaussian", "sequences", "labels", "shared", "counts", "autoregression"])
def test_a_search_in_lanes_ends_as_high_as_one_without(name, monkeypatch):
    data, emission, options = PROBLEMS[name]
    found = wh.fit(data, 3, emission, initial="free", **options).log_likelihood
    monkeypatch.setattr(search, "can_stack", lambda *_: False)
    assert found > wh.fit(data, 3, emission, initial="free", **options).log_likelihood - 1e-4


def test_the_threads_change_no_bit_of_a_search():
    y, found = np.tile(REAL, (8, 1)), []
    for threads in (1, 3):
        previous = wh.set_threads(threads)
        try:
            found.append(wh.fit(y, 4, effort=0.5).model.emission.mean)
        finally:
            wh.set_threads(previous)
    assert np.array_equal(*found)


def test_a_family_of_the_users_is_never_repeated():
    class PoissonOfTwoStates(wh.Poisson):
        def m_step(self, statistics, update):
            assert self.n_states == 2
            return super().m_step(statistics, update)

    found, plain = (wh.fit(COUNTS[:, 0], 2, family).log_likelihood for family in (PoissonOfTwoStates, wh.Poisson))
    assert found == pytest.approx(plain, abs=1e-4)


def test_k_means_finds_clear_clusters_among_the_rows_it_is_given():
    points, rows = REAL + 40.0 * LEVELS[:, None], np.arange(50, 300)
    found = k_means(points, rows, 3, np.random.default_rng(0), 4)
    assert len(set(zip(found.tolist(), LEVELS[rows].tolist(), strict=True))) == 3


def test_the_halves_of_one_cluster_are_merged_first():
    halves = np.where((LEVELS == 0) & (np.arange(321) % 2 == 0), 3, LEVELS)
    labels, losses = merged(REAL, halves, 4, 3)
    assert np.array_equal(labels, LEVELS)

    def cost(rows):
        return rows.sum() * np.log(REAL[rows].var(axis=0) + 1e-4).sum()

    assert losses[0, 2] == pytest.approx(cost(LEVELS != 1) - cost(LEVELS == 0) - cost(LEVELS == 2))
