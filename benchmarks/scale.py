"""Past one machine's memory, and past one process."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cloudpickle
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import polars as pl

import wonham as wh
from benchmarks.timing import duration, figure, table
from wonham.data.partitioned.cluster import Cluster
from wonham.learn.objective import Settings
from wonham.learn.partitioned import PartitionedObjective

MIB = 2**20
_CHANNELS, _ROWS_A_FILE = 4, 2**22
_WIDE = wh.HMM(0.97 * np.eye(3) + 0.01, wh.Gaussian(np.outer([0.0, 1.0, 2.5], np.ones(_CHANNELS)), 1.0))
_NARROW = wh.HMM(0.96 * np.eye(4) + 0.01, wh.Gaussian(2.0 * np.arange(4), 1.0), initial=[0.25] * 4)
_PARTITIONS, _MANY_PARTITIONS, _WORKERS = 24, 200, 100
# Each thread reserves memory that counts toward the cap, so their number must not depend on the machine.
_THREADS = {"OPENBLAS_NUM_THREADS": "1", "POLARS_MAX_THREADS": "2", "NUMBA_NUM_THREADS": "2"}

_CAPPED_PROGRAM = """
import json, resource, sys, time
cap, size, source = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
import numpy as np, wonham as wh
try:
    np.empty(size, np.uint8)
    sys.exit("This system does not enforce RLIMIT_DATA.")
except MemoryError:
    pass
start = time.perf_counter()
fit = wh.fit(np.load(source, mmap_mode="r") if source.endswith(".npy") else wh.scan(source), 3)
seconds, status = time.perf_counter() - start, dict(line.split(":", 1) for line in open("/proc/self/status"))
found = fit.model.emission.mean.tolist(), fit.log_likelihood, fit.converged, len(fit.history) - 1
print(json.dumps([*found, seconds, int(status["VmHWM"].split()[0]) * 1024]))
"""


def _write(folder: Path, rows: int) -> None:
    (folder / "parquet").mkdir()
    mapped = np.lib.format.open_memmap(folder / "rows.npy", "w+", np.float64, (rows, _CHANNELS))
    for start in range(0, rows, _ROWS_A_FILE):
        block = _WIDE.simulate(min(_ROWS_A_FILE, rows - start), seed=start).observations
        mapped[start : start + len(block)] = block
        pl.DataFrame(block).write_parquet(folder / "parquet" / f"{start}.parquet", compression="lz4")
    mapped.flush()


def _capped(cap: int, size: int) -> Iterator[list[str]]:
    rows, totals = math.ceil(size / (8 * _CHANNELS)), []
    wh.fit(_WIDE.simulate(50_000, seed=0).observations, 3)  # compiling is not what the cap is about
    with tempfile.TemporaryDirectory() as folder:
        _write(Path(folder), rows)
        for name, source in (("Parquet files", "parquet"), ("mapped array", "rows.npy")):
            arguments = map(str, (cap, max(cap, size), Path(folder, source)))
            done = subprocess.run(
                [sys.executable, "-c", _CAPPED_PROGRAM, *arguments],
                stdout=subprocess.PIPE,
                env=os.environ | _THREADS,
                check=True,
            )
            means, total, converged, iterations, seconds, resident = json.loads(done.stdout)
            totals.append(total)
            assert converged
            np.testing.assert_allclose(means, _WIDE.emission.mean, atol=10 / math.sqrt(rows))
            np.testing.assert_allclose(total, totals[0], rtol=1e-10)
            sizes = f"{rows:,}", f"{size / MIB:,.0f} MiB", f"{cap / MIB:,.0f} MiB", f"**{size / cap:.1f}x**"
            yield [name, *sizes, f"{resident / MIB:,.0f} MiB", iterations, duration(seconds)]


def _partition(rows: int, seed: int) -> pd.DataFrame:
    return pd.DataFrame({"y": _NARROW.simulate(rows, seed=seed).observations})


class _Weighing(Cluster):
    """Adds up the pickled sizes of what goes to the workers and what comes back."""

    sent = received = 0

    def defer(self, function, *arguments):
        self.sent += len(cloudpickle.dumps(function))
        return super().defer(function, *arguments)

    def gather(self, handles):
        values = super().gather(handles)
        self.received += sum(len(cloudpickle.dumps(value)) for value in values)
        return values


class _Iteration(NamedTuple):
    seconds: float
    serial: float  # processor seconds of the client and the scheduler, which share this process
    log_likelihood: float
    traffic: int


def _iteration(rows: int, partitions: int) -> _Iteration:
    frame = dd.from_map(partial(_partition, rows // partitions), range(partitions), meta=_partition(0, 0))
    data = wh.Data.from_dask(frame)
    problem, times = PartitionedObjective(_NARROW._process, data, Settings()), []
    point = problem.evaluate(problem.start())
    for _ in range(5):
        start = np.array([time.perf_counter(), time.process_time()])
        point = problem.evaluate(problem.chain_m_step(point) | problem.emission_m_step(point))
        times.append([time.perf_counter(), time.process_time()] - start)
    data.executor = scales = _Weighing()
    problem.evaluate(point.values)
    return _Iteration(*np.min(times, axis=0), point.log_likelihood, scales.sent + scales.received)


def _on_workers(count: int, *problems: tuple[int, int]) -> list[_Iteration]:
    quiet = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=count, threads_per_worker=1, memory_limit=0, **quiet) as cluster,
        distributed.Client(cluster),
    ):
        return [_iteration(*problem) for problem in problems]


def _cluster(rows: int) -> str:
    (one,) = _on_workers(1, (rows, _PARTITIONS))
    two, crowded = _on_workers(2, (rows, _PARTITIONS), (100 * _MANY_PARTITIONS, _MANY_PARTITIONS))
    assert two.log_likelihood == one.log_likelihood
    serial, tasks = crowded.serial / _MANY_PARTITIONS, _WORKERS * _PARTITIONS
    measured = {
        "rows": f"{rows:,}",
        "partitions": _PARTITIONS,
        "one worker": duration(one.seconds),
        "two workers": duration(two.seconds),
        "gain": f"**{one.seconds / two.seconds:.2f}x**",
        "bytes an iteration": f"{two.traffic:,}",
        "serial cost a partition": duration(serial),
    }
    same, larger = one.seconds / _WORKERS + _WORKERS * serial, one.seconds + tasks * serial
    return (
        f"{table(list(measured), [list(measured.values())])}\n\n"
        f"**A projection, not a measurement:** {_WORKERS} such workers would take {duration(same)} an iteration on the "
        f"same rows in {_WORKERS} partitions, {figure(one.seconds / same)}x as fast as one. On {_WORKERS * rows:,} "
        f"rows in {tasks:,} partitions they would take {duration(larger)}, {figure(_WORKERS * one.seconds / larger)}x "
        f"as fast as one, and move {_WORKERS * two.traffic / 1e6:.1f} MB."
    )


def run(cap: int = 512 * MIB, size: int = 5 * 512 * MIB, rows: int = 100_000_008) -> str:
    header = ["source", "rows", "data", "cap", "data / cap", "peak resident", "iterations on all rows", "whole fit"]
    return f"{table(header, _capped(cap, size))}\n\n{_cluster(rows)}"
