"""Segments in the user's own times, dwell times and BED."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import wonham as wh
from wonham.cli.commands import app

MODEL = wh.HMM([[0.8, 0.2], [0.2, 0.8]], wh.Gaussian([0, 9], 1), states=["low", "very high"])
TABLE = pd.DataFrame(
    {"chrom": ["1"] * 5 + ["X"] * 2, "at": [0, 200, 400, 1000, 1200, 50, 60], "y": [0.1, 9, 9, 0, 0, 9, 9]}
)
BED = "1\t0\t200\tlow\n1\t200\t1000\tvery_high\n1\t1000\t1400\tlow\nX\t50\t70\tvery_high\n"


def test_segments_are_given_in_coordinates():
    path = MODEL.viterbi(wh.Data.from_frame(TABLE, by="chrom", time="at"))
    spans = [(0, 200, "low", "1"), (200, 1000, "very high", "1"), (1000, 1400, "low", "1"), (50, 70, "very high", "X")]
    assert path.segments(times=True) == spans
    assert path.segment_frame()[["start_time", "stop_time", "state", "sequence"]].to_numpy().tolist() == list(
        map(list, spans)
    )
    assert path.dwell_times().to_numpy().tolist() == [
        ["low", 2, 2, 600, 300, 300, 200, 400],
        ["very high", 2, 1, 820, 410, 410, 20, 800],
    ]
    assert path.to_bed() == BED


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_segments_are_given_in_dates(step, backend):
    path = MODEL.viterbi(pd.Series([0, 0, 0, 9, 0], pd.date_range("2024-03-01", periods=5))[::step])
    (high,) = [run for run in path.segments(times=True) if run.state != "low"]
    assert high[:2] == (np.datetime64("2024-03-04"), np.datetime64("2024-03-05"))
    assert (np.array(path.dwell_times(backend)["median"]) == np.array([2, 1], "m8[D]")).all()
    assert len(path.segment_frame(backend)) == 3
    with pytest.raises(wh.DataError, match="whole numbers"):
        path.to_bed()


def test_data_without_times_or_rows():
    with pytest.raises(wh.DataError, match="no times"):
        MODEL.viterbi([0.0]).segments(times=True)
    assert (len(MODEL.viterbi([]).dwell_times()), MODEL.viterbi([]).to_bed()) == (0, "")


def test_the_command_writes_bed_and_dwell_times(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MODEL.save("model.toml")
    TABLE.to_csv("bins.csv", index=False)

    def run(verb, *options):
        return CliRunner().invoke(app, [verb, "model.toml", "bins.csv", "--by", "chrom", "--time", "at", *options])

    run("viterbi", "-o", "states.bed")
    assert (tmp_path / "states.bed").read_text() == run("viterbi", "--format", "bed").stdout == BED
    assert run("viterbi", "--dwell-times").stdout.splitlines()[1].startswith("low,2,2,600")
    for refused in (run("smooth", "--format", "bed"), run("viterbi", "--format", "bed", "--dwell-times")):
        assert refused.exit_code == 2
    wh.HMM([[1]], wh.Categorical([[0.5, 0.5]], ["A", "C"]), states=["any"]).save("model.toml")
    (tmp_path / "one.fasta").write_text(">chrM the mitochondrion\nACCA\n")
    assert (
        CliRunner().invoke(app, ["viterbi", "model.toml", "one.fasta", "--format", "bed"]).stdout == "chrM\t0\t4\tany\n"
    )
