"""Every family and chain through data frames, a stream and the command, checked against the answer for arrays."""

import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import wonham as wh
from benchmarks.catalogue import CHAINS, FAMILIES, FIELDS, PATIENCE, SIZES, STATES, Entry
from benchmarks.timing import best_times, duration, table, timed

_POLARS, _PANDAS, _STREAM, _COMMAND = "Polars", "pandas", "`stream.extend`", "the command"
_COMMANDS = {"log_likelihood": "score", "smooth": "smooth", "viterbi": "viterbi", "forecast": "forecast"}
_OPTIONS = {"columns": "--column", "inputs": "--input", "time": "--time"}
_AHEAD = 10
_COMPARED = 100_000  # rows of an answer, evenly spaced


class _Job:
    """One verb of one model, on the same rows in each way. A way is a method that prepares the call to be timed."""

    def __init__(self, entry: Entry, verb: str, rows: int, folder: Path) -> None:
        self._model, self._data, self._verb, self._folder = entry.model(rows), entry.data(rows), verb, folder
        extras = entry.extras(rows)
        observed = {str(channel): values for channel, values in enumerate(self._data.values.T)}
        inputs = {f"x{i}": values for i, values in enumerate(np.atleast_2d(extras.get("inputs", np.empty((0, 0))).T))}
        times = {"time": extras["times"]} if "times" in extras else {}
        self._columns = observed | inputs | times
        self._roles = {"columns": list(observed), "inputs": list(inputs), "time": list(times)}
        self.ways = {
            _POLARS: partial(self._framed, pl.DataFrame),
            _PANDAS: partial(self._framed, pd.DataFrame),
            _STREAM: self._streamed,
            _COMMAND: self._command,
        }
        self._expected = self._for_arrays()

    def seconds(self, way: str, repeat: bool) -> float:
        call = self.ways[way]()
        seconds, answer = timed(call)
        found = self._numbers(pl.read_parquet(answer) if way == _COMMAND else answer)
        np.testing.assert_equal(found.shape, self._expected.shape)
        spaced = slice(None, None, -max(1, len(found) // _COMPARED))
        np.testing.assert_allclose(found[spaced], self._expected[spaced], rtol=1e-9, atol=1e-9, err_msg=way)
        # A virtual machine may take seconds a gigabyte to provide memory that has lain idle, so the repeat reuses this.
        del answer, found
        return min(seconds, best_times({way: call}, 0.02, rounds=1)[way]) if repeat else seconds

    def _result(self, data: wh.Data) -> Any:
        return getattr(self._model, self._verb)(data, **{"steps": _AHEAD} if self._verb == "forecast" else {})

    def _for_arrays(self) -> np.ndarray:
        return self._numbers(getattr(self._result(self._data), FIELDS.get(self._verb, "probabilities")))

    def _numbers(self, answer: Any) -> np.ndarray:
        """The states of the catalogue's models are their numbers."""
        if isinstance(answer, pl.DataFrame | pd.DataFrame):
            own = {"log_likelihood": ["log_likelihood"], "viterbi": ["state"]}
            answer = answer[own.get(self._verb, list(map(str, range(STATES))))].to_numpy()
        return np.atleast_1d(np.squeeze(answer))

    def _framed(self, library: type) -> Callable[[], Any]:
        frame = library(self._columns)
        roles = {role: names[0] if role == "time" else names for role, names in self._roles.items() if names}

        def call() -> Any:
            result = self._result(wh.Data.from_frame(frame, **roles))
            return result if self._verb == "log_likelihood" else result.to_frame()

        return call

    def _streamed(self) -> Callable[[], Any]:
        return lambda: self._model.stream().extend(self._data)

    def _command(self) -> Callable[[], Path]:
        model, data, answer = (self._folder / name for name in ("model.json", "data.parquet", "answer.parquet"))
        self._model.save(model)
        pl.DataFrame(self._columns).write_parquet(data)
        line = [sys.executable, "-m", "wonham", _COMMANDS.get(self._verb, self._verb), model, data, "-o", answer]
        line += [f"{_OPTIONS[role]}={name}" for role, names in self._roles.items() for name in names]
        line += [f"--steps={_AHEAD}"] * (self._verb == "forecast")

        def call() -> Path:
            subprocess.run(line, check=True)
            return answer

        return call


def _cells(entry: Entry, verb: str, ways: Sequence[str], sizes: Sequence[int], folder: Path) -> list[str]:
    times: dict[str, list[float]] = {way: [] for way in ways}
    *smaller, large = sizes
    for rows in smaller:
        job = _Job(entry, verb, rows, folder)
        for way in ways:
            times[way].append(job.seconds(way, repeat=True))

    def is_affordable(way: str) -> bool:
        if way == _COMMAND:  # starting up hides the cost of its rows, and a matrix for each is too much for a file
            return is_affordable(_POLARS) and not callable(entry.transition)
        return times[way][-1] * large / smaller[-1] < PATIENCE

    if affordable := list(filter(is_affordable, ways)):
        job = _Job(entry, verb, large, folder)
        for way in affordable:
            times[way].append(job.seconds(way, repeat=way != _COMMAND))
    return [" / ".join([*map(duration, own), "-"][: len(sizes)]) for own in times.values()]


def _rows(jobs: dict[str, tuple[Entry, str]], ways: Sequence[str], sizes: Sequence[int]) -> Iterator[list[str]]:
    with TemporaryDirectory() as folder:
        for name, (entry, verb) in jobs.items():
            row = [name, *_cells(entry, verb, ways, sizes, Path(folder))]
            print(*row, sep=" | ", flush=True)
            yield row


def run(sizes: Sequence[int] = SIZES) -> str:
    models = {name: (entry, "filter") for name, entry in (FAMILIES | CHAINS).items()}
    verbs = {f"`{verb}`": (FAMILIES["Gaussian"], verb) for verb in _COMMANDS}
    every, framed = [_POLARS, _PANDAS, _STREAM, _COMMAND], [_POLARS, _PANDAS, _COMMAND]
    tables = [
        table([f"`filter`, {STATES} states", *every], _rows(models, every, sizes)),
        table(["Gaussian", *framed], _rows(verbs, framed, sizes)),
    ]
    return "\n\n".join(tables)
