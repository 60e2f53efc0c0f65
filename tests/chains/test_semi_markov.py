"""Semi-Markov chains against the probability of every path, worked out visit by visit."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import oracles
import pytest
from command_line import run
from numpy.testing import assert_allclose, assert_array_equal
from places import SAVED
from scipy import stats

import wonham as wh
from wonham import engine

JUMPS = np.array([[0, 0.7, 0.3], [0.4, 0, 0.6], [1, 0, 0]])
SWAP = [[0, 1], [1, 0]]
EMISSION = wh.Gaussian([0, 1, 2.5], [0.8, 0.7, 1])
TABLE = np.array([[0.2, 0, 0.5, 0.3], [0.6, 0.4, 0, 0], [0.1, 0.2, 0.3, 0.4]])
DURATIONS = {
    "poisson": wh.Poisson([2, 0.5, 4]),
    "negative binomial": wh.NegativeBinomial([2, 0.5, 4], [3, 0.6, 1]),
    "table": TABLE,
}
LAW = [0.5, 0.2, 0.3]
STARTS = {
    "fresh": (False, {"initial": LAW}),
    "censored": (True, {"initial": LAW}),
    "before": (False, {"before": LAW}),
    "censored before": (True, {"before": LAW}),
    "stationary": (False, {}),
}
Y = [0.3, 1.2, None, 2.9, 2.0, -0.4]


def model_of(kind, start, jumps=JUMPS):
    censored, keywords = STARTS[start]
    return wh.HMM(wh.SemiMarkov(jumps, DURATIONS[kind], censored), EMISSION, **keywords)


def log_lengths(durations, count=1000):
    """[state, duration - 1]"""
    extra = np.arange(count)
    if isinstance(durations, wh.Poisson):
        return stats.poisson.logpmf(extra, durations.rate[:, None])
    if isinstance(durations, wh.NegativeBinomial):
        size = durations.size[:, None]
        return stats.nbinom.logpmf(extra, size, size / (size + durations.mean[:, None]))
    return oracles.log(np.pad(durations, ((0, 0), (0, count - durations.shape[1]))))


def prior(path, jumps, lengths, first_lengths, law):
    runs = [(state, len(list(rows))) for state, rows in itertools.groupby(path)]
    chance = law[path[0]] * np.prod([jumps[a, b] for (a, _), (b, _) in itertools.pairwise(runs)])
    for number, (state, rows) in enumerate(runs):
        own = (lengths if number else first_lengths)[state]
        chance *= own[rows - 1 :].sum() if number == len(runs) - 1 else own[rows - 1]
    return chance


def enumerated(kind, start, y):
    """Every path, and P(path, y)."""
    lengths, (censored, keywords) = np.exp(log_lengths(DURATIONS[kind])), STARTS[start]
    survival = lengths[:, ::-1].cumsum(axis=1)[:, ::-1]
    law, first = LAW, survival / survival.sum(axis=1, keepdims=True) if censored or not keywords else lengths
    if not keywords:
        law = np.linalg.matrix_power(JUMPS, 500)[0] * survival.sum(axis=1)
        law /= law.sum()
    paths = np.array(list(itertools.product(range(3), repeat=len(y))))
    heads = [(0,), (1,), (2,)] if "before" in keywords else [()]
    priors = [sum(prior((*head, *path), JUMPS, lengths, first, law) for head in heads) for path in paths.tolist()]
    scores = oracles.scores_of(EMISSION, np.array(y, float))
    return paths, priors * np.exp(scores[np.arange(len(y)), paths].sum(axis=1))


def marginals(paths, chances):
    return np.array([np.bincount(states, chances, 3) for states in paths.T]) / chances.sum()


@pytest.mark.parametrize("kind", DURATIONS)
@pytest.mark.parametrize("start", STARTS)
def test_verbs_against_enumeration(kind, start):
    model, y = model_of(kind, start), Y[:5]
    paths, chances = enumerated(kind, start, y)
    smoothed, filtered = model.smooth(y), model.filter(y)
    assert_allclose(model.log_likelihood(y), np.log(chances.sum()), rtol=1e-11)
    assert_allclose(smoothed.probabilities, marginals(paths, chances), atol=1e-11)
    pairs = np.array([np.bincount(3 * a + b, chances, 9) for a, b in itertools.pairwise(paths.T)]) / chances.sum()
    assert_allclose(smoothed.pairwise().reshape(-1, 9), pairs, atol=1e-11)
    assert_allclose(smoothed.transition_counts.ravel(), pairs.sum(axis=0), atol=1e-11)
    assert_allclose(np.exp(filtered.log_alpha + smoothed.log_beta) / chances.sum(), smoothed.probabilities, atol=1e-11)

    ahead = marginals(*enumerated(kind, start, [*y[:2], None, None]))
    assert_allclose(filtered.probabilities[1:3], ahead[1:3], atol=1e-11)
    assert_allclose(filtered.predicted[[0, 2, 3]], [model.initial, *ahead[2:]], atol=1e-11)
    assert_allclose(model.forecast(y[:2], steps=2).probabilities, ahead[2:], atol=1e-11)

    order = np.argsort(-chances)[: np.count_nonzero(chances)]
    assert_array_equal(model.viterbi(y).indices, paths[order[0]])
    assert_allclose(model.viterbi(y).log_probability, np.log(chances.max()))
    assert_allclose(model.best_paths(y, 300).log_probability, np.log(chances[order]))
    drawn = model.sample_paths(y, 20_000, seed=0)
    numbers = 3 ** np.arange(5)[::-1] @ drawn.indices
    assert_allclose(np.bincount(numbers, None, len(paths)) / 20_000, chances / chances.sum(), atol=0.012)
    assert_allclose(drawn.log_probability, np.log(chances[numbers]))

    live = model.stream(lag=2)
    assert_allclose([live.update(value) for value in y[:3]], filtered.probabilities[:3], atol=1e-11)
    live = pickle.loads(pickle.dumps(live))
    assert_allclose(live.extend(y[3:]), filtered.probabilities[3:], atol=1e-11)
    assert_allclose(live.lagged, smoothed.probabilities[2], atol=1e-11)
    assert_allclose(live.forecast(steps=2).probabilities, model.forecast(y, steps=2).probabilities, atol=1e-11)


@pytest.mark.parametrize("start", STARTS)
def test_geometric_durations_make_an_ordinary_chain(start):
    stay, (censored, keywords) = np.array([0.5, 0.3, 0.6]), STARTS[start]
    plain = wh.HMM(np.diag(stay) + (1 - stay)[:, None] * JUMPS, EMISSION, **keywords)
    model = wh.HMM(wh.SemiMarkov(JUMPS, wh.NegativeBinomial(stay / (1 - stay), 1), censored), EMISSION, **keywords)
    y = plain.simulate(4000, seed=0).observations
    for data in (y, wh.Data(y, lengths=[100] * 40)):  # the second runs in the lanes
        assert_allclose(model.log_likelihood(data), plain.log_likelihood(data), rtol=1e-11)
        assert_allclose(model.filter(data).probabilities, plain.filter(data).probabilities, atol=1e-9)
        assert_allclose(model.smooth(data).probabilities, plain.smooth(data).probabilities, atol=1e-9)
        assert_array_equal(model.viterbi(data).indices, plain.viterbi(data).indices)
    assert_allclose(model.stationary(), plain.stationary())
    assert_allclose(model.expected_durations(), plain.expected_durations())


@pytest.mark.parametrize("durations", [wh.Poisson([3, 3]), wh.NegativeBinomial([1, 1], [0.5, 4])])
def test_a_visit_far_longer_than_the_law_expects(durations):
    model = wh.HMM(wh.SemiMarkov(SWAP, durations), wh.Categorical(np.eye(2)), initial=0)
    y, logs = np.repeat([0, 1, 0], [400, 2, 300]), log_lengths(durations)
    exact = logs[0, 399] + logs[1, 1] + oracles.log_sum(logs[0, 299:])
    found = model.log_likelihood(y), model.filter(y).log_likelihood, model.viterbi(y).log_probability
    assert_allclose([*found, *model.best_paths(y, 2).log_probability], exact, rtol=1e-11)
    assert_allclose(model.fit(y, max_iterations=0).log_likelihood, exact, rtol=1e-11)
    hazard = np.exp(logs[0, 299] - oracles.log_sum(logs[0, 299:]))
    assert_allclose(model.forecast(y, steps=1).probabilities[0, 1], hazard, rtol=1e-9)


@pytest.mark.parametrize("start", STARTS)
def test_long_data_has_the_results_of_a_table_of_the_same_durations(start):
    model, (censored, keywords) = model_of("poisson", start), STARTS[start]
    table = wh.HMM(wh.SemiMarkov(JUMPS, np.exp(log_lengths(DURATIONS["poisson"], 60)), censored), EMISSION, **keywords)
    y = model.simulate(400, seed=0).observations
    for verb, field in ("filter", "log_alpha"), ("filter", "predicted"), ("smooth", "log_beta"):
        found, expected = (getattr(own, verb)(y) for own in (model, table))
        assert_allclose(found.probabilities, expected.probabilities, atol=1e-9)
        assert_allclose(getattr(found, field), getattr(expected, field), atol=1e-9)
    assert_allclose(found.pairwise(), expected.pairwise(), atol=1e-9)
    assert_allclose(found.transition_counts, expected.transition_counts, atol=1e-9)


def test_a_state_that_is_never_left():
    chain = wh.SemiMarkov([[0, 1], [0, 1]], wh.Poisson([2, 1]))
    model = wh.HMM(chain, wh.Categorical(np.eye(2)), initial=0)
    assert_allclose(model.log_likelihood([0] * 3 + [1] * 99), stats.poisson.logpmf(2, 2))
    assert_allclose([model.expected_durations(), model.stationary()], [[3, np.inf], [0, 1]])
    fit = model.fit(wh.Data.from_sequences([[0, 1, 1], [0] * 9 + [1]]))
    assert fit.n_parameters == 1
    assert_allclose(fit.model.transition.durations.rate, [4, 1])
    assert_allclose(fit.standard_errors()["transition.durations.rate"], [2**0.5, 0], rtol=1e-3)
    assert "inf" in fit.summary()


@pytest.mark.parametrize("kind", DURATIONS)
def test_simulation(kind):
    path = model_of(kind, "stationary").simulate(40_000, seed=0).indices
    runs = np.array([(state, len(list(rows))) for state, rows in itertools.groupby(path.tolist())])[1:-1]
    for state, lengths in enumerate(np.exp(log_lengths(DURATIONS[kind]))):
        own = runs[runs[:, 0] == state, 1]
        assert_allclose(np.bincount(own - 1, minlength=len(lengths)) / len(own), lengths, atol=0.025)
    assert_allclose(np.bincount(path) / len(path), model_of(kind, "stationary").stationary(), atol=0.015)


@pytest.mark.parametrize("kind", DURATIONS)
@pytest.mark.parametrize("start", STARTS)
def test_the_gradient_is_that_of_the_likelihood(kind, start):
    model = model_of(kind, start)
    data = wh.Data(model.simulate(40, seed=1).observations, lengths=[1, 2, 7, 30], weights=[1, 2, 0.5, 1])
    fit = model.fit(data, fixed="emission", max_iterations=0)
    problem = fit._objective
    centre = problem.vector.encode(fit._values)
    point = problem.evaluate(problem.vector.decode(centre))
    assert_allclose(point.log_likelihood, model.log_likelihood(data))
    heights = [
        [problem.evaluate(problem.vector.decode(centre + side)).objective for side in (step, -step)]
        for step in 1e-5 * np.eye(len(centre))
    ]
    assert_allclose(
        problem.vector.pull(centre, point.values, problem.gradient(point)), -np.diff(heights)[:, 0] / 2e-5, atol=1e-6
    )


@pytest.mark.parametrize("kind", DURATIONS)
@pytest.mark.parametrize("start", ["fresh", "before"])
def test_baum_welch_climbs_to_where_quasi_newton_does(kind, start):
    model = model_of(kind, start)
    model = wh.HMM(model.transition, wh.Gaussian([0, 3, 6], [1, 1, 1]), **STARTS[start][1])
    data = wh.Data(model.simulate(300, seed=2).observations, lengths=[60] * 5)
    assert np.diff(model.fit(data, method="em", max_iterations=5).history).min() > 0
    fit, other = model.fit(data), model.fit(data, method="quasi-newton")
    assert fit.converged
    assert_allclose([other.log_likelihood, fit.model.log_likelihood(data)], fit.log_likelihood, atol=1e-3)


def test_censoring_removes_the_bias_of_short_recordings():
    truth = wh.HMM(wh.SemiMarkov(SWAP, wh.Poisson([9, 5])), wh.Gaussian([0, 5], [1, 1]))
    data = wh.Data(truth.simulate(2400, seed=0).observations, lengths=[20] * 120)
    fresh, censored = (
        wh.fit(data, 2, transition=wh.SemiMarkov.of(wh.Poisson, censored=flag), effort=0.2) for flag in (False, True)
    )
    errors = censored.standard_errors()["transition.durations.rate"]
    assert (np.abs(censored.model.transition.durations.rate - [9, 5]) < 2.5 * errors).all() and errors.max() < 0.4
    assert fresh.model.transition.durations.rate[0] < 8


@pytest.mark.parametrize("recipe", [wh.SemiMarkov, wh.SemiMarkov.of("poisson"), wh.SemiMarkov.of("table", longest=20)])
def test_the_search_does_as_well_as_the_truth(recipe):
    truth = wh.HMM(wh.SemiMarkov(JUMPS, wh.Poisson([9, 4, 7])), wh.Gaussian([0, 2, 4], [1, 1, 1]), initial=0)
    y = truth.simulate(400, seed=3).observations
    fit = wh.fit(y, 3, transition=recipe)
    assert fit.log_likelihood > truth.log_likelihood(y)
    assert_allclose(fit.model.expected_durations(), [10, 5, 8], rtol=0.25)


def test_select_by_held_out_likelihood():
    truth = wh.HMM(wh.SemiMarkov(SWAP, wh.Poisson([12, 6])), wh.Gaussian([0, 2], [1, 1]), initial=0)
    y, recipe = truth.simulate(500, seed=0).observations, wh.SemiMarkov.of(wh.Poisson)
    chosen = wh.select(y, [1, 2], transition=recipe, criterion="held-out", effort=0.2)
    assert len(chosen.best.model.states) == 2 and chosen.fits[1].n_parameters == 2
    trained = wh.fit(y[:400], 2, transition=recipe, effort=0.2).model
    held_out = chosen.to_frame()["held_out"][1]
    assert_allclose(held_out, trained.log_likelihood(y, per="step")[400:].sum(), atol=0.01)
    assert held_out > wh.select(y, [2], criterion="held-out", effort=0.2).to_frame()["held_out"][0]


@pytest.mark.parametrize("kind", DURATIONS)
def test_files(kind, tmp_path):
    model = model_of(kind, "censored")
    for name in ("m.toml", "m.json"):
        model.save(tmp_path / name)
        assert wh.load(tmp_path / name).log_likelihood(Y) == model.log_likelihood(Y)
    saved = wh.load(SAVED / "semi_markov.toml")
    assert saved.log_likelihood(Y) == model_of("negative binomial", "censored").log_likelihood(Y)


@pytest.mark.parametrize(
    "emission", [wh.Gaussian([0, 30], 1), wh.Autoregressive([[0.1], [0]], intercept=[0, 30], std=1)]
)
def test_a_followed_feed_follows_long_visits(emission, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (model := wh.HMM(wh.SemiMarkov(SWAP, wh.Poisson([1, 1])), emission, initial=0)).save("m.toml")
    ids, y = np.arange(700) % 2, np.repeat([0.0, 30], [500, 200])
    lines = "id,y\n" + "".join(f"{key},{value}\n" for key, value in zip(ids, y, strict=True))
    done = run("filter m.toml - --by id --follow", lines + "0,inf\n", code=1)
    laws = np.array([line.split(",")[1:3] for line in done.stdout.splitlines()[1:]], float)
    assert_allclose(laws, model.filter(y[::2]).probabilities.repeat(2, axis=0), atol=1e-9)
    assert "inf" in done.stderr and "followed=" not in done.stderr


def test_the_diagram_shows_the_jumps():
    assert "0.7" in model_of("poisson", "fresh").diagram().to_dot()


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("y.csv").write_text("y\n" + ("1\n2\n" * 2 + "30\n32\n31\n") * 4)
    assert (
        "transition.durations.rate[0]"
        in run("fit y.csv -k 2 -e poisson --transition semi_markov(poisson) -o m.toml").stdout
    )
    assert_allclose(wh.load("m.toml").expected_durations()[0], 4, atol=1e-4)
    assert run("viterbi m.toml y.csv").stdout.split()[1:] == (["0"] * 4 + ["1"] * 3) * 4
    for line in (
        "filter m.toml y.csv",
        "smooth m.toml y.csv",
        "forecast m.toml y.csv --steps 28",
        "simulate m.toml -n 28",
    ):
        assert len(run(line).stdout.splitlines()) == 29


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wh.SemiMarkov([[0.9, 0.1], [1, 0]], wh.Poisson([1, 1])), r"jumps\[0, 0\] is 0.9"),
        (lambda: wh.SemiMarkov(SWAP, wh.Poisson([1, 1, 1])), "each of 2 states"),
        (lambda: wh.SemiMarkov(SWAP, [[0.5, 0.4], [1, 0]]), "Row 0 of durations sums to 0.9"),
        (lambda: wh.SemiMarkov(SWAP, wh.Gaussian([1, 1], [1, 1])), "a Poisson, NegativeBinomial"),
        (lambda: wh.SemiMarkov(SWAP, wh.Poisson([1, 1e15])), "too long to follow"),
        (
            lambda: wh.HMM(wh.SemiMarkov(SWAP, wh.Poisson([1, 3]), followed=200_000), wh.Scores()).stream(),
            "limits are 250,000",
        ),
        (lambda: wh.fit([1.0, 2], 2, transition=wh.SemiMarkov.of("table")), "longest=30"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(wh.ModelError, match=message):
        make()


def test_the_filter_follows_a_long_visit_that_later_rows_rule_out():
    """State 0 looks likely for far longer than it should last, until the last row shows that it was state 1."""
    jumps, durations = np.eye(4)[[2, 3, 2, 3]], wh.Poisson([3, 70, 1, 1])
    model, table = (
        wh.HMM(wh.SemiMarkov(jumps, own), wh.Gaussian([0, 2, -50, 50], 1), initial=[0.5, 0.5, 0, 0])
        for own in (durations, np.exp(log_lengths(durations, 170)))
    )
    y = np.append(np.zeros(70), 50)
    for data in (y, wh.Data.from_sequences([y[:5], y, y[:9]])):
        assert_allclose(model.filter(data).probabilities, table.filter(data).probabilities, rtol=0, atol=1e-9)
        steps = model.log_likelihood(data, per="step")
        assert_allclose(steps, table.log_likelihood(data, per="step"), rtol=0, atol=1e-9)
    for rows in (20, 50, 100):
        parts = wh.scan(y, rows=rows)
        assert_allclose(model.filter(parts).probabilities, table.filter(y).probabilities, rtol=0, atol=1e-9)
        assert_allclose(model.log_likelihood(parts, per="step"), table.log_likelihood(y, per="step"), rtol=0, atol=1e-9)
    assert_allclose(model.stream().extend(y), table.filter(y).probabilities, rtol=0, atol=1e-9)


@pytest.mark.parametrize("rows", [30, 100])
def test_a_long_visit_in_one_partition_matters_to_the_filter_only_in_another(rows):
    emission = wh.Categorical([[0.5, 0, 0, 0.5], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0.4, 0.6, 0]])
    model, table = (
        wh.HMM(wh.SemiMarkov(np.eye(4)[[2, 3, 2, 3]], own), emission, initial=[0.5, 0.5, 0, 0])
        for own in (wh.Poisson([3, 70, 1, 1]), np.exp(log_lengths(wh.Poisson([3, 70, 1, 1]), 170)))
    )
    y = np.repeat([0, 1, 2], [70, 300, 1])
    assert_allclose(model.filter(wh.scan(y, rows=rows)).probabilities, table.filter(y).probabilities, rtol=0, atol=1e-9)


def test_sequences_that_each_carry_on_from_a_prediction_have_room_for_their_first_laws():
    """The check of a stream's visits once wrote past the room for one."""
    trellis = model_of("poisson", "fresh")._process.trellis(wh.Data.from_sequences([[0.1, 2.0]] * 5))
    carried = trellis._replace(log_initial=np.tile(trellis.chain.log_initial, (5, 1)))
    assert_allclose(engine.e_step(carried).expectations.firsts, engine.e_step(trellis).expectations.firsts, atol=1e-12)
