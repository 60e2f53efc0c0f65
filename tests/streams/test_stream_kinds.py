"""Streams, and files read in blocks, for models that read times, inputs or earlier rows, or have expanded states."""

import json
import pickle
from itertools import pairwise

import numpy as np
import oracles
import polars as pl
import pytest
from command_line import assert_blocks_give_the_whole, reads_inputs
from numpy.testing import assert_array_equal, assert_equal
from places import SAVED
from problems import assert_close_logs, assert_close_probabilities
from scipy import stats

import wonham as wh
from wonham.chains import Dynamics
from wonham.chains.time_varying.stepwise import Stepwise
from wonham.emissions.base import Emission
from wonham.engine.chain import Chain, Matrices
from wonham.engine.scorers import precomputed_scorer

ROWS = 300
SLOW, FAST = np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([[0.3, 0.7], [0.6, 0.4]])
STACK = np.random.default_rng(0).dirichlet([1, 1], (ROWS, 2))
LEVELS = wh.Gaussian([0, 1], [1, 2])
SAVED_STREAM = SAVED / "stream_switched.json"


class Echo(Emission, abstract=True):
    """Normal about a share of the value two rows back, plus the gap since the last row."""

    lookback, n_states, channels, family = 2, 2, 1, "echo"

    def __init__(self):
        pass

    def scores(self, data):
        y, means = data.numbers()[:, 0].astype(float), np.zeros((data.n_rows, 2))
        for start, stop in zip(data.offsets[:-1], data.offsets[1:], strict=True):
            means[start + 2 : stop] += np.nan_to_num(y[start:stop][:-2, None]) * [0.5, -0.5]
            means[start + 1 : stop] += np.diff(data.times[start:stop])[:, None]
        return np.where(np.isnan(y)[:, None], 0.0, stats.norm.logpdf(y[:, None], means))

    def evidence(self, data, logs):
        return precomputed_scorer(), self.scores(data)


class Fading(Stepwise, abstract=True):
    """Forgets its state as time passes."""

    n_states, is_homogeneous, family = 2, True, "fading"

    def __init__(self):
        pass

    def read_inputs(self, data, unused):
        gaps = np.diff(data.times, prepend=data.times[:1])
        return np.exp(-np.abs(gaps / np.timedelta64(1, "D") if gaps.dtype.kind == "m" else gaps))

    def matrices_into(self, kept, rows):
        return Matrices(
            kept[rows, None] * [1, 0, 0, 1] + (1 - kept[rows, None]) * [0.3, 0.7, 0.3, 0.7], np.arange(len(rows))
        )


class Staged(Dynamics, abstract=True):
    """The first state has two stages."""

    n_states, family = 2, "staged"
    MOVES = np.array([[0.5, 0.5, 0], [0, 0.6, 0.4], [0.3, 0, 0.7]])

    def __init__(self):
        pass

    def build(self, start, schedule):
        plain = Chain.of(np.array([start.initial[0], 0, start.initial[1]]), self.MOVES)
        return Chain(plain.initial, plain.pattern, plain.weights, None, np.array([0, 0, 1]))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for kind in Echo, Fading, Staged:
        monkeypatch.setitem(kind.registry, kind.family, kind)


SWITCHED = wh.Switched({"slow": SLOW, "fast": FAST, "stay": np.eye(2)})
MODELS = {
    "switched": wh.HMM(SWITCHED, LEVELS, initial=0),
    "switched, before": wh.HMM(SWITCHED, LEVELS, before=1),
    "switched, stationary": wh.HMM(SWITCHED, wh.StudentT([0, 1], [1, 2], [3, 9])),
    "per step": wh.HMM(STACK, LEVELS, before=0),
    "times": wh.HMM(Fading(), LEVELS, initial=0),
    "stages": wh.HMM(Staged(), LEVELS, initial=[0.4, 0.6]),
    "memory": wh.HMM(SLOW, Echo()),
    "memory and an end": wh.HMM(SLOW * 0.9, Echo(), initial=0, end=[0.1, 0.1]),
    "memory and stages": wh.HMM(Staged(), Echo(), initial=1),
    "memory and times": wh.HMM(Fading(), Echo(), initial=1),
}
each_model = pytest.mark.parametrize("kind", MODELS)


def feed(rows=ROWS):
    rng = np.random.default_rng(1)
    y = np.where(rng.random(ROWS) < 0.1, np.nan, rng.normal(0.5, 2, ROWS))
    actions = np.append(["slow"] * 20, rng.choice(SWITCHED.actions, ROWS - 20))
    return y[:rows], rng.choice([0, 0.25, 0.5, 2], ROWS).cumsum()[:rows], actions[:rows]


def part(start, stop):
    y, times, inputs = (whole[start:stop] for whole in feed())
    return wh.Data(y, times=times, inputs=inputs)


def updates(live, start, stop):
    rows = zip(*(whole[start:stop].tolist() for whole in feed()), strict=True)
    return np.array([live.update(y, time=time, inputs=action) for y, time, action in rows])


def truth(kind, rows, unseen=0):
    """By the oracle: the first rows, of which the last few may be left unseen."""
    model, (y, times, actions) = MODELS[kind], feed(rows)
    y[rows - unseen :] = np.nan
    chain, owners = model._process.dynamics, [0, 1]
    scores = Echo().scores(wh.Data(y, times=times)) if "memory" in kind else oracles.scores_of(LEVELS, y)
    if "stationary" in kind:
        scores = np.nan_to_num(stats.t.logpdf(y[:, None], [3, 9], [0, 1], [1, 2]))
    start = model.initial
    if chain is SWITCHED:
        moves = np.array([SWITCHED[action] for action in actions])
        start = {"switched": [1, 0], "switched, before": SLOW[1], "switched, stationary": [2 / 3, 1 / 3]}[kind]
    elif isinstance(chain, Fading):
        kept = np.exp(-np.diff(times, prepend=times[0]))[:, None, None]
        moves = kept * np.eye(2) + (1 - kept) * np.array([0.3, 0.7])
    elif isinstance(chain, Staged):
        moves, owners, start = Staged.MOVES, [0, 0, 1], [start[0], 0, start[1]]
    else:
        moves = model.transition[:rows] if kind == "per step" else model.transition
    found = oracles.log_space(oracles.log(start), oracles.log(moves), np.zeros(len(owners)), scores[:, owners])
    for name in ("filtered", "smoothed", "predicted"):
        setattr(found, name, getattr(found, name) @ np.eye(2)[owners])
    return found


@each_model
def test_updates_are_the_filter_and_lagged_is_the_smoother(kind):
    live, laws = MODELS[kind].stream(lag=3), []
    for stop in 4, 5, 60:
        laws += list(updates(live, live.steps, stop))
        assert_close_probabilities(live.lagged, truth(kind, stop).smoothed[-4])
    assert_close_probabilities(laws, truth(kind, 60).filtered)
    assert_close_logs(live.log_likelihood, truth(kind, 60).log_likelihood)


@each_model
@pytest.mark.parametrize("lag", [0, 2])
def test_blocks_and_updates_mix(kind, lag):
    live, expected = MODELS[kind].stream(lag), truth(kind, ROWS)
    for start, stop in pairwise([0, 1, 3, 4, 4, 270, 274, ROWS]):
        laws = updates(live, start, stop) if start in (1, 270) else live.extend(part(start, stop))
        assert_close_probabilities(laws, expected.filtered[start:stop])
    assert_close_logs(live.log_likelihood, expected.log_likelihood)
    assert_close_probabilities(live.lagged, expected.smoothed[-1 - lag])


@each_model
@pytest.mark.parametrize("seen", [0, 1, 30])
def test_a_forecast_is_the_filter_over_unseen_rows(kind, seen):
    live, ahead = MODELS[kind].stream(), part(seen, seen + 4)
    updates(live, 0, seen)
    expected = truth(kind, seen + 4, unseen=4).filtered[seen:]
    assert_close_probabilities(live.forecast(steps=4, times=ahead.times, inputs=ahead.inputs).probabilities, expected)
    if kind in ("per step", "stages", "memory") or (kind == "switched" and not seen):
        assert_close_probabilities(live.predicted, expected[0])
    elif "switched" in kind:
        with pytest.raises(wh.DataError, match=r"use forecast\(steps=1, times=, inputs=\)"):
            _ = live.predicted


@each_model
@pytest.mark.parametrize(("way", "steps"), [("json", 0), ("toml", 1), ("json", 33), ("toml", 34), ("pickle", 25)])
def test_a_resumed_stream_goes_on_bit_for_bit(kind, way, steps, tmp_path):
    live = MODELS[kind].stream(lag=2)
    updates(live, 0, steps)
    if way == "pickle":
        resumed = pickle.loads(pickle.dumps(live))
    else:
        live.save(tmp_path / f"live.{way}")
        resumed = wh.load_stream(tmp_path / f"live.{way}")
    assert_equal(resumed.lagged, live.lagged)
    assert_array_equal(updates(resumed, steps, steps + 2), updates(live, steps, steps + 2))
    assert_equal([resumed.lagged, resumed.log_likelihood], [live.lagged, live.log_likelihood])


def test_a_saved_stream_of_a_switched_chain_always_opens():
    live = wh.load_stream(SAVED_STREAM)
    assert_close_probabilities(updates(live, 25, 27), truth("switched", 27).filtered[25:])
    assert_close_probabilities(live.lagged, truth("switched", 27).smoothed[-3])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rows": []}, "last 1 rows"),
        ({"rows": [{"values": [1, 2]}]}, "not a row"),
        ({"rows": [{"values": [1], "time": {"when": 1}}]}, "not a row"),
        ({"exponents": [0.5, 0]}, "whole number"),
    ],
)
def test_a_damaged_file_is_refused(changes, message, tmp_path):
    document = json.loads(SAVED_STREAM.read_text())
    document["stream"] |= changes
    (tmp_path / "live.json").write_text(json.dumps(document))
    with pytest.raises(wh.ModelError, match=message):
        wh.load_stream(tmp_path / "live.json")


@pytest.mark.parametrize(
    ("y", "time", "inputs", "message"),
    [
        (0.0, 1e3, "warp", "Unknown action 'warp' at position 30"),
        (0.0, 1e3, None, "input at position 30 is missing"),
        (0.0, 1e3, ["slow", "fast"], "as many inputs"),
        (0.0, -1.0, "slow", "Time runs backwards at position 30"),
        (np.inf, 1e3, "slow", "inf at position 30"),
        ([1.0, 2.0], 1e3, "slow", "observes 1 value"),
    ],
)
def test_a_refused_row_leaves_it_as_it_was(y, time, inputs, message):
    live, twin = (MODELS["switched"].stream(lag=1) for _ in range(2))
    updates(live, 0, 30), updates(twin, 0, 30)
    with pytest.raises(wh.DataError, match=message):
        live.update(y, time=time, inputs=inputs)
    with pytest.raises(wh.DataError, match="inf at position 200"):
        live.extend(wh.Data([0.0] * 200 + [np.inf], inputs=["fast"] * 201))
    assert_equal([updates(live, 30, 32), live.lagged], [updates(twin, 30, 32), twin.lagged])


def test_the_first_row_needs_an_input_only_if_a_matrix_leads_into_it():
    live = MODELS["switched"].stream()
    assert_close_probabilities(live.update(0.0), [1, 0])
    assert_close_probabilities(pickle.loads(pickle.dumps(live)).update(None, inputs={"gear": "fast"}), FAST[0])
    with pytest.raises(wh.DataError, match="needs each row's action"):
        MODELS["switched, before"].stream().update(0.0)


def test_a_stream_stops_with_the_last_matrix():
    live = MODELS["per step"].stream()
    live.extend(feed()[0])
    with pytest.raises(wh.DataError, match="300 transition matrices for 301 rows"):
        live.update(0.0)


def test_dates_survive_a_file(tmp_path):
    days = np.datetime64("2024-01-01") + np.array([0, 1, 2, 5, 6])
    live = MODELS["times"].stream()
    laws = [live.update(1.0, time=day) for day in days[:3].tolist()]
    live.save(tmp_path / "live.toml")
    laws += list(wh.load_stream(tmp_path / "live.toml").extend(wh.Data([1.0, 1.0], times=days[3:])))
    assert_close_probabilities(laws, MODELS["times"].filter(wh.Data(np.ones(5), times=days)).probabilities)


def test_a_step_like_an_earlier_one_asks_for_no_matrix_and_few_are_kept(monkeypatch):
    live, asked, matrices = MODELS["times"].stream(), [], Fading.matrices_into
    monkeypatch.setattr(Fading, "matrices_into", lambda *arguments: asked.append(1) or matrices(*arguments))
    for step in range(100):
        live.update(0.0, time=step / 4)
    assert len(asked) == 2
    for step in range(10, 400):
        live.update(0.0, time=step**2)
    assert len(live._carry._matrices._tables) <= 256


@pytest.mark.parametrize("block", [1, 20])
def test_a_long_deep_revival_does_not_drift(block):
    model, rows = wh.HMM(np.eye(2), wh.Categorical([[0.999, 0.001], [0.001, 0.999]]), initial=[0.3, 0.7]), 150_000
    live = model.stream()
    for symbols in np.repeat([0, 1], rows).reshape(-1, block).tolist():
        law = live.update(*symbols) if block == 1 else live.extend(symbols)[-1]
    np.testing.assert_allclose(law, [0.3, 0.7], rtol=0, atol=1e-10)


@each_model
@pytest.mark.parametrize("options", ["", "--by id", "--by id --label known"])
def test_a_file_in_blocks_gives_the_answers_of_the_whole(kind, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODELS[kind].save("model.json")
    y, times, actions = feed()
    ids = np.append(np.arange(20) % 9, np.random.default_rng(2).integers(9, size=ROWS - 20))
    ids[200], actions[200] = 9, "fast"
    known = pl.Series([1 if row in (150, 151) else None for row in range(ROWS)])
    log = pl.DataFrame({"id": ids, "t": times, "u": actions, "y": y, "known": known})
    log.fill_nan(None).write_csv("log.csv")
    options += " --input u" * reads_inputs(MODELS[kind])
    assert_blocks_give_the_whole(f"model.json log.csv -c y --time t {options}", 1200, monkeypatch)


@pytest.mark.parametrize("seen", [[], [1.0, 2.0, 0.5, np.nan]])
def test_an_infinite_value_that_has_no_score_does_not_block_the_feed(seen):
    model = wh.HMM(SLOW, wh.Autoregressive([[0.5, 0.1], [0.1, 0.2]], intercept=[0, 3], std=1))
    live, later = model.stream(), [0.5, 1.0, 4.0]
    live.extend(seen)
    for refused in lambda: live.update(np.inf), lambda: live.extend([-np.inf, 1.0]):
        with pytest.raises(wh.DataError, match="must be a finite number"):
            refused()
    assert_close_probabilities(live.extend(later), model.filter(seen + later).probabilities[-3:])
