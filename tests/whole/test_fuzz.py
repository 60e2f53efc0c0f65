"""Spoilt files and careless arguments give an answer, a ModelError or a DataError, and nothing else.

WONHAM_CAMPAIGN=n spoils each model, result and formula n times as often, and WONHAM_SEED in other ways.
"""

import copy
import gzip
import io
import json
import math
import os
import random
import re
from contextlib import suppress
from datetime import date

import numpy as np
import polars as pl
import pytest
from places import EXAMPLES, SAVED

import wonham as wh
from wonham.common.documents import read_document
from wonham.data.files import read_blocks

ANSWERS = {case["file"]: case for case in map(json.loads, (SAVED / "answers.jsonl").read_text("utf-8").splitlines())}
EXAMPLES = sorted((EXAMPLES).glob("*.toml"))
ROUNDS, SEED = max(1, int(float(os.environ.get("WONHAM_CAMPAIGN", "0")))), os.environ.get("WONHAM_SEED", "")
REFUSALS = (wh.ModelError, wh.DataError)
WRONG = [None, True, 0, -1, 1e308, 5e-324, 10**9, 10**400, math.nan, math.inf, "", "x", "1/0", "x" * 5000]
WRONG += [[], [[]], [1], [None], ["a", "b"], [[1, 2], [3]], [{}], {}, {"a": 1}, [[[[1.0]]]]]
MARKS = [*(bytes([mark]) for mark in b'",;\n\r\t \0\xff{}[]:->\\'), b"9" * 30, b"1e999", b"null", b"\\ud800", b"^.*$"]
POISSON = '\n[emission]\nfamily = "poisson"\nrate = [1]\n'


def slots(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from slots(node[key])


def spoilt(content, chance):
    content = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 4])):
        at = chance.randrange(len(content) + 1)
        length = chance.choice([0, 1, 1, 1, 1, 1, 9, len(content)])
        content[at : at + length] = chance.choice([b"", chance.randbytes(1), chance.randbytes(1), chance.choice(MARKS)])
    return bytes(content)


def with_a_wrong_value(original, chance):
    """Choose a key first, so that long lists of numbers do not take nearly all the trials."""
    places = list(slots(document := copy.deepcopy(original)))
    node, key = chance.choice(
        [place for place in places if isinstance(place[1], str)] if chance.random() < 0.5 else places
    )
    node[key] = chance.choice([*WRONG, [node[key]]])
    if chance.random() < 0.1:
        del node[key]
    return json.dumps(document)


@pytest.mark.filterwarnings("ignore:.*has no start:UserWarning")
@pytest.mark.parametrize("name", ANSWERS)
def test_a_model_or_stream_with_a_wrong_value(name, tmp_path):
    original, chance, path = read_document(SAVED / name), random.Random(name + SEED), tmp_path / "m.json"
    for _ in range((120 if "stream" in original else 40) * ROUNDS):
        path.write_text(with_a_wrong_value(original, chance))
        try:
            model = wh.load(path)
            assert model.log_likelihood(wh.Data(**ANSWERS[name]["data"])) < math.inf
            if "stream" in original:
                law = wh.load_stream(path).update(None, inputs="slow" if model.input_columns is None else None)
                assert law.sum() == pytest.approx(1)
        except REFUSALS as error:
            assert len(str(error)) < 1000


def use_fit(fit):
    with suppress(*REFUSALS):
        fit.standard_errors(), fit.intervals()
    return fit.summary(), fit.to_frame(), fit.converged, fit._repr_html_(), fit.random_std


def use_batch(batch):
    return batch.to_frame(), batch._repr_html_()


# For each other kind of file: what opens it, and what a user goes on to do.
RESULTS = {
    "fits/poisson.json": (wh.load_fit, use_fit),
    "fits/random_intercepts.json": (wh.load_fit, use_fit),
    "fits/each.json": (
        wh.load_fit,
        lambda fits: (use_batch(fits), fits.filter(dict.fromkeys(fits, (1, 2))).to_frame()),
    ),
    "fits/bootstrap.json": (wh.load_fit, lambda run: (use_batch(run), run.intervals(), run.standard_errors())),
    "fits/walk_forward.json": (wh.load_fit, use_batch),
    "lexicons/gestures.toml": (wh.load_lexicon, lambda words: words.align([0, 5, 9], words.recognise([0, 5, 9]).words)),
    "alarms/alarm.toml": (wh.load_alarm, lambda alarm: (alarm.detect([1, 2, 6]), alarm.stream().update(1))),
    "alarms/fleet.json": (wh.load_stream, lambda fleet: [fleet[key].update(3.0) for key in [*fleet, "new"]]),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_damaged_result(name, tmp_path):
    (load, use), source, chance = RESULTS[name], SAVED / name, random.Random(name + SEED)
    original = read_document(source)
    use(load(source))
    for turn in range(40 * ROUNDS):
        path = tmp_path / ("wrong.json" if turn % 4 else source.name)
        path.write_bytes(
            with_a_wrong_value(original, chance).encode() if turn % 4 else spoilt(source.read_bytes(), chance)
        )
        try:
            use(opened := load(path))
            assert repr(opened)
            opened.save(tmp_path / "again.json")
        except REFUSALS as error:
            assert len(str(error)) < 1000


TERMS = ["x", "g", "C(g, reference='b')", "poly(x, 2)", "bs(x, df=4)", "bs(x, knots=[0.5], degree=2)", "s(x, k=4)"]
TERMS += [
    "cycle(x, period=2, harmonics=2)",
    "(1 | g)",
    "offset(log(x))",
    "I(x ** 2 > -1 / x)",
    "scale(x)",
    "(x + g) ** 2",
]
WORDS = [
    *"+-*:/^|~(),[]=.`'\"\n 01",
    "**",
    "9" * 400,
    "1e999",
    "1j",
    "None",
    "...",
    "lambda",
    "x",
    "g",
    "s",
    "\0",
    "\ud800",
]
WORDS += ["'day'", "True", "-1", "0.5", "[]", "[[1]]", "b'x'", "f'{x}'", "²", "٣"]
CODE = ["__import__('os').mkdir('ran')", "I(open('ran', 'w'))", "np.save('ran', x)", "I(x.tofile('ran'))"]
CODE += ["{open('ran', 'w')}", "C(g, reference=open('ran', 'w'))", "I([open('ran', 'w') for g in x])"]
CODE += ["C(g, reference=f'{open(chr(114), chr(119))}')", "`open('ran', 'w')`", "Q('x') + eval('1')"]
FRAME = pl.DataFrame({"y": [0, 3, 1, 4, 2, 2, 5, 1] * 2, "x": np.linspace(0.1, 2, 16), "g": list("abab" * 4)})


def spoilt_formula(chance):
    tokens = re.findall(
        r"\w+|'\w+'|\S", chance.choice([" + ", " * ", ":"]).join(chance.sample(TERMS, chance.randint(1, 2)))
    )
    for _ in range(chance.choice([1, 1, 2])):
        at = chance.randrange(len(tokens) + 1)
        tokens[at : at + chance.choice([0, 1, 1])] = chance.choice([[], *[[chance.choice(WORDS)]] * 4])
    return "".join(tokens)


def test_a_spoilt_formula():
    chance, model = random.Random(SEED), wh.HMM([[1]], wh.Poisson([2]))
    for _ in range(300 * ROUNDS):
        text = spoilt_formula(chance)
        try:
            assert (
                model.fit(
                    FRAME.select("y", *(name for name in "xg" if name in text)),
                    formulas={"emission.rate": text},
                    max_iterations=1,
                ).log_likelihood
                < 0
            )
        except REFUSALS as error:
            assert len(str(error)) < 1000, text


@pytest.mark.parametrize("text", CODE)
def test_no_formula_runs_code(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    document = read_document(SAVED / "rates_formula.toml")
    document["transition"]["design"]["formulas"] = [text]
    (path := tmp_path / "m.json").write_text(json.dumps(document))
    with pytest.raises(REFUSALS):
        wh.load(path).filter(wh.Data([1, 2], times=[0, 1], inputs={"x": [1, 2], "g": ["a", "b"]}))
    with pytest.raises(REFUSALS):
        wh.fit(FRAME, 1, wh.Poisson, formulas={"emission.rate": text})
    assert list(tmp_path.iterdir()) == [path]


IN_BYTES = [*EXAMPLES, *(SAVED / name for name in ("joint.toml", "stream.json", "formulas.toml", "graph.toml"))]


@pytest.mark.parametrize("source", IN_BYTES, ids=lambda path: path.name)
def test_a_model_file_with_wrong_bytes(source, tmp_path):
    chance, path = random.Random(source.name + SEED), tmp_path / source.name
    for _ in range(100 * ROUNDS):
        path.write_bytes(spoilt(source.read_bytes(), chance))
        with suppress(*REFUSALS):
            (wh.load_stream if source.stem == "stream" else wh.load)(path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.toml", 'version = "1"\ntransition = [[1]]' + POISSON, "version is '1'; .* without quotes"),
        ("m.toml", "version = 99\ntransition = [[1]]" + POISSON, "Upgrade wonham"),
        ("m.toml", POISSON + "transition = [[1]]", r"transition is inside .* above \[emission\]"),
        ("m.toml", "version = " + "9" * 5000, "not valid TOML"),
        ("m.toml", "transition = [[1]]" + POISSON.replace("[1]", "[1e308]"), r"rate\[0\] is 1e\+308; .* at most"),
        ("m.json", '{"transition": [[2]], "transition": [[1]]}', "'transition' is given twice"),
    ],
    ids=range(6),
)
def test_a_model_file_is_refused_with_its_cause(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(wh.ModelError, match=message):
        wh.load(tmp_path / name)


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


TABLE = pl.DataFrame({"id": list("aabb"), "t": [date(2024, 2, day) for day in (1, 2, 13, 14)], "y": [1.5, None, 3, 4]})
ROLES = {"by": "id", "time": "t", "columns": "y"}
FILES = {
    kind: (written(getattr(TABLE, f"write_{kind}")), ROLES)
    for kind in ("csv", "ndjson", "json", "parquet", "ipc", "ipc_stream", "excel")
} | {
    "gzip": (gzip.compress(written(TABLE.write_csv), mtime=0), ROLES),
    "semicolons": (b'Title\n\nid;t;y\n"a";01.02.2024;1,5\na;02.02.2024;1.002,5\nb;13.02.2024 10:00;NA\n', ROLES),
    "fasta": (b">a x\nACGT\nAC\n>b\nNN\n", {}),
    "tagged": (b"a\tN\nb\tV\n\nc\tN\n", {}),
    "words": (b"H T T H\nH T H H T\n", {}),
    "npy": (written(lambda file: np.save(file, np.ones((3, 2)))), {}),
    "npz": (written(lambda file: np.savez_compressed(file, t=[1, 2], y=[1.0, 2.0])), {}),
}
OPTIONS = [{}, {}, {}, {"header": False}, {"skip": 1}, {"separator": "space"}, {"decimal": ","}, {"missing": "1"}]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", FILES)
def test_a_data_file_with_wrong_bytes(kind, tmp_path):
    (content, roles), chance, path = FILES[kind], random.Random(kind), tmp_path / "f"
    path.write_bytes(content)
    assert wh.read(path, **roles).n_rows
    for _ in range(80):
        path.write_bytes(spoilt(content, chance))
        with suppress(wh.DataError):
            list(read_blocks(path, chance.choice(["whole", "blocks", "live"]), **roles, **chance.choice(OPTIONS)))


def test_gzip_that_is_cut_or_changed_never_gives_other_values(tmp_path):
    content, path = FILES["gzip"][0], tmp_path / "f"
    for at in range(2, len(content)):
        path.write_bytes(content[:at])
        with pytest.raises(wh.DataError):
            wh.read(path, **ROLES)
        path.write_bytes(content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :])
        with suppress(wh.DataError):
            np.testing.assert_array_equal(wh.read(path, **ROLES).numbers()[:, 0], [1.5, np.nan, 3, 4])


def test_a_panic_is_a_data_error(tmp_path, monkeypatch):
    def panic(*_, **__):
        raise pl.exceptions.PanicException("index out of bounds")

    monkeypatch.setattr(pl, "scan_parquet", panic)
    TABLE.write_parquet(tmp_path / "f")
    with pytest.raises(wh.DataError, match="as Parquet: it is damaged"):
        wh.read(tmp_path / "f")


@pytest.fixture
def parse(tmp_path):
    def parse(content, **options):
        (tmp_path / "f").write_bytes(content if isinstance(content, bytes) else content.encode())
        return wh.read(tmp_path / "f", **options)

    return parse


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('a,b\n1,"x\n2,y\n3,"w\n5,k\n', {}, "Line 2 .* never closed"),
        ("A" * 200_000, {}, "Line 1 .* more than 131,072 characters"),
        (">a\nAéC\n", {}, "'a' .* holds 'é'"),
        ('{"y": 1}\n{"y": 2}\n', {"skip_last": 1}, "are for CSV and sheets"),
        (FILES["parquet"][0], {"skip": 1}, "are for CSV and sheets"),
        ('{"a":' + "[" * 500 + "]" * 500 + "}", {}, "holds List|as JSON"),
        (b"BZh91AY&SY...", {}, "packed with bzip2"),
        (gzip.compress(gzip.compress(b"1")), {}, "gzip twice"),
        ("y\n1\n", {"header": 0}, "header is 0; it must be True or False"),
        ("y\n1\n", {"skip": "1"}, "skip is '1'; it must be a whole number"),
    ],
    ids=range(10),
)
def test_a_data_file_is_refused_with_its_cause(parse, content, options, message):
    with pytest.raises(wh.DataError, match=message):
        parse(content, **options)


@pytest.mark.parametrize(
    "content",
    [
        ",a,b,c\n0,1.5,2.5,3.5\n1,4.5,5.5,6.5\n",
        '"","a","b","c"\n"1",1.5,2.5,3.5\n"2",4.5,5.5,6.5\n',
        ",0,1,2\n0,1.5,2.5,3.5\n1,4.5,5.5,6.5\n",
        "0,1,2\n1.5,2.5,3.5\n4.5,5.5,6.5\n",
        "a\tb\tc\r\n1.5\t2.5\t3.5\r\n4.5\t5.5\t6.5\r\n".encode("utf-16"),
        ";  \n" * 100 + "a;b;c\n1,5;2,5;3,5\n4,5;5,5;6,5\n",
    ],
    ids=["pandas", "R", "pandas without names", "nor an index", "Excel's Unicode text", "empty rows above"],
)
def test_what_other_programs_add_is_not_data(parse, content):
    assert parse(content).numbers().tolist() == [[1.5, 2.5, 3.5], [4.5, 5.5, 6.5]]


def test_a_first_zero_above_fractions_may_be_a_header(parse):
    with pytest.raises(wh.DataError, match="column numbers that pandas writes"):
        parse("0\n1.5\n2.5\n")
    assert (parse("0\n1.5\n2.5\n", header=False).n_rows, parse("0\n1.5\n2.5\n", header=True).n_rows) == (3, 2)


def test_nanoseconds_are_kept(parse):
    times = np.array(["2024-01-01T10:00:00.123456789", "2024-01-01T10:00:00.123456799"], "M8[ns]")
    for content in (f"t,y\n{times[0]},1\n{times[1]},2\n", written(lambda file: np.savez(file, t=times, y=[1, 2]))):
        np.testing.assert_array_equal(parse(content, time="t").times, times)


MATRIX, NORMAL = [[0.9, 0.1], [0.3, 0.7]], wh.Gaussian([0, 3], [1, 2])
MODEL, Y = wh.HMM(MATRIX, NORMAL), [0.1, 2.0]
CARELESS = [
    *WRONG[:5],
    2.5,
    "x",
    b"x",
    [],
    [[1, 2], [3]],
    {"a": 1},
    {1, 2},
    wh.Gaussian,
    np.array([1, 2]),
    pl.Series([1]),
]
READ = "columns by time label symbols missing format sheet separator decimal header skip skip_last empty_rows encoding"


@pytest.mark.parametrize(
    ("call", "right", "others"),
    [
        (wh.HMM, {"transition": MATRIX, "emission": NORMAL}, "initial before end states"),
        (wh.Categorical, {"probabilities": MATRIX}, "symbols unseen"),
        (wh.Data, {"observations": Y}, "lengths times inputs labels weights"),
        (wh.Data.from_sequences, {"sequences": [Y]}, "weights"),
        (wh.Data.from_frame, {"frame": TABLE.select("y")}, "columns by time"),
        (wh.read, {"path": EXAMPLES[0].with_suffix(".csv")}, READ),
        (wh.load, {"path": EXAMPLES[0]}, ""),
        (MODEL.log_likelihood, {"data": Y}, "per"),
        (MODEL.simulate, {"length": 2}, "seed times inputs"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_careless_arguments(call, right, others):
    call(**right)
    for name in [*right, *others.split()]:
        for value in CARELESS:
            with suppress(*REFUSALS):
                call(**right | {name: value})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: wh.Poisson(np.ma.masked_array([1, 2], [False, True])), r"rate\[1\] is nan"),
        (lambda: wh.Poisson(np.array(["2020-01-01"], "M8[D]")), "holds datetime64"),
        (lambda: wh.HMM(MATRIX, NORMAL, states=["a", "\ud800"]), "not valid Unicode"),
        (lambda: wh.HMM(MATRIX, wh.Poisson([1e30, 1e30])).simulate(1), "cannot be simulated"),
    ],
)
def test_what_only_looks_like_a_parameter_is_refused(build, message):
    with pytest.raises(wh.ModelError, match=message):
        build()
