"""Rows are read in time order, and results line up with them as they were given."""

import re
from datetime import time, timedelta
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from command_line import run
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import wonham as wh

N = 48
ROWS, RANDOM = np.arange(N), np.random.default_rng(0)
Y = (RANDOM.normal(size=N) + 3 * (ROWS // 7 % 2)).round(3)
DAYS, MONTHS = pd.date_range("2024-01-01", periods=N), pd.date_range("2020", periods=N, freq="MS")
QUARTERS, MINUTES = (
    pd.period_range("2001Q1", periods=N, freq="Q"),
    pd.date_range("2024-01-01 23:40", periods=N, freq="min"),
)
CHAIN, GAUSSIAN = [[0.9, 0.1], [0.3, 0.7]], wh.Gaussian([0, 3], [1, 1.5])
MODEL = wh.HMM(CHAIN, GAUSSIAN, initial=0)
LAGGED = wh.fit(Y, 2, wh.Autoregressive.of(order=1), effort=0.1).model
RATES = wh.HMM(wh.Rates([[-0.1, 0.1], [0.2, -0.2]], unit="day"), GAUSSIAN, initial=0)
each_model = pytest.mark.parametrize("model", [MODEL, LAGGED, RATES], ids=["plain", "lagged", "rates"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        *(
            (MONTHS.strftime(form), MONTHS)
            for form in ("%Y-%m", "%b %Y", "%B %Y", "%m/%Y", "%b-%y", "%YM%m", "%d/%m/%Y")
        ),
        *((DAYS.strftime(form), DAYS) for form in ("%Y%m%d", "%m/%d/%Y", "%d%b%Y")),
        *((QUARTERS.strftime(form), QUARTERS.to_timestamp()) for form in ("%YQ%q", "%Y-Q%q", "Q%q %Y")),
        (DAYS.strftime("%Y%m%d").astype(int), DAYS),
        (MONTHS.strftime("%Y%m").astype(int), MONTHS),
        ([f"2024-W{week + 1:02}" for week in ROWS], pd.date_range("2024-01-01", periods=N, freq="7D")),
        *((MINUTES.strftime(form), MINUTES - DAYS[0]) for form in ("%H:%M", "%H:%M:%S", "%I:%M %p")),
        (MINUTES.time, MINUTES - DAYS[0]),
        (QUARTERS, QUARTERS.to_timestamp()),
        (DAYS.date, DAYS),
    ],
)
def test_each_form_of_time(cells, expected):
    frame = pd.DataFrame({"when": cells, "y": Y})
    for rows in (frame, frame[::-1]):
        rows.to_csv("d.csv", index=False)
        for data in (
            wh.Data(rows),
            wh.Data(rows.set_index("when")),
            wh.Data(rows["y"].to_numpy(), times=rows["when"].tolist()),
            wh.read("d.csv"),
            wh.read("d.csv", time="when"),
        ):
            assert_array_equal(data.values[:, 0], Y)
            assert_array_equal(data.times - data.times[0], expected - expected[0])
            assert data.times.dtype.kind == "m" or data.times[0] == expected[0]


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
@pytest.mark.parametrize("times", [[time(10), time(9, 30), time(9)], [timedelta(hours=hours) for hours in (9, 8, 1)]])
def test_typed_clock_times(make, times):
    assert wh.Data(make({"at": times, "y": [3.5, 2.5, 1.5]})).values[:, 0].tolist() == [1.5, 2.5, 3.5]


def test_a_long_column_may_mix_the_forms_of_its_clock_times():
    stamps = pd.date_range("2024", periods=12_000, freq="h")
    cells = np.where(stamps.hour == 0, stamps.strftime("%Y-%m-%d"), stamps.strftime("%Y-%m-%dT%H:%M:%S"))
    assert_array_equal(wh.Data(np.zeros(len(cells)), times=cells).times, stamps)


def test_periods_in_parquet_give_the_order():
    frame = pd.DataFrame({"y": Y}, QUARTERS)[::-1]
    for table in (frame, frame.reset_index(names="when")):
        table.to_parquet("d.parquet")
        for data in (wh.read("d.parquet"), wh.scan("d.parquet", rows=9)):
            assert_allclose(MODEL.filter(data).probabilities, MODEL.filter(Y).probabilities[::-1])


def test_a_time_is_written_out_as_it_was_given():
    Path("d.csv").write_text("quarter,y\n1955Q1,1\n1954Q4,2\n")
    assert MODEL.viterbi(wh.read("d.csv")).to_frame()["quarter"].to_list() == ["1955Q1", "1954Q4"]


def test_dates_that_could_be_day_or_month_first_still_give_the_order():
    frame = pd.DataFrame({"when": ["03/02/2024", "02/02/2024", "01/02/2024"], "y": Y[2::-1]})
    assert MODEL.log_likelihood(frame) == MODEL.log_likelihood(Y[:3])
    with pytest.raises(wh.DataError, match=r"'01/02/2024'.*date_format"):
        RATES.log_likelihood(frame)


VERBS = [
    lambda model, data: model.filter(data).probabilities,
    lambda model, data: model.filter(data).predicted,
    lambda model, data: model.smooth(data).probabilities,
    lambda model, data: model.viterbi(data).indices,
    lambda model, data: model.best_paths(data, 2).indices,
    lambda model, data: model.residuals(data),
    lambda model, data: model.log_likelihood(data, per="step"),
    lambda model, data: model.stream().extend(data),
    lambda model, data: model.filter(data).to_frame("pandas")["1"],
]


@each_model
@pytest.mark.parametrize("order", [ROWS[::-1], RANDOM.permutation(N)], ids=["backwards", "shuffled"])
def test_results_line_up_with_the_rows(model, order):
    series, sort = pd.Series(Y, DAYS), order[0] != N - 1
    for data in (wh.Data(series.iloc[order], sort=sort), wh.Data(Y[order], times=DAYS[order], sort=sort)):
        for verb in VERBS:
            assert_allclose(verb(model, data), np.asarray(verb(model, series))[order])
        ahead = {"steps": 2, "times": DAYS[-1] + pd.to_timedelta([1, 2], "D")}
        assert_allclose(model.forecast(data, **ahead).mean, model.forecast(series, **ahead).mean)
    assert_array_equal(model.filter(data).to_frame()["time"], DAYS[order])


def test_segments_and_single_sequences_count_the_callers_rows():
    frame = pd.DataFrame({"who": ROWS % 2, "when": DAYS[np.where(ROWS % 2, ROWS, N - 1 - ROWS)], "y": Y})
    path = MODEL.viterbi(wh.Data.from_frame(frame, by="who"))
    for who in (0, 1):
        own = path.indices[who::2]
        assert_array_equal(own[:: 2 * who - 1], MODEL.viterbi(Y[who::2][:: 2 * who - 1]).indices)
        assert_array_equal(path[who].indices, own)
        assert_array_equal(path[who].to_frame()["when"], frame["when"][who::2])
        runs = [[run.state] * (run.stop - run.start) for run in path.segments() if run.sequence == who]
        assert_array_equal(np.concatenate(runs), own)


def test_inputs_labels_and_several_series_are_turned_round_too():
    data = wh.Data(Y[:3], times=[3, 2, 1], inputs=[30, 20, 10], labels=["c", None, "a"])
    assert_array_equal(data.shift_inputs().inputs, [np.nan, 10, 20])
    assert data.labels.tolist() == ["c", None, "a"]
    frame = pd.DataFrame({"when": DAYS, "y": Y})
    for parts in ([frame[::-1], frame[:9]], [frame.set_index("when")["y"][rows] for rows in (np.s_[::-1], np.s_[:9])]):
        assert_array_equal(wh.Data.from_sequences(parts).values[:, 0], [*Y, *Y[:9]])
        assert_array_equal(wh.Data(pd.concat(parts), lengths=[N, 9]).values[:, 0], [*Y, *Y[:9]])


@given(st.lists(st.lists(st.integers(0, 4), max_size=5), min_size=1, max_size=4), st.booleans())
def test_order_agrees_with_sorting_lists(sequences, sort):
    times = [when for own in sequences for when in own]
    options = {"lengths": list(map(len, sequences)), "times": times, "sort": sort}
    if sort or all(own in (sorted(own), sorted(set(own), reverse=True)) for own in sequences):
        keys = [(number, when) for number, own in enumerate(sequences) for when in own]
        data = wh.Data(np.arange(len(times)), **options)
        assert data.values[:, 0].tolist() == sorted(range(len(times)), key=keys.__getitem__)
        assert [when for part in data for when in part.to_frame({})["time"]] == times
    else:
        with pytest.raises(wh.DataError, match="sort=True"):
            wh.Data(np.arange(len(times)), **options)


@pytest.mark.parametrize(
    ("times", "sort", "message"),
    [
        ([1, 2, 4, 3, 5], False, "backwards at position 3: 3 follows 4"),
        ([5, 4, 3, 3, 1], False, "backwards, except at position 3: 3 follows 3"),
        ([1, 2, np.nan, 1.5, 5], False, "backwards at position 3: 1.5 follows 2"),
        ([1, 2, np.nan, 1.5, 5], True, "time at position 2 is missing"),
        (list("edcba"), True, "neither a number nor a date"),
        (None, True, "name the time"),
        ([1, 2, 3, 4, 5], "yes", "True or False"),
    ],
)
def test_other_disorder_is_refused_by_place(times, sort, message):
    with pytest.raises(wh.DataError, match=message):
        wh.Data(Y[:5], times=times, sort=sort)


def test_rows_can_be_taken_as_they_come():
    frame = pd.DataFrame({"when": DAYS[ROWS % 30], "y": Y})
    frame.to_csv("d.csv", index=False)
    MODEL.save("m.toml")
    assert "--no-time" in run("score m.toml d.csv", code=1).stderr
    printed = float(run("score m.toml d.csv --no-time").stdout.split()[-1])
    assert printed == MODEL.log_likelihood(wh.Data.from_frame(frame, time=False)) == MODEL.log_likelihood(Y)


def in_partitions(frame, size, **roles):
    frame = frame.reset_index(drop=True)
    frame.to_parquet("d.parquet")
    return wh.scan("d.parquet", rows=size, **roles), wh.Data.from_dask(dd.from_pandas(frame, chunksize=size), **roles)


@each_model
@pytest.mark.parametrize(("by", "size"), [(None, 47), (None, 10), ("who", 10), ("who", 3)])
def test_partitions_that_run_backwards(model, by, size):
    frame = pd.DataFrame({"who": ROWS % 3, "when": DAYS, "y": Y})
    whole = wh.Data.from_frame(frame, columns="y", by=by)
    for data in in_partitions(frame[::-1], size, columns="y", by=by):
        assert_allclose(model.smooth(data).probabilities, model.smooth(whole).probabilities[::-1])
        assert_allclose(model.log_likelihood(data, "step"), model.log_likelihood(whole, "step")[::-1])
        table = pd.concat(model.viterbi(data).frames("pandas"))
        assert_array_equal(table["when"], DAYS[::-1])
        assert_array_equal(table["state"], model.viterbi(whole).states[::-1])
    assert_array_equal(model.viterbi(data).to_frame().compute()["when"], DAYS[::-1])
    assert model.fit(data, max_iterations=0).log_likelihood == pytest.approx(model.log_likelihood(whole))


def test_partitions_are_sorted_only_within_each():
    frame = pd.DataFrame({"when": DAYS, "y": Y})
    for data in in_partitions(frame.iloc[ROWS ^ 1], 8, sort=True):
        assert_allclose(MODEL.filter(data).probabilities, MODEL.filter(Y).probabilities[ROWS ^ 1])
    for data in in_partitions(frame.iloc[np.roll(ROWS, 24)], 24, sort=True):
        with pytest.raises(wh.DataError, match=r"backwards at position 24.*between partitions"):
            MODEL.filter(data)


@each_model
def test_a_stream_does_not_go_back(model):
    series, stream = pd.Series(Y, DAYS), model.stream()
    stream.extend(series[:9:-1])
    stream.save("s.json")
    for own in (stream, wh.load_stream("s.json")):
        with pytest.raises(wh.DataError, match="Time runs backwards"):
            own.extend(series[9::-1])
        with pytest.raises(wh.DataError, match="Time runs backwards"):
            own.update(1.0, time=DAYS[0])
        assert own.log_likelihood == pytest.approx(model.log_likelihood(series[10:]))


@pytest.mark.parametrize("cells", [DAYS, MINUTES.strftime("%H:%M")], ids=["days", "past midnight"])
def test_a_long_file_or_a_feed_is_never_filtered_backwards(monkeypatch, cells):
    monkeypatch.setattr("wonham.data.files.source.BLOCK_BYTES", 100)
    frame, expected = pd.DataFrame({"when": cells, "y": Y}), MODEL.filter(Y).probabilities[:, 1]
    MODEL.save("m.toml")

    def filtered(line, text=None):
        return pl.read_csv(run(f"filter m.toml {line}", text).stdout_bytes)["1"]

    assert_allclose(filtered("- --follow", frame.to_csv(index=False)), expected)
    Path("d.csv").write_text(text := frame[::-1].to_csv(index=False))
    assert_allclose(filtered("d.csv"), expected[::-1])
    assert "Time runs backwards" in run("filter m.toml - --follow", text, code=1).stderr
    assert "cannot be sorted" in run("filter m.toml - --follow --sort", text, code=2).stderr
    line = re.search("wonham filter m.toml (.*)", run("filter m.toml -", text, code=1).stderr)[1]
    assert_allclose(filtered(line, text), expected[::-1])


def test_the_commands_segments_have_the_files_rows_and_forward_times():
    Path("d.csv").write_text("when,y\n2024-03,9\n2024-02,0\n2024-01,0\n")
    MODEL.save("m.toml")
    lines = run("viterbi m.toml d.csv --segments").stdout.splitlines()
    assert lines[1:] == ["1,1,1,1,2024-03,2024-03", "2,3,2,0,2024-01,2024-02"]


@pytest.mark.parametrize("spelling", ["%A, %B %d, %Y", "%A, %d %B %Y", "%a, %d %b %Y"])
def test_dates_that_name_their_weekday_are_the_time(spelling):
    days = pd.date_range("2024-09-25", periods=12)
    data = wh.Data.from_frame(pd.DataFrame({"day": days.strftime(spelling), "y": np.cos(np.arange(12))})[::-1])
    assert data.columns == ("y",)
    assert (data.times == days.to_numpy()).all()
