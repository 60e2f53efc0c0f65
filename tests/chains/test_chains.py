"""A matrix for each row, given outright or switched by an input."""

import pickle

import numpy as np
import oracles
import polars as pl
import pytest
from command_line import columns, run
from numpy.testing import assert_allclose, assert_array_equal

import wonham as wh

EMISSION = wh.Gaussian([0, 1, 2.5], [0.8, 0.7, 1])
LAW = np.array([0.5, 0.2, 0.3])
WEATHER = np.array([[0.7, 0.2, 0.1], [0.2, 0.6, 0.2], [0.4, 0.3, 0.3]])
SHOES = wh.Categorical([[0.1, 0.9], [0.8, 0.2], [0.4, 0.6]], symbols=["dirty", "clean"])
CASES = [
    ("per step", "initial"),
    ("per step", "before"),
    *(("switched", start) for start in ("initial", "before", None)),
]
each_case = pytest.mark.parametrize(("kind", "start"), CASES)


class Case:
    """The model is for `rows` rows, and the data has `ahead` fewer."""

    def __init__(self, kind, start, rows, ahead=0, actions=3):
        random = np.random.default_rng(0)
        self.stack = random.dirichlet(np.ones(3), (actions, 3))
        self.stack[0, 0] = [0.4, 0, 0.6]
        self.inputs = np.random.default_rng(1).integers(actions, size=rows)
        self.y = np.random.default_rng(2).normal(1, 1.2, rows)[: rows - ahead]
        self.y[2] = np.nan
        self.matrices, self.start, self.is_switched = self.stack[self.inputs], start, kind == "switched"
        chain = wh.Switched(dict(enumerate(self.stack))) if self.is_switched else self.matrices
        self.model = wh.HMM(chain, EMISSION, **({start: LAW} if start else {}))

    def given(self, rows):
        return {"inputs": self.inputs[rows]} if self.is_switched else {}

    def data(self, **keywords):
        return wh.Data(self.y, **self.given(slice(len(self.y))), **keywords)

    def terms(self, rows):
        into, y = self.matrices[rows], np.append(self.y, [np.nan] * 9)[rows]
        law = {"initial": LAW, "before": LAW @ into[0], None: LAW @ np.linalg.matrix_power(into[0], 999)}[self.start]
        return oracles.log(law), oracles.log(into), np.zeros(3), oracles.scores_of(EMISSION, y)


def test_the_weather_example_with_its_matrices():
    seen, keywords = ["dirty", "dirty", "clean", "clean"], {"states": ["sunny", "rainy", "foggy"], "before": "sunny"}
    same = wh.HMM([WEATHER] * 4, SHOES, **keywords).filter(seen)
    assert_allclose(same.predicted[[0, 3]], [[0.7, 0.2, 0.1], [0.51013, 0.31484, 0.17504]], atol=5e-6)
    assert_allclose(same.probabilities[[0, 3]], [[0.25926, 0.59259, 0.14815], [0.73212, 0.10041, 0.16747]], atol=5e-6)
    assert_allclose(np.exp(same.log_likelihood), 0.03782247, atol=5e-9)
    matrices, law = [np.roll(WEATHER, k, axis=1) for k in range(4)], np.array([1.0, 0, 0])
    found = wh.HMM(matrices, SHOES, **keywords).filter(seen).probabilities
    for matrix, symbol, row in zip(matrices, [0, 0, 1, 1], found, strict=True):
        law = SHOES.probabilities[:, symbol] * (matrix.T @ law)
        assert_allclose(row, law / law.sum())


@each_case
def test_verbs_against_enumeration(kind, start):
    case = Case(kind, start, 5)
    model, data = case.model, case.data()
    paths, logs = oracles.enumerate_paths(*case.terms(slice(5)))
    posterior = np.exp(logs - oracles.log_sum(logs))
    assert_allclose(model.log_likelihood(data), oracles.log_sum(logs))
    assert_allclose(model.smooth(data).probabilities, [np.bincount(states, posterior, 3) for states in paths.T])
    pairs = [np.bincount(3 * paths[:, t] + paths[:, t + 1], posterior, 9) for t in range(4)]
    assert_allclose(model.smooth(data).pairwise().reshape(4, 9), pairs, atol=1e-12)
    assert_array_equal(model.viterbi(data).indices, paths[logs.argmax()])
    assert_allclose(model.best_paths(data, 300).log_probability, np.sort(logs[logs > -np.inf])[::-1])
    drawn = model.sample_paths(data, 20_000, seed=0)
    numbers = 3 ** np.arange(5)[::-1] @ drawn.indices
    assert_allclose(np.bincount(numbers, None, len(paths)) / 20_000, posterior, atol=0.01)
    assert_allclose(drawn.log_probability, logs[numbers])


@each_case
@pytest.mark.parametrize("lengths", [[9000], [3, 0, 1, 7, *[40] * 30]])
def test_long_data_and_batches(kind, start, lengths):
    case = Case(kind, start, sum(lengths))
    model, data = case.model, case.data(lengths=lengths)
    filtered, smoothed, best = model.filter(data), model.smooth(data), model.viterbi(data)
    for number in np.flatnonzero(lengths)[:5]:
        rows = slice(*data.offsets[number : number + 2])
        expected = oracles.log_space(*case.terms(rows))
        assert_allclose(filtered.probabilities[rows], expected.filtered, atol=1e-9)
        assert_allclose(smoothed.probabilities[rows], expected.smoothed, atol=1e-9)
        assert_allclose(smoothed.log_beta[rows], expected.log_beta, atol=1e-7)
        assert_allclose(filtered[number].predicted, expected.predicted, atol=1e-9)
        assert_allclose(smoothed[number].transition_counts, expected.counts, atol=1e-7)
        assert_allclose(oracles.path_log_probability(*case.terms(rows), best.indices[rows]), expected.best)


@each_case
def test_interleaved_sequences(kind, start):
    case = Case(kind, start, 12, ahead=4)
    frame = pl.DataFrame({"id": list("abbaabab"), "y": case.y, "u": case.inputs[:8]})
    data = wh.Data.from_frame(frame, columns="y", by="id", inputs="u")
    ahead = case.model.forecast(data, steps=2, **case.given(slice(8, 12)))
    paths = Case(kind, start, 8).model.best_paths(data, 2)
    for number, rows in enumerate([[0, 3, 4, 6, 8, 9], [1, 2, 5, 7, 10, 11]]):
        assert_allclose(ahead[number].probabilities, oracles.log_space(*case.terms(rows)).filtered[4:])
        assert_allclose(paths[number].log_probability[0], oracles.log_space(*case.terms(rows[:4])).best)


@each_case
def test_streams_and_forecasts(kind, start):
    case = Case(kind, start, 302, ahead=2)
    expected, live = oracles.log_space(*case.terms(slice(302))), case.model.stream(lag=2)
    for row in range(4):
        assert_allclose(live.update(case.y[row], **case.given(row)), expected.filtered[row])
    live = pickle.loads(pickle.dumps(live))
    assert_allclose(live.extend(wh.Data(case.y[4:], **case.given(slice(4, 300)))), expected.filtered[4:300], atol=1e-9)
    assert_allclose(live.lagged, expected.smoothed[297])
    for ahead in (live.forecast, lambda **keywords: case.model.forecast(case.data(), **keywords)):
        assert_allclose(ahead(steps=2, **case.given(slice(300, 302))).probabilities, expected.filtered[300:])


@pytest.mark.parametrize("kind", ["per step", "switched"])
def test_simulation(kind):
    case = Case(kind, "before", 30_000)
    path, counts = case.model.simulate(30_000, seed=0, **case.given(slice(None))).indices, np.zeros((3, 3, 3))
    np.add.at(counts, (case.inputs[1:], path[:-1], path[1:]), 1)
    assert_allclose(counts / counts.sum(axis=2, keepdims=True), case.stack, atol=0.04)
    assert counts[0, 0, 1] == 0


@each_case
@pytest.mark.parametrize("actions", [2, 17])
def test_the_gradient_is_that_of_the_likelihood(kind, start, actions):
    case = Case(kind, start, 40, actions=actions)
    data = case.data(lengths=[4, 0, *[3] * 12], weights=[2, 1, 0, *[1] * 11])
    fit = case.model.fit(data, max_iterations=0)
    assert_allclose(fit.log_likelihood, case.model.log_likelihood(data))
    problem = fit._objective
    centre = problem.vector.encode(fit._values)
    point, steps = (
        problem.evaluate(problem.vector.decode(centre)),
        np.random.default_rng(0).normal(size=(4, len(centre))),
    )
    heights = [
        [problem.evaluate(problem.vector.decode(centre + side * step)).objective for side in (1e-6, -1e-6)]
        for step in steps
    ]
    assert_allclose(
        steps @ problem.vector.pull(centre, point.values, problem.gradient(point)), -np.diff(heights)[:, 0] / 2e-6, 1e-5
    )


def test_known_states_give_counts_and_binomial_errors():
    inputs, path = ["a", "b"] * 100, np.random.default_rng(0).integers(2, size=200)
    counts = np.zeros((2, 2, 2))
    np.add.at(counts, (np.arange(1, 200) % 2, path[:-1], path[1:]), 1)
    fit = wh.fit(
        wh.Data(path + np.sin(np.arange(200)), inputs=[None, *inputs[1:]], labels=path), transition=wh.Switched
    )
    for action, own in zip("ab", counts, strict=True):
        shares = own / (totals := own.sum(axis=1, keepdims=True))
        assert_allclose(fit.model.transition[action], shares)
        assert_allclose(fit.standard_errors()[f"transition.{action}"], np.sqrt(shares * (1 - shares) / totals), 1e-3)


@pytest.mark.parametrize("kind", ["per step", "switched"])
def test_the_search(kind):
    case = Case(kind, "initial", 500)
    truth = wh.HMM(case.model.transition, wh.Gaussian([4, 0, 8], [1, 1, 1]), initial=LAW)
    data = truth.simulate(500, seed=0, **case.given(slice(None))).data
    fit = wh.fit(data, *[3] * case.is_switched, transition=wh.Switched if case.is_switched else case.matrices)
    assert fit.log_likelihood > truth.fit(data).log_likelihood - 0.01


@each_case
def test_files_and_the_command(kind, start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case = Case(kind, start, 6)
    pl.DataFrame({"y": case.y, "u": case.inputs}).write_csv("d.csv")
    for name in ("m.toml", "m.json"):
        case.model.save(name)
        assert wh.load(name).log_likelihood(case.data()) == case.model.log_likelihood(case.data())
    reading = "--column y" if kind == "per step" else "--input u"
    for verb in ("filter", "smooth"):
        found = columns(f"{verb} m.toml d.csv {reading}")
        assert_allclose(np.array(found["1"], float), getattr(case.model, verb)(case.data()).probabilities[:, 1])
    assert len(run("simulate m.toml d.csv --input u").stdout.splitlines()) == 7


def test_mistakes_name_their_place():
    switched = wh.HMM(wh.Switched({"a": WEATHER, "b": WEATHER}), EMISSION, before=0)
    for inputs, message in [
        (["a", "a", None], "input at position 1 of sequence 1.* is missing"),
        (["a", "c", "b"], "Unknown action 'c' at position 0 of sequence 1.*'a', 'b'"),
        (None, "give inputs="),
    ]:
        with pytest.raises(wh.DataError, match=message):
            switched.filter(wh.Data([1, 2, 3], lengths=[1, 2], inputs=inputs))
    model = wh.HMM([WEATHER] * 3, EMISSION, initial=0)
    for call, rows in [(lambda: model.filter([1, 2]), 2), (lambda: model.forecast([1, 2, 3], steps=1), 4)]:
        with pytest.raises(wh.DataError, match=f"3 transition matrices for {rows} rows"):
            call()
    for transition, message in [
        ([WEATHER, WEATHER.T], r"Row 0 of transition\[1\] sums to 1.3"),
        ([WEATHER.tolist(), np.eye(2).tolist()], r"entry \[1\] has 4 numbers"),
    ]:
        with pytest.raises(wh.ModelError, match=message):
            wh.HMM(transition, EMISSION, initial=0)
    with pytest.raises(wh.ModelError, match="initial= or before="):
        wh.HMM([WEATHER] * 3, EMISSION)
