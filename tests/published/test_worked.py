"""Every figure of the three textbook examples, to the printed digit, from Python and from the files in examples/."""

import io

import numpy as np
import polars as pl
import pytest
from places import EXAMPLES
from typer.testing import CliRunner

import wonham as wh
from wonham.cli.commands import app

MODELS = {
    "weather": wh.HMM(
        [[0.7, 0.2, 0.1], [0.2, 0.6, 0.2], [0.4, 0.3, 0.3]],
        wh.Categorical([[0.1, 0.9], [0.8, 0.2], [0.4, 0.6]], symbols=["dirty", "clean"]),
        states=["sunny", "rainy", "foggy"],
        before="sunny",
    ),
    "fever": wh.HMM(
        [[0.7, 0.3], [0.4, 0.6]],
        wh.Categorical([[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]], symbols=["normal", "cold", "dizzy"]),
        states=["healthy", "fever"],
        initial=[0.6, 0.4],
    ),
    "boxes": wh.HMM(
        [[0.5, 0.2, 0.3], [0.3, 0.5, 0.2], [0.2, 0.3, 0.5]],
        wh.Categorical([[0.5, 0.5], [0.4, 0.6], [0.7, 0.3]], symbols=["red", "white"]),
        states=[1, 2, 3],
        initial=[0.2, 0.4, 0.4],
    ),
}
SEEN = {
    "weather": ["dirty", "dirty", "clean", "clean"],
    "fever": ["normal", "cold", "dizzy"],
    "boxes": ["red", "white", "red"],
}
LIKELIHOODS = {"weather": 0.03782247, "fever": 0.03628, "boxes": 0.130218}
BEST_PATHS = {"fever": (["healthy", "healthy", "fever"], 0.01512), "boxes": ([3, 3, 3], 0.0147)}
PREDICTED = [[0.7, 0.2, 0.1], [0.35926, 0.45185, 0.18889], [0.26993, 0.52169, 0.20838], [0.51013, 0.31484, 0.17504]]
FILTERED = [
    [0.25926, 0.59259, 0.14815],
    [0.07596, 0.76429, 0.15975],
    [0.51437, 0.22091, 0.26472],
    [0.73212, 0.10041, 0.16747],
]
ESTIMATES = ["rainy", "rainy", "sunny", "sunny"]


@pytest.fixture(params=["python", "files"])
def example(request):
    if request.param == "python":
        return lambda name: (MODELS[name], SEEN[name])
    return lambda name: (wh.load(EXAMPLES / f"{name}.toml"), wh.read(EXAMPLES / f"{name}.csv"))


def assert_printed(actual, expected, digits=12):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=0.5 * 10**-digits)


def command(verb, name, *options):
    files = [str(EXAMPLES / f"{name}.{suffix}") for suffix in ("toml", "csv")]
    result = CliRunner().invoke(app, [verb, *files, *options], catch_exceptions=False)
    return pl.read_csv(io.StringIO(result.stdout))


def test_weather_filter(example):
    model, seen = example("weather")
    result = model.filter(seen)
    assert_printed(result.predicted, PREDICTED, 5)
    assert_printed(result.probabilities, FILTERED, 5)
    assert result.states.tolist() == ESTIMATES
    assert_printed(np.exp(model.log_likelihood(seen, per="step")[0]), 0.27)


def test_weather_filter_one_step_at_a_time():
    live = MODELS["weather"].stream()
    for seen, predicted, filtered in zip(SEEN["weather"], PREDICTED, FILTERED, strict=True):
        assert_printed(live.predicted, predicted, 5)
        assert_printed(live.update(seen), filtered, 5)


def test_weather_filter_from_the_command():
    table = command("filter", "weather", "--predicted")
    assert_printed(table.drop("step", "seen", "state").to_numpy(), np.hstack([PREDICTED, FILTERED]), 5)
    assert table["state"].to_list() == ESTIMATES


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_likelihoods(example, name):
    model, seen = example(name)
    assert_printed(np.exp([model.log_likelihood(seen), command("score", name).item()]), LIKELIHOODS[name], 8)


@pytest.mark.parametrize("name", BEST_PATHS)
def test_best_paths(example, name):
    (model, seen), (states, probability) = example(name), BEST_PATHS[name]
    path = model.viterbi(seen)
    assert path.states.tolist() == command("viterbi", name)["state"].to_list() == states
    assert_printed(np.exp(path.log_probability), probability)


def test_fever_propagation_and_forward_variable(example):
    model, seen = example("fever")
    unseen, days = model.forecast(steps=3), [0, 1, 2]
    assert_printed(unseen.probabilities, [[0.6, 0.4], [0.58, 0.42], [0.574, 0.426]])
    assert_printed(unseen.joint[days, :, days], [[0.3, 0.04], [0.232, 0.126], [0.0574, 0.2556]])
    assert_printed(np.exp(model.filter(seen).log_alpha), [[0.3, 0.04], [0.0904, 0.0342], [0.007696, 0.028584]])


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ("healthy", [[0.38, 0.37, 0.25], [0.344, 0.361, 0.295], [0.3332, 0.3583, 0.3085]]),
        ("fever", [[0.26, 0.34, 0.40], [0.308, 0.352, 0.340], [0.3224, 0.3556, 0.3220]]),
    ],
)
def test_fever_symbols_after_a_known_state(example, state, expected):
    model, _ = example("fever")
    started = wh.HMM(model.transition, model.emission, states=model.states, before=state)
    assert_printed(started.forecast(steps=3).symbols, expected)
    assert_printed(model.forecast(wh.Data([None], labels=[state]), steps=3).symbols, expected)


def test_boxes_forward_variable(example):
    model, seen = example("boxes")
    result = model.filter(seen)
    alpha = np.exp(result.log_alpha)
    assert_printed(alpha, [[0.1, 0.16, 0.28], [0.077, 0.1104, 0.0606], [0.04187, 0.035512, 0.052836]])
    carried = result.predicted[1:] * alpha[:-1].sum(axis=1, keepdims=True)
    assert_printed(carried, [[0.154, 0.184, 0.202], [0.08374, 0.08878, 0.07548]])
