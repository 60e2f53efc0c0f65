import doctest
import inspect
import pickle
import re
from datetime import UTC, date, datetime
from pathlib import Path

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import wonham as wh
from wonham.common.names import Names
from wonham.data import Data, as_data, make_frame
from wonham.errors import DataError

FRAMES = pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame, pa.table])
VISITS = {
    "id": ["q", "p", "q", "p", "q"],
    "day": [1, 1, 2, 5, 3],
    "y": [0.5, 1.5, None, 3.5, 4.5],
    "dose": [1, 2, 3, 4, 5],
    "known": ["a", None, None, "b", "a"],
}


def symbols(*names):
    return Names(names, len(names), "symbol")


def columns_of(frame):
    return nw.from_native(frame).to_dict(as_series=False)


def visits(frame_type):
    return Data.from_frame(frame_type(VISITS), by="id", time="day", inputs="dose", label="known")


@pytest.mark.parametrize("shape", [(6,), (3, 2)])
def test_a_numeric_array_is_not_copied_until_asked(shape):
    array = np.arange(6.0).reshape(shape)
    data = as_data(array)
    assert np.shares_memory(data.values, array)
    assert not np.shares_memory(data.copy().values, array)
    assert (data.n_sequences, data.offsets.tolist(), data.lengths.tolist()) == (1, [0, len(array)], [len(array)])
    assert as_data(data) is data


@pytest.mark.parametrize(
    "observations",
    [
        [1, None, 3],
        (1.0, float("nan"), 3.0),
        [1, pd.NA, np.int8(3)],
        [1, np.ma.masked, 3],
        [[1], None, [3]],
        iter([1, None, 3]),
        np.array([1, None, 3]),
        np.array([1, np.nan, 3], ">f4"),
        np.ma.masked_equal([1, 2, 3], 2),
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series([1, None, 3], dtype="Float64"),
        pd.Series([1, None, 3], dtype="int64[pyarrow]"),
        pd.Series([1, None, 3], dtype=object),
        pd.Series([1, None, 3], dtype="category"),
        pd.Index([1, None, 3]),
        pd.DataFrame([[1], [None], [3]]),
        pl.Series([1, None, 3]),
        pl.Series([1, None, 3]).cast(pl.Decimal(5, 1)),
        pa.array([1, None, 3]),
        pa.record_batch({"y": [1.0, None, 3.0]}),
    ],
)
def test_missing_numbers(observations):
    data = as_data(observations)
    assert_array_equal(data.numbers(), [[1], [np.nan], [3]])
    assert data.codes(symbols(3, 1)).tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    "observations",
    [
        ["b", None, "a"],
        ["b", float("nan"), np.str_("a")],
        np.array(["b", None, "a"]),
        np.ma.masked_equal(["b", "?", "a"], "?"),
        np.array(["b", None, "a"], np.dtypes.StringDType(na_object=None)),
        pd.Series(["b", None, "a"]),
        pd.Series(["b", None, "a"], dtype="string"),
        pd.Categorical(["b", None, "a"]),
        pd.Series(pd.Categorical(["b", None, "a"], ["unused", "a", "b"])),
        pl.Series(["b", None, "a"]),
        pl.Series(["b", None, "a"], dtype=pl.Categorical),
        pl.Series(["b", None, "a"], dtype=pl.Enum(["unused", "a", "b"])),
        pa.chunked_array([["b", None], ["a"]]),
        pa.chunked_array([pa.array(["b", None]).dictionary_encode(), pa.array(["a"]).dictionary_encode()]),
    ],
)
def test_missing_symbols(observations):
    codes = as_data(observations).codes(symbols("a", "b"))
    assert (codes.tolist(), codes.dtype) == ([1, 2, 0], np.uint8)


@pytest.mark.parametrize(
    "names",
    [
        tuple("ACG晴"),
        ("dirty", "clean", ""),
        tuple(f"word{number}" for number in range(3000)),
        (5, 3, 900),
        (-1, 2**40, 0),
        tuple(range(256)),
    ],
)
def test_long_arrays_are_coded_exactly(names):
    expected = np.random.default_rng(0).integers(len(names) - 1, size=70_000)
    expected[-2] = len(names) - 1  # one that no sample sees
    assert_array_equal(as_data(np.array(names)[expected]).codes(symbols(*names)), expected)


def test_long_floats_and_bytes_are_symbols_too():
    assert as_data(np.tile([2.0, np.nan, 0.0], 200)).codes(symbols(0, 1, 2)).tolist() == [2, 3, 0] * 200
    assert as_data(np.frombuffer(b"CA" * 200, "S1")).codes(symbols("A", "C")).tolist() == [1, 0] * 200


def test_nothing_is_retyped():
    big = 2**53
    assert as_data([1, "a", "1"]).levels == ((1, "a", "1"),)
    assert as_data([2**70, 1]).codes(symbols(1, 2**70)).tolist() == [1, 0]
    for observations in ([big + 1, None, big], pl.Series([big + 1, None, big])):
        assert as_data(observations).codes(symbols(big, big + 1)).tolist() == [1, 2, 0]
    assert as_data([[0.5, big + 1]]).codes(symbols(big, big + 1), channel=1).tolist() == [1]


def test_channels_of_numbers_and_symbols_sit_side_by_side():
    data = as_data([(0.5, "a"), (None, "b"), (1.5, None)])
    assert_array_equal(data.values[:, 0], [0.5, np.nan, 1.5])
    assert data.codes(symbols("b", "a"), channel=1).tolist() == [1, 0, 2]
    with pytest.raises(DataError, match=r"'a' at position 0 \(column 1\) is not a number"):
        data.numbers()


@pytest.mark.parametrize(
    ("observations", "count", "message"),
    [
        ([0, 1, 3, 2], 3, r"symbol 3 at position 2\. .* 0 to 2\."),
        (np.array([0, -1]), 3, "symbol -1 at position 1"),
        (np.array([0, -100], np.int8), 200, "symbol -100 at position 1"),
        ([0, None, 1.5], 3, "symbol 1.5 at position 2"),
        ([0, "1"], 3, "symbol '1' at position 1"),
        (np.append(np.zeros(70_000, int), 9), 3, "symbol 9 at position 70000"),
        (Data.from_sequences([[0], [], [1, 7]]), 3, "symbol 7 at position 1 of sequence 2"),
        (pd.Series([0, 7], ["x", "y"], name="roll"), 3, r"position 1 \(index y, column 'roll'\)"),
    ],
)
def test_an_unknown_symbol_is_named_with_its_place(observations, count, message):
    with pytest.raises(DataError, match=message):
        as_data(observations).codes(Names(None, count, "symbol"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Data("ACGT"), r"list\(text\)"),
        (lambda: Data(3), "not 3"),
        (lambda: Data({"y": [1]}), "must be a list"),
        (lambda: Data([[1, 2], [3]]), r"position 1 holds \[3\].*from_sequences"),
        (lambda: Data([1, [2]]), r"\[2\] at position 1"),
        (lambda: Data(np.zeros((2, 2, 2))), r"\(2, 2, 2\)"),
        (lambda: Data(np.zeros(2, complex)), "complex"),
        (lambda: Data([1, 2], lengths=[1, 2]), "add up to 3, but there are 2 rows"),
        (lambda: Data([1, 2], lengths=[3, -1]), "sequence 1 is -1"),
        (lambda: Data([1, 2], lengths=[1.5, 0.5]), "sequence 0 is 1.5"),
        (lambda: Data([1, 2], lengths=2), "list of numbers"),
        (lambda: Data([1, 2], weights=[1, 1]), "2 weights for 1 sequences"),
        (lambda: Data([1, 2], weights=[np.inf]), "sequence 0 is inf"),
        (lambda: Data([1, 2], labels=["a"]), "1 labels for 2 rows"),
        (lambda: Data([1, 2, 3], times=[2, 1, 3]), "backwards at position 1: 1 follows 2"),
        (lambda: Data([1, 2, 3], times=[date(2024, 1, day) for day in (2, 1, 3)]), "backwards"),
        (lambda: Data([1, 2, 3], times=[datetime(2024, 1, day, tzinfo=UTC) for day in (2, 1, 3)]), "backwards"),
        (lambda: Data.from_sequences([1, 2]), "not 1"),
        (lambda: Data.from_sequences([np.zeros((2, 2)), np.zeros(2)]), "Sequence 1 has the shape"),
        (lambda: Data.from_sequences([[1], [2, 3]], labels=[[0, 0], [0]]), "labels have lengths 2, 1"),
        (lambda: Data.from_frame(pl.DataFrame(VISITS), by="who"), "no column 'who' for by=.*'id', 'day'"),
        (lambda: Data.from_frame(pl.DataFrame(VISITS), by="known"), "'known' is missing at position 1"),
        (lambda: Data.from_frame(pl.DataFrame({"id": [1]}), by="id"), "no column left"),
        (lambda: Data.from_frame(pl.LazyFrame(VISITS)), "Collect"),
        (lambda: Data.from_frame(pd.DataFrame([[1, 2]], columns=["y", "y"])), "name of its own"),
    ],
)
def test_malformed_data_is_refused(make, message):
    with pytest.raises(DataError, match=message):
        make()


def test_sequences_of_any_length_and_kind():
    parts = [np.array(["a"]), [], pl.Series(["b", None]), np.array([1])]
    data = Data.from_sequences(parts, weights=[1, 0, 2, 1], labels=[[0], [], [None, 1], [0]])
    assert data.offsets.tolist() == [0, 1, 1, 3, 4]
    assert data.codes(symbols("a", "b", 1)).tolist() == [0, 1, 3, 2]
    assert [part.n_rows for part in data] == [1, 0, 2, 1]
    assert (data[-2].weights.tolist(), data[2].label_codes(symbols(0, 1)).tolist()) == ([2], [2, 1])
    assert columns_of(data.to_frame({"x": np.arange(4)})) == {"sequence": [0, 2, 2, 3], "x": [0, 1, 2, 3]}


def test_masks_survive_concatenation():
    data = Data.from_sequences([np.ma.masked_equal([1, 2], 2), np.array([3])])
    assert_array_equal(data.values[:, 0], [1, np.nan, 3])


@pytest.mark.parametrize("empty", [[], np.empty(0), np.empty(0, str), pl.Series([], dtype=pl.String)])
def test_an_empty_sequence(empty):
    data = as_data(empty)
    assert (data.codes(symbols("a")).shape, data.numbers().shape, data.offsets.tolist()) == ((0,), (0, 1), [0, 0])


@FRAMES
def test_interleaved_groups_are_brought_together(frame_type):
    data = pickle.loads(pickle.dumps(visits(frame_type)))
    assert (data.keys, data.columns, data.lengths.tolist()) == (("q", "p"), ("y",), [3, 2])
    assert data.order.tolist() == [0, 2, 4, 1, 3]
    assert_array_equal(data.values[:, 0], [0.5, np.nan, 4.5, 1.5, 3.5])
    assert (data.times.tolist(), data.inputs.tolist()) == ([1, 2, 3, 1, 5], [1, 3, 5, 2, 4])
    assert data.label_codes(symbols("a", "b")).tolist() == [0, 2, 0, 2, 1]
    assert data.place(4, 0) == data[1].place(1, 0) == "position 1 of sequence 'p' (row 3, column 'y')"


@FRAMES
@pytest.mark.parametrize("backend", [None, "polars", "pandas", "pyarrow"])
def test_results_line_up_with_the_frame(frame_type, backend):
    data = visits(frame_type)
    frame = data.to_frame({"day": np.array(list("vwxyz"))}, backend)
    assert type(frame).__module__.startswith(backend or type(frame_type(VISITS)).__module__)
    assert columns_of(frame) == {"id": VISITS["id"], "day_": VISITS["day"], "day": list("vwxyz")}
    assert columns_of(data[1].to_frame({}, backend)) == {"id": ["p", "p"], "day": [1, 5]}


def test_a_pandas_index_is_kept_even_with_duplicates():
    frame = pd.DataFrame({"id": [1, 1, 2], 0: [1.0, 2.0, 3.0]}, index=["x", "x", "y"])
    data = Data.from_frame(frame, by="id")
    assert data.to_frame({"p": np.arange(3)}).index.tolist() == ["x", "x", "y"]
    assert data[1].to_frame({"p": np.arange(1)}).to_dict() == {"id": {"y": 2}, "p": {"y": 0}}


@FRAMES
def test_dates_may_restart_between_sequences_only(frame_type):
    frame = frame_type({"id": [1, 2, 2], "day": [date(2024, 1, day) for day in (3, 1, 2)], "y": [1, 2, 3]})
    assert Data.from_frame(frame, by="id", time="day").times.dtype.kind == "M"
    with pytest.raises(DataError, match="backwards at position 1"):
        Data.from_frame(frame, columns="y", time="day")


@given(st.lists(st.tuples(st.integers(-2, 2), st.sampled_from("ab")), max_size=30))
def test_grouping_by_two_columns_agrees_with_a_dictionary(ids):
    expected = {}
    for row, key in enumerate(ids):
        expected.setdefault(key, []).append(row)
    frame = pl.DataFrame(ids, {"n": pl.Int64, "s": pl.String}, orient="row").with_row_index("y")
    data = Data.from_frame(frame, by=["n", "s"])
    assert data.keys == tuple(expected)
    assert [part.values[:, 0].tolist() for part in data] == list(expected.values())


def test_names_of_mixed_types_reach_every_library():
    states = symbols(1, "a").array
    assert make_frame({"state": states})["state"].to_list() == ["1", "a"]
    assert make_frame({"state": states}, "pandas")["state"].tolist() == [1, "a"]


def doses():
    frame = {"id": list("abab"), "t": [1, 1, 2, 2], "x": [0.5, 1.5, 2.5, 3.5], "s": list("uvvu"), "dose": [1, 2, 3, 4]}
    return Data.from_frame(pl.DataFrame(frame | {"z": list("pqpq")}), by="id", time="t", inputs="dose", label="z")


def test_inputs_shift_within_each_sequence():
    data = doses()
    assert (data.input_columns, data.has_labels, Data([1]).has_labels) == (("dose",), True, False)
    np.testing.assert_array_equal(data.shift_inputs().inputs, [np.nan, 1, np.nan, 2])
    assert data.inputs.tolist() == [1, 3, 2, 4]
    assert Data([1, 2, 3], inputs=list("abc")).shift_inputs(2).inputs.tolist() == [None, None, "a"]
    with pytest.raises(DataError, match="no inputs"):
        Data([1]).shift_inputs()


def test_channels_are_selected_by_name_or_number():
    data = doses().select(["s", 0])
    assert (data.columns, data.levels, data.keys) == (("s", "x"), (("u", "v"), None), ("a", "b"))
    assert data.select("x").numbers()[:, 0].tolist() == [0.5, 2.5, 1.5, 3.5]
    with pytest.raises(DataError, match="no column 'y'"):
        data.select("y")


def test_whole_sequences_are_taken():
    data = doses().take([1, 0, 1])
    assert (data.keys, data.lengths.tolist(), data.inputs.tolist()) == (("b", "a", "b"), [2] * 3, [2, 4, 1, 3, 2, 4])
    assert data.label_codes(Names(["p", "q"], 2, "state")).tolist() == [1, 1, 0, 0, 1, 1]
    assert data[1].to_frame({}).rows() == [("a", 1), ("a", 2)]
    assert Data([1, 2, 3], lengths=[1, 0, 2], weights=[4, 5, 6]).take([2, 1]).weights.tolist() == [6, 5]


def test_a_place_names_an_unnamed_column_by_a_plain_number():
    assert Data(np.zeros((2, 2))).place(np.int64(1), np.int64(0)) == "position 1 (column 0)"


def test_users_are_shown_only_what_the_manual_has():
    data, manual = doses(), (Path(__file__).parents[2] / "docs").glob("*.md")
    promised = set(re.findall(r"[Dd]ata\.(\w+)", "".join(page.read_text("utf-8") for page in manual)))
    shown = {name for name in dir(data) if not name.startswith("__")}
    assert {"take", "n_rows", "times"} <= shown <= promised
    assert all(hasattr(data, name) for name in shown)


@pytest.mark.parametrize(("count", "run"), [(3, 1), (300, 1), (300, 7), (70_000, 1), (140_000, 2)])
def test_long_interleaved_groups_agree_with_a_dictionary(count, run):
    ids, expected = np.random.default_rng(count).integers(count, size=150_000 // run).repeat(run), {}
    ids[-1] = count  # one that first comes at the very end
    for row, key in enumerate(ids.tolist()):
        expected.setdefault(key, []).append(row)
    data = Data.from_frame(pl.DataFrame({"id": ids, "y": np.arange(len(ids))}), by="id")
    assert (data.keys, data.lengths.tolist()) == (tuple(expected), [len(rows) for rows in expected.values()])
    assert data.values[:, 0].tolist() == [row for rows in expected.values() for row in rows]


@pytest.mark.parametrize("backend", ["polars", "pandas", "pyarrow"])
@pytest.mark.parametrize("common", [["calm", "busy"], ["s1", "s2", "s"], ["ab", "ba", "aa"], ["晴れ", "雨"]])
def test_long_columns_of_text_go_out_and_come_back(backend, common):
    words = np.random.default_rng(0).choice(common, 4000).tolist()
    words[2], words[6] = common[0] + "er", "\U0001f327"  # which a sample misses
    words = np.repeat(words, 2)[::2]
    frame = make_frame({"word": words}, backend)
    assert columns_of(frame) == {"word": words.tolist()}
    for data in (Data(frame), Data(words)):
        assert [data.levels[0][code] for code in data.values[:, 0]] == words.tolist()


def test_narrow_polars_numbers_with_gaps_become_doubles():
    for dtype in (pl.Boolean, pl.Int8, pl.UInt16):
        assert Data(pl.Series([1, None]).cast(dtype)).values.dtype == np.float64


@pytest.mark.parametrize("backend", ["polars", "pyarrow"])
@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_gap_in_a_pandas_column_of_times_goes_to_another_library(backend, dtype):
    frame = pd.DataFrame({"when": pd.Series(["dawn", None, "dusk"], dtype=dtype), "y": [1.0, 2.0, 3.0]})
    assert columns_of(Data.from_frame(frame, time="when").to_frame({}, backend)) == {"when": ["dawn", None, "dusk"]}


@pytest.mark.parametrize("wrap", [lambda array: array, lambda array: pa.chunked_array([array])])
def test_a_gap_among_dictionary_encoded_times_stays_a_gap(wrap):
    times = wrap(pa.array([1, None, 3]).dictionary_encode())
    assert_array_equal(Data([0.0, 1.0, 2.0], times=times).times, [1, np.nan, 3])


def test_the_examples_of_attributes_run():
    """The usual collection of examples does not see the docstring under an attribute."""
    texts = re.findall(r'(?ms)^    \w+: [^\n]*\n    """(.*?)"""', inspect.getsource(Data))
    assert len(texts) == 8
    for text in texts:
        example = doctest.DocTestParser().get_doctest(text, {"wh": wh}, "Data", None, None)
        failed, attempted = doctest.DocTestRunner().run(example)
        assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize("width", [4, 5, 8, 11])
@pytest.mark.parametrize("kind", ["f8", "i8", "f4"])
@pytest.mark.parametrize("library", [pd, pl])
def test_a_long_and_wide_frame_keeps_each_value_in_its_place(library, kind, width):
    values = np.arange(20_000 * width).astype(kind).reshape(-1, width)
    frame = library.DataFrame({f"y{at}": column for at, column in enumerate(values.T)})
    np.testing.assert_array_equal(wh.Data.from_frame(frame, columns=list(frame.columns)).values, values, strict=True)
