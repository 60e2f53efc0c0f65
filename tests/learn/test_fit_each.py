"""A model for each series, against the same series fitted alone."""

import json
import pickle
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import wonham as wh
from wonham import many

QUICK = {"effort": 0.3}


def series(seed, rows=60):
    model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([seed + 10, seed + 16], 1))
    return model.simulate(rows + seed, seed=seed).observations


SERIES = {"pump": series(0), "fan": series(1), "belt": series(2)}


@pytest.fixture(scope="module")
def alone():
    return {key: wh.fit(y, ["low", "high"], **QUICK) for key, y in SERIES.items()}


@pytest.fixture(scope="module")
def frame():
    """The rows of the series are interleaved, and those of the fan run backwards."""
    parts = [pd.DataFrame({"unit": key, "day": np.arange(len(y)), "load": y}) for key, y in SERIES.items()]
    parts[1] = parts[1][::-1].reset_index(drop=True)
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)


def test_every_form_of_data_gives_the_fits_of_the_series_alone(alone):
    table = pl.concat(pl.DataFrame({"unit": key, "load": y}) for key, y in SERIES.items())
    forms = [
        (SERIES, {}, list(SERIES)),
        (list(SERIES.values()), {}, [0, 1, 2]),
        (wh.Data.from_sequences(SERIES.values()), {}, [0, 1, 2]),
        (table, {"by": "unit"}, list(SERIES)),
    ]
    for data, keywords, keys in forms:
        fits = wh.fit_each(data, iter(["low", "high"]), **keywords, **QUICK)
        assert list(fits) == keys
        for fit, expected in zip(fits.values(), alone.values(), strict=True):
            assert fit.model.states == ("low", "high")
            assert_allclose(fit.log_likelihood, expected.log_likelihood, atol=1e-6)
            assert_allclose(fit.model.emission.mean.ravel(), expected.model.emission.mean, atol=1e-4)


def test_the_verbs_line_up_with_the_rows(frame):
    data = wh.Data.from_frame(frame, by="unit", time="day")
    fits = wh.fit_each(data, ["low", "high"], **QUICK)

    def by_row(verb):
        answers = {key: verb(fits[key].model, y) for key, y in SERIES.items()}
        return np.array([answers[unit][day] for unit, day in zip(frame["unit"], frame["day"], strict=True)])

    for given in (None, data, frame):
        assert_allclose(fits.filter(given).predicted, by_row(lambda model, y: model.filter(y).predicted))
    assert_allclose(fits.smooth().probabilities, by_row(lambda model, y: model.smooth(y).probabilities))
    assert_allclose(fits.log_likelihood(per="step"), by_row(lambda model, y: model.log_likelihood(y, "step")))
    assert_allclose(fits.residuals().ravel(), by_row(lambda model, y: model.residuals(y)).ravel())
    table = fits.viterbi().to_frame()
    assert table[["unit", "day"]].equals(frame[["unit", "day"]])
    assert_array_equal(table["state"], by_row(lambda model, y: model.viterbi(y).states))
    totals = [fit.log_likelihood for fit in fits.values()]
    assert_allclose(fits.log_likelihood(per="sequence"), totals)
    assert_allclose([fits.log_likelihood(), fits.filter().log_likelihood], sum(totals))
    ahead, fan = fits.forecast(steps=2), fits["fan"].model.forecast(SERIES["fan"], steps=2)
    assert_allclose(ahead.quantile([0.1, 0.9])[2:4], fan.quantile([0.1, 0.9]))
    assert ahead.to_frame()["sequence"].to_list() == ["pump", "pump", "fan", "fan", "belt", "belt"]
    assert fits.viterbi().segments()["fan"] == fits["fan"].model.viterbi(data[1]).segments()
    assert_array_equal(pickle.loads(pickle.dumps(fits.smooth())).states, fits.smooth().states)
    with pytest.raises(wh.DataError, match="no model for the series 'oven'"):
        fits.filter({"oven": [1.0]})
    with pytest.raises(wh.DataError, match="Series 'fan'"):
        fits.filter({"fan": ["hot"]})
    with pytest.warns(UserWarning, match="2 of 3 series have no result.* 'oven'"):
        scores = fits.log_likelihood({"oven": [1.0], "fan": ["hot"], "pump": SERIES["pump"]}, "sequence")
    assert_allclose(scores, [np.nan, np.nan, totals[0]])


def test_grouped_frames_are_series_and_keep_their_dates():
    days = pd.to_datetime(["2024-01-03", "2024-01-02", "2024-01-01"] * 2)
    table = pd.DataFrame({"unit": list("aaabbb"), "y": [1.0, 2.5, 4.0, 10.5, 20.0, 32.5]}, days)
    for groups in (pl.from_pandas(table).group_by("unit"), table.groupby("unit")["y"]):
        fits = wh.fit_each(groups, 1, wh.Gaussian)
        assert_allclose([fits[unit].model.emission.mean[0] for unit in "ab"], [2.5, 21])
    assert fits.filter().to_frame("pandas")["time"].tolist() == days.tolist()


def test_bad_series_are_reported_and_spoil_no_other(alone):
    bad = {"flat": [2.0] * 9, "empty": [], "text": ["a", "b"], "infinite": [1, np.inf, 2], "none": None}
    with pytest.warns(UserWarning, match="5 of 8 series .* 'flat'"):
        fits = wh.fit_each(bad | SERIES, ["low", "high"], **QUICK)
    assert (list(fits), list(fits.errors)) == (list(SERIES), list(bad))
    assert_allclose([fit.log_likelihood for fit in fits.values()], [fit.log_likelihood for fit in alone.values()])
    with pytest.raises(KeyError, match="constant"):
        fits["flat"]
    assert np.isnan(fits.filter().probabilities).any(axis=1).tolist() == [True] * 14 + [False] * 183
    assert fits.viterbi().to_frame()["state"].null_count() == 14
    table = fits.to_frame()
    assert table["sequence"].to_list() == [*bad, *SERIES]
    assert "constant" in table["note"][0]
    assert_allclose(table["emission.mean[high]"][5:], [fit.model.emission.mean[1] for fit in fits.values()])
    assert_allclose(table["bic"], [np.nan] * 5 + [fit.bic for fit in fits.values()])
    assert "5 more could not be fitted" in repr(fits)


def test_options_reach_every_fit_and_a_transform_fails_for_one_series_only():
    prices = wh.Data.from_sequences([SERIES["pump"], [3.0, -1.0, 2.0], SERIES["fan"]])
    with pytest.warns(UserWarning, match="1 of 3"):
        fits = wh.fit_each(prices, 2, transform="log", shared=iter(["emission.std"]), **QUICK)
    for key, name in ((0, "pump"), (2, "fan")):
        expected = wh.fit(np.log(SERIES[name]), 2, shared="emission.std", **QUICK).log_likelihood
        assert_allclose([fits[key].log_likelihood, fits.log_likelihood({key: SERIES[name]})], expected, atol=1e-6)


def test_the_family_and_the_states_are_the_same_for_all():
    fits = wh.fit_each([[1, 2, 1, 2], [0.5, 1.5, 7.25]], 1)
    assert [type(fit.model.emission) for fit in fits.values()] == [wh.Gaussian] * 2
    data = wh.Data.from_sequences([[1, 9, 8], [2, 7, 1]], labels=[["a", None, None], [None, "b", None]])
    assert [fit.model.states for fit in wh.fit_each(data, 2, wh.Poisson).values()] == [("a", "b")] * 2


@pytest.mark.parametrize("suffix", ["json", "toml"])
def test_saving_and_pickling(tmp_path, suffix):
    data = {("a", 1): SERIES["pump"], date(2020, 1, 1): SERIES["fan"], 7: []}
    with pytest.warns(UserWarning, match="1 of 3"):
        fits = wh.fit_each(data, 2, **QUICK)
    fits.save(path := tmp_path / f"fits.{suffix}")
    loaded = wh.load_fit(path)
    for twin in (loaded, pickle.loads(pickle.dumps(fits)), pickle.loads(pickle.dumps(loaded))):
        assert twin.errors == fits.errors
        assert twin.to_frame().equals(fits.to_frame())
        assert_array_equal(twin.smooth(data).probabilities, fits.smooth().probabilities)
    with pytest.raises(wh.ModelError, match="do not hold their data"):
        loaded.filter()
    for change in ({"series": []}, {"series": [{"key": 1}]}, {"series": [{"key": {}, "error": ""}]}, {"series": 3}):
        (path := tmp_path / "bad.json").write_text(
            json.dumps({"version": 1, "result": "Fits", "interrupted": False} | change)
        )
        with pytest.raises(wh.ModelError, match=r"bad\.json"):
            wh.load_fit(path)


def test_an_interruption_keeps_the_fits_that_are_done(monkeypatch):
    def interrupted(*arguments, search_each=many.search_each):
        yield next(search_each(*arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr(many, "search_each", interrupted)
    fits = wh.fit_each(SERIES, 2, **QUICK)
    assert (list(fits), list(fits.errors), fits.interrupted) == (["pump"], ["fan", "belt"], True)
    run = wh.walk_forward(SERIES["pump"], 2, first=30, every=10, **QUICK)
    assert run.interrupted
    assert np.flatnonzero(np.isfinite(run.log_scores)).tolist() == list(range(30, 40))


@pytest.mark.parametrize(
    ("data", "keywords", "error", "message"),
    [
        (np.ones((5, 3)), {}, wh.DataError, "does not say which"),
        (pl.DataFrame({"x": [1.0]}), {}, wh.DataError, "by="),
        ([1.0, 2.0], {}, wh.DataError, "no series"),
        ({}, {}, wh.DataError, "no series"),
        (SERIES, {"by": "unit"}, wh.DataError, "no frame"),
        (SERIES, {"effort": -1}, wh.ModelError, "effort is -1"),
        (SERIES, {"efort": 1}, TypeError, "Did you mean 'effort'"),
        ([[2.0, 2.0]], {}, wh.DataError, "constant"),
    ],
)
def test_refusals(data, keywords, error, message):
    with pytest.raises(error, match=message):
        wh.fit_each(data, 2, **keywords)
