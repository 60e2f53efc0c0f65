"""Running the command in this process, and reading what it prints."""

import csv
import io
import shlex

from typer.testing import CliRunner

from wonham.cli.commands import app


def run(line, stdin=None, code=0):
    result = CliRunner().invoke(app, shlex.split(line), input=stdin, catch_exceptions=False, env={"COLUMNS": "200"})
    assert result.exit_code == code, result.output
    return result


def rows(line, stdin=None):
    return list(csv.reader(io.StringIO(run(line, stdin).stdout)))


def columns(line, stdin=None):
    return {name: list(cells) for name, *cells in zip(*rows(line, stdin), strict=True)}
