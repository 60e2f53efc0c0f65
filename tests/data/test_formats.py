import gzip
import io
import json
from datetime import date

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from xlsxwriter import Workbook

from wonham.common.names import Names
from wonham.data.files import read
from wonham.errors import DataError

TABLE = pl.DataFrame(
    {"Id": ["007", "7", "007"], "day": [date(2024, 2, day) for day in (1, 2, 3)], "flow": [1.234567890123e-12, None, 3]}
)


@pytest.fixture
def parse(tmp_path):
    def parse(content, name="f", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(tmp_path / name, **options)

    return parse


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def workbook(**sheets):
    with Workbook(file := io.BytesIO(), {"default_date_format": "yyyy-mm-dd", "nan_inf_to_errors": True}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at + 1, 1, row)
    return file.getvalue()


def words(data):
    return [data.levels[0][code] for code in data.values[:, 0]]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("kind", ["csv", "parquet", "ipc", "ipc_stream", "ndjson", "json", "excel"])
def test_one_table_in_every_format(parse, monkeypatch, kind, pack, piped):
    if kind == "excel":
        content = pack(workbook(flows=[["River flow"], [], TABLE.columns, *TABLE.rows()], blank=[]))
    else:
        content = pack(saved(getattr(TABLE, f"write_{kind}")))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    data = read("-", by="id", time="day") if piped else parse(content, by="id", time="day")
    assert (data.keys, data.columns) == (("007", "7"), ("flow",))
    assert_array_equal(data.numbers()[:, 0], [1.234567890123e-12, 3, np.nan])
    assert data.times.tolist() == [date(2024, 2, day) for day in (1, 3, 2)]


def test_numpy_files(parse):
    matrix = np.array([[1, 2], [3, -9]], ">f8")
    assert_array_equal(parse(saved(lambda f: np.save(f, matrix)), missing=-9).numbers(), [[1, 2], [3, np.nan]])
    assert words(parse(saved(lambda f: np.save(f, np.array([b"NA", b"007"]))))) == ["NA", "007"]
    assert parse(saved(lambda f: np.savez(f, t=[5, 6], y=[1, 2])), "f.npz", time="t").times.tolist() == [5, 6]
    with pytest.raises(DataError, match="as NumPy"):
        parse(saved(lambda f: np.save(f, np.array([{}]))))


def test_a_sheet_is_chosen_by_name_or_number(parse):
    content = workbook(old=[["y"], [1]], new=[["y"], [2]])
    with pytest.raises(DataError, match=r"'old', 'new'.*--sheet"):
        parse(content)
    assert parse(workbook(notes=[["Read me"]], data=[["y"], [3]]), columns="y").values.item() == 3
    with pytest.raises(DataError, match=r"'#DIV/0!'.*line 4"):
        parse(workbook(data=[["y"], [1], [np.inf]])).numbers()
    assert [parse(content, sheet=sheet).values.item() for sheet in ("NEW", 1)] == [2, 1]


def test_tagged_text(parse):
    content = '"\tPUNCT\r\n#\tSYM\r\nNA\tX\r\n\r\n\r\n007\tNUM\r\nNew York\tX\r\n1.50\tNUM\r\n'
    data = parse(content, "f.tsv")
    assert (words(data), data.lengths.tolist()) == (['"', "#", "NA", "007", "New York", "1.50"], [3, 3])
    assert data.label_codes(Names(["NUM", "PUNCT", "SYM", "X"], 4, "state")).tolist() == [1, 2, 3, 0, 3, 0]
    assert not parse(content, columns="token").has_labels
    with pytest.raises(DataError, match=r"Unknown symbol 'The'.*line 1"):
        parse("The DET\n\nthe DET\n").codes(Names(["the"], 1, "symbol"))
    assert parse("a\nb\n\nc\n", format="tagged").lengths.tolist() == [2, 1]
    assert parse("shoes\tsky\ndirty\train\n\nclean\tsun\n", "f.tsv").columns == ("shoes", "sky")


@pytest.mark.parametrize("name", ["train", "test"])
def test_the_english_web_treebank(shared, name):
    case = shared / "cases" / "pos_ewt"
    data, sizes = read(case / f"{name}.tsv"), json.loads((case / "expected.json").read_text())["sizes"]
    assert (data.n_sequences, data.n_rows) == (sizes[f"{name}_sentences"], sizes[f"{name}_tokens"])
    tokens, tags = zip(
        *(line.split("\t") for line in (case / f"{name}.tsv").read_text().split("\n") if line), strict=True
    )
    states = Names(sorted(set(tags)), len(set(tags)), "state")
    assert (tuple(words(data)), tuple(states.array[data.label_codes(states)])) == (tokens, tags)


def test_words(parse):
    assert words(parse("H T  NA 007\n")) == ["H", "T", "NA", "007"]
    assert words(parse("H T\nT H\nH", symbols=["H", "T"])) == list("HTTHH")
    assert words(parse("light rain\nrain\n", symbols=["light", "rain", "light rain"])) == ["light rain", "rain"]
    with pytest.raises(DataError, match=r"several values.*--data-format"):
        parse("1.5\n2 3\n4\n").numbers()
    assert parse("1.5 2\n3 4\n", format="words").numbers()[:, 0].tolist() == [1.5, 2, 3, 4]


@pytest.mark.parametrize(
    "content", ['{"y": 1}\n\n{}\n{"y": NaN}\n{"y": 2.5}\n', '[{"y": 1}, {}, {"y": NaN}, {"y": 2.5}]']
)
def test_json_keeps_its_gaps(parse, content):
    assert_array_equal(parse(content).numbers()[:, 0], [1, np.nan, np.nan, 2.5])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"y": 1}\n\n{"y": \n', "line 3 of"),
        ('{"y": 1}\n{"Y": 2}\n', "'y' in some rows and 'Y' in others"),
        ('{"y": [1, 2]}\n', "Give each value a column"),
        ('{"y": 1}\n\n{"y": "high"}\n', "'high'.*line 3"),
        (b"PAR1 cut short", "as Parquet"),
        (b"ARROW1 cut short", "Cannot read"),
        (b"PK\x03\x04 cut short", "as a workbook"),
        (gzip.compress(b"y\n1\n", mtime=0)[:-6], "Cannot read"),
    ],
)
def test_faults_are_named(parse, content, message):
    with pytest.raises(DataError, match=message):
        parse(content).numbers()
