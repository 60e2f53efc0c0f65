import io
import pickle
from datetime import datetime

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from wonham.common.names import Names
from wonham.data.files import read, read_blocks, read_literal
from wonham.errors import DataError


@pytest.fixture
def parse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def parse(content, name="f.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(name, **options)

    return parse


def codes(data, *names):
    return data.codes(Names(names, len(names), "symbol")).tolist()


@pytest.mark.parametrize(
    "content",
    [
        "day,flow\n1,1200.5\n2,\n3,-3\n",
        "\ufeffday,flow\r\n1,1200.5\r\n2,\r\n3,-3",
        "day,flow\r1,1200.5\r2,\r3,-3\r",
        "day\tflow\n1\t1200.5\n2\t\n3\t-3\n",
        "day|flow\n1|1200.5\n2|NA\n3|-3\n",
        "day;flow\n1;1200,5\n2;\n3;-3\n",
        "sep=;\nday;flow\n1;1.200,5\n2;#N/A\n3;\u22123\n",
        "day;flow\n1;1200.5\n2\n3;-3.0\n",
        'day,flow\n1,"$1,200.50"\n2,N/A\n3,-$3.00\n',
        "day;flow\n1;1.200,50 €\n2;\n3;-3,00 €\n",
        '"day","flow"\n"1","1,200.5"\n"2",""\n"3","-3"\n',
        'day, "flow"\n1, "1200,5"\n2, \n3, "-3"\n',
        " Day , FLOW \n 1 , 1.2005e3 \n 2 , nan \n 3 , -3 \n",
        "\n\nday,flow\n\n1,+1200.5\n,\n2,\n  \n3,-3\n\n\n",
        "River flow\n\nday,flow\n1,1200.5\n2,\n3,-3\n",
        "River flow, 2024\nday;flow\n1;1200,5\n2;\n3;-3\n",
        "River flow,,\n,,\nday,flow,\n1,1200.5,\n2,,\n3,-3,\n",
        "day,flow\n1,1200.5,\n2,,\n3,-3,\n",
        "flow,day\n1200.5,1\n,2\n-3,3\n",
    ],
)
def test_one_table_however_it_is_saved(parse, content):
    data = parse(content, time="day")
    assert_array_equal(data.numbers(), [[1200.5], [np.nan], [-3]])
    assert data.times.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n1,\n3,4\n",
        "1,\n3,4\n",
        "Title\nx,y\n1,\n3,4\n",
        "Title,\nx,y\n1,\n3,4\n",
        "Title, with comma\n\nx,y\n1,\n3,4\n",
        "# made today\n1,\n\n3,4\n",
    ],
)
def test_the_table_is_found_without_column_names(parse, content):
    assert_array_equal(parse(content).numbers(), [[1, np.nan], [3, 4]])


@pytest.mark.parametrize(
    "content", ["shoes\ndirty\nclean\n", "dirty\nclean", "Shoes\n DIRTY\nClean \n\n", "My diary\n\nshoes\ndirty\nclean"]
)
def test_the_models_symbols_show_where_the_data_begins(parse, content):
    assert codes(parse(content, symbols=["dirty", "clean"]), "dirty", "clean") == [0, 1]


def test_a_symbol_taken_for_a_header_is_not_lost(parse):
    with pytest.raises(DataError, match=r"begins with 'dirty'.*header=False"):
        codes(parse("dirty\nclean\nclean\n"), "dirty", "clean")
    assert codes(parse("dirty\nclean\nclean\n", header=False), "dirty", "clean") == [0, 1, 1]
    assert codes(parse("dirty\ndirty\nclean\n", header=True), "dirty", "clean") == [0, 1]


def test_symbols_stay_as_written(parse):
    assert codes(parse("y\nNA\n007\n7\nnull\n"), "7", "007", "NA", "null") == [2, 1, 0, 3]
    assert codes(parse("y\n007\n7\n"), "7", "007") == [1, 0]
    assert codes(parse("y\n1.10\n1.1\n", symbols=["1.1", "1.10"]), "1.1", "1.10") == [1, 0]
    assert codes(parse("y\nTRUE\nfalse\n"), False, True) == [1, 0]
    assert codes(parse("y\n1\n2.0\n"), "1", "2") == [0, 1]
    assert parse("id,y\n007,1\n7,2\n", by="id").keys == ("007", "7")


def test_the_same_cells_are_numbers_to_a_model_of_numbers(parse):
    assert_array_equal(parse("y\nNA\n007\n+1\n").numbers()[:, 0], [np.nan, 7, 1])


def test_one_column_with_decimal_commas(parse):
    assert parse("y\n1,5\n2\n3,5\n4,5\n").numbers()[:, 0].tolist() == [1.5, 2, 3.5, 4.5]


@pytest.mark.parametrize("cells", [("$5", "$10"), ("$", "$$"), ("$1.50", "£2.50"), ("$1.50", "2.50")])
def test_price_bands_and_mixed_currencies_stay_text(parse, cells):
    assert parse("y\n" + "\n".join(cells * 3) + "\n").levels == (cells,)


def test_ids_that_look_alike_are_taken_as_written_with_a_warning(parse):
    assert parse("id,y\nS\u00fcd,1\nSu\u0308d,2\n", by="id").keys == ("Süd",)
    for one, other in [("North", "NORTH"), ("Aa", "AA"), ("North", "North.")]:
        with pytest.warns(UserWarning, match=f"'{one}', '{other}' in column 'id'"):
            assert parse(f"id,y\n{one},1\n{other},2\n", by="id").keys == (one, other)


def test_named_gaps(parse):
    assert_array_equal(parse("y\n-999\n2\n?\n", missing=[-999, "?"]).numbers()[:, 0], [np.nan, 2, np.nan])


@pytest.mark.parametrize("content", ["y\n1\n\n3\n\n", "y,z\n1,1\n,\n\n3,3\n"])
def test_an_empty_row_of_observations_is_a_missing_step_and_says_so(parse, content):
    with pytest.warns(UserWarning, match=r"missing steps \(line 3\).*empty_rows"):
        assert_array_equal(parse(content).numbers()[:, 0], [1, np.nan, 3])
    assert parse(content, empty_rows="skip").numbers()[:, 0].tolist() == [1, 3]
    assert parse(content, empty_rows="missing").n_rows == content.count("\n") - 1


@pytest.mark.parametrize(
    "days",
    [
        ("2024-02-01", "2024-02-13"),
        ("2024/2/1", "2024/2/13"),
        ("01/02/2024", "13/02/2024"),
        ("2/1/24", "2/13/24"),
        ("1.2.2024", "13.2.2024"),
        ("01-Feb-24", "13-Feb-24"),
        ("February 1, 2024", "February 13, 2024"),
        ("2024-02-01", "2024-02-13 00:00"),
        ("2024-02-01T00:00:00.000Z", "2024-02-13T01:00:00+01:00"),
        ("2/1/2024 12:00 AM", "2/13/2024 12:00 AM"),
    ],
)
def test_date_spellings(parse, days):
    data = parse(f"day;y\n{days[0]};1\n{days[1]};2\n", time="day")
    assert data.times.astype("datetime64[s]").tolist() == [datetime(2024, 2, 1), datetime(2024, 2, 13)]


@pytest.mark.parametrize(
    ("content", "options", "message", "remedy", "expected"),
    [
        ("y\n1,5\n2,0\n", {}, "decimal commas, or two columns", {"decimal": ","}, [1.5, 2]),
        ("t;y\n1;1.234\n", {"time": "t"}, r"'1.234' \(line 2 of f.csv.*--decimal", {"decimal": "."}, [1.234]),
        ('t,y\n1,"1,234"\n', {"time": "t"}, "'1,234'.*--decimal", {"decimal": "."}, [1234]),
        ("t,y\n01/02/2024,1\n", {"time": "t"}, "'01/02/2024'.*--date-format", {"date_format": "%d/%m/%Y"}, [1]),
        ("t,y\n1,5\n2,6\nTotal,11\n", {"columns": "y"}, "Line 4.*--skip-last", {"skip_last": 1}, [5, 6]),
        ("t,y\n1,5\n2,6\n\nSaved today\n", {"columns": "y"}, "Line 5.*--skip-last", {"skip_last": 1}, [5, 6]),
        ("Größe\n1\n".encode("cp1252"), {}, "not utf-8.*--encoding", {"encoding": "cp1252"}, [1]),
        ("y\n1\n".encode("utf-16-le"), {}, "--encoding", {"encoding": "utf-16-le"}, [1]),
        ("t:y\n1:5\n", {"columns": "y"}, "--separator", {"separator": ":"}, [5]),
        ("Title\ny\n1\n", {}, "'y' at position 0.*--skip", {"skip": 1}, [1]),
        ("y\n1.5\n?\n", {}, r"'\?' at position 1 \(line 3.*--missing", {"missing": "?"}, [1.5, np.nan]),
        ("0\n1.5\n2.5\n", {}, "column numbers that pandas writes.*--no-header", {"header": False}, [0, 1.5, 2.5]),
        ("0,1\n1.5,2.5\n", {}, "column numbers that pandas writes.*--header", {"header": True}, [1.5]),
        ("1,5\n2,6\n", {"columns": "y"}, "no header.*1 to 2", {"columns": 2}, [5, 6]),
        ("y,y\n1,5\n", {"columns": "y"}, "columns 1, 2", {"columns": "2"}, [5]),
    ],
)
def test_doubt_names_the_option_that_settles_it(parse, content, options, message, remedy, expected):
    with pytest.raises(DataError, match=message):
        parse(content, **options).numbers()
    assert_array_equal(parse(content, **options | remedy).numbers()[:, 0], expected)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (" \n", {}, "f.csv is empty"),
        ("y\n", {}, "no rows"),
        ("y\n1\n", {"skip": 5}, "no rows after line 5"),
        ("y\n1.5\n2.5x\n", {}, "'2.5x' at position 1"),
        ("y\n1.5\n2.5 3\n", {}, "'2.5 3' at position 1"),
        ("x,y\n1,2\n", {"by": "id"}, "no column 'id'. Its columns are 'x', 'y'"),
        ("x,y\n1,2\n1,2,5\n3,4\n", {}, "Line 3 of f.csv has 3 cells"),
        ('x,y\n1,2\n3,"4\n5,6\n', {}, "Line 3 of f.csv opens a quotation mark"),
        ("x;y\n1;1,5\n2;2,5\n3;x\n", {}, r"'x' at position 2 \(line 4 of f.csv, column 'y'\)"),
        ("x;y\n1;1,5\n2;2,5\n3;3.5\n", {}, "'3.5'.*decimal mark ','"),
        ('note,y\n"two\nlines",1\n\n,x\n', {"columns": "y"}, "line 5"),
        ("t,y\n2024-02-02,1\n2024-02-01,2\n2024-02-03,3\n", {"time": "t"}, "backwards at position 1 .line 3"),
        ("t,y\n2024-02-02,1\n2024-02-30,2\n", {"time": "t"}, "'2024-02-30'.*not a date"),
        ("y\n1\n", {"encoding": "klingon"}, "no text encoding 'klingon'"),
        ("y\n1\n", {"separator": "::"}, "one character"),
        ("y\n1\n", {"name": "f.fasta"}, "must begin with a record's name"),
        (">a\nAC\n", {"name": "f.txt", "by": "id"}, "no columns to choose"),
    ],
)
def test_faults_are_named_with_their_line(parse, content, options, message):
    with pytest.raises(DataError, match=message):
        parse(content, **options).numbers()


def test_groups_labels_and_inputs(parse):
    data = parse("id,y,dose,known\n2,1.5,10,1\n1,2.5,20,\n2,3.5,30,2\n", by="id", inputs="dose", label="known")
    data = pickle.loads(pickle.dumps(data))
    assert (data.keys, data.columns, data.inputs.tolist()) == ((2, 1), ("y",), [10, 30, 20])
    assert data.label_codes(Names([1, 2], 2, "state")).tolist() == [0, 1, 2]
    assert data.place(2) == "position 0 of sequence 1 (line 3 of f.csv)"


def test_fasta_records_are_sequences(parse):
    content = "\ufeff>one first\r\nAC\r\n; a comment\r\ngt\r\n\r\n>empty\r\n>two\r\nTn A"
    data = parse(content, "f.fa", missing="N")
    assert (data.keys, data.lengths.tolist()) == (("one", "empty", "two"), [4, 0, 3])
    assert codes(data, *"ACGT") == [0, 1, 2, 3, 3, 4, 0]
    assert data.to_frame({})["sequence"].to_list() == ["one"] * 4 + ["two"] * 3
    with pytest.raises(DataError, match=r"'N' at position 1 of sequence 'two' \(letter 2.*--missing"):
        codes(parse(content, "f.fa"), *"ACGT")


def test_a_letter_that_first_comes_late_in_a_genome(parse):
    assert codes(parse(">x\n" + "A" * 70_000 + "C", "f.fa"), "A", "C")[-2:] == [0, 1]


@pytest.mark.parametrize("content", [b"y\nC\nA\n", b">x\nCA\n"])
def test_standard_input(monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert codes(read("-"), "A", "C") == [1, 0]


def test_a_missing_file(tmp_path):
    with pytest.raises(DataError, match=r"Cannot read .*nowhere\.csv"):
        read(tmp_path / "nowhere.csv")


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_file_that_is_cut_short_says_so(end, tmp_path):
    (path := tmp_path / "cut.csv").write_text(f"a,b,c\n1.25,2,3\n4.25,5,\n7.2{end}")
    with pytest.raises(DataError, match=r"Line 4 .* only 1 of the table's 3 cells .*--skip-last"):
        read(path)
    assert (read(path, skip_last=1).n_rows, read(path, skip_last=0).n_rows) == (2, 3)
    path.write_text(f"a,b,c\n1.25,2,3\n4.25,5\n1,2,3\n7.25,8{end}")
    assert read(path).n_rows == 4


@pytest.mark.parametrize("content", ['y\n1\n""\n3\n4\n', 'y\r\r\n1\r\r\n""\r\r\n3\r\r\n4\r\r\n'])
def test_a_quoted_empty_cell_is_a_step_and_double_spacing_is_not(parse, content):
    with pytest.warns(UserWarning, match=r"missing steps \(line [35]\)"):
        assert_array_equal(parse(content).numbers()[:, 0], [1, np.nan, 3, 4])


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("pace", ["whole", "live"])
def test_a_row_that_has_lost_a_cell_is_never_shifted(tmp_path, quote, pace):
    table = [[f"2024-01-{day:02}", f"{day}.5", f"{day}.25", f"{quote}{day * 7}{quote}"] for day in range(1, 9)]
    for lost in range(3):
        rows = [row[:lost] + row[lost + 1 :] if at == 4 else row for at, row in enumerate(table)]
        (path := tmp_path / "f.csv").write_text("t,a,b,n\n" + "".join(",".join(row) + "\n" for row in rows))
        with pytest.raises(DataError, match=r"Line 6 .* only 3 of the table's 4 cells .*pad_rows"):
            list(read_blocks(path, pace, columns=["a", "b"]))


@pytest.mark.parametrize(
    "content",
    [
        "a,b,note\n1.5,2.5,\n3.5,4.5\n5.5,6.5,wet\n",
        'a,b,note\n1.5,2.5,"wet, cold"\n3.5,4.5\n5.5,6.5\n',
        "a,b,note\n1.5,2.5\n3.5,4.5\n5.5,6.5\n",
        "a,b,c\n1.5,2.5\n3.5,4.5,0.5\n5.5,6.5\n",
        "a,b,\n1.5,2.5,\n3.5,4.5\n5.5,6.5,\n",
    ],
)
def test_empty_cells_may_be_left_off_the_end(parse, content):
    assert parse(content, columns=["a", "b"]).numbers().tolist() == [[1.5, 2.5], [3.5, 4.5], [5.5, 6.5]]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a,b\n1.5,2.5\n3.5\n5.5,6.5\n", {}),
        ("a,b\n1.5,\n3.5\n4.5\n5.5,6.5\n", {}),
        ("a b\n1.5 2.5\n3.5\n4.5\n5.5 6.5\n", {"separator": "space"}),
        ("a,b\n1.5,2.5\n3.5\n4.5\n" + "5.5,6.5\n" * 200, {}),
    ],
    ids=["once", "empty cells are written", "between spaces", "seldom"],
)
def test_a_short_row_that_nothing_explains_is_padded_only_on_request(parse, content, options):
    with pytest.raises(DataError, match=r"Line 3 .*--pad-rows"):
        parse(content, **options)
    assert_array_equal(parse(content, pad_rows=True, **options).numbers()[1], [3.5, np.nan])


@pytest.mark.parametrize(
    "spell",
    ["{:.3f}".format, '"{:.3f}"'.format, lambda y: f"{1000 + abs(y):.0f}", lambda y: "dirty" if y > 0 else "clean"],
)
@pytest.mark.parametrize("pace", ["whole", "live"])
def test_a_file_cut_anywhere_in_its_last_cell_says_so(tmp_path, spell, pace):
    cells = [spell(y) for y in np.random.default_rng(0).normal(0, 20, 60)]
    whole, path = "t,y\n" + "\n".join(f"{t},{cell}" for t, cell in enumerate(cells)), tmp_path / "f.csv"
    path.write_text(whole)
    assert read(path, time="t").n_rows == 60
    for lost in range(1, len(cells[-1])):
        path.write_text(whole[:-lost])
        with pytest.raises(DataError, match=r"Line 61 .* cut short"):
            list(read_blocks(path, pace, time="t"))
        assert (read(path, time="t", skip_last=1).n_rows, read(path, columns="t").n_rows) == (59, 60)


def test_a_whole_file_needs_no_last_line_break(parse):
    for digits in (0, 1, 2, 17):
        for y in np.random.default_rng(digits).normal(0, 20, (10, 60)).round(digits):
            assert_array_equal(parse("y\n" + "\n".join(map(str, y))).numbers()[:, 0], y)


@pytest.mark.parametrize(
    "cells",
    [[*range(20, 8, -1)], [*np.arange(12) + 0.25, 7.5], [*np.arange(60) + 0.25, ""]],
    ids=["counts", "a dropped zero", "a gap"],
)
def test_a_last_cell_may_be_short_by_chance(parse, cells):
    content = "t,y\n" + "\n".join(f"{t},{cell}" for t, cell in enumerate(cells))
    assert_array_equal(parse(content, time="t").numbers()[:, 0], [cell or np.nan for cell in cells])


def test_a_few_rows_with_trailing_zeros_show_a_cut(parse):
    with pytest.raises(DataError, match=r"Line 11 .* cut short"):
        parse("y\n" + "1.250\n" * 9 + "3.7")


@pytest.mark.parametrize(("cell", "value"), [("3", 3), ("NA", np.nan)])
def test_any_number_may_end_a_row_before_a_column_of_notes(parse, cell, value):
    data = parse(f"t,y,note\n1,1.5,\n2,{cell}\n3,2.5,wet\n", columns="y")
    assert_array_equal(data.numbers()[:, 0], [1.5, value, 2.5])


@pytest.mark.parametrize("header", ["y\n", ""])
def test_a_gap_in_every_other_row_is_no_double_spacing(parse, header):
    with pytest.warns(UserWarning, match="read as missing steps"):
        data = parse(header + "1\n\n2\n\n3\n\n4\n")
    assert_array_equal(data.numbers()[:, 0], [1, np.nan, 2, np.nan, 3, np.nan, 4])


def test_the_words_of_an_absent_files_name_are_no_sequence():
    assert read_literal("sensor readings") is read_literal("Smith, John") is None


def test_a_file_cut_after_a_quotation_mark_says_so(parse):
    with pytest.raises(DataError, match=r"Line 4 .* cut short"):
        parse('a,b\n1.5,2.5\n1.5,"3.5"\n1.5,"')
