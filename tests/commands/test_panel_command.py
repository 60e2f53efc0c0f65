"""A panel from the command line."""

import numpy as np
import polars as pl
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import wonham as wh
from wonham.cli.commands import app


def test_a_panel_with_sets_frequencies_and_changing_rates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    patterns = {(1, 1, 1): 9, (1, 1, 2): 5, (1, 2, 3): 4, (1, 99, 3): 2, (1, 2, 2): 6}
    rows = [(at, year, state, n) for at, (seen, n) in enumerate(patterns.items()) for year, state in enumerate(seen)]
    (frame := pl.DataFrame(rows, ["id", "year", "state", "n"], orient="row")).write_csv("visits.csv")
    line = (
        "fit visits.csv --by id --time year --weights n --initial observed --errors robust --report fit.html -o m.toml"
    )
    chain = "rates([[0, 1, 0], [0, 0, 1], [0, 0, 0]], exact=[3], changes=[1.5])"
    done = CliRunner().invoke(app, [*line.split(), "-e", "observed(sets={99: [1, 2]})", "--transition", chain])
    assert done.exit_code == 0, done.output
    fit = wh.fit(
        wh.Data.from_frame(frame, by="id", time="year", weights="n"),
        emission=wh.Observed({99: [1, 2]}),
        transition=wh.Rates.of(np.eye(3, k=1), exact=True, changes=[1.5]),
        initial="observed",
    )
    assert_allclose(wh.load("m.toml").transition.generator, fit.model.transition.generator)
    assert done.stdout == fit.summary("robust") + "\n"
    assert "transition.after_1.5[2, 3]" in (tmp_path / "fit.html").read_text("utf-8")
    scored = CliRunner().invoke(app, ["score", "m.toml", "visits.csv", "--by", "id", "--weights", "n"])
    assert_allclose(float(scored.stdout.split()[-1]), fit.log_likelihood, rtol=1e-5)
