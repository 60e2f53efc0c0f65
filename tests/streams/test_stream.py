"""The live filter, against the oracle."""

import json
import pickle
import tracemalloc

import numpy as np
import oracles
import pytest
from numpy.testing import assert_array_equal, assert_equal
from places import SAVED
from problems import CHAINS, FAMILIES, assert_close_logs, assert_close_probabilities, random_problem

import wonham as wh

SAVED_STREAM = SAVED / "stream.json"
MOVES = [[0.9, 0.1], [0, 1]]
ONE_WAY = wh.HMM(MOVES, wh.Categorical([[0.5, 0.5, 0], [0, 0.5, 0.5]], ["a", "b", "c"]), initial=0)


def feed_of(problem):
    values = problem.data.values
    return values[:, 0].tolist() if values.shape[1] == 1 else list(values)


def unfinished(model, scores):
    return oracles.log_space(*oracles.logs_of(model)[:2], np.zeros(len(model.states)), scores)


def reading(live):
    return [live.steps, live.log_likelihood, live.predicted, live.lagged]


def fed(live, feed):
    for y in feed:
        live.update(y)
    return live


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("chain", CHAINS)
def test_it_is_the_filter(chain, family):
    problem = random_problem(0, chain, family, 5, [80], gaps=True, outliers=True, ends=chain == "sticky")
    live, truth = problem.model.stream(), unfinished(problem.model, problem.scores[0])
    predicted, filtered = zip(*((live.predicted, live.update(y)) for y in feed_of(problem)), strict=True)
    assert_close_probabilities(predicted, truth.predicted)
    assert_close_probabilities(filtered, truth.filtered)
    assert_close_logs(live.log_likelihood, truth.log_likelihood)
    assert_close_probabilities(
        live.forecast(steps=3).probabilities, problem.model.forecast(problem.data, steps=3).probabilities
    )


@pytest.mark.parametrize("lag", [0, 1, 6])
@pytest.mark.parametrize("family", FAMILIES)
def test_lagged_is_the_smoother_of_the_rows_so_far(family, lag):
    problem = random_problem(1, "left to right", family, 3, [20], gaps=True, outliers=True, ends=True)
    live = problem.model.stream(lag)
    for row, y in enumerate(feed_of(problem)):
        live.update(y)
        if row < lag:
            assert live.lagged is None
        else:
            assert_close_probabilities(
                live.lagged, unfinished(problem.model, problem.scores[0][: row + 1]).smoothed[row - lag]
            )


@pytest.mark.parametrize("gap", [None, float("nan"), np.float32("nan"), np.ma.masked], ids=repr)
@pytest.mark.parametrize("emission", [ONE_WAY.emission, wh.Poisson([1, 2]), wh.Scores()], ids=repr)
def test_a_missing_observation_only_predicts(emission, gap):
    live = fed(wh.HMM(MOVES, emission, initial=0).stream(), [gap])
    assert_close_probabilities(live.update(gap), MOVES[0])
    assert_close_logs(live.log_likelihood, 0)


@pytest.mark.parametrize(
    ("model", "good", "bad", "message"),
    [
        (ONE_WAY, "c", "a", "'a' at position 3 has probability zero"),
        (ONE_WAY, "c", "z", "'z' at position 3"),
        (wh.HMM(MOVES, wh.Gaussian([0, 1], [1, 1])), 0.5, np.inf, "inf at position 3"),
        (wh.HMM(MOVES, wh.Gaussian([0, 1], [1, 1])), 0.5, "text", "'text' at position 3"),
        (wh.HMM(MOVES, wh.Gaussian([0, 1], [1, 1])), 0.5, [1.0, 2.0], "observes 1 value"),
        (wh.HMM(MOVES, wh.Poisson([1, 2])), 1000, -1, "-1 at position 3"),
    ],
)
def test_a_refused_observation_leaves_it_as_it_was(model, good, bad, message):
    live, twin = (fed(model.stream(lag=1), [None, good, good]) for _ in range(2))
    with pytest.raises(wh.DataError, match=message):
        live.update(bad)
    assert_equal(reading(live), reading(twin))
    assert_equal(reading(fed(live, [good])), reading(fed(twin, [good])))


def test_a_state_far_behind_comes_back_even_after_saving(tmp_path):
    model = wh.HMM(np.eye(2), wh.Gaussian([0, 10], [1, 1]), initial=[0.3, 0.7])
    fed(model.stream(), [0.0] * 100).save(tmp_path / "live.json")
    assert_close_probabilities(fed(wh.load_stream(tmp_path / "live.json"), [10.0] * 100).predicted, [0.3, 0.7])


def test_a_returned_law_is_the_callers_to_keep():
    live = ONE_WAY.stream()
    law = live.update("b")
    live.update("c")
    assert not law.flags.writeable
    assert_array_equal(law, [1, 0])


@pytest.mark.parametrize("way", ["json", "toml", "pickle"])
@pytest.mark.parametrize(("lag", "steps"), [(0, 0), (0, 9), (4, 0), (4, 2), (4, 9)])
def test_a_resumed_stream_goes_on_bit_for_bit(way, lag, steps, tmp_path):
    problem = random_problem(2, "left to right", "gaussian", 4, [20], gaps=True)
    feed = feed_of(problem)
    live = fed(problem.model.stream(lag), feed[:steps])
    if way == "pickle":
        resumed = pickle.loads(pickle.dumps(live))
    else:
        live.save(tmp_path / f"live.{way}")
        resumed = wh.load_stream(tmp_path / f"live.{way}")
    for y in feed[steps:]:
        assert_equal(reading(resumed), reading(live))
        assert_array_equal(resumed.update(y), live.update(y))


def test_a_file_of_the_first_version_always_opens():
    live, y = wh.load_stream(SAVED_STREAM), ["a", "b", None, "b", "c"]
    live.update(y[-1])
    assert_close_probabilities(live.lagged, ONE_WAY.smooth(y).probabilities[-3])
    assert_close_logs(live.log_likelihood, wh.load(SAVED_STREAM).log_likelihood(y))


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"steps": -1}, "steps is -1"), ({"recent": []}, "list of 3 steps"), ({"log_predicted": [0]}, "must have 2")],
)
def test_a_damaged_file_is_refused(changes, message, tmp_path):
    document = json.loads(SAVED_STREAM.read_text())
    document["stream"] |= changes
    (tmp_path / "live.json").write_text(json.dumps(document))
    with pytest.raises(wh.ModelError, match=message):
        wh.load_stream(tmp_path / "live.json")


@pytest.mark.parametrize("lag", [0, 5])
def test_memory_does_not_grow(lag):
    live, feed = fed(ONE_WAY.stream(lag), ["b"] * 10), ["b"] * 20_000
    tracemalloc.start()
    try:
        fed(live, feed)
        assert tracemalloc.get_traced_memory()[1] < len(feed)
    finally:
        tracemalloc.stop()
