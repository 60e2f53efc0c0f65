"""Gamma and log-normal durations, against a table of the same probabilities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import wonham as wh

JUMPS, EMISSION = [[0, 1], [1, 0]], wh.Gaussian([0, 3], 1)
KINDS = {
    "gamma": (wh.Gamma([8, 1.5], [1.2, 2]), stats.gamma([8, 1.5], scale=[1.2, 2])),
    "by mean": (wh.Gamma(mean=[6, 2], std=[2, 2]), stats.gamma([9, 1], scale=[2 / 3, 2])),
    "log-normal": (wh.LogNormal([2, 0.5], [0.3, 0.5]), stats.lognorm([0.3, 0.5], scale=np.exp([2, 0.5]))),
}
each = pytest.mark.parametrize(("durations", "law"), KINDS.values(), ids=KINDS)


@each
@pytest.mark.parametrize("start", [{}, {"initial": [0.3, 0.7]}], ids=["stationary", "given"])
def test_they_are_the_normalised_densities(durations, law, start):
    table = law.pdf(np.arange(1, 300)[:, None]).T
    tabled, model = (
        wh.HMM(wh.SemiMarkov(JUMPS, given), EMISSION, **start)
        for given in (table / table.sum(axis=1, keepdims=True), durations)
    )
    y = model.simulate(300, seed=0).observations
    assert model.log_likelihood(y) == pytest.approx(tabled.log_likelihood(y), rel=1e-11)
    assert_allclose(model.stream().extend(y), tabled.filter(y).probabilities, atol=1e-9)
    assert_allclose(model.expected_durations(), tabled.expected_durations())


@each
def test_em_and_the_gradient_lead_to_one_optimum(durations, law):
    model = wh.HMM(wh.SemiMarkov(JUMPS, durations), EMISSION, initial=[1, 0])
    y = model.simulate(600, seed=1).observations
    em, newton = (model.fit(y, method=method) for method in ("em", "quasi-newton"))
    assert np.diff(em.history).min() > -1e-9 and em.log_likelihood == pytest.approx(newton.log_likelihood, abs=1e-3)
    found = wh.fit(y, 2, transition=wh.SemiMarkov.of(type(durations)), initial="free", effort=0.3)
    assert found.log_likelihood > em.log_likelihood - 1e-3
