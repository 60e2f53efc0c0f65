"""A slip in a file gives the clean file's answer, or a refusal that ends with a command that works."""

import random
from pathlib import Path

import pytest
from command_line import run

import wonham as wh

DRAW = random.Random(0)
SKY = DRAW.choices(["sun", "rain", "fog"], k=200)
READINGS = [f"{DRAW.random():.3f}" for _ in range(50)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(lines, encoding="utf-8"):
    Path("f.csv").write_text("".join(f"{line}\n" for line in lines), encoding)


def suggested(line):
    """The command that a refusal ends with."""
    return run(line, code=1).stderr.partition("This would work:\n  wonham ")[2].strip()


def test_a_slip_of_letter_case_is_fitted_as_the_same_symbol():
    write(["sky", *SKY])
    clean = run("fit f.csv -k 1").stdout
    write(["sky", *(word.upper() if at % 17 == 3 else word for at, word in enumerate(SKY))])
    result = run("fit f.csv -k 1")
    assert result.stdout == clean
    assert "differ only in letter case, and are fitted as one symbol" in result.stderr


def test_genotypes_keep_their_letter_case():
    write(["genotype", *["AA", "Aa", "aa"] * 9])
    assert "separate symbols" in run("fit f.csv -k 1 -o m.json").stderr
    assert wh.load("m.json").emission.symbols == ("AA", "Aa", "aa")


def test_a_corpus_keeps_its_letter_case():
    Path("f.conll").write_text("The\tD\ncat\tN\nsaw\tV\nthe\tD\ndog\tN\n\n" * 3)
    assert not run("fit f.conll -o m.json").stderr
    assert {"The", "the"} <= set(wh.load("m.json").emission.symbols)


@pytest.mark.parametrize(
    ("lines", "options", "ending"),
    [
        (["y", *READINGS, "ERR", "0.5"], "", "--missing ERR"),
        (["y", *(f"{y} °C" for y in READINGS)], "", "--emission categorical"),
        (["y,z", *(f"{y} °C,{y}" for y in READINGS)], "-c y --column=z", "-k 1 --column z"),
    ],
)
def test_text_among_numbers_ends_with_a_command_that_works(lines, options, ending):
    write(lines)
    command = suggested(f"fit f.csv -k 1 {options}")
    assert command.endswith(ending)
    run(command)


@pytest.mark.parametrize("named", [None, "ascii"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_wrong_encoding_ends_with_a_command_and_a_call_that_work(encoding, named):
    write(["Größe", *READINGS], encoding)
    command = suggested("fit f.csv -k 1 -o m.json" + (f" --encoding {named}" if named else ""))
    assert command == f"fit f.csv -k 1 -o m.json --encoding {encoding}"
    run(command)
    assert wh.load("m.json").columns == ("Größe",)
    with pytest.raises(wh.DataError) as refusal:
        wh.read("f.csv", encoding=named or "utf-8")
    assert eval(str(refusal.value).partition("This would work: ")[2], {"wonham": wh}).columns == ("Größe",)
