"""Alarms: against Shiryaev's recursion and his formula for the delay, plain filters, and fresh data."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from places import SAVED
from scipy import integrate, signal, special, stats

import wonham as wh


def change(shift, chance=1e-6):
    return wh.HMM([[1 - chance, chance], [0, 1]], wh.Gaussian([0, shift], 1), states=["sound", "worn"])


def test_the_statistic_follows_shiryaevs_recursion_far_past_the_range_of_a_double():
    y = np.random.default_rng(0).normal(size=3000) + np.repeat([0, 1, 0], 1000)
    alarm = change(1, 0.01).alarm("worn", run_length=50)
    odds, expected = None, []
    for value in y:
        odds = 0.0 if odds is None else np.exp(value - 0.5) * (odds + 0.01) / 0.99
        expected.append(odds / (1 + odds))
        odds = None if expected[-1] >= alarm.threshold else odds
    assert_allclose(alarm.statistics(y), expected, rtol=1e-10)
    assert_array_equal(alarm.detect(y), np.flatnonzero(np.array(expected) >= alarm.threshold))
    # The sound state falls 5,000 nats behind, and cannot be entered again, and then wins.
    surprise, y = change(1, 0.01).alarm(run_length=50), [0, 5000, -6000, 0]
    assert_allclose(surprise.statistics(y), -change(1, 0.01).log_likelihood(y, "step"), rtol=1e-12)


def test_the_threshold_and_the_delay_are_those_of_shiryaevs_formula():
    """For a drift mu in Brownian noise, the level is the run length, and the delay has a closed form."""
    shift, run_length = 0.25, 1000
    alarm, information = change(shift).alarm("worn", run_length=run_length), shift**2 / 2
    gamma = 1 / (information * run_length)
    tail = gamma * integrate.quad(lambda t: np.exp(-gamma * t) * np.log1p(t) / t, 0, np.inf)[0]
    assert alarm.delay == pytest.approx((np.exp(gamma) * special.exp1(gamma) - 1 + tail) / information, rel=0.06)
    # In discrete time the statistic overshoots its level by a factor of exp(0.583 shift) (Siegmund).
    assert alarm.threshold / 1e-6 == pytest.approx(run_length * np.exp(-0.583 * shift), rel=0.06)


@pytest.mark.parametrize(("run_length", "tolerance"), [(100, 0.07), (1e6, 0.6)])
def test_a_threshold_on_surprise_is_a_normal_quantile_even_beyond_the_simulation(run_length, tolerance):
    threshold = wh.HMM([[1]], wh.Gaussian([3], 0.01)).alarm(run_length=run_length).threshold
    share = stats.chi2(1).sf(2 * (threshold + stats.norm(0, 0.01).logpdf(0)))
    assert 1 / share == pytest.approx(run_length, rel=tolerance)


@pytest.mark.parametrize("states", [None, "worn"])
def test_calibration_on_correlated_data_keeps_its_promise_on_more(states):
    noise = np.random.default_rng(1).normal(size=(2, 150_000))
    normal, later = signal.lfilter([0.6], [1, -0.9], noise)
    model = change(2, 0.001)
    assert len(model.alarm(states, run_length=200).detect(later)) > 3 * len(later) / 200
    assert len(model.alarm(states, run_length=200, normal=normal).detect(later)) == pytest.approx(750, rel=0.25)


SPREADS = wh.Gaussian([0, 2], [1, 1.5])
MODELS = {
    "plain": change(2, 0.01),
    "counts": wh.HMM([[0.95, 0.05], [0.2, 0.8]], wh.Poisson([2, 400]), states=["sound", "worn"]),
    "semi-markov": wh.HMM(
        wh.SemiMarkov([[0, 1], [1, 0]], wh.NegativeBinomial([20, 5], 1)), SPREADS, states=["sound", "worn"]
    ),
    "rates": wh.HMM(wh.Rates([[-0.1, 0.1], [0.3, -0.3]]), SPREADS, states=["sound", "worn"]),
    "garch": wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.GARCH([0.1, 2], 0.1, 0.8), states=["sound", "worn"]),
    "difference": wh.HMM([[0.9, 0.1], [0.2, 0.8]], SPREADS, states=["sound", "worn"], transform="difference"),
}


@pytest.mark.parametrize("states", [None, "worn"])
@pytest.mark.parametrize("name", MODELS)
def test_arrays_streams_and_files_fire_where_a_plain_filter_says(name, states, tmp_path):
    model, times = MODELS[name], np.random.default_rng(0).random(400).cumsum()
    y = model.simulate(400, seed=0, times=times).observations.astype(float)
    y = y.cumsum() if model.transform else y
    y[30] = np.nan
    data = wh.Data(y, times=times)
    model.alarm(states, run_length=10, normal=data).save(tmp_path / "alarm.toml")
    alarm = pickle.loads(pickle.dumps(wh.load_alarm(tmp_path / "alarm.toml")))
    rows, statistics = alarm.detect(data), alarm.statistics(data)
    assert len(rows) == pytest.approx(40, abs=3)
    assert np.isnan(statistics[30])
    if states is None:
        assert np.isnan(alarm.delay)
        assert_allclose(np.nan_to_num(statistics), -model.log_likelihood(data, "step"), atol=1e-9)
    elif name not in ("difference", "garch"):  # whose rows would be read differently without those before
        part = slice(rows[-2] + 1, rows[-1] + 1)
        assert_allclose(
            statistics[part], model.filter(wh.Data(y[part], times=times[part])).probabilities[:, 1], atol=1e-9
        )
        assert alarm.delay >= 1
    live, found = alarm.stream(), []
    for row in range(60):
        live.update(y[row], time=times[row])
        found += live.alarms
    live.save(tmp_path / "live.json")
    live = wh.load_stream(tmp_path / "live.json").copy()
    assert_allclose(live.extend(wh.Data(y[60:], times=times[60:])), model.filter(data).probabilities[60:], atol=1e-9)
    assert [*found, *live.alarms] == rows.tolist()
    assert wh.load(tmp_path / "alarm.toml").log_likelihood(data) == model.log_likelihood(data)


@pytest.mark.parametrize("suffix", ["json", "toml"])
def test_a_fleet_is_saved_in_one_file_and_goes_on(suffix, tmp_path):
    model = MODELS["difference"]
    alarm = model.alarm("worn", run_length=10)
    frame = pl.DataFrame(
        {"site": ["a", "b", "a"] * 20, "unit": [1, 1, 2] * 20, "y": np.random.default_rng(0).normal(size=60)}
    )
    whole, early, late = (wh.Data.from_frame(part, by=["site", "unit"]) for part in (frame, frame[:31], frame[31:]))
    fleet = alarm.streams(lag=2)
    found = fleet.extend(early)
    fleet.save(tmp_path / f"fleet.{suffix}")
    fleet = pickle.loads(pickle.dumps(wh.load_stream(tmp_path / f"fleet.{suffix}")))
    kept = fleet["a", 2].copy()
    assert_allclose(np.vstack([found, fleet.extend(late)]), model.filter(whole).probabilities)
    assert list(fleet["a", 2].alarms) == [row for row in alarm.detect(whole[2]) if row >= 10]
    fleet["a", 2] = kept
    assert {key: live.steps for key, live in fleet.items()} == {("a", 1): 20, ("b", 1): 20, ("a", 2): 10}
    assert ("c", 1) not in fleet


def test_what_cannot_be_promised_is_refused_or_flagged():
    model = change(1)
    for call, message in (
        (lambda: model.alarm("sound", run_length=10), "certain to start"),
        (lambda: model.alarm("broken", run_length=10), "no state 'broken'"),
        (lambda: model.alarm(run_length=0.5), "run_length"),
        (lambda: model.alarm(run_length=10, normal=[1, 2]), "at least 100"),
        (lambda: MODELS["rates"].alarm(run_length=10), "normal="),
        (lambda: model.streams().extend([1, 2]), "by="),
        (lambda: model.streams()[None], "must be text"),
    ):
        with pytest.raises((wh.ModelError, wh.DataError), match=message):
            call()
    with pytest.warns(UserWarning, match="too few separate extremes"):
        model.alarm(run_length=1000, normal=np.random.default_rng(0).normal(size=300))


def test_saved_alarms_and_fleets_still_open():
    alarm, fleet = wh.load_alarm(SAVED / "alarms" / "alarm.toml"), wh.load_stream(SAVED / "alarms" / "fleet.json")
    assert (alarm.states, alarm.run_length) == (("worn",), 20)
    levels = [0.0, 0.5, 2.5, 6.0, 6.2]  # the fleet has had the first three
    assert_allclose(fleet["pump"].extend(levels[3:]), MODELS["difference"].filter(levels).probabilities[3:])
    assert (fleet["pump"].alarms, alarm.detect(levels).tolist()) == ((3,), [2, 3])
