"""Bayesian fits order their states and set their start as `wh.fit` does."""

from functools import partial

import numpy as np
import pytest

import wonham as wh

METHODS = pytest.mark.parametrize(
    "method",
    [partial(wh.variational, effort=0.1), partial(wh.gibbs, effort=0.1, chains=1, draws=20, warmup=5)],
    ids=["variational", "gibbs"],
)
RARE = [[0.98, 0.02], [0.18, 0.82]]


def returns():
    return wh.HMM(RARE, wh.Gaussian([0.1, -0.6], [0.7, 3])).simulate(2000, seed=0).observations


@METHODS
def test_states_whose_means_overlap_are_ordered_by_spread_unless_asked(method):
    fit = method(returns(), ["calm", "wild"])
    assert fit.model.emission.std == pytest.approx([0.7, 3], rel=0.15)
    assert "in order of their spread" in fit.summary()
    assert method(returns(), 2, order_by="emission.mean").model.emission.std == pytest.approx([3, 0.7], rel=0.15)


def test_the_order_is_of_the_states_that_pruning_leaves():
    fit = wh.variational(returns(), 4, order_by="emission.mean", effort=0.1)
    assert fit.model.emission.std == pytest.approx([3, 0.7], rel=0.15)


@METHODS
def test_one_sequence_that_begins_in_a_rare_state_does_not_make_it_the_start(method):
    y = wh.HMM(RARE, wh.Gaussian([0, 6], 1), initial=[0, 1]).simulate(2000, seed=0).observations
    assert method(y, 2).model.initial == pytest.approx([0.9, 0.1], abs=0.05)
    assert method(y, 2, priors={"initial": 0.5}).model.initial[1] > 0.6


@METHODS
def test_many_sequences_teach_their_start(method):
    truth = wh.HMM(RARE, wh.Gaussian([0, 6], 1), initial=[0, 1])
    data = wh.Data.from_sequences([truth.simulate(30, seed=seed).observations for seed in range(60)])
    assert method(data, 2).model.initial[1] > 0.9


@METHODS
def test_what_cannot_be_honoured_is_refused(method):
    y, start = returns()[:200], wh.HMM(RARE, wh.Gaussian([0, 0], [1, 3]))
    with pytest.raises(wh.ModelError, match="priors already say"):
        method(y, 2, order_by="emission.std", priors={"emission": {"mean": [1, 0]}})
    with pytest.raises(wh.ModelError, match="size"):
        method(y, 2, order_by="emission.size")
    with pytest.raises(wh.ModelError, match="leave out order_by="):
        method(y, start=start, order_by="emission.std")
    with pytest.raises(wh.ModelError, match="leave out effort="):
        method(y, start=start, effort=3)
    with pytest.warns(UserWarning, match="input"):
        method(wh.Data(y, inputs=y), 2)


@METHODS
def test_a_state_that_always_reads_zero_is_found(method):
    run = wh.HMM(np.full((3, 3), 0.02) + 0.94 * np.eye(3), wh.Gaussian([0, 120, 400], [1, 8, 20])).simulate(900, seed=0)
    y = np.where(run.indices == 0, 0, run.observations).round()
    assert method(y, 3).model.emission.mean == pytest.approx([0, 120, 400], abs=5)
