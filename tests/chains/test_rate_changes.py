"""Rates that change at given times, and jumps that are all timed."""

import pickle
from itertools import pairwise

import numpy as np
import oracles
import pytest
from continuous_oracles import check_gradient, check_verbs, generator_of
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_close_logs, assert_close_probabilities
from scipy.integrate import quad_vec
from scipy.linalg import expm

import wonham as wh

ILLNESS = generator_of([[0, 0.3, 0.05], [0.1, 0, 0.25], [0, 0, 0]])
STACK = np.array([ILLNESS, generator_of([[0, 0.9, 0], [0, 0, 0.1], [0, 0, 0]]), ILLNESS / 2])
CHANGES = [2, 2.5]
EFFECTS = np.random.default_rng(1).normal(0, 0.4, (3, 3, 1))
NOISY = wh.Categorical([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]])
SEEN = wh.Categorical(np.eye(3))
START = [0.7, 0.3, 0]


def product(start, stop, stack=STACK):
    """The transition matrix from one time to another."""
    cuts, matrix = np.clip([start, *CHANGES, stop], start, stop), np.eye(3)
    for generator, (a, b) in zip(stack, pairwise(cuts), strict=True):
        matrix = matrix @ expm(generator * (b - a)).clip(0)
    return matrix


def cohort(model, count, on_grid=False, inputs=False):
    random, drawn = np.random.default_rng(0), []
    for seed in range(count):
        times = np.arange(6.0) if on_grid else random.exponential(size=6).cumsum()
        drawn.append(model.simulate(6, times=times, inputs=random.normal(size=6) if inputs else None, seed=seed).data)
    joined = {name: np.concatenate([getattr(one, name) for one in drawn]) for name in ["times", "inputs"][: 1 + inputs]}
    return wh.Data(np.concatenate([one.values for one in drawn]), lengths=[one.n_rows for one in drawn], **joined)


@pytest.mark.parametrize("times", [[0, 1, 2, 2, 2.2, 2.5, 4], [1.5, 3, 3.2], [2.1, 2.3, 9], np.arange(300) * 0.03])
def test_a_gap_takes_the_product_over_its_periods(times):
    y = np.random.default_rng(0).normal(1, 1, len(times))
    model = wh.HMM(wh.Rates(STACK, changes=CHANGES), emission := wh.Gaussian([0, 1, 2], 1), initial=START)
    moves = oracles.log(np.array([np.eye(3), *(product(*pair) for pair in pairwise(times))]))
    check_verbs(model, wh.Data(y, times=times), moves, oracles.scores_of(emission, y))


@pytest.mark.parametrize(("death", "period"), [(1, 0), (2, 0), (2.3, 1), (7, 2)])
def test_a_timed_entry_has_the_rates_of_its_period(death, period):
    model = wh.HMM(wh.Rates(STACK, changes=CHANGES, exact=True), SEEN, initial=0)
    density = product(0.5, death)[0] @ STACK[period][:, 2]
    assert_close_logs(model.log_likelihood(wh.Data([0, 2], times=[0.5, death])), np.log(density))


def test_a_product_may_be_too_small_for_a_double():
    model = wh.HMM(wh.Rates([[[-400, 400], [0, 0]], [[-600, 600], [0, 0]]], changes=1), wh.Poisson([5, 0]), initial=0)
    data = wh.Data([None, 0, 1, None, 0], times=[0, 0.1, 2, 0.99, 1.01], lengths=[3, 2])
    assert_close_logs(model.log_likelihood(data[0]), -1000 - 10 + np.log(5))
    check_gradient(model, data)


def test_every_jump_timed_is_the_density_of_the_path():
    model = wh.HMM(wh.Rates(STACK, changes=CHANGES, exact="all"), SEEN, initial=0)
    data = wh.Data([0, 1, 1, 0, None, 1, 2], times=[0, 1, 1.5, 3, 4, 4.5, 5])
    to_three = -0.35 + np.log(0.3) - 0.35 - 0.1 * 0.5 - 0.175 * 0.5 + np.log(0.05)
    unwatched = product(3, 4)[0, :2] @ [0.15, 1] * np.exp(-0.175 * 0.5)
    assert_close_logs(model.log_likelihood(data), to_three + np.log(unwatched) - 0.175 * 0.5 + np.log(0.125))
    assert_array_equal(model.smooth(data).at([0.5, 2.7]), np.eye(3)[:2])


def test_with_every_jump_timed_the_estimates_are_jumps_over_exposure():
    data = cohort(wh.HMM(wh.Rates(ILLNESS, exact="all"), SEEN, initial=0), 40)
    states, later = data.values[:, 0].astype(int), np.flatnonzero(data.later_rows())
    jumps, exposure = np.zeros((3, 3)), np.bincount(states[later - 1], np.diff(data.times)[later - 1], 2)
    np.add.at(jumps, (states[later - 1], states[later]), 1)
    fit = wh.HMM(wh.Rates(ILLNESS * 3, exact="all"), SEEN, initial=0).fit(data)
    assert_allclose(fit.model.transition.generator, generator_of(jumps / np.append(exposure, 1)[:, None]))


def test_timed_jumps_must_show_in_the_data():
    with pytest.raises(wh.DataError, match="position 1 does not tell the state"):
        wh.HMM(wh.Rates(ILLNESS, exact="all"), NOISY, initial=0).filter(wh.Data([0, 1], times=[0, 1]))
    with pytest.raises(wh.ModelError, match="cannot all be timed"):
        wh.HMM(wh.Rates(ILLNESS, exact="all"), wh.Events([1, 2, 3]), initial=0)


KINDS = {
    "changes": ({"changes": CHANGES}, NOISY),
    "deaths": ({"changes": CHANGES, "exact": True, "coefficients": EFFECTS}, NOISY),
    "all": ({"exact": "all"}, SEEN),
    "all that changes": ({"changes": CHANGES, "exact": "all", "coefficients": EFFECTS}, SEEN),
    "events": ({"changes": CHANGES}, wh.Events([0.5, 2, 1])),
}


def model_of(name):
    options, emission = KINDS[name]
    return wh.HMM(wh.Rates(STACK if "changes" in options else ILLNESS, **options), emission, initial=START)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("count", [4, 40])  # the gaps of the larger are searched for repeats
def test_the_gradient_is_exact_with_changes_and_timed_jumps(name, count):
    data = cohort(model := model_of(name), count, count > 4, "coefficients" in KINDS[name][0])
    check_gradient(model, data.replaced(values=np.where(np.arange(data.n_rows)[:, None] % 7 == 3, np.nan, data.values)))


@pytest.mark.parametrize("name", KINDS)
def test_streams_files_and_pickles_keep_the_changes(name, tmp_path):
    model, inputs = model_of(name), "coefficients" in KINDS[name][0]
    model.save(tmp_path / "model.toml")
    for data in map(cohort(model, 2, True, inputs).__getitem__, range(2)):
        live = pickle.loads(pickle.dumps(wh.load(tmp_path / "model.toml"))).stream()
        rows = zip(data.values[:, 0], data.times, data.inputs if inputs else [None] * data.n_rows, strict=True)
        found = [live.update(y, time=time, inputs=x) for y, time, x in rows]
        assert_close_probabilities(found, model.filter(data).probabilities)


def test_a_time_between_rows_is_a_missing_row():
    model, y = model_of("changes"), [0, None, None, 1, None]
    whole = model.smooth(wh.Data(y, times=[0.5, 1.9, 2.2, 3, 4])).probabilities
    assert_close_probabilities(model.smooth(wh.Data([0, 1], times=[0.5, 3])).at([0.5, 1.9, 2.2, 3, 4]), whole)
    forecast = model.forecast(wh.Data([0], times=[1]), steps=1, times=[4]).probabilities
    assert_close_probabilities(forecast, model.filter(wh.Data([0], times=[1])).probabilities @ product(1, 4))


def test_simulated_paths_follow_the_changes():
    model = wh.HMM(wh.Rates(STACK, changes=CHANGES), SEEN, initial=0)
    ends = [model.simulate(2, times=[1, 3], seed=seed).indices[1] for seed in range(1000)]
    assert_allclose(np.bincount(ends) / 1000, product(1, 3)[0], atol=0.045)


def test_changes_may_be_dates():
    rates = wh.Rates(STACK, unit="day", changes=["2020-01-03", np.datetime64("2020-01-03T12")])
    assert rates.changes == ("2020-01-03", "2020-01-03T12:00")
    dated = wh.Data([0, 1, 1], times=np.array(["2020-01-01", "2020-01-02", "2020-01-05"], "M8[D]"))
    expected = model_of("changes").log_likelihood(wh.Data([0, 1, 1], times=[0, 1, 4]))
    assert_close_logs(wh.HMM(rates, NOISY, initial=START).log_likelihood(dated), expected)
    assert_allclose(rates.matrix(3, start="2020-01-02"), product(1, 4))
    with pytest.raises(wh.DataError, match="times are numbers, but"):
        wh.HMM(rates, NOISY, initial=START).filter(wh.Data([0], times=[0]))


def test_the_time_in_states_is_the_integral_of_the_matrix():
    rates = wh.Rates(STACK, changes=CHANGES)
    assert_allclose(rates.time_in_states(3, 1), quad_vec(lambda t: product(1, t), 1, 4, points=CHANGES)[0], atol=1e-12)
    assert_allclose(rates.time_in_states(start=1)[:, :2], rates.time_in_states(900, 1)[:, :2])
    assert np.isinf(rates.time_in_states()[:, 2]).all()
    assert_array_equal(rates.during(2).generator, STACK[1])


@pytest.mark.parametrize(
    ("generator", "changes", "message"),
    [
        (STACK, [1], "3 matrices, but changes= makes 2"),
        (STACK, None, "3 matrices, but changes= makes 1"),
        (ILLNESS, [2, 2], "later than the one before"),
        (ILLNESS, [np.nan], "finite number"),
        (ILLNESS, ["soon"], "or a date"),
        (ILLNESS, ["2020-01-01"], "unit='day'"),
        (ILLNESS, range(101), "the most is 100"),
    ],
)
def test_bad_changes_are_refused(generator, changes, message):
    with pytest.raises(wh.ModelError, match=message):
        wh.Rates(generator, changes=changes)
