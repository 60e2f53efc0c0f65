"""On a real cluster of two worker processes, on the loopback address."""

import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from command_line import run
from partitioned import assert_same_fit, assert_same_inference, assert_same_output, three_levels

import wonham as wh
from wonham.data.partitioned import survey
from wonham.data.partitioned.cluster import Cluster
from wonham.learn.progress import Progress

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")
ROLES = {"columns": "y", "by": "id"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path_factory.mktemp("dask")}
    settings["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its health checks take any free port
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def frame():
    """A sequence that spans most partitions, and two that are interleaved with it."""
    ids = np.where(np.arange(6000) % 10 == 3, np.where(np.arange(6000) < 2500, "early", "late"), "long")
    y = np.empty(6000)
    for name in np.unique(ids):
        y[ids == name] = three_levels().simulate((ids == name).sum(), seed=len(name)).observations
    return pd.DataFrame({"id": ids, "y": y, "quarter": np.arange(6000) // 1500}, index=np.arange(6000) * 2)


def on_dask(frame, **roles):
    return wh.Data.from_dask(dd.from_pandas(frame, npartitions=4), **roles or ROLES)


def test_inference_equals_that_of_one_process(client, frame):
    assert_same_inference(three_levels(), on_dask(frame), wh.Data.from_frame(frame, **ROLES))
    stuck = wh.HMM(np.eye(2), wh.Gaussian([2.3, 2.31], 2.0), initial=[0.5, 0.5])
    assert_same_inference(stuck, on_dask(frame, columns="y"), frame["y"])


def test_rows_come_back_as_a_dask_frame_that_lines_up(client, frame):
    source = dd.from_pandas(frame, npartitions=4).query("quarter != 1")  # which leaves a partition empty
    kept = frame.query("quarter != 1")
    data = wh.Data.from_dask(source, **ROLES)
    for verb in (three_levels().filter, three_levels().smooth, three_levels().viterbi):
        rows = verb(data).to_frame()
        assert isinstance(rows, dd.DataFrame)
        assert rows.divisions == source.divisions
        expected = verb(wh.Data.from_frame(kept, **ROLES)).to_frame()
        pd.testing.assert_frame_equal(rows.compute(), expected, check_dtype=False, rtol=0, atol=1e-10)


def test_the_search_equals_that_of_one_process(client, frame):
    assert_same_fit(wh.fit(on_dask(frame), 3), wh.fit(wh.Data.from_frame(frame, **ROLES), 3))


def test_only_a_sample_and_statistics_leave_the_workers(client, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLED_ROWS", 500)
    frame, sizes, gather = (
        pd.DataFrame({"y": three_levels().simulate(200_000, seed=1).observations}),
        [],
        Cluster.gather,
    )

    def measured(self, handles):
        sizes.append(len(pickle.dumps(values := gather(self, handles))))
        return values

    monkeypatch.setattr(Cluster, "gather", measured)
    assert_same_fit(
        three_levels().fit(on_dask(frame, columns="y"), max_iterations=3), three_levels().fit(frame, max_iterations=3)
    )
    assert max(sizes) < 12_000
    assert sizes[-1] < 5000


def test_errors_come_back_as_they_are(client, frame):
    with pytest.raises(wh.DataError, match="no column 'z' for by="):
        on_dask(frame, by="z")
    with pytest.raises(wh.DataError, match="Expected a Dask frame"):
        wh.Data.from_dask(frame)
    with pytest.raises(wh.DataError, match="value inf at position 4321 "):
        three_levels().smooth(on_dask(frame.assign(y=frame["y"].where(frame.index != 8642, np.inf)), columns="y"))


def test_the_command_takes_a_scheduler(client, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame.to_parquet("a.parquet", index=False)
    frame.to_csv("a.csv", index=False)
    three_levels().save("model.toml")
    on_cluster = f"--scheduler {client.scheduler.address}"
    for line in ("smooth model.toml a.parquet", "viterbi model.toml a.csv", "score model.toml a.csv --per sequence"):
        assert_same_output(f"{line} --by id -c y", on_cluster)
    run("fit a.parquet --by id -c y -k 2 --effort 0.1 -o here.json")
    run(f"fit a.parquet --by id -c y -k 2 --effort 0.1 -o there.json {on_cluster}")
    np.testing.assert_allclose(wh.load("there.json").emission.mean, wh.load("here.json").emission.mean, rtol=1e-8)
    # In a process of its own: a client that fails to start can keep Dask from restoring its default scheduler.
    line = [sys.executable, "-m", "wonham", "score", "model.toml", "a.parquet", "--scheduler", "nonsense://"]
    refused = subprocess.run(line, capture_output=True, text=True)
    assert refused.returncode == 1
    assert "Cannot reach a Dask scheduler" in refused.stderr


def test_a_worker_that_dies_in_a_fit_changes_nothing(client, frame, monkeypatch):
    options, killed = {"method": "em", "max_iterations": 6, "tolerance": 0}, []
    expected = three_levels().fit(on_dask(frame), **options)

    def kill_on_third_pass(progress):
        progress.passes += 1
        if progress.passes == 3:
            held = {
                worker: sum("prepare_block" in str(key) for key in keys) for worker, keys in client.has_what().items()
            }
            victim = max(held, key=held.get)
            assert held[victim]
            killed.append(client.run(os.getpid, workers=[victim])[victim])
            os.kill(killed[0], signal.SIGKILL if hasattr(signal, "SIGKILL") else signal.SIGTERM)

    monkeypatch.setattr(Progress, "__call__", kill_on_third_pass)
    fit = three_levels().fit(on_dask(frame), **options)
    assert killed
    assert killed[0] not in client.run(os.getpid).values()
    assert_same_fit(fit, expected, 0)
    assert fit.history.tolist() == expected.history.tolist()
    client.wait_for_workers(2)


def test_a_fit_outlives_its_client(client, frame):
    with distributed.Client(client.scheduler.address):
        source = dd.from_pandas(frame[:200], npartitions=2)
        loose, kept = (
            three_levels().fit(wh.Data.from_dask(rows, **ROLES), max_iterations=1, fixed=["emission", "transition"])
            for rows in (source, source.persist())
        )
    expected = three_levels().fit(
        wh.Data.from_frame(frame[:200], **ROLES), max_iterations=1, fixed=["emission", "transition"]
    )
    assert loose.summary() == expected.summary()
    with pytest.raises(wh.DataError, match="no longer has them"):
        kept.summary()


def test_importing_wonham_does_not_import_dask():
    code = "import sys, wonham as wh; wh.HMM, wh.fit, wh.scan, wh.Data.from_dask; assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
