"""Tables as other programs save them give the values of the plain table."""

import bz2
import gzip
import io
import pickle
import sqlite3
import tarfile
import wave
import zipfile
from contextlib import closing
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io
from numpy.testing import assert_array_equal
from xlsxwriter import Workbook

import wonham as wh
from wonham.data.files import read_blocks, write_frames

VALUES = np.random.default_rng(0).normal(20, 5, (12, 2)).round(2)
DAYS = [date(2024, 1, day) for day in range(13, 25)]


@pytest.fixture
def parse(tmp_path):
    def parse(content, name="f.txt", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return wh.read(tmp_path / name, **options)

    return parse


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def body(form):
    return "".join(form.format(a=a, b=b, n=at + 1, day=DAYS[at]) + "\n" for at, (a, b) in enumerate(VALUES))


def texts(data):
    return [data.levels[0][code] for code in data.values[:, 0]]


PLAIN = {
    "savetxt with a header": saved(lambda file: np.savetxt(file, VALUES, header="a b")),
    "savetxt with commas": saved(lambda file: np.savetxt(file, VALUES, header="run 7\na,b", delimiter=",")),
    "aligned": "    a        b\n" + body("{a:7.2f} {b:8.2f}  "),
    "under a title": "Readings from the north site\na b\n" + body("{a} {b}"),
    "commented names and units": "#a b\n#m s\n" + body("{a} {b}"),
    "spaces and decimal commas": "a b\n" + body("{a} {b}").replace(".", ","),
    "write.table": '"a" "b"\n' + body('"{n}" {a} {b}'),
    "write.table with tabs": "a\tb\n" + body("r{n}\t{a}\t{b}"),
    "write.table with commas": '"a","b"\n' + body('"{n}",{a},{b}'),
    "write.csv with names": '"","a","b"\n' + body('"site {n}",{a},{b}'),
    "write.csv2": '"";"a";"b"\n' + body('"{n}";{a};{b}').replace(".", ","),
    "to_string": pd.DataFrame(VALUES, columns=["a", "b"]).to_string(),
    "a filtered index": pd.DataFrame(VALUES, np.arange(12) ** 2, ["a", "b"]).to_csv(),
    "units": "a,b\ndegC,m3/s\n" + body("{a},{b}"),
    "one unit": "a;b\n;%\n" + body("{a};{b}"),
    "units between spaces": "a b\n(m) (s)\n" + body("{a} {b}"),
    "comments of MATLAB": "% made by a script\n% a b\n" + body("{a} {b}"),
    "ruled": "a    b\n---- ----\n" + body("{a} {b}"),
    "row names and a last separator": ",a,b,\n" + body("{n},{a},{b},"),
    "a heading over the names": "Site,Site\na,b\n" + body("{a},{b}"),
}


@pytest.mark.parametrize("options", [{}, {"columns": ["a", "b"]}], ids=["by default", "by name"])
@pytest.mark.parametrize("layout", PLAIN)
def test_one_table_in_many_layouts(parse, layout, options):
    data = parse(PLAIN[layout], **options)
    assert data.columns == ("a", "b")
    assert_array_equal(data.numbers(), VALUES)


@pytest.mark.parametrize("width", [1, 2, 5])
@pytest.mark.parametrize("form", ["%.18e", "%8.2f", "%d"])
def test_what_numpy_saves_is_what_numpy_loads(parse, width, form):
    content = saved(lambda file: np.savetxt(file, np.random.default_rng(1).normal(0, 99, (30, width)), form))
    assert_array_equal(parse(content).numbers(), np.loadtxt(io.BytesIO(content), ndmin=2))


@pytest.mark.parametrize("content", ['"x"\n' + body('"{n}" {a}'), "x\n°C\n" + body("{a}"), "x\n[m]\n" + body("{a}")])
def test_one_column_with_row_names_or_a_unit(parse, content):
    data = parse(content)
    assert (data.columns, data.numbers().tolist()) == (("x",), VALUES[:, :1].tolist())


@pytest.mark.parametrize(
    ("heading", "row", "columns"),
    [
        ("Price,Close,Open\nTicker,7203.T,7203.T\nDate,,\n", "{day},{a},{b}", ["Close", "Open"]),
        ("Ticker,X,X\nPrice,Close,Open\nDate,,\n", "{day},{a},{b}", ["Close", "Open"]),
        ("Price,Low,Low,High,High\nTicker,X,Y,X,Y\nDate,,,,\n", "{day},{a},1,2,{b}", ["Low X", "High Y"]),
        (
            '"TOA5","Site","CR300","71","Std.1","CPU:a.CR3","9","Daily"\n"Date","RECORD","T","RH"\n'
            '"TS","RN","Deg C","%"\n"","","Avg","Smp"\n',
            '"{day} 00:00:00",{n},{a},{b}',
            ["T", "RH"],
        ),
    ],
)
@pytest.mark.parametrize("pace", ["whole", "live"])
def test_rows_of_tickers_and_units_are_part_of_the_header(tmp_path, heading, row, columns, pace):
    (path := tmp_path / "f.csv").write_text(heading + body(row))
    (data,) = read_blocks(path, pace, time="date", columns=columns)
    assert_array_equal(data.numbers(), VALUES)
    assert data.times.astype("datetime64[D]").tolist() == DAYS
    assert wh.read(path, columns=[len(row.split(","))]).columns == (columns[-1],)


@pytest.mark.parametrize("separator", [" ", ","])
@pytest.mark.parametrize("values", [["7", "12", "7"], ['"sun"', '"rain"', '"sun"']])
def test_a_vector_of_r(parse, separator, values):
    data = parse('"x"\n' + "".join(f'"{n}"{separator}{value}\n' for n, value in enumerate(values, 1)), symbols=["x0"])
    assert (data.columns, texts(data)) == (("x",), [value.strip('"') for value in values])


def test_dashes_for_units_and_dates_in_words(parse):
    assert parse("day,a\n,-\n" + body("{day},{a}"), columns="a").n_rows == 12
    content = "Price,Close\nTicker,X\nDate,\n" + body("{day:%d %b %Y},{a}")
    assert_array_equal(parse(content, time="Date", columns="Close").numbers(), VALUES[:, :1])


@pytest.mark.parametrize("content", ["sky,\n" + "sun,\nrain,\n" * 9, "Diary\n\nsky\n" + "sun\nrain\n" * 9])
def test_the_name_of_one_column_of_words_is_found(parse, content):
    data = parse(content)
    assert (data.columns, texts(data)) == (("sky",), ["sun", "rain"] * 9)


@pytest.mark.parametrize("first", ["NA,NA", ",", "?,?", "ERR,1", "-,"])
def test_a_first_row_of_gaps_or_faults_is_not_taken_for_units(parse, first):
    assert parse(f"a,b\n{first}\n" + body("{a},{b}"), empty_rows="missing").n_rows == 13


@pytest.mark.parametrize(
    "lines",
    [
        ["t", *(f"{a} °C" for a in VALUES[:, 0])],
        ["Heart rate", *(f"{60 + at} bpm" for at in range(12))],
        ["sky", *["light rain", "heavy snow", "light snow"] * 4],
        ["mode", *["level 1", "level 2", "level 3"] * 4],
    ],
)
def test_a_value_with_a_space_is_one_value(parse, lines):
    assert texts(parse("\n".join(lines) + "\n")) == lines[1:]


def test_digits_grouped_by_spaces_are_one_number(parse):
    assert parse("y\n1 234.5\n12 345.5\n7 000.5\n").numbers().tolist() == [[1234.5], [12345.5], [7000.5]]


def test_a_table_between_spaces_that_lacks_a_cell_is_not_run_together(parse):
    with pytest.raises(wh.DataError, match=r"Line 13 .* only 4 of the table's 5 cells.*--data-format words"):
        parse(body("{a} {b} {a} {b} {a}") + "1.5 2.5 3.5 4.5\n" + body("{a} {b} {a} {b} {a}"))
    assert parse("1 6 6 2 3\n4 4 1 5 6\n2 2\n").numbers().shape == (12, 1)


def test_decimal_commas_without_a_header(parse):
    assert parse("3,25\n2,05\n2,5\n").numbers().tolist() == [[3.25], [2.05], [2.5]]
    with pytest.raises(wh.DataError, match="decimal commas, or two columns"):
        parse("".join(f"{at % 3},{at % 10}\n" for at in range(20)))
    assert parse("".join(f"{at % 3},{at % 4}\n" for at in range(20))).numbers().shape == (20, 2)


@pytest.mark.parametrize("separator", [",", "\t", " ", ";"])
@pytest.mark.parametrize("marks", [['"so', 'on"'], ['"', '"'], ['"', '"', '"'], ['"'], ['6"', '9"']], ids=" ".join)
@pytest.mark.parametrize("apart", [1, 2, 9])
def test_stray_quotation_marks_swallow_no_rows(parse, separator, marks, apart):
    tokens = ["red", "fox", "12"] * 12
    tokens[3 : 3 + apart * len(marks) : apart] = marks
    content = "".join(f"{token}{separator}X{separator}O\n" for token in ["word", *tokens])
    assert texts(parse(content, columns="word", separator=separator)) == tokens


def test_a_quotation_mark_in_two_cells_of_a_row(parse):
    content = 'word\tlemma\ttag\nsaid\tsay\tV\n"\t"\tP\nno\tno\tX\n'
    assert texts(parse(content, columns="tag")) == ["V", "P", "X"]


@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_quoted_cell_may_still_span_lines(parse, separator):
    notes = ["a", "two\nlines", "wet, cold\nwindy, grey", 'a "b"\n\nc', "\nlate", "z"]
    for order in (["y", "note"], ["note", "y"], ["y", "note", "z"]):
        frame = pd.DataFrame({"y": VALUES[:6, 0], "note": notes, "z": 1.5})[order]
        assert_array_equal(parse(frame.to_csv(sep=separator, index=False), columns="y").numbers(), VALUES[:6, :1])


def test_a_merged_cell_covers_all_its_rows(parse):
    with Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.merge_range("B2:D2", "Trial results")
        sheet.write_row("B3", ["id", "phase", "y"])
        sheet.merge_range("B4:B7", "ann")
        sheet.merge_range("B8:B9", "bob")
        sheet.merge_range("C4:C5", "rest")
        sheet.merge_range("C6:C9", "work")
        sheet.write_column("D4", VALUES[:6, 0])
    data = parse(file.getvalue(), "f.xlsx", by="id", label="phase")
    assert (data.keys, data.lengths.tolist()) == (("ann", "bob"), [4, 2])
    assert data.labels.tolist() == ["rest"] * 2 + ["work"] * 4


def test_merged_cells_of_opendocument(parse):
    def cell(text, more=""):
        return f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'

    rows = [cell("id") + cell("y"), cell("ann", 'table:number-rows-spanned="2"') + cell("1.5")]
    rows += ["<table:covered-table-cell/>" + cell("2.5"), cell("bob") + cell("3.5")]
    spaces = (
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {" ".join(spaces)}><office:body><office:spreadsheet><table:table table:name="S">'
            + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
            + "</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    assert parse(file.getvalue(), "f.ods", by="id").lengths.tolist() == [2, 1]


@pytest.mark.parametrize("kind", [date, datetime])
def test_early_dates_survive_a_workbook(parse, kind):
    days = [kind(1659, 1, 1), kind(1899, 12, 31), kind(1900, 2, 28), kind(1900, 3, 1), kind(2024, 5, 6)]
    content = saved(lambda file: write_frames([pl.DataFrame({"day": days, "y": VALUES[:5, 0]})], file, "xlsx"))
    assert_array_equal(parse(content, "f.xlsx", time="day").times, np.array(days, "datetime64[D]"))


def sound(file):
    with wave.open(file, "wb") as out:
        out.setparams((1, 2, 8000, 0, "NONE", ""))
        out.writeframes(bytes(100))


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("f.csv", "y\n1\n")


def tarred(file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("f.csv"))


def database():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table t (y)")
        return connection.serialize()


BINARY = {
    "MATLAB": saved(lambda file: scipy.io.savemat(file, {"y": VALUES})),
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(50),
    "RDS": gzip.compress(b"X\n\0\0\0\x03" + bytes(50)),
    "pickle": pickle.dumps(VALUES),
    "WAV": saved(sound),
    "ZIP": saved(zipped),
    "tar": saved(tarred),
    "bzip2": bz2.compress(b"y\n1\n"),
    "SQLite": database(),
    "HTML": b"<html><table><tr><td>1</td></tr></table></html>",
    "binary file": np.random.default_rng(0).normal(size=5000).tobytes(),
    "binary file of": np.arange(50.0).tobytes(),
}


@pytest.mark.parametrize("kind", BINARY)
def test_a_file_that_is_not_read_is_named(parse, kind):
    with pytest.raises(wh.DataError, match=kind) as refusal:
        parse(BINARY[kind], "f.dat")
    assert "encoding" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "cp1251"])
def test_text_in_another_encoding_is_not_called_binary(parse, encoding):
    with pytest.raises(wh.DataError, match="--encoding"):
        parse("Ёлка\n1.5\n".encode(encoding))


def two_sheets(file):
    with Workbook(file) as book:
        book.add_worksheet("notes").write(0, 0, "Read me")
        book.add_worksheet("data").write_column(0, 0, ["y", 1.5, 2.5])


@pytest.mark.parametrize(
    "content",
    ["y\n1,5\n2,5\n", "0\n1.5\n2.5\n", "t,y\n1,1.5\n2,2.5\nTotal,4\n", "t,y\n1,1.5\n2,2.5\n3", saved(two_sheets)],
    ids=["decimal commas", "column numbers", "a total", "cut short", "two sheets"],
)
def test_a_doubt_ends_with_a_call_that_works(parse, content):
    with pytest.raises(wh.DataError, match="This would work: ") as refusal:
        parse(content, columns=2 if content[:2] == "t," else None)
    data = eval(str(refusal.value).partition("This would work: ")[2], {"wonham": wh})
    assert data.numbers().tolist() == [[1.5], [2.5]]
