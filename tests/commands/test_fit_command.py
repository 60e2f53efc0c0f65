"""`wonham fit`."""

from pathlib import Path

import command_line
import numpy as np
import polars as pl
import pytest
from fitted import interrupt_at, readings
from scipy import stats

import wonham as wh
from wonham.cli.expressions import evaluate, split_name
from wonham.emissions import FAMILIES
from wonham.fitting import load_fit

Y = readings(120)
TABLE = pl.DataFrame({"y": Y})  # a summary names the columns that were read


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"y": Y, "side": np.where(Y > 1, "up", "down")}).write_csv("data.csv")


def run(line, code=0):
    return command_line.run(f"fit data.csv {line}", code=code)


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("--states 2 --emission gaussian", {}),
        ("-k low,high --initial high", {"states": ["low", "high"], "initial": "high"}),
        ("-k 2 --initial stationary --shared emission.std", {"initial": "stationary", "shared": "emission.std"}),
        ("-k 2 --initial [1/4,0.75] --pseudocount 2", {"initial": [0.25, 0.75], "pseudocount": 2}),
        ("-k 2 --initial 1 --pseudocount 'transition[0, 1]=9'", {"initial": 1, "pseudocount": {"transition[0, 1]": 9}}),
        (
            "--transition [[.9,.1],[0,1]] --fixed transition",
            {"transition": [[0.9, 0.1], [0, 1]], "fixed": "transition"},
        ),
        ("-k 2 --prior 'emission.mean=norm(-1, scale=0.5)'", {"priors": {"emission.mean": stats.norm(-1, 0.5)}}),
        ("-k 3 --effort 0.1 --seed 4 --tolerance 0.1", {"states": 3, "effort": 0.1, "seed": 4, "tolerance": 0.1}),
        ("-k 2 --fixed 'emission.mean=[0, 2.5]'", {"fixed": {"emission.mean": [0, 2.5]}}),
        (
            "-k 2 --shared 'transition[0, 1]=transition[1, 0]'",
            {"shared": [["transition[0, 1]", "transition[1, 0]"]]},
        ),
        ("-k 2 --order-by emission.std", {"order_by": "emission.std"}),
        ("-k 2 --max-iterations 0", {"max_iterations": 0}),
    ],
)
def test_it_prints_and_saves_what_the_library_finds(options, keywords):
    expected = wh.fit(TABLE, **{"states": 2} | keywords)
    assert run(f"-c y {options} -o model.toml").stdout == f"{expected.summary()}\n"
    assert wh.load("model.toml").log_likelihood(Y) == pytest.approx(expected.log_likelihood)


@pytest.mark.parametrize("states", ["1-2", "2,1"])
def test_several_numbers_of_states_are_a_selection(states):
    expected = wh.select(TABLE, [1, 2], criterion="held-out")
    result = run(f"-c y --states {states} --criterion held-out -o model.json")
    assert result.stdout == f"{expected}\n\n{expected.best.summary()}\n"
    assert len(wh.load("model.json").states) == 2


def test_a_family_takes_options():
    run("-c side -k 2 -e 'categorical(symbols=[up, down, \"no idea\"])' -o model.toml")
    assert wh.load("model.toml").emission.symbols == ("up", "down", "no idea")


def test_labels_give_the_states():
    run("-c y --label side -o model.toml")
    assert wh.load("model.toml").emission.mean == pytest.approx([Y[Y <= 1].mean(), Y[Y > 1].mean()])


@pytest.mark.skipif("joint" not in FAMILIES, reason="needs the joint family")
def test_each_column_takes_its_own_family():
    expected = wh.fit(pl.read_csv("data.csv").select("side", "y"), 2, {"side": wh.Categorical, "y": wh.Gaussian})
    assert run("-k 2 -e side=categorical -e y=Gaussian").stdout == f"{expected.summary()}\n"


def test_a_kind_of_chain_goes_by_its_name():
    frame = pl.DataFrame({"y": Y, "action": ["wait", "push", "push"] * 40})
    frame.write_csv("data.csv")
    expected = wh.fit(wh.Data.from_frame(frame, inputs="action"), 2, transition=wh.Switched)
    assert run("-k 2 --input action --transition switched").stdout == f"{expected.summary()}\n"


def test_expressions():
    assert evaluate("{poisson: [Poisson, full, true, -1/2]}", "", FAMILIES) == {
        "poisson": [wh.Poisson, "full", True, -0.5]
    }
    assert split_name("rt (a=ms)=mixture(gaussian, components=2)") == ("rt (a=ms)", "mixture(gaussian, components=2)")
    assert split_name("binomial(trials=3)") == (None, "binomial(trials=3)")


def test_an_interrupted_fit_is_saved(monkeypatch):
    interrupt_at(monkeypatch, lambda progress: progress.passes == 8)
    assert "stopped: interrupted" in run("-c y -k 2 -o model.toml", 130).stdout
    assert wh.load("model.toml").log_likelihood(Y) > wh.fit(Y, 1).log_likelihood


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("", 1, "how many states"),
        ("-k two", 2, "is not a number, a range"),
        ("-k 5-2", 2, "runs backwards"),
        ("-k 2 --input side", 1, "Nothing in the model reads the input 'side'"),
        ("-k 2 --criterion aic", 2, "--states 2-5"),
        ("-k 2 -o model.csv", 2, ".toml or .json"),
        ("-k 2 -o nowhere/model.toml", 1, "Cannot write nowhere"),
        ("-k 2 -e gausian", 1, "Did you mean 'gaussian'"),
        ("-k 2 -e 'gausian(a=1)'", 1, "Did you mean 'gaussian'"),
        ("-k 2 -e 'gaussian('", 1, "--emission cannot read"),
        ("-k 2 -e 'categorical(colour=1)'", 1, "colour"),
        ('-k 2 -e \'open("model.toml", "w").close()\'', 1, "--emission cannot read"),
        ("-k 2 -e gaussian -e y=poisson", 2, "once for each column"),
        ("-k 2 --transition sticky", 1, "not a matrix or a kind of chain"),
        ("-k 2 --prior 'norm(0, 1)'", 2, "not of the form"),
        ("-k 2 --prior 'emission.mean=gamma()'", 1, "--prior cannot read"),
    ],
)
def test_mistakes_are_explained(options, code, message):
    assert message in run(f"-c y {options}", code).stderr
    assert not Path("model.toml").exists()


def test_a_start_can_name_a_label_that_looks_like_a_number():
    pl.DataFrame({"y": Y, "known": np.where(Y > 1, 7, 5)}).write_csv("data.csv")
    run(f"--label known --initial {7 if Y[0] > 1 else 5} -o model.toml")
    assert wh.load("model.toml").initial.tolist() == [Y[0] <= 1, Y[0] > 1]


ROWS = np.arange(120)
SHUFFLED = np.random.default_rng(0).integers(3, size=120)
COUNTS = np.random.default_rng(1).poisson(4, 120)


@pytest.mark.parametrize("file", ["data.csv", "data.parquet --stream"])
@pytest.mark.parametrize(
    ("name", "cells", "beside", "sign"),
    [
        ("when", np.where(ROWS == 5, np.nan, ROWS / 7), Y, "never falls"),
        ("when", 2000 - ROWS / 4, Y, "never rises"),
        ("who", np.array(["a", "b", "c"])[ROWS % 3], Y, "goes round its values in turn"),
        ("who", np.char.add("row ", ROWS.astype(str)), Y, "never repeats a value"),
        ("who", np.repeat([7, 3, 5], 40), COUNTS, "never returns to a value"),
        ("who", ROWS % 4, COUNTS, "goes round its values in turn"),
        ("unit_id", SHUFFLED, COUNTS, "is named"),
    ],
)
def test_a_time_or_an_id_is_not_fitted_unasked(file, name, cells, beside, sign):
    frame = pl.DataFrame({"y": beside, name: cells}).fill_nan(None)
    frame.write_csv("data.csv")
    frame.write_parquet("data.parquet")
    assert f"Column {name!r} of {file.split()[0]} {sign}" in command_line.run(f"fit {file} -k 2", code=1).stderr


def test_whole_numbers_beside_fractions_are_measurements():
    pl.DataFrame({"eruption": Y, "waiting": 60 + COUNTS}).write_csv("data.csv")
    assert "Read 'eruption', 'waiting' as the observations" in run("-k 2 --emission gaussian").stdout


@pytest.mark.parametrize(("name", "cells"), [("heat index", COUNTS), ("fires_per_year", COUNTS), ("alarms", 0 * ROWS)])
def test_a_measurement_is_not_taken_for_an_id(name, cells):
    pl.DataFrame({"y": np.roll(COUNTS, 7), name: cells}).write_csv("data.csv")
    assert f"Read 'y', {name!r} as the observations" in run("-k 1 --emission poisson").stdout


def test_a_time_that_starts_again_with_each_sequence_is_not_fitted_unasked():
    pl.DataFrame({"who": ROWS // 40, "age": ROWS % 40 / 12, "y": Y}).write_csv("data.csv")
    assert "Column 'age' of data.csv never falls" in run("-k 2 --by who", 1).stderr


@pytest.mark.parametrize("values", [Y, COUNTS])
def test_measurements_are_all_taken_and_the_summary_names_them(values):
    pl.DataFrame({"humid": values, "z": np.roll(values, 7)}).write_csv("data.csv")
    assert "Read 'humid', 'z' as the observations" in run("-k 2 --effort 0.1 -e gaussian -o model.toml").stdout
    assert wh.load("model.toml").columns == ("humid", "z")


@pytest.mark.parametrize(
    ("cells", "stray"),
    [
        (["1.5", "2.5", "#DIV/0!", "3.5"], "'#DIV/0!' at position 2 (line 4"),
        (["13", "err", "14", "8"], "'err' at position 1"),
        (["$1,200.50", "£3.00", "$4.25"], "'$1,200.50'"),
        (["1.5%", "-2%", "3%"], "'1.5%'"),
    ],
)
def test_spoilt_numbers_become_symbols_only_when_asked(cells, stray):
    pl.DataFrame({"y": cells * 5}).write_csv("data.csv")
    assert stray in run("-k 1", 1).stderr
    assert "Categorical emission" in run("-k 1 -e categorical").stdout


def test_it_climbs_from_a_model():
    start = wh.HMM([[0.9, 0.1], [0, 1]], wh.Gaussian([0, 2], 1), states=["low", "high"], initial="low")
    start.save("start.toml")
    expected = start.fit(TABLE, method="em", max_iterations=1, fixed="emission.std")
    options = "-c y --start start.toml --method em --max-iterations 1 --fixed emission.std"
    assert run(f"{options} -o model.toml").stdout == f"{expected.summary()}\n"
    assert wh.load("model.toml").log_likelihood(Y) == pytest.approx(expected.log_likelihood)
    free = start.fit(TABLE, initial="free")
    assert run("-c y --start start.toml --initial free").stdout == f"{free.summary()}\n"
    assert "is an input" in run(f"{options} -o start.toml", 2).stderr
    assert "cannot be used with --start" in run(f"{options} -k 3", 2).stderr
    assert "given with --start" in run("-c y -k 2 --method em", 2).stderr


def test_a_forgotten_id_column_does_not_join_the_sequences():
    frame = pl.DataFrame({"Unit": np.arange(len(Y)) % 3, "y": Y})
    frame.write_csv("data.csv")
    frame.write_parquet("data.parquet")
    frame.select("y").write_csv("one.csv")
    run("-k 2 --by unit -o model.toml")
    for given in ("data.csv", "data.csv -c y", "data.parquet --stream"):
        assert "told apart by 'Unit'" in command_line.run(f"score model.toml {given}", code=1).stderr
    model = wh.load("model.toml")
    with pytest.raises(wh.DataError, match="told apart by 'Unit'"):
        model.filter(frame)
    for given, data in [("data.csv --by unit", wh.Data.from_frame(frame, by="Unit")), ("one.csv", Y)]:
        printed = command_line.run(f"score model.toml {given}").stdout.split()[-1]
        assert float(printed) == pytest.approx(model.log_likelihood(data))


def test_the_whole_fit_is_saved():
    shown = run("-c y -k 1 -o model.toml --save-fit fit.json").stdout
    assert f"{load_fit('fit.json').summary()}\n" == shown
    assert "same file" in run("-c y -k 1 -o fit.json --save-fit fit.json", code=2).stderr
    assert ".toml or .json" in run("-c y -k 1 --save-fit fit.csv", code=2).stderr
