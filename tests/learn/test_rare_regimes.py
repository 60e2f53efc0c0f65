"""A regime that lies outside the sample of a search."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wonham as wh
from wonham.data.partitioned import survey
from wonham.learn.oddities import oddest

USUAL = wh.HMM(0.97 * np.eye(3) + 0.01, wh.Gaussian([0, 3, 6], 1)).simulate(200_000, seed=4)


@pytest.mark.parametrize("in_partitions", [False, True])
def test_a_short_quiet_regime_gets_its_state(in_partitions, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLED_ROWS", 2**14)
    y = USUAL.observations.copy()
    y[111_300:111_600] = np.random.default_rng(1).normal(3, 0.1, 300)
    fit = wh.fit(wh.scan(y, rows=50_000) if in_partitions else y, 4, effort=0.3, max_iterations=10)
    assert_allclose(np.sort(fit.model.emission.std), [0.1, 1, 1, 1], atol=0.02)


def test_nothing_is_odd_in_data_from_the_model():
    assert oddest(USUAL.observations[:, None], USUAL.indices.astype(np.int64)) is None
