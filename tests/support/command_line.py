"""Running the command in this process, and reading what it prints."""

import csv
import io
import shlex

import polars as pl
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from wonham.cli.commands import app


def run(line, stdin=None, code=0):
    result = CliRunner().invoke(app, shlex.split(line), input=stdin, catch_exceptions=False, env={"COLUMNS": "200"})
    assert code in (None, result.exit_code), result.output
    return result


def rows(line, stdin=None):
    return list(csv.reader(io.StringIO(run(line, stdin).stdout)))


def columns(line, stdin=None):
    return {name: list(cells) for name, *cells in zip(*rows(line, stdin), strict=True)}


def reads_inputs(model):
    """The command refuses an --input that nothing reads."""
    return getattr(model.transition, "inputs", ()) != () or model.emission.inputs != ()


def assert_blocks_give_the_whole(arguments, block_bytes, monkeypatch):
    """`filter` and `score` answer the same when they take their file in small blocks."""

    def answers(verb):
        return pl.read_csv(run(f"{verb} {arguments}").stdout_bytes).drop("state", strict=False)

    laws, totals = answers("filter"), answers("score --per sequence")
    monkeypatch.setattr("wonham.data.files.source.BLOCK_BYTES", block_bytes)
    assert_frame_equal(answers("filter"), laws, abs_tol=1e-10, rel_tol=0)
    assert_frame_equal(answers("filter --follow"), laws, abs_tol=1e-10, rel_tol=0)
    assert_frame_equal(answers("score --per sequence"), totals, abs_tol=1e-9, rel_tol=0)
