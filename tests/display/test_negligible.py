"""What a fit leaves of a probability or a rate that is really 0 is shown as 0, and has no arrow."""

import re

import numpy as np
import pytest
from scipy.sparse import csr_array

import wonham as wh

COUNTS = wh.Poisson([1, 5])


def one_way(back):
    return np.array([[0.9, 0.1], [back, 1 - back]])


def rates(forth, back):
    return wh.Rates([[-forth, forth], [back, -back]])


CHAINS = {
    "matrix": one_way,
    "sparse": lambda back: csr_array(one_way(back)),
    "by row": lambda back: np.array([one_way(back)] * 3),
    "switched": lambda back: wh.Switched({"a": one_way(back), "b": one_way(back)}),
    "logit": lambda back: wh.Logit([[0, -2], [np.log(back), 0]], [[0, 1], [0, 0]]),
    "rates": lambda back: rates(0.1, back),
    "rates in tiny units": lambda back: rates(1e-16, back * 1e-15),
    "rates in vast units": lambda back: rates(1e19, back * 1e20),
}


def texts(model):
    """Of the card, DOT and the picture."""
    labels = [text.get_text() for axes in model.diagram().plot().axes for text in axes.texts]
    return " ".join([model._repr_html_(), re.sub("#\\w+", "", model.diagram().to_dot()), *labels])


@pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)
@pytest.mark.parametrize(("back", "is_drawn"), [(3e-25, False), (2e-13, False), (1e-6, True), (1e-9, True)])
def test_only_a_move_that_matters_has_an_arrow(chain, back, is_drawn):
    diagram = wh.HMM(chain(back), COUNTS, initial=[0.5, 0.5]).diagram()
    assert "s0 -> s1" in diagram.to_dot()
    assert ("s1 -> s0" in diagram.to_dot()) == is_drawn
    assert bool(re.search("s1 -->.* s0", diagram.to_mermaid())) == is_drawn


def test_rates_that_are_all_at_the_floor_have_no_arrows():
    assert "s0 -> s1" not in wh.HMM(rates(2e-31, 2e-31), COUNTS).diagram().to_dot()


@pytest.mark.parametrize(
    "emission",
    [
        lambda tiny: wh.Categorical(one_way(tiny)),
        lambda tiny: wh.Poisson([tiny, 5]),
        lambda tiny: wh.Bernoulli([tiny, 1 - tiny]),
        lambda tiny: wh.ZeroInflated(COUNTS, [tiny, 0.5]),
        lambda tiny: wh.Mixture(one_way(tiny), [COUNTS, COUNTS]),
    ],
)
def test_the_remains_look_just_like_zeros(emission):
    def model(tiny):
        return wh.HMM(one_way(tiny), emission(tiny), initial=[1 - tiny, tiny])

    assert texts(model(3e-15)) == texts(model(0.0))


def test_a_small_measurement_is_not_a_probability():
    shown = texts(wh.HMM(one_way(0.1), wh.Gaussian([3e-25, 1], [2e-26, 1])))
    assert "3e-25" in shown
    assert "2e-26" in shown
    assert "rate: 0.5" in texts(wh.HMM(one_way(0.1), wh.Poisson([0.5, 1e11])))


def test_a_fitted_cycle_is_drawn_as_a_cycle():
    truth = wh.HMM([[0.9, 0.1, 0], [0, 0.9, 0.1], [0.1, 0, 0.9]], wh.Gaussian([0, 6, 12], 1))
    fitted = wh.fit(truth.simulate(500, seed=0).observations, 3).model
    assert re.findall(r"s\d -> s\d", fitted.diagram().to_dot()) == re.findall(r"s\d -> s\d", truth.diagram().to_dot())
