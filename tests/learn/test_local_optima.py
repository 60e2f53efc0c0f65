"""A search spends little on optima that it knows already."""

import numpy as np
import pytest

import wonham as wh
from wonham.learn.objective import Objective, Settings
from wonham.learn.optimiser import OptimiserRun
from wonham.learn.progress import Progress
from wonham.learn.search import LocalOptima, Search

TRUTH = wh.HMM([[0.95, 0.05, 0.0], [0.0, 0.8, 0.2], [0.1, 0.0, 0.9]], wh.Gaussian([0, 4, 8], 1))
Y = TRUTH.simulate(400, seed=2).observations


def _climbed(means, iterations):
    process = wh.HMM(0.7 * np.eye(3) + 0.1, wh.Gaussian(means, 1), initial=[1 / 3] * 3)._process
    objective = Objective(process, process.observed(Y), Settings())
    return OptimiserRun(objective, objective.start()).iterate(iterations, 1e-6)


def test_an_optimum_is_known_whatever_the_order_of_its_states():
    optima = LocalOptima()
    optima.add(_climbed([0, 4, 8], 100))
    assert optima.destination_of(_climbed([7, 1, 5], 6)) is optima[0]
    assert optima.destination_of(_climbed([-1, 0.5, 30], 6)) is None


def test_plain_data_takes_few_passes():
    with Progress() as progress:
        fit = wh.fit(Y, 3, initial="free")
    assert fit.log_likelihood == pytest.approx(_climbed([0, 4, 8], 100).point.log_likelihood, abs=1e-4)
    assert progress.passes < 200


def test_a_winner_that_collapses_in_the_final_climb_gives_way(monkeypatch):
    y = np.append(np.random.default_rng(0).normal(np.repeat([0, 2], 50)), 5.0)
    doomed, sound = (
        wh.HMM([[0.9, 0.1], [0.1, 0.9]], emission, initial=[0.5, 0.5])
        for emission in (wh.Gaussian([1, 5], [1.5, 0.1]), wh.Gaussian([0, 2], 1))
    )

    def run(search):
        search.best, other = (
            OptimiserRun(
                search.objective,
                {"initial": own.initial, "transition": own.transition} | search.objective.values_of(own.emission),
            )
            for own in (doomed, sound)
        )
        monkeypatch.setattr(Search, "runners_up", [other])

    monkeypatch.setattr(Search, "run", run)
    assert doomed.fit(y).collapsed_states
    assert wh.fit(y, 2).log_likelihood == pytest.approx(sound.fit(y).log_likelihood, abs=1e-6)


@pytest.mark.parametrize("seed", [5, 34])
def test_a_slow_climb_is_not_given_up_where_all_are_slow(seed):
    random = np.random.default_rng(seed)
    matrix = 0.3 * np.eye(4) + 0.7 * random.dirichlet([0.7] * 4, 4)
    truth = wh.HMM(matrix, wh.Categorical(random.dirichlet([0.5] * 8, 4)), initial=[0.25] * 4)
    y = truth.simulate(600, seed=seed).observations
    assert wh.fit(y, 4, wh.Categorical).log_likelihood > truth.fit(y).log_likelihood - 0.01
