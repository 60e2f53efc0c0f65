"""Many models from the command line, against the same calls in Python."""

import io

import polars as pl
import pytest
from numpy.testing import assert_allclose
from places import ROOT
from typer.testing import CliRunner

import wonham as wh
from wonham.cli.commands import app

SENSORS, RETURNS = (str(ROOT / "examples" / name) for name in ("sensors.csv", "returns.csv"))
READING = "--by sensor --column load"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    files = {"SENSORS": SENSORS, "RETURNS": RETURNS}
    return CliRunner().invoke(app, [files.get(word, word) for word in line.split()])


def table(line):
    done = run(line)
    assert done.exit_code == 0, done.output
    return pl.read_csv(io.StringIO(done.stdout))


def sensors():
    return wh.read(SENSORS, by="sensor", columns="load")


def test_a_model_for_each_sequence_and_its_verbs():
    fits = wh.fit_each(sensors(), ["idle", "busy"], shared="emission.std")
    printed = table(f"fit SENSORS {READING} --states idle,busy --shared emission.std --each -o fits.toml")
    assert printed["sensor"].to_list() == ["pump", "fan"]
    assert_allclose(printed["emission.mean[busy]"], [fit.model.emission.mean[1] for fit in fits.values()])
    assert_allclose(table(f"each smooth fits.toml SENSORS {READING}")["busy"], fits.smooth().probabilities[:, 1])
    assert_allclose(table(f"each score fits.toml SENSORS {READING}")["log_likelihood"], printed["log_likelihood"])
    pl.read_csv(SENSORS).filter(sensor="fan").write_csv("fan.csv")
    ahead = table("each forecast fits.toml fan.csv --by sensor --steps 2")
    assert ahead.select("sensor", "step").rows() == [("fan", 1), ("fan", 2)]
    assert_allclose(ahead["mean"], fits.forecast(steps=2)["fan"].mean)
    assert "wonham each" in run("filter fits.toml SENSORS").stderr


def test_a_bad_sequence_gets_a_note():
    pl.DataFrame({"id": [1, 1, 1, 2, 2, 2], "x": [0.5, 0.5, 0.5, 1.5, 2.25, 7]}).write_csv("two.csv")
    done = run("fit two.csv --by id --states 1 --each")
    assert (done.exit_code, "1 of 2 series" in done.stderr, "constant" in done.stdout) == (0, True, True)


def test_a_bad_or_new_sequence_spoils_no_other_in_a_verb():
    prices = pl.DataFrame({"id": list("aaaabbbbcccc"), "x": [10.5, 11, 10.2, 12, 5.5, 5, 6.1, 6.5, 1.5, 2, 3, 2.5]})
    prices[:8].write_csv("old.csv")
    prices.with_columns(pl.col("x").replace(10.2, 0)).write_csv("new.csv")
    assert table("fit old.csv --by id --states 1 --transform log --each -o fits.json")["n_parameters"].dtype == pl.Int64
    assert table("each score fits.json new.csv --by id")["log_likelihood"].is_null().to_list() == [True, False, True]
    logs = prices["x"][4:8].log()
    ahead = table("each forecast fits.json new.csv --by id --quantiles 0.5 --std")
    assert ahead["id"].to_list() == ["b"]
    assert_allclose(ahead.select("quantile 0.5", "std").row(0), [logs.mean(), logs.std(ddof=0)], rtol=1e-6)


def test_a_mixture_and_its_memberships():
    assert run(f"fit SENSORS {READING} --states 2,1 --clusters 2 -o mixture.toml").exit_code == 0
    model = wh.load("mixture.toml")
    assert model.transition.cluster_of.tolist() == [0, 0, 1]
    assert_allclose(table("memberships mixture.toml SENSORS --by sensor")[:, 1:3], model.memberships(sensors()))


def test_a_bootstrap():
    errors = wh.fit(sensors(), 1, seed=3).bootstrap(9, "sequences", seed=3).standard_errors()
    printed = run(f"fit SENSORS {READING} --states 1 --seed 3 --bootstrap 9 --resample sequences").stdout
    assert f"{errors['emission.mean'].item():.5g}" in printed.partition("Bootstrap of 9 replicates")[2]


def test_walking_forward():
    printed = table("walk-forward RETURNS -c return --states 2 --first 150 --every 30 --window 120 --save-fit run.json")
    expected = wh.walk_forward(pl.read_csv(RETURNS)["return"], 2, first=150, every=30, window=120)
    assert printed["step"].to_list() == list(range(1, 201))
    assert_allclose(printed["log_score"].cast(float).to_numpy(), expected.log_scores)
    assert_allclose(wh.load_fit("run.json").probabilities, expected.probabilities)
    line = f"walk-forward SENSORS {READING} --sequence fan --states 1 --first 9 --every 9 --quantiles 0.3"
    printed = run(f"{line} --format table").stdout
    assert f"coverage 0.3 {wh.walk_forward(sensors()[1], 1, first=9, every=9).coverage(0.3):.5f}" in printed


def test_sequences_that_have_ended_have_no_wait():
    wh.HMM([[0.9]], wh.Gaussian([0], 1), end=[0.1]).save("life.toml")
    pl.DataFrame({"id": list("aabb"), "x": [0.5, 1.5, 0.2, 0.1], "over": [0, 1, 0, 0]}).write_csv("fleet.csv")
    waits = table("time-to life.toml fleet.csv --by id -c x --ended over")
    assert waits.select("id", "mean").rows() == [("b", pytest.approx(10))]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"fit SENSORS {READING} --states 1-3 --each", "one number of states"),
        (f"fit SENSORS {READING} --states 2 --each --bootstrap 5", "with --each"),
        (f"fit SENSORS {READING} --start m.toml --each", "with --each"),
        (f"fit SENSORS {READING} --states 2 --resample sequences", "number of refits"),
        (f"walk-forward SENSORS {READING} --states 2 --first 9 --every 9", "one sequence"),
        ("each score fits.json SENSORS --steps 2", "for a forecast"),
        ("each score fits.json SENSORS --std", "for a forecast"),
        ("fit RETURNS -c return --states 1 --each", "one sequence"),
        ("fit RETURNS -c return --states 1 --date-format %Y", "is read as the time"),
    ],
)
def test_refusals(line, message):
    done = run(line)
    assert done.exit_code
    assert message in " ".join(done.stderr.replace("│", " ").split())
