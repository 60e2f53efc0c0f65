"""Building, saving and asking a model."""

import copy
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from places import SAVED
from problems import FAMILIES, assert_close_logs, assert_close_probabilities, random_matrix, random_problem
from scipy import stats

import wonham as wh

MOVES = np.array([[0.9, 0.1], [0.3, 0.7]])
LEVELS = wh.Gaussian([0, 4], [1, 2])
COIN = wh.Categorical([[0.5, 0.5], [0.2, 0.8]], ["орёл", "решка"])
SCRIPTS = ["晴れ", 'say "ש"\n']


def two_states(**changes):
    return wh.HMM(**{"transition": MOVES, "emission": LEVELS, "states": ["calm", "wild"]} | changes)


def parts(model):
    return [model.states, np.asarray(model.transition), model.initial, model.end, model.emission.arguments()]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ({}, [0.75, 0.25]),
        ({"initial": [0.2, 0.8]}, [0.2, 0.8]),
        ({"initial": "wild"}, [0, 1]),
        ({"initial": {"wild": 0.4, "calm": 0.6}}, [0.6, 0.4]),
        ({"initial": 0, "states": [1, 0]}, [0, 1]),
        ({"before": "wild"}, [0.3, 0.7]),
        ({"before": [0.5, 0.5]}, [0.6, 0.4]),
        ({"before": "wild", "transition": MOVES / 2, "end": [0.5, 0.5]}, [0.3, 0.7]),
    ],
)
def test_starts(start, expected):
    model = two_states(**start)
    for law in (model.initial, model.filter([None]).probabilities[0], model.forecast(steps=1).probabilities[0]):
        assert_close_probabilities(law, expected)


def test_rounded_rows_are_normalised():
    assert_close_probabilities(wh.HMM(np.full((3, 3), 0.333), wh.Scores()).transition, np.full((3, 3), 1 / 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: two_states(transition=[[0.9, 0.1], [0.3, 0.698]]), r"Row 1 of the transition matrix sums to 0\.998"),
        (lambda: two_states(transition=[[1.1, -0.1], [0, 1]]), r"transition\[0, 1\] is -0\.1"),
        (lambda: two_states(transition=[[1, 0], [np.nan, 1]]), r"transition\[1, 0\] is nan"),
        (lambda: two_states(transition=[[1, 0], [1]]), r"entry \[1\] has 1 numbers"),
        (lambda: two_states(transition=[[0.5, 0.5]]), r"square.*\(1, 2\)"),
        (lambda: two_states(end=[0.1, 0.1]), r"Row 0 .* end probability, sums to 1\.1"),
        (lambda: two_states(initial="mild"), "'mild'.*'calm', 'wild'"),
        (lambda: two_states(initial=[0.5, 0.6]), r"initial sums to 1\.1"),
        (lambda: two_states(before=[1, 0, 0]), "before has 3 entries.*2 states"),
        (lambda: two_states(initial="calm", before="calm"), "not both"),
        (lambda: two_states(states=["a", "a"]), "'a'"),
        (lambda: two_states(states=["a", "b", "c"]), "3.*2|2.*3"),
        (lambda: two_states(emission=wh.Poisson([1, 2, 3])), "2 states but the emission has 3"),
        (lambda: two_states(emission=wh.Gaussian), "with its parameters"),
        (lambda: wh.Gaussian([0, 1], [1, 0]), r"std\[1\] is 0; it must be a positive"),
        (lambda: wh.Gaussian([0, 1], [1, 1, 1]), r"\(2,\).*\(3,\)"),
        (lambda: wh.Poisson([1, -2]), r"rate\[1\] is -2"),
        (lambda: wh.Categorical([[0.5, 0.5], [0.5, 0.4]]), r"Row 1 of probabilities sums to 0\.9"),
        (lambda: two_states().log_likelihood([0], per="row"), "per is 'row'"),
        (lambda: two_states().forecast(steps=0), "steps is 0"),
        (lambda: two_states().forecast(steps=1).quantile(1), "level is 1"),
        (lambda: two_states().forecast(steps=1).symbols, "no symbols"),
        (lambda: two_states().best_paths([0], 2.5), r"k is 2\.5"),
        (lambda: two_states().sample_paths([0], 10**12), "n is 1000000000000"),
        (lambda: two_states().simulate(10**12), "length is 1000000000000"),
        (lambda: two_states().simulate(1, seed=-1), "seed is -1"),
        (lambda: two_states().stream(lag=-1), "lag is -1"),
    ],
)
def test_errors_name_the_value_and_its_place(call, message):
    with pytest.raises(wh.ModelError, match=message):
        call()


@pytest.mark.parametrize("chain", ["mixing", "periodic", "left to right", "sparse"])
def test_a_transition_leaves_the_stationary_law_unchanged(chain):
    matrix = random_matrix(np.random.default_rng(0), chain, 6)
    law = wh.HMM(matrix, wh.Scores()).stationary()
    assert_close_probabilities([*law @ matrix, law.sum()], [*law, 1])


def test_a_chain_that_barely_moves_keeps_its_digits():
    model = two_states(transition=[[1, 1e-20], [3e-20, 1]])
    assert_allclose(model.stationary(), [0.75, 0.25], rtol=1e-14)
    assert_allclose(model.expected_durations(), [1e20, 1e20 / 3], rtol=1e-14)


def test_a_visit_ends_by_a_move_or_a_stop():
    assert_allclose(two_states(transition=[[0.5, 0.25], [0, 1]], end=[0.25, 0]).expected_durations(), [2, np.inf])


def test_a_forecast_is_the_mixture_of_the_propagated_filter():
    model, y, levels = two_states(), [0.3, 5.0, 3.1], [0.01, 0.5, 0.9]
    laws = np.array([model.filter(y).probabilities[-1] @ np.linalg.matrix_power(MOVES, h) for h in (1, 2, 3, 4)])
    forecast = model.forecast(wh.Data.from_sequences([[], y]), steps=4)
    assert_close_probabilities(forecast[0].probabilities, model.forecast(steps=4).probabilities)
    assert_close_probabilities(forecast[1].probabilities, laws)
    assert_close_probabilities(forecast[1].mean, laws @ LEVELS.mean)
    below = stats.norm.cdf(forecast[1].quantile(levels)[..., None], LEVELS.mean, LEVELS.std)
    assert_close_probabilities((below * laws[:, None]).sum(axis=2), [levels] * 4)


def test_a_simulation_follows_the_model():
    drawn = two_states().simulate(200_000, seed=0)
    moves = np.bincount(2 * drawn.indices[:-1] + drawn.indices[1:]).reshape(2, 2)
    assert_allclose(moves / moves.sum(axis=1, keepdims=True), MOVES, atol=0.01)
    assert stats.kstest(drawn.observations[drawn.states == "wild"], stats.norm(4, 2).cdf).pvalue > 1e-3
    assert_array_equal(two_states().simulate(200_000, seed=0).observations, drawn.observations)


def test_a_simulation_stops_at_the_end():
    model, random = two_states(transition=MOVES * 0.8, end=[0.2, 0.2]), np.random.default_rng(0)
    assert np.mean([len(model.simulate(200, seed=random).indices) for _ in range(2000)]) == pytest.approx(5, abs=0.4)


def test_weights_count_a_sequence_that_many_times():
    model, first, second = two_states(), [0.1, 3.0, 4.0], [5.0, 0.2]
    weighted = model.smooth(wh.Data.from_sequences([first, second, first], weights=[2, 1, 0]))
    repeated = model.smooth(wh.Data.from_sequences([first, first, second]))
    assert_close_logs(weighted.log_likelihood, repeated.log_likelihood)
    assert_close_probabilities(weighted.transition_counts, repeated.transition_counts)


def test_models_and_results_cannot_be_changed():
    model = two_states()
    result = model.filter([0.0, 1.0])
    for owner, name in [
        (model, "transition"),
        (model, "initial"),
        (model.emission, "mean"),
        (result, "probabilities"),
        (result, "predicted"),
        (model.viterbi([0.0]), "indices"),
        (model.forecast(steps=1), "probabilities"),
    ]:
        with pytest.raises(AttributeError):
            setattr(owner, name, None)
        with pytest.raises(ValueError, match="read-only"):
            np.asarray(getattr(owner, name))[0] = 0


@pytest.mark.parametrize("rows", [5, 150_000])
def test_a_caller_may_reuse_its_arrays(rows):
    def results(model, data):
        return model.filter(data), model.smooth(data), model.sample_paths(data, 2, seed=0), model.viterbi(data)

    def read(filtered, smoothed, drawn, path):
        return [filtered.log_alpha, smoothed.log_beta, smoothed.transition_counts, drawn.log_probability, path.indices]

    matrix, mean, y = MOVES.copy(), np.array([0.0, 4.0]), np.random.default_rng(0).normal(size=rows)
    expected = read(*results(two_states(), y))
    model = two_states(transition=matrix, emission=wh.Gaussian(mean, [1, 2]))
    matrix[:] = mean[:] = 0.5
    unread = results(model, y)
    y[:] = 9
    assert_equal(read(*unread), expected)


@pytest.mark.parametrize("emission", [LEVELS, COIN, wh.Poisson([1, 2]), wh.Scores()], ids=repr)
def test_no_data(emission):
    model = two_states(emission=emission)
    assert model.log_likelihood([]) == 0
    assert model.filter([]).predicted.shape == model.filter([]).log_alpha.shape == (0, 2)
    assert model.smooth([]).log_beta.shape == (0, 2)
    assert model.smooth([]).pairwise().shape == (0, 2, 2)
    assert model.viterbi([]).segments() == []
    assert model.best_paths([], 2).indices.shape == (0, 1)
    assert model.sample_paths([], 2).indices.shape == (0, 2)
    assert_close_probabilities(model.forecast([], steps=1).probabilities, [model.initial])


def test_one_state():
    model, y = wh.HMM([[1]], wh.Gaussian([1], [2])), np.linspace(-3, 3, 20_000)
    assert_close_logs([model.log_likelihood(y), model.viterbi(y).log_probability], stats.norm.logpdf(y, 1, 2).sum())
    assert_close_probabilities(model.smooth(y).probabilities, 1)
    assert len(model.best_paths(y, 3)) == 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
@pytest.mark.parametrize("family", FAMILIES)
def test_used_models_and_their_results_can_be_pickled(family, clone):
    problem = random_problem(0, "mixing", family, 3, [20, 5], ends=True)
    result, model = problem.model.smooth(problem.data), clone(problem.model)
    assert_equal(parts(model), parts(problem.model))
    assert_array_equal(model.smooth(problem.data).probabilities, result.probabilities)
    assert_array_equal(clone(result).log_beta, result.log_beta)
    assert not np.asarray(model.transition).flags.writeable


@pytest.mark.parametrize("suffix", ["toml", "json"])
@pytest.mark.parametrize(
    "model",
    [
        *(random_problem(1, "tiny entries", family, 5, [1], ends=family == "poisson").model for family in FAMILIES),
        two_states(),
        two_states(emission=COIN, states=SCRIPTS, before=SCRIPTS[1]),
        two_states(emission=wh.Categorical(MOVES, [1, "1"]), states=[7, 3], initial=3),
    ],
)
def test_saving_changes_no_bit(model, suffix, tmp_path):
    first, second = tmp_path / f"first.{suffix}", tmp_path / f"second.{suffix}"
    model.save(first)
    assert_equal(parts(wh.load(first)), parts(model))
    wh.load(first).save(second)
    assert second.read_bytes() == first.read_bytes()


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("categorical.toml", two_states(emission=COIN, before="wild")),
        ("gaussian.json", two_states()),
        ("gaussian_channels.toml", two_states(emission=wh.Gaussian([[0, 1], [2, 3]], [[1, 2], [3, 4]]))),
        ("poisson.toml", two_states(emission=wh.Poisson([1, 5]), transition=MOVES / 2, end=[0.5, 0.5], initial="calm")),
        ("scores.json", two_states(emission=wh.Scores(), states=None, initial=[0.25, 0.75])),
    ],
)
def test_files_of_the_first_version_always_open(name, model):
    assert_equal(parts(wh.load(SAVED / name)), parts(model))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 99}, "version is 99.*Upgrade"),
        ({"intial": [1, 0]}, "'intial' is not a key.*Did you mean 'initial'"),
        ({"emission": {"family": "gausian"}}, "Did you mean 'gaussian'"),
        ({"emission": {"family": "gaussian", "mean": [0, 1]}}, "needs the key 'std'"),
        ({"emission": 3}, "family"),
        ({"transition": "none"}, "transition must be"),
        ({"states": 2}, "state"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(changes, message, tmp_path):
    path = tmp_path / "bad.json"
    path.write_text(json.dumps(json.loads((SAVED / "gaussian.json").read_text()) | changes))
    with pytest.raises(wh.ModelError, match=rf"bad\.json: .*{message}"):
        wh.load(path)
