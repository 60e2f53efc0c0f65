"""A model remembers how its inputs were shifted, so that the shift cannot be forgotten."""

import pickle
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command_line import run
from fitted import PUSHED
from numpy.testing import assert_array_equal

import wonham as wh

FORGOTTEN = "the input 'wind' shifted by 1 row, but here it is shifted by 0"
WIND, PRICE = np.random.default_rng(0).normal(size=(2, 300))
START = wh.HMM(
    wh.Logit(PUSHED.intercept, PUSHED.coefficients, inputs="wind"),
    wh.Regression(intercept=[0, 3], coefficients=[[1], [-1]], std=[1, 1], inputs="price"),
    initial=[0.5, 0.5],
)
Y = START.simulate(300, inputs={"price": PRICE, "wind": np.roll(WIND, 1)}, seed=0).observations
WRITTEN = wh.Data(Y, inputs={"price": PRICE, "wind": WIND}, lengths=[200, 100])
SHIFTED = WRITTEN.shift_inputs(columns="wind")


@pytest.fixture(scope="module")
def fit():
    return START.fit(SHIFTED)


@pytest.mark.parametrize(
    "verb",
    [
        *(getattr(wh.HMM, name) for name in ("log_likelihood", "filter", "smooth", "viterbi", "residuals", "fit")),
        lambda model, data: model.best_paths(data, 2),
        lambda model, data: model.sample_paths(data, 2),
        lambda model, data: model.explain(data[1]),
    ],
)
def test_every_verb_takes_the_shift_and_refuses_to_do_without(fit, verb):
    verb(fit.model, SHIFTED)
    with pytest.raises(wh.DataError, match=FORGOTTEN):
        verb(fit.model, WRITTEN)


def test_the_shift_follows_the_name_and_must_be_the_same(fit):
    swapped = wh.Data(Y, inputs={"wind": WIND, "other": Y, "price": PRICE}, lengths=[200, 100])
    total = fit.model.log_likelihood(swapped.shift_inputs(columns=["wind", "other"]))
    assert total == pytest.approx(fit.log_likelihood)
    with pytest.raises(wh.DataError, match="'price' shifted by 0 rows, but here it is shifted by 1"):
        fit.model.filter(swapped.shift_inputs())
    with pytest.raises(wh.DataError, match="here it is shifted by 2"):
        fit.model.filter(SHIFTED.shift_inputs(columns="wind"))


def test_inputs_that_cannot_be_shifted_need_the_model_without_shifts(fit):
    model, inputs = fit.model, {"price": [0.0], "wind": [1.0]}
    with pytest.raises(wh.DataError, match=FORGOTTEN):
        model.forecast(SHIFTED, steps=1, inputs=inputs)
    with pytest.raises(wh.DataError, match=FORGOTTEN):
        model.simulate(1, inputs=inputs)
    with pytest.raises(wh.ModelError, match="without_shifts"):
        model.stream()
    by_hand = wh.Data(Y, inputs={"price": PRICE, "wind": SHIFTED.inputs[:, 1]}, lengths=[200, 100])
    assert_array_equal(model.without_shifts().filter(by_hand).probabilities, model.filter(SHIFTED).probabilities)


def test_a_search_remembers_the_shift_of_an_input_without_a_name():
    data = wh.Data(Y, inputs=WIND)
    model = wh.select(data.shift_inputs(), [2], transition=wh.Logit, criterion="held-out", effort=0.1).best.model
    with pytest.raises(wh.DataError, match="the input 0 shifted by 1 row"):
        model.filter(data)


def test_files_and_pickles_keep_the_shift(fit, tmp_path):
    fit.model.save(path := tmp_path / "model.toml")
    for model in (wh.load(path), pickle.loads(pickle.dumps(fit)).model):
        assert model.log_likelihood(SHIFTED) == pytest.approx(fit.log_likelihood)
        with pytest.raises(wh.DataError, match=FORGOTTEN):
            model.filter(WRITTEN)
    path.write_text(re.sub("input_shifts = .*", "input_shifts = [1]", path.read_text()))
    with pytest.raises(wh.ModelError, match=r"input_shifts is \[1\]"):
        wh.load(path)


@pytest.mark.parametrize(
    "line",
    [
        "filter m.toml d.csv",
        "score m.toml d.csv",
        "smooth m.toml d.csv",
        "simulate m.toml d.csv",
        "forecast m.toml d.csv --future d.csv",
    ],
)
def test_the_command_refuses_to_do_without(fit, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    fit.model.save("m.toml")
    pl.DataFrame({"y": Y, "price": PRICE, "wind": WIND}).write_csv(Path("d.csv"))
    run(f"{line} --shift wind")
    assert FORGOTTEN in " ".join(run(line, code=1).stderr.split())
