"""End probabilities on every fixed chain, given and learnt."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import wonham as wh

END, EMISSION = np.array([0, 0.1, 0.25]), wh.Gaussian([0, 4, 8], 1)


def drawn(model, count=200):
    return wh.Data.from_sequences([model.simulate(500, seed=seed).observations for seed in range(count)])


@pytest.mark.parametrize("chain", [wh.LeftToRight(3, [0.8, 0.2]), wh.Banded(3), wh.Ring(3, [0.7, 0.3])])
def test_a_band_with_ends_is_its_matrix_with_ends(chain, tmp_path):
    model = wh.HMM(chain, EMISSION, initial=0, end=END)
    dense = wh.HMM(chain.matrix.toarray() * (1 - END)[:, None], EMISSION, initial=0, end=END)
    data = drawn(dense, 30)
    model.save(tmp_path / "model.toml")
    for same in (model, wh.load(tmp_path / "model.toml"), pickle.loads(pickle.dumps(model))):
        assert_allclose(same.log_likelihood(data), dense.log_likelihood(data), rtol=1e-13)
    fitted, expected = (one.fit(data, method="em", max_iterations=3).model for one in (model, dense))
    assert_allclose(fitted.end, expected.end, rtol=1e-9)
    assert_allclose(fitted.transition.toarray(), expected.transition, rtol=1e-9)


@pytest.mark.parametrize("transition", [None, wh.LeftToRight, csr_array(np.triu(np.ones((3, 3))) / [[3], [2], [1]])])
@pytest.mark.parametrize(("end", "truth"), [(True, END), ("last", [0, 0, 0.25])])
def test_a_search_learns_the_ends(transition, end, truth):
    data = drawn(true := wh.HMM(wh.LeftToRight(3, [0.8, 0.2]), EMISSION, end=truth))
    fit = wh.fit(data, 3, transition=transition, end=end, effort=0.3)
    assert fit.log_likelihood > true.log_likelihood(data) - 3  # the start is smoothed
    assert_allclose(fit.model.end, true.fit(data).model.end, atol=2e-3)
    assert end is True or not fit.model.end[:2].any()
    assert "end[2]" in fit.summary()


def test_sorting_the_states_keeps_each_one_with_its_end():
    data = drawn(true := wh.HMM([[0.8, 0.19], [0.1, 0.7]], wh.Gaussian([5, 0], 1), initial=0, end=[0.01, 0.2]))
    assert_allclose(wh.fit(data, 2, end=True, effort=0.3).model.end, true.fit(data).model.end[::-1], atol=2e-3)


def test_ends_are_refused_where_they_mean_nothing():
    with pytest.raises(wh.ModelError, match="not with a SemiMarkov chain"):
        wh.fit([1.0, 2, 3, 4], 2, transition=wh.SemiMarkov, end=True)
    with pytest.raises(wh.ModelError, match="'first'"):
        wh.fit([1.0, 2, 3, 4], 2, end="first")
    with pytest.raises(wh.ModelError, match=r"is for wonham\.fit"):
        wh.HMM(wh.LeftToRight(3), EMISSION, end="last")
    with pytest.raises(wh.ModelError, match=r"end\[2\] is 1.5"):
        wh.HMM(wh.LeftToRight(3), EMISSION, end=[0, 0, 1.5])
    with pytest.raises(wh.DataError, match=r"sequence 1.*stops there"):
        wh.fit(wh.Data.from_sequences([[0.0, 4, 8], [0.1, 8]]), 3, transition=wh.LeftToRight, end="last")
