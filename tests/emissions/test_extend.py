import numpy as np
import pytest
from numpy.testing import assert_allclose

import wonham as wh


@pytest.mark.parametrize("lag", [0, 3])
def test_blocks_equal_single_updates(lag):
    model = wh.HMM([[0.9, 0.09], [0.2, 0.7]], wh.Gaussian([0, 2], [1, 1]), initial=[0.5, 0.5], end=[0.01, 0.1])
    y = np.random.default_rng(0).normal(1, 1.5, 20_000)
    blocks, single = model.stream(lag), model.stream(lag)
    for part in np.split(y, [2, 2, 9, 19_999]):
        assert_allclose(blocks.extend(part), np.reshape([single.update(value) for value in part], (-1, 2)), atol=1e-12)
        assert blocks.steps == single.steps
        assert blocks.log_likelihood == pytest.approx(single.log_likelihood, rel=1e-12)
        if single.lagged is not None:
            assert_allclose(blocks.lagged, single.lagged, atol=1e-12)
    assert_allclose(blocks.update(0.3), single.update(0.3), atol=1e-12)


def test_a_refused_block_changes_nothing():
    stream = wh.HMM(np.eye(2), wh.Categorical(np.eye(2)), initial=[0.5, 0.5]).stream()
    with pytest.raises(wh.DataError, match="position 2 has probability zero"):
        stream.extend([0, 0, 1])
    assert (stream.steps, stream.extend([1]).tolist()) == (0, [[0, 1]])
