"""A Switched chain of sparse matrices stays sparse, and agrees with the same chain given densely."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array, eye_array, issparse

import wonham as wh

STATES = 40
EMISSION = wh.Gaussian(np.arange(STATES), np.full(STATES, 2.0))
STARTS = [{"initial": np.full(STATES, 1 / STATES)}, {"before": 3}, {}]


def twins(**start):
    wide = wh.Banded(STATES, [0.3, 0.4, 0.3]).matrix.toarray()
    wide[0] = 1 / STATES  # so that a fit needs two rectangles
    matrices = {"on": wh.Ring(STATES), "about": csr_array(wide)}
    dense = {"on": np.asarray(matrices["on"]), "about": wide}
    return [wh.HMM(wh.Switched(given), EMISSION, **start) for given in (matrices, dense)]


def drawn(model, rows):
    return model.simulate(rows, seed=0, inputs=np.random.default_rng(0).choice(["on", "about"], rows)).data


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("rows", [3, 200, 3000])
def test_the_verbs_agree(start, rows):
    sparse, dense = twins(**start)
    data = drawn(dense, rows)
    assert_allclose(sparse.log_likelihood(data), dense.log_likelihood(data), 1e-12)
    assert_allclose(sparse.filter(data).probabilities, dense.filter(data).probabilities, atol=1e-10)
    assert_allclose(sparse.smooth(data).probabilities, dense.smooth(data).probabilities, atol=1e-10)
    assert_allclose(sparse.viterbi(data).log_probability, dense.viterbi(data).log_probability, 1e-12)


@pytest.mark.parametrize("start", STARTS)
def test_fits_agree(start):
    sparse, dense = twins(**start)
    data = drawn(dense, 600)
    fits = [model.fit(data, method="em", max_iterations=3, fixed="emission") for model in (sparse, dense)]
    assert_allclose(fits[0].history, fits[1].history, 1e-9)
    assert fits[0].n_parameters == fits[1].n_parameters
    for action in ("on", "about"):
        matrix = fits[0].model.transition[action]
        assert issparse(matrix)
        assert_allclose(matrix.toarray(), fits[1].model.transition[action], atol=1e-9)


def test_streams_files_and_pickles(tmp_path):
    sparse, dense = twins(before=3)
    data, live = drawn(dense, 20), sparse.stream()
    rows = [live.update(y, inputs=action) for y, action in zip(data.values.ravel(), data.inputs.ravel(), strict=True)]
    assert_allclose(rows, dense.filter(data).probabilities, atol=1e-12)
    for name in ("m.json", "m.toml"):
        sparse.save(tmp_path / name)
    for model in (wh.load(tmp_path / "m.json"), wh.load(tmp_path / "m.toml"), pickle.loads(pickle.dumps(sparse))):
        assert issparse(model.transition["on"])
        assert model.log_likelihood(data) == sparse.log_likelihood(data)


def test_a_chain_too_large_to_be_dense():
    states = 50_000
    chain = wh.Switched({"stay": eye_array(states), "go": wh.Ring(states, [0, 1])})
    model = wh.HMM(chain, wh.Gaussian(np.zeros(states), np.ones(states)), initial=0)
    assert model.viterbi(wh.Data([0.0] * 4, inputs=["go", "go", "stay", "go"])).indices.tolist() == [0, 1, 1, 2]


def test_a_wrong_matrix_is_named():
    with pytest.raises(wh.ModelError, match=r"matrix of 'b'.*sums to 2"):
        wh.Switched({"a": eye_array(3), "b": 2 * eye_array(3)})
    with pytest.raises(wh.ModelError, match=r"matrix of 'b' has shape \(2, 2\)"):
        wh.Switched({"a": eye_array(3), "b": np.eye(2)})
