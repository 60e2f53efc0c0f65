"""Inputs on which HMM libraries tend to crash or be silently wrong: the published ones, then one of each kind."""

import json
from types import SimpleNamespace

import numpy as np
import oracles
import pytest
from problems import assert_close_logs, assert_close_probabilities, check_against_oracle

import wonham as wh

ANSWERED = [
    "length_one",
    "missing_values",
    "outlier_400_sigma",
    "revival_left_to_right",
    "revival_reducible",
    "slow_mixing_long",
    "structural_zero",
    "viterbi_tie",
]
STICKY = [[0.9, 0.1], [0.2, 0.8]]
LEVELS = wh.Gaussian([0, 4], [1, 1])


def expanded(runs):
    return [value for value, count in runs for _ in range(count)]


@pytest.fixture
def edge(shared):
    def opened(name):
        case = json.loads((shared / "edge" / f"{name}.json").read_text())
        parts = case["model"]
        family = {"categorical": wh.Categorical, "gaussian": wh.Gaussian}[parts["emission"].pop("family")]
        model = wh.HMM(parts["transition"], family(**parts["emission"]), initial=parts["initial"])
        return model, expanded(case["runs"]) if "runs" in case else case["observations"], case["expected"]

    return opened


def assert_refused(model, y, message):
    for verb in (model.filter, model.smooth, model.viterbi):
        with pytest.raises(wh.DataError, match=message):
            verb(y)


@pytest.mark.parametrize("name", ANSWERED)
def test_published_answers(edge, name):
    model, y, expected = edge(name)
    filtered, smoothed, path = model.filter(y), model.smooth(y), model.viterbi(y)
    totals = [model.log_likelihood(y), filtered.log_likelihood, smoothed.log_likelihood]
    assert_close_logs(totals, expected["log_likelihood"])
    assert_close_probabilities(filtered.probabilities[-1], expected["filtered_last"])
    assert_close_probabilities(smoothed.probabilities[0], expected["smoothed_first"])
    assert path.indices.tolist() in map(expanded, expected.get("viterbi_any_of", [expected["viterbi"]]))
    assert_close_logs(path.log_probability, expected["viterbi_log_probability"])


def test_published_refusals_of_data(edge):
    model, y, _ = edge("impossible_observation")
    assert model.log_likelihood(y) == -np.inf
    assert_refused(model, y, "position 3 has probability zero")
    assert_refused(*edge("unseen_symbol")[:2], "symbol 3 at position 2.*0 to 2")


def test_published_chains(edge):
    with pytest.raises(wh.ModelError, match=r"Row 0 of the transition matrix sums to 1\.1;"):
        edge("row_does_not_sum_to_one")
    model, _, expected = edge("stationary_periodic")
    assert_close_probabilities(model.stationary(), expected["stationary"])
    model, _, _ = edge("stationary_reducible")
    with pytest.raises(wh.ModelError, match=r"not unique.*\{0, 1\} and \{2, 3\}"):
        model.stationary()


AWKWARD = {
    "one row": (STICKY, LEVELS, [(2.5, 1)]),
    "gaps": (STICKY, LEVELS, [(np.nan, 2), (0.1, 1), (np.nan, 5000), (4.0, 3), (np.nan, 1)]),
    "nothing but gaps": (STICKY, LEVELS, [(np.nan, 7)]),
    "every density underflows": (STICKY, LEVELS, [(0.0, 3), (-900.0, 1), (4.0, 3), (900.0, 1)]),
    "revival, left to right": ([[0.9, 0.1], [0, 1]], LEVELS, [(0.0, 5), (4.0, 300), (0.0, 7000)]),
    "revival, reducible": (np.eye(2), wh.Poisson([1, 9]), [(1, 3000), (9, 4000)]),
    "slow mixing": (
        [[1 - 1e-13, 1e-13], [1e-14, 1 - 1e-14]],
        wh.Gaussian([0, 0.2], [1, 1]),
        [(0.0, 4000), (0.2, 5000), (0.0, 700)],
    ),
    "forbidden jump": (
        [[0.5, 0.5, 0], [0, 0.5, 0.5], [0.5, 0, 0.5]],
        wh.Gaussian([0, 50, 100], [1, 1, 1]),
        [(0.0, 3), (100.0, 3), (50.0, 3)],
    ),
    "every path ties": (np.full((2, 2), 0.5), wh.Categorical(np.full((2, 2), 0.5)), [(0, 4), (1, 4)]),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_input_agrees_with_the_oracle(kind):
    matrix, emission, runs = AWKWARD[kind]
    model, y = wh.HMM(matrix, emission, initial=np.full(len(matrix), 1 / len(matrix))), np.array(expanded(runs))
    scores, moves = [oracles.scores_of(emission, y)], [oracles.log(model.transition)]
    check_against_oracle(SimpleNamespace(model=model, data=wh.Data(y), scores=scores, moves=moves))


@pytest.mark.parametrize("position", [2, 30_001])
def test_the_first_impossible_row_is_named(position):
    model = wh.HMM([[0.5, 0.5], [0, 1]], wh.Categorical([[1, 0], [0, 1]]), initial=0)
    y = np.ones(2 * position, int)
    y[[0, position, -1]] = 0
    assert model.log_likelihood(y) == -np.inf
    assert_refused(model, y, f"position {position} has probability zero")


@pytest.mark.parametrize(
    ("emission", "value", "message"),
    [
        (wh.Categorical(STICKY), 2, "symbol 2 at position 1.*0 to 1"),
        (wh.Categorical(STICKY), -1, "symbol -1 at position 1"),
        (wh.Categorical(STICKY), 0.5, r"symbol 0\.5 at position 1"),
        (wh.Poisson([1, 2]), -1, "-1 at position 1.*whole number"),
        (wh.Poisson([1, 2]), 1.5, r"1\.5 at position 1.*whole number"),
        (LEVELS, np.inf, "inf at position 1.*finite"),
    ],
)
def test_a_value_that_no_state_could_emit_is_an_error_of_every_verb(emission, value, message):
    model, y = wh.HMM(STICKY, emission), np.array([0, value, 1])
    assert_refused(model, y, message)
    with pytest.raises(wh.DataError, match=message):
        model.log_likelihood(y)


def test_a_transposed_matrix_is_refused_with_a_hint():
    with pytest.raises(wh.ModelError, match=r"Row 0 of the transition matrix sums to 1\.3;.*transpose"):
        wh.HMM([[0.7, 0.6], [0.3, 0.4]], LEVELS)


def test_a_periodic_chain_has_its_stationary_law_and_a_reducible_one_names_its_classes():
    assert_close_probabilities(wh.HMM(np.roll(np.eye(5), 1, axis=1), wh.Scores()).stationary(), [0.2] * 5)
    with pytest.raises(wh.ModelError, match=r"not unique.*\{'a'\} and \{'c'\}.*initial= or before="):
        wh.HMM([[1, 0, 0], [0.3, 0.3, 0.4], [0, 0, 1]], wh.Scores(), states=["a", "b", "c"])
