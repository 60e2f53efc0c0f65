"""Each column gets one role, in the same way whatever holds the table."""

import pickle
import re
import shlex
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from command_line import run
from numpy.testing import assert_allclose, assert_array_equal

import wonham as wh
from wonham.data import describe_roles

N = 60
ROWS, RANDOM = np.arange(N), np.random.default_rng(0)
Y, Z = RANDOM.normal(size=(2, N)).round(3)
DAYS = pd.date_range("2024-01-01", periods=N)
MODEL = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 1], [1, 2]))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(frame, name):
    getattr(frame, "to_csv" if name.endswith("csv") else "to_parquet")(name, index=False)
    return name


HOLDERS = {
    "pandas": wh.Data.from_frame,
    "polars": lambda frame, **roles: wh.Data.from_frame(pl.from_pandas(frame), **roles),
    "arrow": lambda frame, **roles: wh.Data.from_frame(pa.Table.from_pandas(frame), **roles),
    "csv": lambda frame, **roles: wh.read(saved(frame, "d.csv"), **roles),
    "parquet": lambda frame, **roles: wh.read(saved(frame, "d.parquet"), **roles),
    "scan": lambda frame, **roles: wh.scan(saved(frame, "d.parquet"), rows=7, **roles),
    "dask": lambda frame, **roles: wh.Data.from_dask(dd.from_pandas(frame, chunksize=7), **roles),
}
each_holder = pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)


def fitted(data, *arguments):
    return wh.fit(data, 1, *arguments).model


@each_holder
@pytest.mark.parametrize(
    ("others", "time"),
    [
        ({"when": DAYS}, ("when",)),
        ({"when": DAYS.strftime("%d %b %Y")}, ("when",)),
        ({"when": DAYS.strftime("%Y%m%d").astype(int)}, ("when",)),
        ({"n": ROWS + 1}, ()),
        ({"Unnamed: 0": ROWS * 3}, ()),
        ({"Jahr": 1900 + ROWS}, ("Jahr",)),
        ({"year": 2000 + ROWS // 25}, ("year",)),
        ({"t": ROWS / 4}, ("t",)),
        ({"n": ROWS, "when": DAYS, "month": DAYS.month}, ("when",)),
        ({"opened": DAYS, "closed": DAYS + pd.Timedelta(days=3)}, ("opened",)),
        ({"year": 2000 + ROWS // 12, "month": ROWS % 12 + 1}, ("year", "month")),
        (
            {"year": 2000 + ROWS // 12, "month": pd.date_range("2000", periods=N, freq="MS").strftime("%b")},
            ("year", "month"),
        ),
        ({"day": DAYS[ROWS // 2].astype(str), "clock": ["08:00", "20:30"] * (N // 2)}, ("day", "clock")),
    ],
)
def test_what_is_no_measurement_is_not_observed(hold, others, time):
    data = hold(pd.DataFrame({**others, "y": Y}))
    assert (data.roles.columns, data.roles.time) == (("y",), time)
    assert MODEL.log_likelihood(data) == pytest.approx(MODEL.log_likelihood(Y))


@pytest.mark.parametrize("index", [ROWS * 2, pd.Index(RANDOM.permutation(N), name="key"), [f"r{at}" for at in ROWS]])
def test_an_index_in_parquet_is_not_observed(index):
    frame = pd.DataFrame({"y": Y}, index)
    frame.to_parquet("d.parquet")
    dd.from_pandas(frame, 3, sort=False).to_parquet("parts")
    for data in (wh.read("d.parquet"), wh.scan("d.parquet"), wh.scan("parts")):
        assert MODEL.log_likelihood(data) == pytest.approx(MODEL.log_likelihood(Y))


@each_holder
def test_a_counter_is_a_measurement_if_nothing_else_is_or_it_is_named(hold):
    assert fitted(hold(pd.DataFrame({"when": DAYS, "n": ROWS}))).columns == ("n",)
    assert fitted(hold(pd.DataFrame({"when": DAYS, "total": (Y**2).cumsum(), "y": Y}))).columns == ("total", "y")
    frame = pd.DataFrame({"n": ROWS, "y": Y})
    model = fitted(hold(frame, columns=["n", "y"]))
    expected = model.log_likelihood(frame.to_numpy())
    assert model.log_likelihood(hold(frame)) == pytest.approx(expected)
    assert wh.HMM([[1]], model.emission).log_likelihood(hold(frame)) == pytest.approx(expected)


def test_a_column_that_a_model_names_is_observed():
    frame = pd.DataFrame({"year": 1900 + ROWS, "y": Y})
    model = fitted(frame, {"year": wh.Poisson, "y": wh.Gaussian})
    assert model.columns == ("year", "y")
    model.save("m.toml")
    printed = run(f"score m.toml {saved(frame, 'd.csv')}").stdout.split()[-1]
    assert [float(printed), model.log_likelihood(frame)] == pytest.approx([model.log_likelihood(frame.to_numpy())] * 2)


def test_constant_text_is_left_out():
    assert fitted(pd.DataFrame({"when": DAYS, "ticker": "XYZ", "y": Y})).columns == ("y",)


PANELS = {
    "blocks": {"who": np.repeat(["b", "a", "c"], 20), "y": Y},
    "in turn": {"who": ROWS % 3, "y": Y},
    "dated blocks": {"who": np.repeat([7, 3, 5], 20), "when": DAYS[ROWS % 20], "y": Y},
    "latest first": {"who": np.repeat([7, 3, 5], 20), "when": DAYS[19 - ROWS % 20], "y": Y},
    "at each time": {"when": DAYS[ROWS // 3], "who": RANDOM.permuted(ROWS.reshape(-1, 3) % 3, axis=1).ravel(), "y": Y},
    "with steps": {"who": np.repeat([7, 3, 5], 20), "t": ROWS % 20, "y": Y},
}


@pytest.mark.parametrize("columns", PANELS.values(), ids=PANELS)
def test_a_probable_id_is_refused_once_with_a_call_and_a_command_that_work(columns):
    frame = pd.DataFrame(columns)
    for read in (lambda: frame, lambda: wh.read(saved(frame, "my data.csv")), lambda: HOLDERS["scan"](frame)):
        with pytest.raises(wh.DataError) as refusal:
            fitted(read())
        if call := re.search("This would work: (.*)", str(refusal.value)):
            data = eval(call[1], {"wonham": wh, "frame": frame})
            assert (data.n_sequences, fitted(data).columns) == (3, ("y",))
        else:
            assert "between partitions" in str(refusal.value)
    line = run("fit 'my data.csv' -k 1 -o m.toml", code=1).stderr.splitlines()[-1]
    run(shlex.join(shlex.split(line)[1:]))
    assert (wh.load("m.toml").columns, wh.load("m.toml")._process.id_columns) == (("y",), ("who",))


def test_a_short_table_goes_by_its_names():
    frame = pd.DataFrame({"index": [0, 1, 2], "t": [30, 20, 10], "y": Y[:3]})
    assert wh.Data(frame).values.tolist() == Y[2::-1, None].tolist()


def test_other_columns_may_hold_anything():
    frame = pd.DataFrame({"y": Y[:2], "vectors": [np.ones(2), np.ones(2)]}, DAYS[:2].tz_localize("Asia/Tokyo"))
    assert str(wh.Data.from_frame(frame, columns="y").times[0]).startswith("2023-12-31T15")
    assert wh.Data.from_frame(frame.reset_index(), columns="y").n_rows == 2


def test_a_missing_id_is_named():
    with pytest.raises(wh.DataError, match="id in column 'who' is missing at position 0"):
        wh.Data.from_frame(pd.DataFrame({"who": None, "t": ROWS, "y": Y}), by="who")


def test_dates_that_run_both_ways_are_refused():
    frame = pd.DataFrame({"a": DAYS, "b": DAYS[::-1], "y": Y})
    with pytest.raises(wh.DataError, match=r"'a', 'b' could be the time.*from_frame\(frame, time='a'\)"):
        MODEL.filter(frame)


@each_holder
def test_a_model_remembers_its_time_column(hold):
    frame = pd.DataFrame({"depth": (Z**2 + 1).cumsum(), "y": Y})
    MODEL.fit(hold(frame, time="depth"), max_iterations=1).model.save("m.toml")
    model = pickle.loads(pickle.dumps(wh.load("m.toml")))
    assert model.time_column == "depth"
    expected, backwards = model.filter(Y).probabilities[::-1], frame[::-1].reset_index(drop=True)
    assert_allclose(model.filter(hold(backwards)).probabilities, expected)
    assert_allclose(model.filter(backwards).probabilities, expected)
    assert_allclose(model.filter(frame[["y"]]).probabilities[::-1], expected)
    printed = pl.read_csv(run(f"filter m.toml {saved(backwards, 'e.csv')}").stdout_bytes)
    assert_allclose(printed.select("depth", "0", "1"), np.c_[backwards["depth"], expected])


def test_what_was_read_is_described():
    frame = pd.DataFrame({"n": ROWS, "who": ROWS // 30, "when": DAYS[::-1], "y": Y})
    assert describe_roles(wh.Data.from_frame(frame, by="who")) == (
        "Read 'y' as the observations, 'when' as the time and 'who' as the id, and left out 'n' (row numbers). "
        "The rows ran backwards in time, and were read in time order."
    )
    assert describe_roles(HOLDERS["scan"](frame, by="who")) == describe_roles(wh.Data.from_frame(frame, by="who"))
    assert "the index as the time" in describe_roles(wh.Data(pd.Series(Y, DAYS)))
    assert describe_roles(wh.Data(Y)) == describe_roles(wh.scan(Y)) == ""


def test_a_folder_has_its_keys_as_columns_and_no_hidden_files():
    sensors = np.array(["a b", "007"])[ROWS % 2]
    pd.DataFrame({"sensor": sensors, "site": 4, "y": Y}).to_parquet("_d", partition_cols=["site", "sensor"])
    for hidden in ("_d/_temporary/0", "_d/site=4/.staging"):
        Path(hidden).mkdir(parents=True)
        pd.DataFrame({"y": Z}).to_parquet(f"{hidden}/part.parquet")
    for source in ("_d", "_d/**/*.parquet"):
        data = wh.scan(source, by=["site", "sensor"])
        assert data.keys == ((4, "007"), (4, "a b"))
        assert_allclose(MODEL.log_likelihood(data, "sequence"), [MODEL.log_likelihood(y) for y in (Y[1::2], Y[::2])])
    with pytest.raises(wh.DataError, match=r"names its folders.*scan\('_d', columns='y', by=\['site', 'sensor'\]\)"):
        fitted(wh.scan("_d"))


DECIMALS = [Decimal("1.25"), None, Decimal("-3")]


@pytest.mark.parametrize(
    "given",
    [DECIMALS, [Fraction(5, 4), None, -3], pd.Series(DECIMALS), pl.Series(DECIMALS), pa.array(DECIMALS)],
)
def test_decimals_are_numbers(given):
    assert wh.Data(given).levels == (None,)
    assert_array_equal(wh.Data(given).values[:, 0], [1.25, np.nan, -3])


def test_long_decimal_ids_stay_apart():
    frame = pl.DataFrame({"id": [Decimal(10**20), Decimal(10**20 + 1)], "y": [1, 2]})
    assert wh.Data.from_frame(frame, by="id").keys == (10**20, 10**20 + 1)


@pytest.mark.parametrize("gap", ["NA", "."])
def test_na_among_numbers_is_a_gap(gap):
    for emission in (wh.Poisson([1, 3]), wh.Categorical([[0.2, 0.8], [0.6, 0.4]])):
        model = wh.HMM(MODEL.transition, emission)
        assert model.log_likelihood([0, gap, 1]) == model.log_likelihood([0, None, 1])


def test_na_is_a_state_only_of_a_model_that_has_it():
    labels = ["NA", "EU", "none"] * (N // 3)
    data = wh.Data(Y, labels=labels)
    assert wh.fit(data, effort=0.1).model.states == ("EU", "none")
    model = wh.HMM(np.full((3, 3), 1 / 3), wh.Gaussian([0, 0, 0], 1), states=["EU", "none", "NA"])
    assert model.smooth(data).states.tolist() == labels


CODES = ROWS % 3


@pytest.mark.parametrize(
    "make",
    [
        lambda: wh.Data(Y, inputs={"site": pd.Categorical(CODES)}),
        lambda: wh.Data(Y, inputs=pd.DataFrame({"x": Z, "site": pd.Categorical(CODES)})),
        lambda: wh.Data.from_frame(pa.table({"y": Y, "site": pa.array(CODES).dictionary_encode()}), inputs="site"),
        lambda: wh.Data(Y, inputs={"site": pl.Series(CODES.astype(str), dtype=pl.Enum(["0", "1", "2"]))}),
        *(
            lambda hold=HOLDERS[name]: hold(pd.DataFrame({"y": Y, "site": pd.Categorical(CODES)}), inputs="site")
            for name in ("pandas", "parquet", "scan", "dask")
        ),
    ],
)
def test_categories_get_no_slope_but_can_switch_a_chain(make):
    with pytest.raises(wh.DataError, match=r"'site' at position 2.* is the category 2"):
        wh.fit(make(), 1, wh.Regression)
    chain = wh.Switched(dict.fromkeys("012", MODEL.transition), inputs="site")
    model = wh.HMM(chain, MODEL.emission, initial=MODEL.initial)
    assert model.log_likelihood(make()) == pytest.approx(MODEL.log_likelihood(Y))
