import os
import sys

import numpy as np
import pytest

import wonham as wh
from wonham.common.documents import read_document, write_atomically, write_document
from wonham.errors import ModelError

DOCUMENT = {
    "states": ["晴", 'a "b"\\\n\x7f😀', 3, True],
    "transition": [[0.1 + 0.2, 5e-324], [1e22, 1.0]],
    "emission": {"family": "joint", "an odd key": [], "parts": [{"rate": [[1.5]]}], "inner": {"x": 1}},
}
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")


@pytest.mark.parametrize("name", ["model.toml", "model.json", "MODEL.TOML"])
def test_documents_round_trip_with_a_row_a_line(tmp_path, name):
    write_document(tmp_path / name, DOCUMENT | {"end": None, "initial": np.array([0.25, 0.75])})
    assert read_document(tmp_path / name) == DOCUMENT | {"initial": [0.25, 0.75]}
    assert "[1e+22, 1.0]" in [line.strip() for line in (tmp_path / name).read_text("utf-8").splitlines()]


def test_a_byte_order_mark_is_fine(tmp_path):
    (tmp_path / "m.toml").write_bytes(b"\xef\xbb\xbfa = 1\r\n")
    assert read_document(tmp_path / "m.toml") == {"a": 1}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.toml", b"a = ", "m.toml is not valid TOML"),
        ("m.json", b"{", "m.json is not valid JSON"),
        ("m.json", b"[]", "m.json must hold an object"),
        ("m.toml", b"a = '\xfc'", "m.toml is not UTF-8"),
        ("m.yaml", b"a: 1", r"must end in \.toml or \.json"),
        ("m.toml", None, "Cannot read .*m.toml"),
    ],
)
def test_bad_files_are_named(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=message):
        read_document(tmp_path / name)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    target = tmp_path / "kept"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(target) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (target.read_text(), list(tmp_path.iterdir())) == ("old", [target])


def test_a_missing_folder_is_reported_under_the_name_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.json"):
        write_document(tmp_path / "nowhere" / "model.json", {})


@posix
def test_links_and_permissions_survive(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with write_atomically(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "new", 0o600)


@posix
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with write_atomically(tmp_path / "pipe") as file:
        file.write(b"new")
    assert os.read(reader, 9) == b"new"
    os.close(reader)


def test_fractions_stand_for_numbers_but_not_for_names(tmp_path):
    emission = {"family": "categorical", "symbols": ["1/2", "x"], "probabilities": [["1/2", 0.5], [1, 0]]}
    model = {"states": ["1/3", "b"], "before": "1/3", "transition": [["1/3", "2 / 3"], [0, 1]], "emission": emission}
    write_document(tmp_path / "m.toml", model)
    loaded = wh.load(tmp_path / "m.toml")
    assert (loaded.states[0], loaded.emission.symbols[0], loaded.initial.tolist()) == ("1/3", "1/2", [1 / 3, 2 / 3])
    write_document(tmp_path / "m.toml", model | {"transition": [["1/3", "2/0"], [0, 1]]})
    with pytest.raises(wh.ModelError, match=r"entry \[0\]\[1\] is '2/0'"):
        wh.load(tmp_path / "m.toml")
