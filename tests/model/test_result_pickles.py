"""Results pickle as documents, which name none of our modules."""

import pickle
import pickletools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wonham as wh

TIMES = [0, 1, 2.5, 0, 0.5]
DATA = wh.Data([0.1, 0.9, 0.4, 0, -0.3], times=TIMES, lengths=[3, 2])
MODEL = wh.HMM(wh.Rates([[-1, 1], [2, -2]]), wh.Diffusion([-1, 1], 0.5), states=["down", "up"])
RESULTS = {
    "filtered": lambda: MODEL.filter(DATA),
    "smoothed": lambda: MODEL.smooth(DATA),
    "path": lambda: MODEL.viterbi(DATA),
    "best paths": lambda: MODEL.best_paths(DATA[0], 3),
    "sampled paths": lambda: MODEL.sample_paths(DATA, 3, seed=0),
    "forecast": lambda: MODEL.forecast(DATA, steps=2, times=[3, 4, 1, 2]),
    "one sequence's forecast": lambda: MODEL.forecast(DATA, steps=2, times=[3, 4, 1, 2])[1],
    "simulation": lambda: MODEL.simulate(3, times=TIMES[:3], seed=0),
    "jumps": lambda: MODEL.simulate(3, times=TIMES[:3], seed=0).jumps,
}


def reopened(result):
    saved = pickle.dumps(result)
    texts = [text for _, text, _ in pickletools.genops(saved) if isinstance(text, str)]
    assert not [text for text in texts if text.startswith("wonham.")]
    copy = pickle.loads(saved)
    assert type(copy) is type(result)
    return copy


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_comes_back_whole(name):
    copy = reopened(result := RESULTS[name]())
    assert repr(copy) == repr(result)
    assert copy.to_frame("polars").equals(result.to_frame("polars"))
    for field in ("log_probability", "predicted", "transition_counts", "mean"):
        if hasattr(result, field):
            assert_allclose(getattr(copy, field), getattr(result, field), rtol=1e-14)


def test_a_segment_comes_back_whole():
    for segment in MODEL.viterbi(DATA).segments():
        assert reopened(segment) == segment


def test_a_sparse_chain_comes_back_whole():
    model = wh.HMM(wh.Ring(4).matrix, wh.Poisson([1, 2, 3, 4]))
    assert np.array_equal(reopened(model).transition, np.asarray(model.transition))
