"""The examples that end each command's help."""

import shutil
from pathlib import Path

import pytest
from command_line import run
from places import EXAMPLES

import wonham as wh
from wonham.cli.commands import app

EPILOGS = [app.info.epilog, *(command.epilog for command in app.registered_commands)]
LINES = sorted({line for epilog in EPILOGS for line in epilog.split("\n\nwonham ")[1:]})


@pytest.mark.parametrize("line", LINES)
def test_an_example_runs_in_a_checkout(line, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    line, _, piped = line.partition(" < ")
    result = run(line, Path(piped).read_text() if piped else None)
    written = line.partition(" -o ")[2]
    assert Path(written).read_bytes() if written else result.stdout
    assert not result.stderr


def test_the_version():
    assert run("--version").stdout == f"wonham {wh.__version__}\n"
