"""`wonham explain`, and sequences typed in the place of a file."""

import shutil
from pathlib import Path

import pytest
from command_line import run
from places import EXAMPLES

import wonham as wh
from wonham.cli.commands import Markup, Subject
from wonham.show.explain.explanation import FORMATS, SUBJECTS


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    sticky = [[0.9, 0.1], [0.2, 0.8]]
    wh.HMM(sticky, wh.Categorical([[0.5, 0.5], [0.9, 0.1]], ["H", "T"])).save("coin.toml")
    wh.HMM(sticky, wh.Gaussian([0, 1], [1, 2])).save("level.toml")
    wh.HMM(sticky, wh.Gaussian([[0, 1], [2, 3]], [1, 2])).save("pair.toml")
    Path("two.csv").write_text("id,shoes\na,dirty\nb,clean\na,clean\n")


def test_it_offers_what_the_library_does():
    assert (list(Subject), list(Markup)) == (list(SUBJECTS), list(FORMATS.values()))
    expected = wh.load("fever.toml").explain(["normal", "cold", "dizzy"], "viterbi", steps=[1, 2], digits=3)
    line = "explain fever.toml fever.csv --of viterbi --steps 1-2 --digits 3"
    assert run(line).stdout == f"{expected}\n"
    assert run(f"{line} --format markdown").stdout == f"{expected.to_markdown()}\n"
    run(f"{line} -o working.tex")
    assert Path("working.tex").read_text(encoding="utf-8") == f"{expected.to_latex()}\n"


def test_one_sequence_of_several():
    assert (
        run("explain weather.toml two.csv --by id --sequence a").stdout
        == run("explain weather.toml dirty,clean").stdout
    )


@pytest.mark.parametrize("verb", ["filter", "smooth", "viterbi", "score", "forecast", "explain"])
def test_a_typed_sequence_is_as_good_as_a_file(verb):
    typed = run(f"{verb} weather.toml dirty,dirty,clean,clean")
    assert (typed.stdout, typed.stderr) == (run(f"{verb} weather.toml weather.csv").stdout, "")


@pytest.mark.parametrize(
    ("model", "typed", "y"),
    [
        ("weather", "'dirty  Clean'", ["dirty", "clean"]),
        ("weather", "'dirty, ?, , clean'", ["dirty", None, None, "clean"]),
        ("weather", "dirty,", ["dirty"]),
        ("weather", "dirty,x --missing x", ["dirty", None]),
        ("coin", "'HT?H'", ["H", "T", None, "H"]),
        ("level", "-- -1.5,1.234,?,2e-1", [-1.5, 1.234, None, 0.2]),
        ("pair", "'1,2; ?; 3,?'", [[1, 2], [None, None], [3, None]]),
    ],
)
def test_ways_to_type(model, typed, y):
    total = float(run(f"score {model}.toml {typed}").stdout.split()[1])
    assert total == pytest.approx(wh.load(f"{model}.toml").log_likelihood(y))


def test_a_guess_is_announced_and_a_file_comes_first():
    assert "There is no file 'HTT', so it is read as a sequence of 3 steps" in run("score coin.toml HTT").stderr
    assert "There is no file" in run("fit a,b,b,a,a --states 1 --emission categorical").stderr
    Path("HTT").write_text("toss\nH\n")
    assert run("score coin.toml HTT").output == run("score coin.toml H,").output


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("score weather.toml dirty", 1, "Cannot read dirty"),
        ("score weather.toml 'my diary'", 1, "Cannot read my diary"),
        ("score weather.toml 'dirty shoes.csv'", 1, "Cannot read dirty shoes.csv"),
        ("score level.toml 'runs/1, 2'", 1, "Cannot read runs/1, 2"),
        ("score level.toml 2024", 1, "Cannot read 2024"),
        ("score coin.toml HTML", 1, "Cannot read HTML"),
        ("score weather.toml dirty,muddy", 1, "'muddy' at position 1 (step 2 of the typed sequence"),
        ("score pair.toml '1,2;3'", 1, "Step 2 of the typed sequence has 1 value"),
        ("explain weather.toml two.csv --by id", 1, "--sequence"),
        ("explain weather.toml two.csv --by id --sequence c", 1, "The ids are 'a', 'b'"),
        ("explain weather.toml weather.csv --steps 3-1", 2, "not a list"),
        ("explain weather.toml weather.csv --steps 2-999999999999", 1, "from 1 to 4"),
        ("explain weather.toml weather.csv -o out.pdf", 2, "must end in"),
        ("explain weather.toml weather.csv -o weather.csv --format text", 2, "is an input"),
    ],
)
def test_mistakes(line, code, message):
    assert message in run(line, code=code).stderr
