"""`forecast` and `simulate` with a file of the rows to come."""

from pathlib import Path

import numpy as np
import pytest
from command_line import columns, run

import wonham as wh

STAY, SWAP = np.eye(2), np.eye(2)[::-1]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    emission = wh.Categorical(np.eye(2), symbols=["x", "y"])
    wh.HMM(wh.Switched({"stay": STAY, "swap": SWAP}), emission, states=["a", "b"], before="a").save("m.toml")
    Path("plan.csv").write_text("day,act\n2027-01-05,swap\n2027-01-06,stay\n2027-01-09,swap\n")
    Path("past.csv").write_text("day,act,seen\n2027-01-01,stay,x\n2027-01-02,swap,y\n")


def test_simulate_follows_the_plan_and_its_output_can_be_read_back():
    found = columns("simulate m.toml plan.csv --time day --input act")
    assert list(found) == ["time", "act", "state", "observation"]
    assert found["state"] == ["b", "b", "a"]
    assert columns("simulate m.toml plan.csv --input act -n 2")["state"] == ["b", "b"]
    run("simulate m.toml plan.csv --input act -o walk.csv")
    assert columns("viterbi m.toml walk.csv --input act -c observation")["state"] == ["b", "b", "a"]


def test_forecast_with_and_without_data():
    assert columns("forecast m.toml --future plan.csv --input act")["a"] == ["0.0", "0.0", "1.0"]
    found = columns("forecast m.toml past.csv --future plan.csv --input act --time day")
    assert found["a"] == ["1.0", "1.0", "0.0"]
    assert found["time"][2].startswith("2027-01-09")


def test_each_sequence_has_its_own_rows_and_its_last_input_can_act_on_them():
    wh.HMM(wh.load("m.toml").transition, wh.load("m.toml").emission, states=["a", "b"], initial="a").save("m.toml")
    Path("past.csv").write_text("id,act,seen\np,stay,x\nq,stay,x\np,swap,x\n")
    Path("plan.csv").write_text("id,act\nq,swap\np,stay\nq,stay\np,swap\n")
    found = columns("forecast m.toml past.csv --future plan.csv --input act --by id --shift-inputs")
    assert (found["id"], found["a"]) == (list("ppqq"), ["0.0", "0.0", "1.0", "0.0"])


def test_actions_that_a_file_spells_as_digits():
    wh.HMM(wh.Switched({"0": STAY, "1": SWAP}), wh.Gaussian([0, 1], [1, 1]), before=0).save("m.toml")
    Path("plan.csv").write_text("act\n1\n0\n1\n")
    assert columns("simulate m.toml plan.csv --input act")["state"] == ["1", "1", "0"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("simulate m.toml plan.csv", "with --time or --input"),
        ("score plain.toml past.csv -c seen --input act", "Nothing in the model reads the input 'act'"),
        ("simulate m.toml --input act", "give it after the model"),
        ("simulate m.toml plan.csv --input act -n 4", "gives only 3 rows"),
        ("simulate m.toml plan.csv --input act --by day", "one sequence"),
        ("forecast m.toml past.csv --input act -c seen", "with --future"),
        ("forecast m.toml past.csv --future plan.csv --input act --by act -c seen", "from 1 to 2 rows"),
    ],
)
def test_mistakes(line, message):
    wh.HMM(SWAP, wh.load("m.toml").emission).save("plain.toml")
    if "--by act" in line:
        Path("past.csv").write_text("act,seen\nstay,x\nswap,y\n")
    assert message in run(line, code=1).stderr


def test_a_forecast_keeps_the_id_columns():
    wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 1], 1)).save("plain.toml")
    found = columns("forecast plain.toml - --by shop --by till --steps 2", "shop,till,y\nb,007,1\na,2,0\nb,007,1\n")
    assert (found["shop"], found["till"], found["step"]) == (list("bbaa"), ["007", "007", "2", "2"], list("1212"))
