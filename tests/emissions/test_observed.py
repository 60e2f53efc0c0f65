"""States that are seen directly, known to lie in a set or known with weights; and weights from a column."""

import pickle

import numpy as np
import oracles
import pandas as pd
import polars as pl
import pytest
from continuous_oracles import check_gradient, check_verbs
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_close_logs, assert_close_probabilities
from typer.testing import CliRunner

import wonham as wh
from wonham.cli.commands import app

MATRIX = np.array([[0.8, 0.15, 0.05], [0.2, 0.7, 0.1], [0.1, 0.3, 0.6]])
NAMES = ["a", "b", "c"]
LABELS = ["a", {"b", "c"}, None, {"a": 0.25, "c": 3.0}, {"b": 0.5}, ["a", "b"], {"c"}]
FACTORS = np.array([[1, 0, 0], [0, 1, 1], [1, 1, 1], [0.25, 0, 3], [0, 0.5, 0], [1, 1, 0], [0, 0, 1]])
MODEL = wh.HMM(MATRIX, wh.Gaussian([0, 1, 2], 1), states=NAMES)
SEEN = wh.HMM(MATRIX, wh.Observed({"bc": ["b", "c"]}), states=NAMES)


def labelled(rows, seed=1):
    picks = (random := np.random.default_rng(seed)).integers(len(LABELS), size=rows)
    return random.normal(1, 1, rows), [LABELS[pick] for pick in picks], oracles.log(FACTORS[picks])


@pytest.mark.parametrize("rows", [1, 30, 3000])
@pytest.mark.parametrize("emission", [MODEL.emission, wh.Poisson([1, 2, 3]), wh.Categorical(MATRIX)])
def test_sets_and_weights_multiply_the_likelihood(rows, emission):
    (y, labels, factors), model = labelled(rows), wh.HMM(MATRIX, emission, states=NAMES)
    y = y if emission is MODEL.emission else y.round().clip(0, 2)
    scores = oracles.scores_of(emission, y) + factors
    expected = check_verbs(model, data := wh.Data(y, labels=labels), oracles.log(MATRIX), scores)
    assert_close_probabilities(model.stream().extend(data), expected.filtered)


@pytest.mark.parametrize(
    "model",
    [
        MODEL,
        wh.HMM(MATRIX, wh.StudentT(location=[0, 1, 2], scale=1, df=5), states=NAMES),
        wh.HMM(MATRIX, wh.Mixture(np.full((3, 2), 0.5), [MODEL.emission, wh.Gaussian([1, 1, 0], 2)]), states=NAMES),
    ],
)
def test_the_gradient_allows_for_sets_and_weights(model):
    y, labels, _ = labelled(40)
    check_gradient(model, wh.Data(y, labels=labels, lengths=[15, 25], weights=[2, 0.5]))


def test_weights_reach_the_states_of_a_lifted_chain():
    """A weight on one row is a weighted sum over that row's state."""
    emission = wh.Autoregressive(mean=[0, 1, 2], lags=[[0.3]] * 3, std=1)
    model, y = wh.HMM(MATRIX, emission, states=NAMES), labelled(4)[0]

    def likelihood(label):
        return np.exp(model.log_likelihood(wh.Data(y, labels=[None, None, label, None])))

    assert_allclose(likelihood({"a": 0.25, "c": 3.0}), 0.25 * likelihood("a") + 3 * likelihood("c"))


def test_a_search_learns_which_state_is_which_from_sets_alone():
    drawn = wh.HMM(MATRIX, wh.Gaussian([6, 0, 3], 1), states=NAMES).simulate(400, seed=0)
    others = np.random.default_rng(0).choice(NAMES, 400)
    labels = [{state, other} if state != other else None for state, other in zip(drawn.states, others, strict=True)]
    fit = wh.fit(wh.Data(drawn.observations, labels=labels))
    assert fit.model.states == ("a", "b", "c")
    assert_allclose(fit.model.emission.mean, [6, 0, 3], atol=0.3)
    with pytest.raises(wh.DataError, match="kind='sequences'"):
        fit.bootstrap(5)


def test_labels_come_back_as_given_in_every_form(tmp_path):
    y, expected = np.zeros(7), [*LABELS[:5], {"a", "b"}, "c"]
    pd.DataFrame({"y": y, "state": expected}).to_csv(tmp_path / "labels.csv", index=False)
    for data in (
        wh.Data(y, labels=LABELS),
        wh.Data(y, labels=np.fromiter(LABELS, object)),
        wh.Data.from_sequences([y[:2], y[2:]], labels=[LABELS[:2], LABELS[2:]]),
        wh.Data.from_frame(pd.DataFrame({"y": y, "state": LABELS}), label="state"),
        wh.read(tmp_path / "labels.csv", label="state"),
    ):
        assert pickle.loads(pickle.dumps(data)).labels.tolist() == expected
    lists = pl.DataFrame({"y": y[:3], "state": [[1, 2], None, [2, 3]]})
    assert wh.Data.from_frame(lists, label="state").labels.tolist() == [{1, 2}, None, {2, 3}]


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (set(), "position 1 allows no state"),
        ({"a": 0}, "position 1 allows no state"),
        ({"a": -1}, "finite and at least 0"),
        ({"a": "much"}, "finite and at least 0"),
        ({1.5, 2}, "a state is text or a whole number"),
        ({"a", "z"}, "Unknown state 'z' at position 1"),
    ],
)
def test_bad_labels_are_refused(label, message):
    with pytest.raises(wh.DataError, match=message):
        MODEL.filter(wh.Data([0, 1], labels=["a", label]))


def test_observed_states_and_their_sets(tmp_path):
    y, factors = ["a", "bc", None, {"a", "b"}, "c"], FACTORS[[0, 1, 2, 5, 6]]
    expected = check_verbs(SEEN, wh.Data(y), oracles.log(MATRIX), oracles.log(factors))
    SEEN.save(tmp_path / "model.toml")
    live = pickle.loads(pickle.dumps(wh.load(tmp_path / "model.toml"))).stream()
    assert_close_probabilities([live.update(one) for one in y], expected.filtered)
    drawn = SEEN.simulate(20, seed=0)
    assert_array_equal(drawn.observations, drawn.states)
    assert_allclose(SEEN.forecast(["a"], steps=1).symbols[0, :3], MATRIX[0])
    for rows in (y, y[:3]):
        assert "bc" in SEEN.report(rows).html
        assert "bc" in str(SEEN.explain(rows))


@pytest.mark.parametrize("emission", [wh.Observed, wh.Observed(), "observed", wh.Observed.of()])
def test_a_fit_of_observed_states_counts_the_moves(emission):
    data = wh.Data([1, 1, 2, 1, 2, 2, 2, 1], lengths=[4, 4])
    fit = wh.fit(data, None, emission, initial="observed")
    assert (fit.model.states, fit.n_parameters, fit.n_observations) == ((1, 2), 2, 8)
    assert_allclose(fit.model.transition, [[0.5, 0.5], [0.5, 0.5]])
    assert_close_logs(fit.log_likelihood, 6 * np.log(0.5))


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        ({"a": ["b"]}, "is a state"),
        ({9: ["z"]}, "holds 'z'"),
        ({9: []}, "no state"),
        (3, "must map"),
        ({9: "a"}, "map"),
    ],
)
def test_bad_sets_are_refused(sets, message):
    with pytest.raises(wh.ModelError, match=message):
        wh.HMM(MATRIX, wh.Observed(sets), states=NAMES)


@pytest.mark.parametrize(("states", "exact"), [(NAMES, "c"), (NAMES, ["c"]), ([1, 2, 3], 3), ([1, 2, 3], [2])])
def test_exact_states_may_be_named(states, exact):
    rates = pickle.loads(pickle.dumps(wh.Rates([[-1, 1, 0], [0, -1, 1], [0, 0, 0]], exact=exact)))
    assert wh.HMM(rates, wh.Observed, states=states).transition.exact == (2,)
    with pytest.raises(wh.ModelError, match="exact names the state 'dead'"):
        wh.HMM(wh.Rates(rates.generator, exact="dead"), wh.Observed, states=states)


def test_weights_from_a_column(tmp_path):
    frame = pl.DataFrame({"id": [1, 2, 1, 2], "seen": ["a", "b", "b", "b"], "n": [3.0, 0.5, 3.0, 0.5]})
    frame.write_csv(file := tmp_path / "patterns.csv")
    for data in (wh.Data.from_frame(frame, by="id", weights="n"), wh.read(file, by="id", weights="n")):
        assert (data.weights.tolist(), data.columns) == ([3, 0.5], ("seen",))
    SEEN.save(tmp_path / "model.json")
    done = CliRunner().invoke(app, ["score", str(tmp_path / "model.json"), str(file), "--by", "id", "--weights", "n"])
    assert_allclose(float(done.stdout.split()[-1]), SEEN.log_likelihood(data), rtol=1e-5)
    with pytest.raises(wh.DataError, match="unlike that of its sequence's first row"):
        wh.Data.from_frame(frame, columns="seen", weights="n")
    with pytest.raises(wh.DataError, match="must be numbers"):
        wh.Data.from_frame(frame, columns="n", by="id", weights="seen")


def test_a_saved_stream_keeps_the_set_that_it_last_saw(tmp_path):
    model = wh.HMM(wh.Rates(MATRIX - np.eye(3)), wh.Observed, states=NAMES)
    (live := model.stream()).update({"a", "b"}, time=0)
    live.save(tmp_path / "live.json")
    expected = model.filter(wh.Data([{"a", "b"}, None], times=[0, 1])).probabilities[1]
    assert_close_probabilities(wh.load_stream(tmp_path / "live.json").update(None, time=1), expected)


def test_observed_states_cannot_be_shared_among_clusters_or_parts():
    with pytest.raises(wh.ModelError, match="In place of Observed"):
        wh.fit(wh.Data([0, 1, 1, 0], lengths=[2, 2]), 2, wh.Observed, clusters=2)
    with pytest.raises(wh.ModelError, match="Observed cannot be a part"):
        wh.Joint({"state": wh.Observed(), "level": MODEL.emission})
