"""What a user feels besides throughput: threads, Ctrl-C, memory and starting up."""

import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial

import numpy as np

import wonham as wh
from benchmarks.catalogue import FIELDS
from benchmarks.places import EXAMPLES
from benchmarks.timing import best_times, duration, table, timed

WEATHER = ["-m", "wonham", "filter", str(EXAMPLES / "weather.toml"), str(EXAMPLES / "weather.csv")]
PRICES = ["-m", "wonham", "fit", str(EXAMPLES / "prices.csv"), "--states", "2", "--transform", "log-return"]
FIRST_CALLS = [
    *(f"{verb}(y)" for verb in FIELDS),
    "best_paths(y, 2)",
    "sample_paths(y, 2)",
    "forecast(y, steps=2)",
    "simulate(len(y))",
]
_FRESH_PROGRAM = """
import numpy as np, wonham as wh
y = np.random.default_rng(0).normal(size=10**6)
wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Gaussian([0, 1], [1, 1])).{call}
"""


def _problem(states: int, rows: int) -> tuple[wh.HMM, np.ndarray]:
    model = wh.HMM(0.9 * np.eye(states) + 0.1 / states, wh.Gaussian(1.5 * np.arange(states), np.ones(states)))
    return model, model.simulate(rows, seed=0).observations


def _on_threads(count: int, model: wh.HMM, verb: str, y: np.ndarray) -> np.ndarray:
    previous = wh.set_threads(count)
    try:
        return getattr(getattr(model, verb)(y), FIELDS[verb])
    finally:
        wh.set_threads(previous)


def _thread_gains(states: int, rows: int) -> Iterator[str]:
    model, y = _problem(states, rows)
    for verb in FIELDS:
        calls = {name: partial(_on_threads, count, model, verb, y) for name, count in [("one", 1), ("two", 2)]}
        np.testing.assert_array_equal(calls["one"](), calls["two"]())
        times = best_times(calls, rounds=4)
        yield f"**{times['one'] / times['two']:.2f}x** {duration(times['two'])}"


def _stopping_time(model: wh.HMM, verb: str, y: np.ndarray, delay: float) -> float:
    """A timer raises Ctrl-C's exception, so the moment of the signal is known."""
    previous, due = signal.signal(signal.SIGALRM, signal.default_int_handler), time.perf_counter() + delay
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        while True:
            getattr(model, verb)(y)
    except KeyboardInterrupt:
        return time.perf_counter() - due
    finally:
        signal.signal(signal.SIGALRM, previous)


def _stopping_times(states: int, rows: int) -> Iterator[str]:
    model, y = _problem(states, rows)
    for verb in FIELDS:
        getattr(model, verb)(y[:20_000])
        yield duration(max(_stopping_time(model, verb, y, delay) for delay in (0.05, 0.13, 0.21, 0.34)))


def _extra_memory(named: bool, rows: int) -> float:
    """How far, in MB, a likelihood raises the peak resident memory of a process that already holds its input."""
    model = wh.load(EXAMPLES / "lambda.toml") if named else _problem(4, 1)[0]
    sample = model.simulate(100_000, seed=0).observations
    model.log_likelihood(sample)
    y = np.tile(sample.astype("U1") if named else sample, rows // len(sample))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    model.log_likelihood(y)
    unit = 1 if sys.platform == "darwin" else 1024
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * unit / 1e6


def _memory(rows: int) -> Iterator[list[str]]:
    for named, kind in [(False, "Gaussian"), (True, "named symbols")]:
        # A spawned child would inherit this process's peak.
        with multiprocessing.get_context("forkserver").Pool(1) as child:
            extra = child.apply(_extra_memory, (named, rows))
        yield [f"memory beyond the input, likelihood of {rows:,} steps, {kind}", f"{extra:.0f} MB"]


def _python(arguments: list[str], **environment: str) -> None:
    subprocess.run([sys.executable, *arguments], env=os.environ | environment, stdout=subprocess.DEVNULL, check=True)


def _cold(arguments: list[str]) -> str:
    with tempfile.TemporaryDirectory() as empty:
        return f"{timed(partial(_python, arguments, NUMBA_CACHE_DIR=empty))[0]:.1f} s"


def _starts(calls: list[str]) -> Iterator[list[str]]:
    yield ["empty cache: `wonham filter` on the weather example", _cold(WEATHER)]
    yield ["empty cache: `wonham fit` on the prices example", _cold(PRICES)]
    for call in calls:
        yield [f"empty cache: `{call}`, a million rows", _cold(["-c", _FRESH_PROGRAM.format(call=call)])]
    warm = {
        "warm cache: `wonham filter` on the weather example": partial(_python, WEATHER),
        "warm cache: `wonham fit` on the prices example": partial(_python, PRICES),
        '`python -c "import hmmlearn.hmm"`': partial(_python, ["-c", "import hmmlearn.hmm"]),
    }
    for name, seconds in best_times(warm, rounds=4).items():
        yield [name, f"{seconds:.2f} s"]


def run() -> str:
    rows = [
        [f"two threads against one, {states} states, {rows:,} rows", *_thread_gains(states, rows)]
        for states, rows in [(4, 5_000_000), (64, 200_000)]
    ]
    rows.append(["longest wait after Ctrl-C, 256 states", *_stopping_times(256, 500_000)])
    single = table(["what", "measured"], [*_memory(10**8), *_starts(FIRST_CALLS)])
    return f"{table(['what', *(f'`{verb}`' for verb in FIELDS)], rows)}\n\n{single}"
