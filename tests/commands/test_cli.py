import gzip
import json
import math
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command_line import columns, rows, run
from places import EXAMPLES
from polars.testing import assert_frame_equal
from python_calamine import CalamineWorkbook

from wonham.cli.commands import app
from wonham.common.documents import read_document, write_document
from wonham.data.files import read_blocks

WEATHER = "weather.toml weather.csv"
COMMAND = [sys.executable, "-m", "wonham"]
DIARY = "who,day,shoes\nb,1,dirty\na,7,clean\nb,2,dirty\nb,4,clean\na,8,\nb,5,clean\n"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX pipes and terminals")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("diary.csv").write_text(DIARY)


def numbers(cells):
    return [float(cell) for cell in cells]


def write_model(**changes):
    write_document("model.json", read_document("weather.toml") | {"before": None} | changes)


def test_the_weather_filter_step_by_step():
    expected = [
        "1 dirty 0.70000 0.20000 0.10000 0.25926 0.59259 0.14815 rainy",
        "2 dirty 0.35926 0.45185 0.18889 0.07596 0.76429 0.15975 rainy",
        "3 clean 0.26993 0.52169 0.20838 0.51437 0.22091 0.26472 sunny",
        "4 clean 0.51013 0.31484 0.17504 0.73212 0.10041 0.16747 sunny",
    ]
    assert [" ".join(row) for row in rows(f"filter {WEATHER} --predicted")[1:]] == expected
    table = run(f"filter {WEATHER} --predicted --format table").stdout.splitlines()
    assert [" ".join(line.split()) for line in table[3:]] == [*expected, "", "log-likelihood -3.27485"]
    assert max(map(len, table)) < 80


def test_csv_has_a_column_for_each_state_at_full_precision():
    filtered, smoothed = columns(f"filter {WEATHER}"), columns(f"smooth {WEATHER}")
    assert list(filtered) == list(smoothed) == ["sunny", "rainy", "foggy", "state"]
    assert float(filtered["sunny"][0]) == pytest.approx(0.07 / 0.27, abs=1e-14)
    assert float(smoothed["sunny"][-1]) == pytest.approx(float(filtered["sunny"][-1]), abs=1e-14)


@pytest.mark.parametrize(
    ("name", "likelihood", "path", "probability"),
    [("fever", 0.03628, ["healthy", "healthy", "fever"], 0.01512), ("boxes", 0.130218, ["3", "3", "3"], 0.0147)],
)
def test_worked_examples(name, likelihood, path, probability):
    files = f"{name}.toml {name}.csv"
    assert numbers(columns(f"score {files}")["log_likelihood"]) == pytest.approx([math.log(likelihood)])
    assert columns(f"viterbi {files}") == {"state": path}
    assert run(f"viterbi {files} --format table").stdout.endswith(f"log-probability {math.log(probability):.5f}\n")


def test_the_lambda_genome(shared):
    case = shared / "cases" / "lambda_phage"
    expected = json.loads((case / "expected.json").read_text())["models"]["fitted"]
    files = f"lambda.toml {shlex.quote(str(case / 'NC_001416.fasta'))}"
    segments = [
        [str(first), str(last), str(last - first + 1), ["AT-rich", "GC-rich"][state - 1]]
        for first, last, state in expected["viterbi_segments_first_last_state"]["value"]
    ]
    assert rows(f"viterbi {files} --segments") == [["first", "last", "length", "state"], *segments]
    assert [line.split() for line in run(f"viterbi {files} --format table").stdout.splitlines()[2:9]] == segments
    assert float(rows(f"score {files}")[1][0]) == pytest.approx(expected["loglik"]["value"], abs=1e-6)


def test_results_line_up_with_interleaved_rows():
    options = "weather.toml diary.csv --by who --time day"
    both = columns(f"filter {options} --predicted")
    assert (both["who"], both["day"]) == (list("babbab"), list("172485"))
    assert both["seen"] == ["dirty", "clean", "dirty", "clean", "", "clean"]
    assert [both["sunny"][row] for row in (0, 2, 3, 5)] == ["0.25926", "0.07596", "0.51437", "0.73212"]

    sequences, steps = columns(f"score {options} --per sequence"), columns(f"score {options} --per step")
    assert sequences["who"] == ["b", "a"]
    assert numbers(sequences["log_likelihood"]) == pytest.approx([math.log(0.03782247), math.log(0.73)])
    assert numbers(steps["log_likelihood"][:2]) == pytest.approx([math.log(0.27), math.log(0.73)])
    assert rows(f"viterbi {options} --segments") == [
        ["who", "first", "last", "length", "state", "first_time", "last_time"],
        ["b", "1", "2", "2", "rainy", "1", "2"],
        ["b", "3", "4", "2", "sunny", "4", "5"],
        ["a", "1", "2", "2", "sunny", "7", "8"],
    ]


def test_fasta_records_keep_their_names():
    segments = columns("viterbi lambda.toml - --segments --missing N", ">x\nACnT\n>none\n>y\nAA\n")
    assert (segments["sequence"], segments["last"]) == (["x", "y"], ["4", "2"])


def test_known_states():
    assert columns("viterbi weather.toml - --label sky", "shoes,sky\ndirty,Foggy\ndirty,\n")["state"][0] == "foggy"


def test_forecasts():
    assert numbers(columns("forecast fever.toml --steps 3")["healthy"]) == pytest.approx([0.6, 0.58, 0.574])
    assert columns("forecast weather.toml - --digits 5", "dirty\n")["sunny"] == ["0.35926"]
    write_model(emission={"family": "gaussian", "mean": [4, 4, 4], "std": [1, 1, 1]})
    assert rows("forecast model.json --quantiles 0.5,0.975 --digits 2")[1][-3:] == ["4.00", "4.00", "5.96"]


def test_a_simulation_repeats_and_reads_back():
    drawn = run("simulate weather.toml --length 70 --seed 1").stdout
    assert drawn == run("simulate weather.toml --length 70 --seed 1").stdout
    assert columns("viterbi weather.toml - --label state", drawn)["state"] == [
        line.split(",")[0] for line in drawn.splitlines()[1:]
    ]


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("out.CSV", pl.read_csv),
        ("out.tsv", lambda file: pl.read_csv(file, separator="\t")),
        ("out.json", pl.read_json),
        ("out.jsonl", pl.read_ndjson),
        ("out.parquet", pl.read_parquet),
        ("out.arrow", pl.read_ipc),
    ],
)
def test_the_extension_picks_the_format(name, reader):
    assert run(f"smooth {WEATHER} -o {name}").output == ""
    assert reader(Path(name).read_bytes()).equals(pl.read_csv(run(f"smooth {WEATHER}").stdout_bytes))


def test_names_stay_text():
    write_model(states=["=1+1", "[red]\x1b[2J", "-"])
    assert rows("filter model.json weather.csv")[0] == ["'=1+1", "[red]\x1b[2J", "-", "state"]
    table = run("filter model.json weather.csv --format table").stdout
    assert "[red]\\x1b[2J" in table
    assert "\x1b" not in table
    drawn = run("simulate model.json --seed 0").stdout
    assert "\n'=1+1," in drawn
    assert columns("viterbi model.json - --label state", drawn)["state"].count("'=1+1") == drawn.count("'=1+1")


def test_clashing_names_lose_no_column():
    write_model(states=["seen", "state", "day"])
    header, first, *_ = rows("filter model.json diary.csv --by who --time day --predicted")
    assert len(set(header)) == 10
    assert first[:3] == ["b", "1", "dirty"]


def test_names_are_never_taken_for_patterns():
    write_model(states=["*", "^a$", "^.*$"])
    options = "model.json - --by '^id$' --time '*'"
    diary = DIARY.replace("who,day,shoes", "^id$,*,^y$")
    assert rows(f"filter {options} --predicted", diary)[0][-4:] == ["*", "^a$", "^.*$", "state"]
    assert columns(f"viterbi {options} --segments", diary)["^id$"][-1] == "a"
    assert "^.*$" in run(f"smooth {options} --format table", diary).stdout


def test_a_note_goes_to_standard_error():
    result = run("viterbi weather.toml -", "shoes\ndirty\n\nclean\n")
    assert result.stderr.startswith("wonham: note: Empty rows")
    assert len(result.stdout.splitlines()) == 4


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("filter weather.toml nowhere.csv", 1, "Cannot read nowhere.csv"),
        ("filter weather.csv weather.toml", 1, "must end in .toml or .json"),
        ("filter weather.toml fever.csv", 1, "'normal' at position 0 (line 2 of fever.csv, column 'feeling')"),
        ("filter weather.toml diary.csv", 1, "'who', 'day', 'shoes'. Choose with --column"),
        (f"filter {WEATHER} -o nowhere/out.csv", 1, "Cannot write nowhere"),
        (f"filter {WEATHER} -o ./weather.csv", 2, "is an input"),
        (f"filter {WEATHER} -o out.doc", 2, "must end in one of"),
        ("forecast weather.toml --quantiles half", 2, "'half'"),
        ("simulate weather.toml --length 0", 2, "--length"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_no_file(line, code, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(line, code=code)
    assert message in result.stderr
    assert (result.stdout, {path: path.read_bytes() for path in Path().iterdir()}) == ("", before)


@posix
def test_a_closed_pipe_ends_the_command_in_silence():
    arguments = [*COMMAND, "simulate", "weather.toml", "--length", "100000"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"state,observation\n"
        process.stdout.close()
        assert process.stderr.read() == b""


@posix
def test_a_terminal_gets_a_short_table(monkeypatch):
    Path("long.csv").write_text("dirty\n" * 1000)
    screen, terminal = os.openpty()
    with os.fdopen(terminal, "w") as stdout, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", stdout)
        app(["smooth", "weather.toml", "long.csv"], standalone_mode=False)
        shown = b""
        while b"log-likelihood" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert b"980 more rows" in shown
    assert b"1000  dirty" in shown


def test_a_workbook_keeps_names_as_text():
    write_model(states=["=1+1", "{=A1}", "State"])
    run("filter model.json weather.csv -o out.xlsx")
    header, *cells = CalamineWorkbook.from_path("out.xlsx").get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert (header, cells[0][0]) == (
        ["=1+1", "{=A1}", "State", "state"],
        pytest.approx(float(rows("filter model.json weather.csv")[1][0])),
    )


def test_tags_are_labels_only_on_request():
    tagged = "dirty\tfoggy\ndirty\tfoggy\n\nclean\tfoggy\n"
    assert columns("viterbi weather.toml -", tagged) == {
        "sequence": list("001"),
        "token": ["dirty", "dirty", "clean"],
        "state": ["rainy", "rainy", "sunny"],
    }
    assert columns("viterbi weather.toml - --label tag", tagged)["state"] == ["foggy"] * 3


def test_a_model_finds_the_columns_that_it_remembers():
    write_model(columns=["shoes"])
    expected = rows("viterbi model.json -", "dirty\nclean\n")
    assert rows("viterbi model.json -", "hat,SHOES\nclean,dirty\nclean,clean\n") == expected
    assert rows("viterbi model.json - -c boots", "boots,shoes\ndirty,clean\nclean,clean\n") == expected
    assert "fitted to that column" in run("viterbi model.json -", "hat,boots\nclean,dirty\n", code=1).stderr


def test_help_and_completion_load_no_heavy_library():
    script = (
        "import atexit, sys; from wonham.cli import main; "
        "atexit.register(lambda: print({'numba', 'numpy', 'polars'} & set(sys.modules))); main()"
    )
    shell = {"_WONHAM_COMPLETE": "complete_bash", "COMP_WORDS": "wonham filter --fol", "COMP_CWORD": "2"}
    for arguments, extra, word in [
        (["filter", "--help"], {}, "follow"),
        ([], shell, "follow"),
        (["--version"], {}, "wonham"),
    ]:
        shown = subprocess.check_output([sys.executable, "-c", script, *arguments], env=os.environ | extra, text=True)
        assert word in shown
        assert shown.endswith("set()\n")


@posix
def test_a_live_feed_is_answered_line_by_line():
    options = "weather.toml - --by who --time day --digits 9"
    header, *lines = DIARY.splitlines(keepends=True)
    arguments = [*COMMAND, "filter", *options.split(), "--follow"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        process.stdin.write(header)
        answers = ""
        for line in lines:
            process.stdin.write(line)
            answers += "".join(process.stdout.readline() for _ in range(1 if answers else 2))
    assert (answers, process.returncode) == (run(f"filter {options}", DIARY).stdout, 0)


@pytest.fixture
def in_blocks(monkeypatch):
    """Run a command on the whole file, and again in many small blocks."""

    def both(line, code=0):
        whole = run(line, code=code)
        with monkeypatch.context() as patch:
            patch.setattr("wonham.data.files.source.BLOCK_BYTES", 400)
            patch.setattr("wonham.data.files.typed.BLOCK_ROWS", 30)
            return whole, run(line, code=code)

    return both


def test_reordered_columns_are_not_misread(in_blocks):
    write_model(columns=["a", "b"], emission={"family": "gaussian", "mean": [[0, 9]] * 3, "std": [[1, 1]] * 3})
    Path("f.csv").write_text("id,B,A\n" + "x,9,0\n" * 300)
    for options in ("", "--by id", "--by id -c b -c a"):
        for result in in_blocks(f"score model.json f.csv {options}"):
            assert float(result.stdout.split()[1]) == pytest.approx(-300 * math.log(2 * math.pi))


def write_log(ids=7, rows=200, **changes):
    rng = np.random.default_rng(0)
    shoes = rng.choice(["dirty", "clean", ""], rows).tolist()
    log = pl.DataFrame({"who": rng.integers(ids, size=rows), "day": np.arange(rows), "shoes": shoes, "note": 'a\n"b"'})
    for name, (row, value) in changes.items():
        log[row, name] = value
    log.write_csv("log.csv")
    log.write_parquet("log.parquet")
    log.write_ndjson("log.jsonl")
    Path("log.csv.gz").write_bytes(gzip.compress(Path("log.csv").read_bytes()))


ENDING = {"transition": [[0.7, 0.2, 0], [0.2, 0.6, 0.2], [0.4, 0.3, 0.1]], "end": [0.1, 0, 0.2], "before": "sunny"}


@pytest.mark.parametrize("changes", [{}, ENDING])
@pytest.mark.parametrize("verb", ["filter", "filter --format table", "score", "score --per sequence"])
@pytest.mark.parametrize(
    ("data", "ids"),
    [("log.csv", 1), ("log.csv.gz --by who --time day", 7), ("log.parquet --by who", 150), ("log.jsonl --by who", 3)],
)
def test_blocks_give_the_answers_of_the_whole_file(in_blocks, data, ids, verb, changes):
    write_log(ids)
    write_model(**changes)
    whole, blocks = in_blocks(f"{verb} model.json {data} -c shoes --digits 8")
    assert blocks.stdout == whole.stdout


@pytest.mark.parametrize("by", ["", "--by who"])
@pytest.mark.parametrize(
    ("log", "model", "message"),
    [
        ({"shoes": (150, "muddy")}, {}, "Unknown symbol"),
        ({"day": (150, 0)}, {}, "runs backwards"),
        (
            {"shoes": (150, "muddy")},
            {
                "emission": {
                    "family": "categorical",
                    "symbols": ["dirty", "clean", "muddy"],
                    "probabilities": [[0.5, 0.5, 0]] * 3,
                }
            },
            "emits it",
        ),
        ({}, {"transition": [[1, 0, 0], [0, 0.5, 0], [0, 0, 1]], "end": [0, 0.5, 0], "before": "sunny"}, "may end it"),
    ],
)
def test_blocks_give_the_messages_of_the_whole_file(in_blocks, by, log, model, message):
    write_log(**log)
    write_model(**model)
    options = f"model.json log.csv -c shoes --time day {by}"
    whole, blocks = in_blocks(f"filter {options} -o out.csv", code=1)
    assert message in whole.stderr
    assert (blocks.stderr, Path("out.csv").exists()) == (whole.stderr, False)
    whole, blocks = in_blocks(f"score {options}", code=int(not model))
    assert blocks.output == whole.output


@pytest.mark.parametrize(
    ("name", "reader"), [("o.parquet", pl.read_parquet), ("o.arrow", pl.read_ipc), ("o.json", pl.read_json)]
)
def test_blocks_make_one_file(in_blocks, name, reader):
    write_log()
    line = "filter weather.toml log.csv -c shoes --by who"
    in_blocks(f"{line} -o {name}")
    assert_frame_equal(reader(name), pl.read_csv(run(line).stdout_bytes), abs_tol=1e-12)


def test_blocks_share_the_spelling_of_numbers_and_dates_and_pass_on_inputs(monkeypatch):
    Path("f.csv").write_text("t;y;u\n" + "13/01/2024;1,5;1\n" * 50 + "01/02/2024;1.234;2\n" * 50)
    monkeypatch.setattr("wonham.data.files.source.BLOCK_BYTES", 100)
    blocks = [block.shift_inputs() for block in read_blocks("f.csv", "blocks", time="t", inputs="u")]
    assert (blocks[-1].numbers()[-1, 0], str(blocks[-1].times[-1])) == (1234, "2024-02-01")
    assert np.concatenate([block.inputs for block in blocks])[1:].tolist() == [1] * 50 + [2] * 49
