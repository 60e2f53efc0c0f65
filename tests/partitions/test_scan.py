"""Files and mapped arrays that are never in memory whole."""

import pickle
import tracemalloc

import numpy as np
import polars as pl
import pytest
from command_line import run
from fitted import STICKY, two_levels
from partitioned import assert_same_fit, assert_same_inference, assert_same_output, three_levels
from polars.testing import assert_frame_equal

import wonham as wh
from wonham.cli import inputs
from wonham.data.files import scanning
from wonham.data.partitioned import sliced, survey


def peak_of(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def logs(tmp_path):
    """Twelve files, whose order by name is not that of plain text."""
    y = three_levels().simulate(1200, seed=1).observations
    frame = pl.DataFrame({"sensor": ["north", "south", "007"] * 400, "t": np.arange(1200), "Level": y, "spare": -y})
    (tmp_path / "logs").mkdir()
    for number, block in enumerate(frame.iter_slices(100)):
        block.write_parquet(tmp_path / "logs" / f"part.{number}.parquet")
    return frame, tmp_path / "logs"


def test_parquet_files_give_what_their_rows_do(logs):
    (frame, folder), model = logs, three_levels()
    whole = wh.Data.from_frame(frame, columns="Level", by="sensor", time="t")
    parts = wh.scan(folder, columns="level", by="sensor", time="t", rows=70)
    assert (parts.n_rows, parts.n_partitions, parts.keys) == (1200, 24, ("north", "south", "007"))
    assert_frame_equal(model.smooth(parts).to_frame(), model.smooth(whole).to_frame(), abs_tol=1e-10)
    assert_frame_equal(pl.concat(model.viterbi(parts).frames()), model.viterbi(whole).to_frame())
    assert_same_fit(*(model.fit(data, max_iterations=2) for data in (parts, whole)))
    assert_same_inference(model, wh.scan(folder / "*.parquet", columns="Level"), frame["Level"])


def test_marks_of_gaps_and_text(tmp_path):
    pl.DataFrame({"y": ["1", "2", "?", "2", "x", None]}).write_parquet(path := tmp_path / "a.parquet")
    model = wh.HMM(STICKY, wh.Categorical([[0.5, 0.3, 0.2], [0.1, 0.2, 0.7]], ["1", "2", "x"]))
    assert_same_inference(model, wh.scan(path, missing="?", rows=2), ["1", "2", None, "2", "x", None])
    assert wh.fit(wh.scan(path, missing="?", rows=2), 1).model.emission.symbols == ("1", "2", "x")
    with pytest.raises(wh.DataError, match=r"Unknown symbol '\?' at position 2 \(row 3 of .*a.parquet"):
        model.log_likelihood(wh.scan(path, rows=4))


def test_a_mapped_array_is_never_copied_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(sliced, "PARTITION", 2**15)
    monkeypatch.setattr(survey, "SAMPLED_ROWS", 2**11)
    model = two_levels(initial=[0.5, 0.5])
    y = model.simulate(2**20, seed=2).observations
    np.save(tmp_path / "y.npy", y)
    mapped, expected = np.load(tmp_path / "y.npy", mmap_mode="r"), model.fit(y, max_iterations=1)
    model.fit(mapped, max_iterations=0)  # the engine keeps its scratch memory from here on
    for data in (mapped, wh.Data(mapped), wh.scan(tmp_path / "y.npy")):
        fit, peak = peak_of(lambda data=data: model.fit(data, max_iterations=1))
        assert_same_fit(fit, expected)
        assert peak < y.nbytes / 3
    fit, peak = peak_of(lambda: wh.fit(mapped, 2, effort=0.1, tolerance=0.1))
    assert fit.log_likelihood > model.log_likelihood(y)
    assert peak < y.nbytes / 3


def test_named_symbols_are_scored_a_slice_at_a_time(monkeypatch):
    monkeypatch.setattr(sliced, "PARTITION", 2**16)
    model = wh.HMM(STICKY, wh.Categorical([[0.4, 0.1, 0.1, 0.4], [0.1, 0.4, 0.4, 0.1]], list("ACGT")))
    letters = np.random.default_rng(3).choice(list("ACGT"), 2**21)
    expected = model.log_likelihood(wh.Data(letters))
    total, peak = peak_of(lambda: model.log_likelihood(letters))
    assert total == pytest.approx(expected, rel=1e-12)
    assert peak < len(letters) / 2
    letters[1_500_000] = "N"
    with pytest.raises(wh.DataError, match="Unknown symbol 'N' at position 1500000"):
        model.log_likelihood(letters)


def test_the_commands_stream(logs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scanning, "PARTITION", 1000)
    logs[0].write_parquet("all.parquet")
    three_levels().save("model.toml")
    for verb in ("filter", "smooth", "viterbi", "score", "score --per step", "score --per sequence"):
        assert_same_output(f"{verb} model.toml all.parquet -c level --by sensor --time t", "--stream")
    assert "smoothed" in run("smooth model.toml logs -c level --format table").stdout
    assert "cannot be used with --stream" in run("viterbi model.toml logs --segments", code=2).output
    assert "It reads Parquet" in run("smooth model.toml model.toml --stream", code=2).output

    line = "fit all.parquet -e level=gaussian --by sensor -k 2 --effort 0.1"
    expected = run(line).stdout.splitlines()[:2]
    monkeypatch.setattr(inputs, "LONG_FILE", 1000)
    monkeypatch.setattr(inputs, "read_data", None)
    assert run(line).stdout.splitlines()[:2] == expected


def test_what_cannot_be_scanned(logs, tmp_path):
    frame, folder = logs
    (tmp_path / "a.csv").write_text("y\n1\n")
    frame.drop("spare").write_parquet(tmp_path / "other.parquet")
    for source, options, message in [
        (tmp_path / "absent", {}, "no Parquet file at"),
        (tmp_path / "a.csv", {}, "Cannot read .*a.csv as Parquet"),
        (tmp_path / "absent.npy", {}, "Cannot map"),
        ([1.0, 2.0], {}, "takes the paths"),
        (folder, {"columns": "flow"}, "has no column 'flow'"),
        (folder, {"rows": 0}, "rows"),
        ([folder, tmp_path / "other.parquet"], {}, "other.parquet gives the columns"),
        (np.zeros(3), {"by": "id"}, "no use for by="),
        (np.zeros((3, 2, 2)), {}, "must have the shape"),
    ]:
        with pytest.raises(wh.DataError, match=message):
            wh.scan(source, **options)


def test_a_file_that_changes_between_passes_is_refused(logs):
    frame, folder = logs
    parts = wh.scan(folder, columns="Level")
    three_levels().log_likelihood(parts)
    frame.head(7).write_parquet(folder / "part.3.parquet")
    with pytest.raises(wh.DataError, match=r"part\.3\.parquet have changed"):
        three_levels().log_likelihood(parts)


def test_a_pickled_scan_opens_its_files_only_when_they_are_needed(logs, monkeypatch):
    (_, folder), model = logs, three_levels()
    monkeypatch.chdir(folder.parent)
    parts = wh.scan("logs", columns="level", by="sensor", time=False, rows=70)
    content = pickle.dumps(parts)
    monkeypatch.chdir(folder)
    moved = folder.rename(folder.with_name("moved"))
    restored = pickle.loads(content)
    moved.rename(folder)
    assert (restored.n_partitions, model.log_likelihood(restored)) == (24, model.log_likelihood(parts))
