"""The limits of docs/limits.md, and writes that fail. What needs a capped process runs this file as a script."""

import errno
import gzip
import json
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from capped import print_refusals, refusals_of
from places import EXAMPLES
from typer.testing import CliRunner

import wonham as wh
from wonham.cli.commands import app
from wonham.data.files import read_blocks, source

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
WEATHER = str(EXAMPLES / "weather.toml")
HEADROOM = 2**29  # bytes that the capped process may take beyond what it has after warming up
MATRIX, NORMAL, Y = [[0.9, 0.1], [0.3, 0.7]], wh.Gaussian([0, 3], [1, 2]), [0.1, 2.0, 3.0, 0.5]
MODEL = wh.HMM(MATRIX, NORMAL)


def load(text=None, name="m.json", **parts):
    Path(name).write_text(text or json.dumps({"transition": MATRIX, "emission": {"family": "scores"}} | parts))
    return wh.load(name)


def read(content, pace="whole"):
    Path("data").write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_blocks("data", pace))


def huge_model_file():
    with Path("huge.json").open("wb") as file:
        file.truncate(2**31)
    wh.load("huge.json")


def zip_bomb():
    with zipfile.ZipFile("bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive, archive.open("y.npy", "w") as member:
        for _ in range(129):
            member.write(bytes(2**20))
    wh.read("bomb.npz")


def gzip_bomb(unit, pace):
    return lambda: read(gzip.compress(unit * 2**23) * 1000, pace)


def many_symbols():
    return wh.HMM(MATRIX, wh.Categorical(np.full((2, 10**5), 1e-5))).forecast(steps=10**5)


def sums(terms, times=1, joined=":"):
    return joined.join("(" + "+".join(f"v{turn}_{at}" for at in range(terms)) + ")" for turn in range(times))


def with_formula(text, rows=20, levels=20):
    data = wh.Data(np.arange(rows) % 7, inputs={"x": np.arange(rows) % levels})
    return MODEL.fit(data, formulas={"emission.mean": text}, max_iterations=1)


def with_trials(trials):
    return wh.HMM([[1]], wh.Binomial([0.5], "depth")).filter(wh.Data([1], inputs={"depth": [trials]}))


WORD = wh.HMM(wh.LeftToRight(100), wh.Poisson(np.ones(100)), end=np.eye(100)[-1] / 2)
SEMI_MARKOV = {"kind": "semi_markov", "jumps": [[0, 1], [1, 0]], "durations": {"family": "poisson", "rate": [1, 2]}}
SPARSE = {"kind": "sparse", "states": 10**9, "sources": [0], "targets": [0], "probabilities": [1]}
ADJUSTED = {"family": "autoregressive", "lags": [[0] * 40] * 2, "mean": [0, 1], "std": [1, 1]}
TOO_MUCH = {
    "sparse states": (lambda: load(transition=SPARSE), "250,000"),
    "ring states": (lambda: load(transition={"kind": "ring", "states": 250_001}), "250,000"),
    "moves": (lambda: load(transition={"kind": "ring", "states": 250_000, "steps": [0.001] * 1000}), "33,554,432"),
    "made dense": (lambda: np.asarray(wh.HMM(wh.LeftToRight(16_385), wh.Scores()).transition), "too large"),
    "rates": (lambda: wh.Rates(np.zeros((257, 257))), "256"),
    "states to fit": (lambda: wh.fit(Y, 1001, wh.Gaussian), "1,000"),
    "state names": (lambda: wh.HMM(MATRIX, NORMAL, states=range(10**12)), "has 2 states"),
    "followed": (lambda: load(transition=SEMI_MARKOV | {"followed": 10**9}), "250,000"),
    "long visits": (
        lambda: wh.HMM(wh.SemiMarkov([[0, 1], [1, 0]], wh.Poisson([1e9, 1])), NORMAL).log_likelihood(Y),
        "too long",
    ),
    "components": (lambda: wh.Mixture(np.full((2, 5001), 1 / 5001), [NORMAL] * 5001), "10,000"),
    "histories": (lambda: load(emission=ADJUSTED).log_likelihood(Y), "4,096"),
    "channels": (lambda: wh.fit(np.ones((3, 30_000)), 2, wh.MultivariateGaussian), "500"),
    "order": (lambda: wh.fit(Y, 2, wh.Autoregressive.of(10**8)), "500"),
    "parameter": (lambda: wh.Gaussian([0], [1e-301]), "1e-300"),
    "trials": (lambda: wh.Binomial([0.5], 2**54), "at most 9.007"),
    "best paths": (lambda: MODEL.best_paths(Y, 10_001), "10,000"),
    "draws": (lambda: MODEL.sample_paths(Y, 2**29 + 1), "536,870,912"),
    "forecast": (lambda: MODEL.forecast(steps=10**6 + 1), "1,000,000"),
    "forecast of symbols": (lambda: many_symbols().symbols, "21,474 steps"),
    "joint forecast": (lambda: many_symbols().joint, "10,737 steps"),
    "lag": (lambda: MODEL.stream(10**6 + 1), "1,000,000"),
    "simulation": (lambda: MODEL.simulate(2**30 + 1), "1,073,741,824"),
    "filter": (lambda: wh.HMM(wh.LeftToRight(10**5), wh.Poisson(np.ones(10**5))).filter(np.ones(10**7)), "GiB"),
    "explain": (lambda: MODEL.explain(np.ones(100_001)), "100,000"),
    "effort": (lambda: wh.fit(Y, 2, wh.Gaussian, effort=1001), "1000"),
    "chains": (lambda: wh.gibbs(Y, 2, wh.Gaussian, chains=1001), "1,000"),
    "batch": (lambda: MODEL.online(batch=2**24 + 1), "16,777,216"),
    "formula's length": (lambda: wh.Design(sums(700)), "4,000"),
    "terms": (lambda: wh.Design(sums(1, 10, "*")), "1,000 terms"),
    "products of sums": (lambda: wh.Design(sums(10, 12)), "1,000 terms"),
    "power of a sum": (lambda: wh.Design(sums(300) + "**4"), "1,000 terms"),
    "nested terms": (lambda: wh.Design(sums(1, 400, "/")), "1,000 terms"),
    "factors of a term": (lambda: wh.Design(sums(1, 13)), "12 factors"),
    "levels": (lambda: with_formula("C(x)", 1002, 1002), "1,000"),
    "random intercepts": (lambda: with_formula("(1 | x)", 4001, 4001), "4,000"),
    "crossed intercepts": (lambda: with_formula("(1 | x)", 1001, 1001), "1,000"),
    "knots": (lambda: with_formula("s(x, k=101)"), "to 100"),
    "rows of a design": (lambda: with_formula("C(x)", 2**20 + 2**16, 1000), "1,073,741,824"),
    "nodes": (lambda: wh.Graph({(0, 0): 1}, start=0, emits=range(10**10)), "250,000"),
    "edges": (lambda: wh.Graph(dict.fromkeys(range(2**22 + 1)), start=0, emits=[0]), "4,194,304"),
    "transcript's rows": (lambda: wh.Lexicon({"a": WORD}).align(np.zeros(10**5), ["a"] * 10), "33,554,432"),
    "frames": (lambda: wh.ctc_align(np.broadcast_to(0.0, (2**22 + 1, 3)), [1]), "4,194,304"),
    "candidates": (lambda: wh.Trellis([np.zeros(4097)] * 2, np.broadcast_to(0.0, (4097, 4097))), "4,096"),
    "clusters": (lambda: wh.fit(wh.Data(np.ones(600), lengths=[1] * 600), 2, wh.Poisson, clusters=600), "1,000"),
    "order of symbols": (lambda: wh.fit(list("ACGT"), 2, wh.Categorical.of(order=11)), "5,000,000"),
    "a row's trials": (lambda: with_trials(10**8 + 1), "100,000,000"),
    "changes": (lambda: wh.Rates([[-1, 1], [1, -1]], changes=range(10**10)), "the most is 100"),
    "scenarios": (lambda: MODEL.forecast(Y, steps=1000).sample(10**7), "1,073,741"),
    "bootstrap": (lambda: MODEL.fit(Y, max_iterations=1).bootstrap(100_001), "100,000"),
    "refits": (lambda: wh.walk_forward(np.zeros(200_000), 2, first=5, every=1), "100,000"),
    "model file": (huge_model_file, "1,073,741,824"),
    "nesting": (lambda: load('{"a":' * 65 + "1" + "}" * 65), "64 deep"),
    "deep JSON": (lambda: load("[" * 10**6), "64 deep"),
    "deep TOML": (lambda: load("a = " + "[" * 10**6, "m.toml"), "64 deep"),
    "columns": (lambda: read("1," * 100_000 + "1"), "100,000"),
    "short rows": (lambda: read(",".join(f"c{at}" for at in range(5000)) + "\n1,2" * 10**5), "16,777,216"),
    "keys of their own": (lambda: read("".join(f'{{"k{at}": 1}}\n' for at in range(10**5))), "16,777,216"),
    "gzip bomb": (gzip_bomb(b"1\n", "whole"), "200 times"),
    "gzip bomb of one line": (gzip_bomb(b"1", "blocks"), "200 times"),
    "zip bomb": (zip_bomb, "200 times"),
}


def refusals():
    read("y\n1.5\n"), read('{"y": 1}'), MODEL.forecast(Y, steps=1), wh.gibbs, wh.fit  # libraries take their share first
    with_formula("bs(x)")
    print_refusals(TOO_MUCH, HEADROOM)


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    return refusals_of(__file__, tmp_path_factory.mktemp("capped"))


@pytest.mark.parametrize("name", TOO_MUCH)
def test_too_much_is_refused_in_little_memory(messages, name):
    assert TOO_MUCH[name][1] in messages[name]


def test_gzip_read_in_blocks_may_swell_without_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MOST_BYTES", 2**18)
    monkeypatch.setattr(source, "BLOCK_BYTES", 2**16)
    (path := tmp_path / "f.gz").write_bytes(gzip.compress(b"1.5\n" * 2**18))
    assert sum(block.n_rows for block in read_blocks(path, "blocks")) == 2**18
    with pytest.raises(wh.DataError, match="unpack it first"):
        wh.read(path)


def test_columns_are_not_listed_again_for_each_one(tmp_path, monkeypatch):
    (tmp_path / "wide.csv").write_text(",".join(f"c{at}" for at in range(300)) + "\n" + "1.5," * 299 + "1.5\n")
    listings, columns = [], pl.DataFrame.columns
    monkeypatch.setattr(
        pl.DataFrame, "columns", property(lambda frame: listings.append(frame.width) or columns.fget(frame))
    )
    assert wh.read(tmp_path / "wide.csv").values.shape == (1, 300)
    assert sum(listings) < 30 * 300


@pytest.fixture
def full_disk():
    """No file may grow past 100 bytes while the function that this gives runs its argument."""
    import resource

    def run(action):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
        try:
            return action()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return run


@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl", "parquet", "arrow", "xlsx", "txt"])
def test_a_full_disk_leaves_the_old_output(suffix, tmp_path, full_disk):
    path = tmp_path / f"out.{suffix}"
    command = ["simulate", WEATHER, "-n", "2000", "-o", str(path)]
    assert CliRunner().invoke(app, command).exit_code == 0
    old = path.read_bytes()
    result = full_disk(lambda: CliRunner().invoke(app, command))
    assert (result.exit_code, result.stderr) == (1, f"wonham: error: Cannot write {path}: File too large.\n")
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (old, [path])


@pytest.mark.parametrize("has_nameless_files", [True, False])
@pytest.mark.parametrize("saved", [MODEL, MODEL.stream()], ids=["model", "stream"])
def test_a_full_disk_leaves_the_old_model(saved, has_nameless_files, tmp_path, full_disk, monkeypatch):
    if not has_nameless_files:
        monkeypatch.delattr(os, "O_TMPFILE")
    saved.save(path := tmp_path / "m.toml")
    old = path.read_bytes()
    with pytest.raises(OSError) as failure:
        full_disk(lambda: saved.save(path))
    assert (failure.value.errno, failure.value.filename) == (errno.EFBIG, str(path))
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (old, [path])


def test_a_kill_during_a_write_leaves_the_old_file_alone(tmp_path):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no nameless files")
    (path := tmp_path / "kept").write_text("old")
    script = (
        "import os, sys; from wonham.common.documents import write_atomically\n"
        "with write_atomically(sys.argv[1]) as file: file.write(bytes(10**6)); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    (path := tmp_path / "m.toml").write_text("old")
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write to anything
    with pytest.raises(PermissionError, match=r"m\.toml"):
        MODEL.save(path)
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Path.mkdir, "Is a directory"),
        (lambda out: out.symlink_to("in.csv"), "an input"),
        (lambda out: out.hardlink_to("in.csv"), "an input"),
    ],
    ids=["folder", "symbolic link", "hard link"],
)
def test_a_wrong_output_is_refused_before_the_data_is_read(make, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("shoes\nmuddy\n")
    make(Path("out.csv"))
    result = CliRunner().invoke(app, ["smooth", WEATHER, "in.csv", "-o", "out.csv"])
    assert result.exit_code and message in result.stderr
    assert Path("in.csv").read_text() == "shoes\nmuddy\n"


if __name__ == "__main__":
    refusals()
