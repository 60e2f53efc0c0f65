"""`transform=`: every way of reading raw values agrees with a plain model on values transformed by hand."""

import pickle

import numpy as np
import polars as pl
import pytest
from command_line import assert_blocks_give_the_whole, columns, run
from numpy.testing import assert_allclose, assert_array_equal

import wonham as wh

MATRIX = [[0.95, 0.05], [0.1, 0.9]]
RANDOM = np.random.default_rng(0)
RETURNS = wh.HMM(MATRIX, wh.Gaussian(0, [0.01, 0.04])).simulate(400, seed=0).observations
PRICES = 100 * np.exp(RETURNS.cumsum())
TRACK = RANDOM.normal(size=(400, 2)).cumsum(axis=0)
MOVES = wh.Joint({"angle": wh.VonMises([0, 3], [2, 1]), "step": wh.Gamma([2, 3], [0.3, 0.8])})


def steps_by_hand(track):
    dx, dy = np.diff(track, axis=0, prepend=np.nan).T
    turns = np.diff(np.arctan2(dy, dx), prepend=np.nan)
    return np.column_stack([(turns + np.pi) % (2 * np.pi) - np.pi, np.hypot(dx, dy)])


def returns_by_hand(prices):
    return np.diff(np.log(prices), prepend=np.nan)


CASES = {
    "log-return": ("log-return", wh.Gaussian(0, [0.01, 0.04]), PRICES, returns_by_hand),
    "difference": ("difference", wh.Gaussian(0, [1, 4]), PRICES, lambda raw: np.diff(raw, prepend=np.nan)),
    "log": ("log", wh.Gaussian([4, 5], 0.3), PRICES, np.log),
    "steps": ("steps", MOVES, TRACK, steps_by_hand),
    "lags": (
        "log-return",
        wh.Autoregressive([[0.1], [-0.2]], intercept=[0, 0], std=[0.01, 0.04]),
        PRICES,
        returns_by_hand,
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    """The model with its transform and without, the raw values with a gap, and the transform by hand."""
    name, emission, raw, by_hand = CASES[request.param]
    (raw := raw.copy())[50] = np.nan
    return wh.HMM(MATRIX, emission, transform=name), wh.HMM(MATRIX, emission), raw, by_hand


def test_the_verbs_take_raw_values_a_sequence_at_a_time(case):
    model, plain, raw, by_hand = case
    data, values = (wh.Data.from_sequences(map(f, (raw[:90], raw[90:91], raw[91:]))) for f in (np.copy, by_hand))
    assert_allclose(model.log_likelihood(data, "step"), plain.log_likelihood(values, "step"), atol=1e-9)
    assert_allclose(model.smooth(data)[2].probabilities, plain.smooth(values)[2].probabilities, atol=1e-9)
    assert_array_equal(model.viterbi(data).indices, plain.viterbi(values).indices)
    assert_allclose(model.residuals(data), plain.residuals(values), atol=1e-7)
    assert_allclose(model.forecast(raw, steps=2).mean, plain.forecast(by_hand(raw), steps=2).mean, atol=1e-9)
    assert model.log_likelihood(model.simulate(9, seed=0).data) == plain.log_likelihood(plain.simulate(9, seed=0).data)


def test_partitions_and_saved_streams_agree_with_the_whole(case, tmp_path):
    model, plain, raw, by_hand = case
    expected = plain.filter(by_hand(raw)).probabilities
    assert_allclose(model.filter(wh.scan(raw, rows=70)).probabilities, expected, atol=1e-9)
    live = model.stream()
    found = [live.update(raw[0]), *live.extend(raw[1:2]), *live.extend(raw[2:50]), live.update(None)]
    live.save(tmp_path / "live.json")
    live = wh.load_stream(tmp_path / "live.json")
    with pytest.raises(wh.DataError, match="position 51"):
        live.update(raw[0] * np.inf)
    found += [live.update(row.tolist()) for row in raw[51:60]]
    assert_allclose([*found, *pickle.loads(pickle.dumps(live)).extend(raw[60:])], expected, atol=1e-9)


def test_the_command_carries_raw_rows_from_block_to_block(case, tmp_path, monkeypatch):
    model, _, raw, _ = case
    frame = pl.DataFrame(raw.reshape(400, -1)[:120]).with_columns(id=pl.Series(np.arange(120) % 3))
    frame.fill_nan(None).write_csv(tmp_path / "raw.csv")
    model.save(tmp_path / "model.toml")
    arguments = f"{tmp_path}/model.toml {tmp_path}/raw.csv --by id"
    found = np.array(columns(f"filter {arguments}")["0"], float)
    assert_allclose(found, model.filter(wh.Data.from_frame(frame, by="id")).probabilities[:, 0], atol=1e-9)
    assert_blocks_give_the_whole(arguments, 200, monkeypatch)


def test_every_kind_of_fit_remembers_its_transform():
    frame, returns = pl.DataFrame({"close": PRICES}), returns_by_hand(PRICES)
    fit, plain = wh.fit(frame, 2, transform="log-return"), wh.fit(returns, 2)
    assert fit.log_likelihood == pytest.approx(plain.log_likelihood)
    assert (fit.model.transform, fit.model.columns, fit.n_observations) == ("log-return", ("close",), 399)
    assert fit.model.log_likelihood(frame.with_columns(other=1.0)) == pytest.approx(fit.log_likelihood)
    for other in (
        wh.fit(wh.scan(PRICES, rows=150), 2, transform="log-return"),
        wh.select(PRICES, [1, 2], transform="log-return").best,
        plain.model.fit(PRICES, transform="log-return"),
        fit.model.fit(frame),
    ):
        assert other.model.log_likelihood(PRICES) == pytest.approx(plain.log_likelihood, abs=1e-2)
    bayesian = wh.variational(PRICES, 3, transform="log-return").model
    assert bayesian.log_likelihood(PRICES) == pytest.approx(wh.variational(returns, 3).model.log_likelihood(returns))
    live, whole = fit.model.online(batch=100, lookahead=10), plain.model.online(batch=100, lookahead=10)
    for part in np.split(PRICES, [1, 7, 200]):
        (live := pickle.loads(pickle.dumps(live))).update(part)
    whole.update(returns)
    assert live.log_likelihood == pytest.approx(whole.log_likelihood)


def test_steps_on_the_globe_follow_great_circles():
    quarter = 6371.0088 * np.pi / 2
    # East along the equator and over the date line, left to the pole, left again, and then no move.
    track = pl.DataFrame({"Latitude": [0.0, 0, 90, 0, 0], "Longitude": [135.0, -135, -135, 135, 135]})
    model = wh.HMM([[1]], wh.Gaussian([[0, 0]], [[quarter, 1]]), transform="steps")
    expected = [[np.nan, np.nan], [1, np.nan], [1, np.pi / 2], [1, np.pi / 2], [0, np.nan]]
    assert_allclose(model.residuals(track), expected, atol=1e-9)
    unnamed = wh.HMM([[1]], model.emission, transform="great-circle")
    assert_allclose(unnamed.residuals(track.to_numpy()[:, ::-1]), expected, atol=1e-9)


def test_a_track_gets_the_usual_families_and_finds_its_coordinates():
    frame = pl.DataFrame({"y": TRACK[:, 1], "x": TRACK[:, 0], "heat": RANDOM.normal(size=400)})
    model = wh.fit(frame, 1, transform="steps").model
    assert {name: type(part) for name, part in model.emission.parts.items()} == {"step": wh.Gamma, "angle": wh.VonMises}
    expected = wh.HMM([[1]], model.emission).log_likelihood(steps_by_hand(TRACK)[:, ::-1])
    live = model.stream()
    for row in frame.iter_rows(named=True):
        live.update(row)
    assert [model.log_likelihood(frame), live.log_likelihood] == pytest.approx([expected] * 2)
    lengths = wh.fit(frame, 1, {"step": wh.Gamma}, transform="steps")
    assert lengths.model.log_likelihood(frame) == pytest.approx(lengths.log_likelihood)
    assert_allclose(lengths.model.emission.parts["step"].shape, model.emission.parts["step"].shape, rtol=1e-3)


def test_the_summary_names_a_transform_only_for_a_series_that_wanders():
    assert "transform='log-return'" in wh.fit(PRICES, 1).summary()
    assert "transform='difference'" in wh.fit(TRACK[:, 0] - TRACK[:, 0].mean(), 1).summary()
    assert "transform='steps'" in wh.fit(pl.DataFrame(TRACK, ["x", "y"]), 1).summary()
    for stay in (0.7, 0.9, 0.97, 0.995):
        levels = wh.HMM(np.where(np.eye(4), stay, (1 - stay) / 3), wh.Gaussian([1, 5, 20, 100], 0.3))
        assert "transform" not in wh.fit(levels.simulate(1000, seed=0).observations, 1).summary()


@pytest.mark.parametrize(
    ("values", "transform", "message"),
    [
        (RETURNS, "log-return", "takes numbers above 0"),
        (PRICES, "logreturn", "Did you mean 'log-return'"),
        (PRICES, np.log, "must be one of"),
        (PRICES, "steps", "needs two coordinates"),
        (TRACK * 100, "great-circle", "in degrees"),
        (["a", "b"], "difference", "'a'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(values, transform, message):
    with pytest.raises((wh.DataError, wh.ModelError), match=message):
        wh.fit(values, 2, transform=transform)


def test_a_downloaded_price_file_takes_one_fit_and_one_report(tmp_path):
    days = np.datetime64("2020-01-01") + np.arange(400)
    pl.DataFrame({"Date": days, "Open": PRICES + 1, "Close": PRICES}).reverse().write_csv(file := tmp_path / "p.csv")
    summary = run(f"fit {file} -c close --transform log-return -k 2 -o {tmp_path}/m.toml").stdout
    assert f"{wh.fit(returns_by_hand(PRICES), 2).log_likelihood:.3f}" in summary
    assert "log-return of Close" in run(f"report {tmp_path}/m.toml {file}").stdout


def test_a_step_across_a_gap_in_time_is_missing(tmp_path, monkeypatch):
    kept = np.delete(np.arange(150), [30, 32, *range(60, 80), 148])
    seconds = 3600 * kept + np.random.default_rng(0).integers(-60, 60, len(kept))
    frame = pl.DataFrame({"when": (1000 * seconds).astype("M8[ms]"), "x": TRACK[kept, 0], "y": TRACK[kept, 1]})
    padded = np.where(np.isin(np.arange(150), kept)[:, None], TRACK[:150], np.nan)
    by_hand = steps_by_hand(padded)[kept]
    fit = wh.HMM(MATRIX, MOVES).fit(frame, transform="steps", max_iterations=0)
    assert "missing: 4 of 126" in " ".join(fit.summary().split())
    fit.model.save(tmp_path / "model.toml")
    model = wh.load(tmp_path / "model.toml")
    expected = wh.HMM(MATRIX, MOVES, initial=model.initial).filter(by_hand).probabilities
    live = model.stream()
    rows = [*map(live.update, frame[:58].to_dicts()), *pickle.loads(pickle.dumps(live)).extend(frame[58:])]
    frame.write_parquet(tmp_path / "track.parquet", row_group_size=29)
    for found in (rows, *(model.filter(data).probabilities for data in (frame, wh.scan(tmp_path / "track.parquet")))):
        assert_allclose(found, expected, atol=1e-9)
    frame.write_csv(tmp_path / "track.csv")
    assert_blocks_give_the_whole(f"{tmp_path}/model.toml {tmp_path}/track.csv", 900, monkeypatch)
    search = wh.fit(frame, 1, {"step": wh.Exponential}, transform="steps")
    assert search.model.emission.parts["step"].rate == pytest.approx(1 / np.nanmean(by_hand[:, 1]))
    with pytest.raises(wh.DataError, match="Resample the track"):
        model.filter(frame[::3])
