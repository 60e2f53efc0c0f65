"""Inference on published data sets, against published or independently computed values. States count from 1 there."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from places import EXAMPLES
from typer.testing import CliRunner

import wonham as wh
from wonham.cli.commands import app


@pytest.fixture
def case(shared):
    def opened(name):
        folder = shared / "cases" / name
        return folder, json.loads((folder / "expected.json").read_text())

    return opened


def model_of(parameters, symbols=None, **keywords):
    given = {key: parameters.get(key) for key in ("initial", "end")} | keywords
    if "rate" in parameters:
        return wh.HMM(parameters["transition"], wh.Poisson(parameters["rate"]), **given)
    return wh.HMM(parameters["transition"], wh.Categorical(parameters["emission"], symbols), **given)


def assert_matches(actual, entry):
    """Within the entry's own tolerance, or the 12 digits that values and parameters are given to."""
    assert_allclose(actual, entry["value"], rtol=1e-11, atol=entry.get("abs_tolerance", 1e-11))


@pytest.mark.parametrize(
    ("name", "start"),
    [("uniform_start", {}), ("matlab_convention", {}), ("matlab_convention", {"initial": None, "before": "F"})],
)
def test_casino(case, name, start):
    folder, expected = case("casino")
    expected, table = expected["models"][name], pl.read_csv(folder / "casino.csv")
    model = model_of(expected["parameters"], range(1, 7), states=["F", "L"], **start)
    path = model.viterbi(table["roll"])
    assert "".join(path.states) == expected["viterbi_path"]["value"]
    assert_matches(path.log_probability, expected["viterbi_log_joint"])
    assert_matches(model.log_likelihood(table["roll"]), expected["loglik"])
    if name == "uniform_start":
        assert_allclose(model.smooth(table["roll"]).probabilities[:, 0], table["smoothed_fair"], rtol=0, atol=1e-8)


def test_umbrella(case):
    folder, expected = case("umbrella")
    prior = expected["parameters"]["prior_day0"]
    model = model_of(expected["parameters"], states=[1, 2], before=prior)
    data = wh.read(folder / "umbrella.csv", by="sequence", time="day")
    assert data.keys == ("a", "b")
    for number, key in enumerate(data.keys):
        own = expected["models"][f"sequence_{key}"]
        assert_matches(model.filter(data)[number].probabilities[:, 0], own["filtered_rain"])
        assert_matches(model.log_likelihood(data, per="sequence")[number], own["loglik"])
        assert model.viterbi(data)[number].states.tolist() == own["viterbi_path"]["value"]
        from_day_0 = [None, *pl.read_csv(folder / "umbrella.csv").filter(sequence=key)["umbrella"]]
        smoothed = model_of(expected["parameters"], initial=prior).smooth(from_day_0)
        assert_matches(smoothed.probabilities[:, 0], own["smoothed_rain_days_0_to_5"])


def test_ice_cream_with_end_probabilities(case):
    folder, expected = case("ice_cream")
    expected = expected["models"]["standard"]
    model = model_of(expected["parameters"], [1, 2, 3])
    smoothed = model.smooth(wh.read(folder / "ice_cream.csv", time="day"))
    assert_matches(np.exp(smoothed.log_likelihood), expected["probability"])
    assert_matches(smoothed.probabilities[:2, 1], expected["smoothed_hot_days_1_2"])
    assert_matches(smoothed.probabilities[:, 1], expected["smoothed_hot"])
    moves = smoothed.transition_counts / smoothed.probabilities.sum(axis=0)[:, None]
    assert_allclose(moves, expected["after_1_iteration"]["value"]["transition"], rtol=0, atol=1e-11)


@pytest.fixture
def earthquakes(case):
    folder, expected = case("earthquakes")
    return folder, expected["models"], pl.read_csv(folder / "earthquakes.csv")["count"]


@pytest.mark.parametrize("start", ["stationary", "free_initial"])
@pytest.mark.parametrize("states", [2, 3])
def test_earthquake_likelihoods(earthquakes, states, start):
    _, models, counts = earthquakes
    expected = models[f"poisson{states}_{start}"]
    model = model_of(expected["parameters"]["value"], **({"initial": None} if start == "stationary" else {}))
    assert_matches(-model.log_likelihood(counts), expected["neg_loglik_full_precision"])
    assert_matches(-model.log_likelihood(counts), expected["neg_loglik"])


def test_earthquake_states(earthquakes):
    folder, models, counts = earthquakes
    expected, table = models["poisson3_stationary"], pl.read_csv(folder / "poisson3_stationary_states.csv")
    model = model_of(expected["parameters"]["value"], initial=None, states=[1, 2, 3])
    smoothed, path = model.smooth(counts), model.viterbi(counts)
    assert_matches(model.stationary(), expected["initial"])
    assert_allclose(model.filter(counts).probabilities, table.select("^filtered_.$"), rtol=0, atol=1e-8)
    assert_allclose(smoothed.probabilities, table.select("^smoothed_.$"), rtol=0, atol=1e-8)
    assert "".join(map(str, path.states)) == expected["viterbi_path"]["value"]
    assert_matches(path.log_probability, expected["viterbi_log_joint"])
    differing = table["year"].to_numpy()[smoothed.states != path.states]
    assert differing.tolist() == expected["years_where_local_and_global_decoding_differ"]["value"]


def test_earthquake_forecasts(earthquakes):
    _, models, counts = earthquakes
    expected = models["poisson3_stationary"]
    years = expected["forecast"]["value"]
    forecast = model_of(expected["parameters"]["value"]).forecast(counts, steps=years[-1]["horizon"])
    quantiles = forecast.quantile([0.05, 0.5, 0.95])
    for year in years:
        row = year["horizon"] - 1
        assert_allclose(forecast.probabilities[row], year["state_probabilities"], rtol=0, atol=1e-9)
        assert_allclose(forecast.mean[row], year["mean"], rtol=1e-9)
        assert quantiles[row].tolist() == [year["quantile_05"], year["median"], year["quantile_95"]]


def test_earthquakes_under_given_parameters(earthquakes):
    _, models, counts = earthquakes
    expected = models["poisson3_fixed"]
    model = model_of(expected["parameters"], states=["1", "2", "3"])
    assert_matches(model.log_likelihood(counts), expected["loglik"])
    assert "".join(model.viterbi(counts).states) == expected["viterbi_path"]["value"]
    assert "".join(model.smooth(counts).states) == expected["local_decoding"]["value"]
    assert_matches(model.forecast(counts, steps=5).probabilities, expected["state_prediction_h1_to_h5"])


@pytest.mark.parametrize("name", ["fitted", "at_start"])
def test_lambda_genome(case, name):
    folder, expected = case("lambda_phage")
    expected, genome = expected["models"][name], wh.read(folder / "NC_001416.fasta")
    model = model_of(expected["parameters"], list("ACGT"))
    for total in (model.log_likelihood(genome), model.filter(genome).log_likelihood):
        assert_matches(total, expected["loglik"])
    assert_matches(model.viterbi(genome).log_probability, expected["viterbi_log_joint"])


def test_lambda_genome_from_the_command(case):
    folder, expected = case("lambda_phage")
    expected = expected["models"]["fitted"]
    files = [str(EXAMPLES / "lambda.toml"), str(folder / "NC_001416.fasta")]

    def output(*words):
        return pl.read_csv(CliRunner().invoke(app, [*words, *files], catch_exceptions=False).stdout_bytes)

    assert output("viterbi", "--segments").select("first", "last", "state").rows() == [
        (first, last, ["AT-rich", "GC-rich"][state - 1])
        for first, last, state in expected["viterbi_segments_first_last_state"]["value"]
    ]
    assert_matches(output("score")["log_likelihood"].item(), expected["loglik"])
    assert output("filter").height == 48_502
