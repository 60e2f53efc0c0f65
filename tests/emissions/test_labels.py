"""Parameters given as series and frames: their labels must not disagree with the order in which they are read."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from emission_cases import CASES

import wonham as wh

MOVES, STATES = [[0.9, 0.1], [0.2, 0.8]], ["calm", "wild"]
LAWS = [[0.1, 0.9], [0.7, 0.3]]


def labelled(values, index=STATES, columns=None):
    values = np.asarray(values)
    return pd.Series(values, index) if values.ndim == 1 else pd.DataFrame(values, index, columns)


def model_of(emission, transition=MOVES, states=STATES):
    return wh.HMM(transition, emission, states=states)


def others(index):
    pair, rows = labelled([1.0, 2.0], index), labelled(LAWS, index)
    plain = wh.Poisson([1, 2])
    return {
        "categorical": lambda: model_of(wh.Categorical(rows)),
        "regression": lambda: model_of(wh.Regression([0, 1], rows, [1, 1])),
        "autoregressive": lambda: model_of(wh.Autoregressive([[0.1], [0.2]], intercept=pair, std=1)),
        "diffusion": lambda: model_of(wh.Diffusion(pair, 1), wh.Rates([[-1, 1], [1, -1]])),
        "events": lambda: model_of(wh.Events(pair), wh.Rates([[-1, 1], [1, -1]])),
        "within zeros": lambda: model_of(wh.ZeroInflated(wh.Poisson(pair), 0.1)),
        "within a mixture": lambda: model_of(wh.Mixture(LAWS, iter([plain, wh.Poisson(pair)]))),
        "nested": lambda: model_of(wh.Joint({"y": wh.Mixture(LAWS, [plain, wh.Poisson(pair)])})),
        "durations": lambda: model_of(plain, wh.SemiMarkov([[0, 1], [1, 0]], wh.Poisson(pair))),
    }


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.parameters])
def test_every_parameter_of_a_family_must_follow_the_states(name):
    emission = CASES[name].emission
    for parameter in (own for own in CASES[name].parameters if getattr(emission, own).ndim < 3):
        given = labelled(getattr(emission, parameter))
        in_order, swapped = (type(emission)(**emission.arguments() | {parameter: own}) for own in (given, given[::-1]))
        assert repr(model_of(in_order).emission) == repr(emission)
        with pytest.raises(wh.ModelError, match=rf"emission\.{parameter} is labelled in the order 'wild', 'calm'"):
            model_of(swapped)


@pytest.mark.parametrize("name", others(STATES))
def test_so_must_those_of_other_kinds(name):
    assert others(STATES)[name]().states == tuple(STATES)
    with pytest.raises(wh.ModelError, match="but the states are 'calm', 'wild'"):
        others(STATES[::-1])[name]()


XY, YX = ["x", "y"], ["y", "x"]
FRAME = pd.DataFrame({"y": [0.5, 1.0], "x": [2.0, 0.0]})
SLOPES = wh.Regression([0, 1], labelled(LAWS, columns=XY), 1)
SPREAD = [[1, 0], [0, 4]]


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: wh.Categorical(labelled(LAWS, columns=YX), XY), "the symbols are 'x', 'y'"),
        (lambda: wh.Categorical(pl.DataFrame(LAWS, YX, orient="row"), XY), "the symbols are"),
        (lambda: wh.Categorical([labelled(row, YX) for row in LAWS], XY), r"probabilities\[0\] is labelled"),
        (lambda: wh.Categorical(labelled(LAWS, columns=[0, 1]), [1, 0]), "the symbols are 1, 0"),
        (lambda: wh.Categorical(labelled(LAWS, columns=[1, 2])), "Give those columns as symbols="),
        (lambda: wh.Regression([0, 1], labelled(LAWS, columns=YX), 1, inputs=XY), "the inputs are"),
        (lambda: wh.Joint({("x", "y"): wh.Poisson(labelled(LAWS, columns=YX))}), "the columns are"),
        (lambda: model_of(wh.Poisson(labelled([1, 2], [False, True])), states=[True, False]), "the states are"),
        (lambda: model_of(wh.Gaussian(labelled([0, 1], XY), labelled([1, 2], YX)), states=None), "one order"),
        (lambda: model_of(wh.Poisson(labelled([1, 2], XY)), labelled(MOVES, YX, YX), None), "one order"),
        (lambda: model_of(wh.MultivariateGaussian(labelled(LAWS, columns=XY), labelled(SPREAD, YX, YX))), "one order"),
        (lambda: model_of(wh.Gaussian(labelled(LAWS, columns=XY), 1)).filter(FRAME), "the data's columns are 'y', 'x'"),
        (lambda: model_of(SLOPES).filter(wh.Data([0, 1], inputs=FRAME)), "the data's inputs are"),
    ],
)
def test_labels_that_disagree(action, message):
    with pytest.raises(wh.ModelError, match=message):
        action()


def test_symbols_may_have_the_states_names_in_an_order_of_their_own():
    symbols = pd.Series(STATES).sort_values(ascending=False)
    first = wh.Categorical(labelled(LAWS, columns=STATES[::-1]), symbols)
    model = model_of(wh.Joint({0: first, 1: wh.Categorical(labelled(LAWS, columns=STATES), STATES)}))
    assert np.exp(model.log_likelihood([["calm", "calm"]])) == pytest.approx(2 / 3 * 0.9 * 0.1 + 1 / 3 * 0.3 * 0.7)
