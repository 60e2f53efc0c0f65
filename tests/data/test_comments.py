"""Comments and repeated headers among the rows of a table."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import wonham as wh
from wonham.data.files import read_blocks, source

VALUES = np.random.default_rng(0).normal(20, 5, (300, 2)).round(2)


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        (path := tmp_path / "f.txt").write_text(content)
        return path

    return saved


def lines(separator=",", width=2):
    return [separator.join(map(str, row[:width])) for row in VALUES]


@pytest.mark.parametrize(("separator", "width"), [(",", 1), (",", 2), (";", 2), ("\t", 2), (" ", 2)])
@pytest.mark.parametrize("comment", ["# restarted", "#restarted", '# a 6" pipe, wet; cold, on 3 May', "# 3 4"])
@pytest.mark.parametrize("at", [0, 5, 250, 300])
def test_a_comment_is_no_row(saved, separator, width, comment, at):
    rows = lines(separator, width)
    data = wh.read(saved("\n".join([separator.join("ab"[:width]), *rows[:at], comment, *rows[at:]])))
    assert data.columns == tuple("ab"[:width])
    assert_array_equal(data.numbers(), VALUES[:, :width])


@pytest.mark.parametrize("heading", ["a,b", "\ufeffa,b", "a,b\ndegC,m/s", "# a logger\na,b", "Site 7\n\na,b"])
@pytest.mark.parametrize("at", [20, 250])
@pytest.mark.parametrize("pace", ["whole", "blocks", "live"])
def test_concatenated_files_are_one_table(saved, monkeypatch, heading, at, pace):
    monkeypatch.setattr(source, "BLOCK_BYTES", 1000)
    blocks = list(read_blocks(saved("\n".join([heading, *lines()[:at], heading, *lines()[at:], ""])), pace))
    assert_array_equal(np.vstack([block.numbers() for block in blocks]), VALUES)


def test_the_repeat_of_a_lone_name_gets_a_warning(saved):
    rows = lines(width=1)
    with pytest.warns(UserWarning, match=r"repeats its header.*line 7"):
        assert_array_equal(wh.read(saved("\n".join(["y", *rows[:5], "y", *rows[5:]]))).numbers(), VALUES[:, :1])


def test_a_table_of_text_may_have_both(saved):
    content = "id,sky\na,sun\n# a new day\na,rain\nid,sky\nb,sun\n"
    assert wh.read(saved(content), by="id", columns="sky").lengths.tolist() == [2, 1]


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("id,y\n#1,1.5\n#2,\n#a b,2.5\n", {"columns": "y"}, 3),
        ("x,y\n1.5,2.5\n#N/A,?\n3.5,4.5\n", {"columns": "x"}, 3),
        ("id,y\n#a,1.5\n#b,?\n#c,2.5\n", {"columns": "id"}, 3),
        ("y\n1.5\n#N/A\n2.5\n", {}, 3),
        ("t,y\n1,1.5\n#####,2.5\n3,3.5\n", {"columns": "y"}, 3),
        ("key\n1\n#\n2\n1\n", {}, 4),
        ("tag\n#sun\n#rain\n#sun\n", {}, 3),
        ("X\n1\n2\nX\n1\n1\n", {}, 6),
        ('y,note\n1.5,"wet\n# and cold"\n2.5,dry\n', {"columns": "y"}, 2),
        ("y\n1.5\n2.5\n# the end\n", {"skip_last": 1}, 2),
    ],
)
def test_what_could_be_a_row_is_kept(saved, content, options, rows):
    assert wh.read(saved(content), **options).n_rows == rows


def test_lines_keep_their_numbers(saved):
    with pytest.raises(wh.DataError, match=r"'#DIV/0!'.*line 5"):
        wh.read(saved("y\n1.5\n# a comment\n2.5\n#DIV/0!\n3.5\n")).numbers()
