"""`Data(ended=)`: a sequence that is still running has no end probability."""

import pickle
from itertools import product

import numpy as np
import polars as pl
import pytest
from command_line import columns
from numpy.testing import assert_allclose

import wonham as wh

MATRIX, END, RATES = np.array([[0.8, 0.2], [0, 0.7]]), np.array([0, 0.3]), np.array([1.0, 4.0])
WEAR = wh.HMM(MATRIX, wh.Poisson(RATES), end=END, initial=[1, 0])
RUNS, ENDED = [[1, 0, 1], [0, 2, 5, 4], [1]], [False, True, False]


def by_enumeration(y, has_ended):
    paths = np.array([path for path in product(range(2), repeat=len(y)) if path[0] == 0])
    weights = MATRIX[paths[:, :-1], paths[:, 1:]].prod(axis=1) * (END[paths[:, -1]] if has_ended else 1)
    weights *= np.exp(WEAR.emission.log_density(np.c_[y])[np.arange(len(y)), paths].sum(axis=1))
    return np.log(weights.sum()), weights @ paths / weights.sum(), paths[weights.argmax()]


def test_the_verbs_leave_out_the_end_of_a_running_sequence():
    data = pickle.loads(pickle.dumps(wh.Data.from_sequences(RUNS, ended=ENDED)))
    totals, worn, paths = zip(*map(by_enumeration, RUNS, ENDED), strict=True)
    assert_allclose(WEAR.log_likelihood(data, "sequence"), totals)
    assert_allclose(WEAR.log_likelihood(data.take([2, 1]), "sequence"), totals[:0:-1])
    assert_allclose(WEAR.smooth(data).probabilities[:, 1], np.concatenate(worn), atol=1e-12)
    assert WEAR.viterbi(data).indices.tolist() == np.concatenate(paths).tolist()
    assert WEAR.best_paths(data, 1)[0][0].indices.tolist() == [0, 0, 0]
    assert WEAR.log_likelihood(wh.Data(RUNS[0], ended=False)) == pytest.approx(totals[0])
    with pytest.raises(wh.DataError, match="to have ended"):
        WEAR.explain(data[0])


def test_a_fit_counts_only_the_ends_that_were_seen():
    data = wh.Data.from_sequences(RUNS, ended=ENDED)
    # With one state, one sequence has ended in six chances to: each running one's last row has had none yet.
    assert wh.fit(data, 1, wh.Poisson, end=True).model.end == pytest.approx([1 / 6])
    runs = [WEAR.simulate(6, seed=seed).observations for seed in range(700)]
    cut = wh.Data.from_sequences(runs, ended=[len(run) < 6 for run in runs])
    fit = wh.fit(cut, 2, wh.Poisson, transition=wh.LeftToRight, end="last")
    assert fit.model.end == pytest.approx(END, abs=0.04)
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(cut))
    assert np.mean([model.end[1] for model in fit.bootstrap(3, seed=0).models]) == pytest.approx(0.3, abs=0.04)


def test_a_forecast_says_how_likely_the_sequence_is_to_last():
    filtered, live = WEAR.filter(wh.Data(RUNS[1], ended=False)), WEAR.stream()
    live.extend(RUNS[1])
    expected = 1 - filtered.time_to("end").probability([1, 2, 3])
    assert_allclose(WEAR.forecast(RUNS[1], steps=3).survival, expected)
    assert_allclose(live.forecast(steps=3).to_frame()["survival"], expected)


def test_frames_files_and_the_command(tmp_path, monkeypatch):
    frame = pl.DataFrame(
        {
            "id": [0, 0, 0, 1, 1, 1, 1, 2],
            "t": [1, 2, 3, 1, 2, 3, 4, 1],
            "y": np.concatenate(RUNS),
            "failed": [0] * 6 + [1, 0],
        }
    )
    frame.write_csv(file := tmp_path / "runs.csv")
    WEAR.save(tmp_path / "m.toml")
    assert wh.Data.from_frame(frame.reverse(), by="id", time="t", ended="failed").ended.tolist() == ENDED[::-1]
    assert wh.Data.from_frame(frame, by="id", ended=ENDED).ended.tolist() == ENDED
    assert wh.read(file, by="id", ended=False).ended.tolist() == [False] * 3
    monkeypatch.setattr("wonham.data.files.source.BLOCK_BYTES", 30)
    for option, flags in (("--ended failed", ENDED), ("--still-running", [False] * 3)):
        found = columns(f"score {tmp_path}/m.toml {file} -c y --by id --per sequence {option}")["log_likelihood"]
        assert_allclose(np.array(found, float), [by_enumeration(*pair)[0] for pair in zip(RUNS, flags, strict=True)])
    for ended in ([True], [2, 0, 1], ["no", "no", "no"], [None, True, True]):
        with pytest.raises(wh.DataError, match="ended"):
            wh.Data.from_sequences(RUNS, ended=ended)
