"""The whole command, from a cold start to its last line of output, beside a pandas and hmmlearn script."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl

import wonham as wh
from benchmarks.timing import duration, speed_up, table

MODEL = wh.HMM(0.94 * np.eye(3) + 0.02, wh.Gaussian([-2, 0, 2], [1, 0.7, 1]), states=["low", "middle", "high"])
SENSORS = 1000

SCRIPT = """
import json, sys
import numpy as np, pandas as pd
from hmmlearn.hmm import GaussianHMM

verb, model_file, data_file, output = sys.argv[1:]
saved = json.load(open(model_file))
model = GaussianHMM(3, implementation="scaling")
model.startprob_, model.transmat_ = np.full(3, 1 / 3), np.array(saved["transition"])
model.means_, model.covars_ = np.c_[saved["emission"]["mean"]], np.c_[saved["emission"]["std"]] ** 2
y, names = pd.read_csv(data_file).to_numpy(), np.array(saved["states"], object)
if verb == "score":
    result = pd.DataFrame({"log_likelihood": [model.score(y)]})
elif verb == "viterbi":
    result = pd.DataFrame({"state": names[model.predict(y)]})
else:
    laws = model.predict_proba(y)
    result = pd.DataFrame(laws, columns=names).assign(state=names[laws.argmax(axis=1)])
result.to_csv(output, index=False)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def cells(self) -> list[str]:
        return [duration(self.seconds), f"{self.megabytes:,.0f} MB"]


def _cost(arguments: list[object], output: Path, feed: Path | None = None) -> Cost:
    # A child's peak memory starts from its parent's, so a bare interpreter stands between.
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
    )
    command, lines = [sys.executable, "-Sc", launcher, sys.executable, *map(str, arguments)], feed and feed.read_bytes()
    with output.open("wb") as file:
        start = time.perf_counter()
        done = subprocess.run(command, input=lines, stdout=file, stderr=subprocess.PIPE, check=True)
    return Cost(time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024)


def _require_agreement(ours: Path, theirs: Path) -> None:
    for mine, other in zip(*(pl.read_csv(file, n_rows=10_000) for file in (ours, theirs)), strict=True):
        if mine.dtype.is_float():
            np.testing.assert_allclose(mine, other, rtol=1e-8)
        else:
            np.testing.assert_equal(mine.to_list(), other.to_list())


def run(rows: int = 10_000_000) -> str:
    with TemporaryDirectory() as name:
        model, data, feed, ours, theirs = (Path(name, file) for file in ("m.json", "y.csv", "f.csv", "a.csv", "b.csv"))
        MODEL.save(model)
        frame = pl.DataFrame({"y": MODEL.simulate(rows, seed=0).observations})
        frame.write_csv(data, float_precision=6)
        live = frame.head(rows // 5).with_columns(sensor=pl.int_range(pl.len()) % SENSORS)
        live.write_csv(feed, float_precision=6)

        results, command = [], ["-m", "wonham"]
        for verb in ("score", "viterbi", "smooth", "filter"):
            _cost([*command, verb, model, feed, "--column", "y"], ours)  # compiles whatever is not yet cached
            mine = _cost([*command, verb, model, data], ours)
            beside = ["hmmlearn has no filter", "", ""]
            if verb != "filter":
                other = _cost(["-c", SCRIPT, verb, model, data, theirs], Path(os.devnull))
                _require_agreement(ours, theirs)
                beside = [*other.cells(), speed_up(other.seconds / mine.seconds)]
            results.append([f"`{verb}`", *mine.cells(), *beside])
        rates = [
            len(live) / _cost([*command, "filter", model, "-", "--follow", *options], Path(os.devnull), feed).seconds
            for options in (["--column", "y"], ["--by", "sensor"])
        ]
    header = [f"{rows:,} rows", "wonham", "memory", "pandas and hmmlearn", "memory", "speed-up"]
    return (
        f"{table(header, results)}\n\n`filter --follow` answers {round(rates[0], -3):,.0f} lines a second through a "
        f"pipe, and {round(rates[1], -3):,.0f} with {SENSORS:,} interleaved ids."
    )
