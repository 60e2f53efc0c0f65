"""`wonham fit --formula`, and the other commands on the model that it saves."""

import numpy as np
import polars as pl
import pytest
from command_line import assert_blocks_give_the_whole, columns, run
from numpy.testing import assert_allclose

import wonham as wh

FORMULAS = {"emission.mean": "terrain + cycle(when, period='day')", "transition": "(1 | animal)", "initial": "terrain"}


@pytest.fixture
def frame(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, hours = np.random.default_rng(0), np.tile(np.arange(30), 8)
    steep = np.where(hours, random.random(240) < 0.5, np.arange(240) < 120)
    states = (random.random(240) < np.repeat([0.05, 0.5] * 4, 30)).cumsum() % 2
    table = {
        "animal": np.repeat([f"{number:03}" for number in range(8)], 30),
        "when": np.datetime_as_string(np.datetime64("2024-05-01T00:00") + hours * 60),
        "terrain": np.where(steep, "steep", "flat"),
        "y": random.normal(5 * states + steep + np.cos(hours / 24 * 2 * np.pi), 0.5),
    }
    (frame := pl.DataFrame(table)).write_csv("tracks.csv")
    return frame


def test_the_command_fits_what_python_fits_and_its_model_takes_the_raw_file(frame, monkeypatch):
    options = " ".join(f'--formula "{path}={terms}"' for path, terms in FORMULAS.items())
    printed = run(f"fit tracks.csv -k 2 {options} -o model.toml").stdout
    fit = wh.fit(frame, 2, formulas=FORMULAS)
    assert f"log-likelihood {fit.log_likelihood:.3f}" in printed and "in 8 sequences" in printed
    assert "emission.mean.coefficients[0, terrain[steep]]" in printed and "deviation of (1 | animal)" in printed
    smoothed = np.array(columns("smooth model.toml tracks.csv --by animal")["1"], float)
    assert_allclose(smoothed, fit.model.smooth(frame).probabilities[:, 1], atol=1e-4)
    frame.group_by("animal", maintain_order=True).head(3).drop("y").write_csv("future.csv")
    assert len(columns("forecast model.toml tracks.csv --by animal --future future.csv")["mean"]) == 24
    assert len(columns("simulate model.toml future.csv")["state"]) == 24
    assert_blocks_give_the_whole("model.toml tracks.csv --by animal", 900, monkeypatch)


def test_formulas_are_added_to_a_start(frame):
    run("fit tracks.csv -k 2 -c y --by animal -o plain.toml")
    run("fit tracks.csv --start plain.toml --by animal --formula 'emission.mean ~ terrain' -o model.toml")
    assert_allclose(wh.load("model.toml").emission.predictors["mean"].coefficients, 1, atol=0.4)


@pytest.mark.parametrize(
    ("option", "message", "code"),
    [("terrain", "not of the form", 2), ("'emission.mean=slope'", "no column 'slope'", 1)],
)
def test_a_slip_is_named(frame, option, message, code):
    assert message in run(f"fit tracks.csv -k 2 -c y --by animal --formula {option}", code=code).output
