"""`forecast`'s risk, `backtest`, `time-to`, `alarm`, and `filter` with an alarm, against the same in Python."""

import numpy as np
import polars as pl
import pytest
from command_line import run
from numpy.testing import assert_allclose, assert_array_equal

import wonham as wh

PAIR = wh.MultivariateGaussian([[0, 1], [2, 3]], [[[1, 0.3], [0.3, 2]], [[4, -1], [-1, 3]]])
MODEL = wh.HMM([[0.95, 0.05], [0.2, 0.8]], PAIR, states=["sound", "worn"], transform="difference")
FRAME = pl.DataFrame(MODEL.simulate(300, seed=0).observations, ["a", "b"]).with_columns(id=pl.int_range(300) % 3)
FRAME = FRAME.with_columns(pl.col("a", "b").cum_sum().over("id"))
DATA = wh.Data.from_frame(FRAME, by="id")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODEL.save("m.toml")
    FRAME.write_csv("d.csv")


def table(line, stdin=None):
    return pl.read_csv(run(line, stdin).stdout_bytes)


def test_risk_and_scenarios():
    expected = MODEL.forecast(DATA, steps=2).weighted_sum([0.25, 0.75]).cumulative()
    line = "forecast m.toml d.csv --by id --steps 2 --cumulative --weighted-sum"
    found = table(f"{line} b=0.75,a=0.25 --std --shortfall 0.1 --quantiles ''")
    assert found.columns == ["id", "step", "sound", "worn", "mean", "std", "shortfall 0.1"]
    assert_allclose(found[:, -2:], np.column_stack([expected.std, expected.shortfall(0.1)]))
    found = table(f"{line} 0.25,0.75 --scenarios 4 --seed 1").filter(id=1)
    assert_allclose(found["observation"], expected.sample(4, seed=1)[:, 2:4].ravel())
    assert found["scenario"].to_list() == [1, 1, 2, 2, 3, 3, 4, 4]
    assert "NAME=WEIGHT" in run(f"{line} a=1,2", code=2).output


def test_a_backtest():
    expected = MODEL.filter(DATA).predictive
    found = table("backtest m.toml d.csv --by id --quantiles 0.1")
    assert_allclose(found["quantile 0.1_b"], expected.quantile(0.1)[:, 1])
    assert_array_equal(found["id"], FRAME["id"])
    summary = table("backtest m.toml d.csv --by id --quantiles 0.1 --summary")
    assert_allclose(summary.row(0), [expected.log_score, *expected.coverage(0.1)])


def test_waits():
    expected = MODEL.filter(DATA).time_to("worn")
    found = table("time-to m.toml d.csv --by id --state worn --within 5 --quantiles 0.9")
    assert_allclose(found, np.column_stack([range(3), expected.mean, expected.quantile(0.9), expected.probability(5)]))
    assert table("time-to m.toml --state worn")["mean"].item() == pytest.approx(0.8 * 20)


def test_a_feed_keeps_a_garchs_variance_for_its_surprises(monkeypatch):
    model = wh.HMM(MODEL.transition, wh.GARCH([0.1, 2], 0.1, 0.8), transform="difference")
    model.save("g.toml")
    monkeypatch.setattr("wonham.data.files.source.BLOCK_BYTES", 300)
    found = table("filter g.toml d.csv --follow --by id -c a --surprise")["surprise"]
    assert_allclose(found.fill_null(0), -model.log_likelihood(DATA.select("a"), "step"), atol=1e-9)


def test_a_feed_has_its_surprises_and_alarms_in_any_blocks_and_after_a_restart(monkeypatch):
    alarm = MODEL.alarm("worn", run_length=10, normal=DATA)
    assert run("alarm m.toml d.csv --by id --state worn --run-length 10 -o a.toml").stdout == f"{alarm!r}\n"
    lines = FRAME.write_csv().splitlines(keepends=True)
    for size in (2**20, 300):
        monkeypatch.setattr("wonham.data.files.source.BLOCK_BYTES", size)
        for source in ("d.csv", "d.csv --follow"):
            found = table(f"filter a.toml {source} --by id --surprise")
            assert_array_equal(found["alarm"].arg_true(), alarm.detect(DATA))
            assert_allclose(found["surprise"].fill_null(0), -MODEL.log_likelihood(DATA, "step"), atol=1e-9)
    line = "filter a.toml - --follow --by id --resume fleet.json"
    first = run(line, "".join([*lines[:101], "1,inf,1\n", *lines[101:]]), code=1).stdout_bytes
    resumed = pl.concat([pl.read_csv(first), table(line, "".join([lines[0], *lines[101:]]))])
    assert_array_equal(resumed["alarm"], found["alarm"])
    assert_allclose(resumed["worn"], found["worn"], atol=1e-9)
    assert [live.steps for live in wh.load_stream("fleet.json").values()] == [100] * 3
    assert "this model and alarm" in run("filter m.toml d.csv --by id --resume fleet.json", code=1).output


@pytest.mark.parametrize("line", ["alarm m.toml --run-length 50", "forecast m.toml", "time-to m.toml --state worn"])
def test_an_option_for_reading_is_refused_without_a_file(line):
    assert "there is none" in run(f"{line} --by id", code=1).stderr
