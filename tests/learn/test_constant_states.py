"""A state that repeats one value is real, and scattered ties are not a state."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import wonham as wh
from wonham.parameters.domains import POSITIVE

CRITERIA = ["bic", "aic", "held-out"]
SET_ASIDE = "A likelier model was set aside"


class OwnLogistic(wh.Family):
    location: wh.Real
    scale: wh.Positive

    def log_density(self, y):
        z = (y - self.location) / self.scale
        return -z - 2 * np.logaddexp(0, -z) - np.log(self.scale)


def path_of(states, rows=900, stay=0.95, seed=0):
    matrix = (1 - stay) / (states - 1) * (1 - np.eye(states)) + stay * np.eye(states)
    return wh.HMM(matrix, wh.Poisson(np.ones(states))).simulate(rows, seed=seed).indices.astype(int)


def readings(path, means, stds, seed=0):
    return np.random.default_rng(seed).normal(np.array(means)[path], np.array(stds)[path])


def agreement(fit, y, path):
    """Whatever the order of the states."""
    found = fit.model.viterbi(y).indices.astype(int)
    counts = np.zeros((len(fit.model.states), path.max() + 1))
    np.add.at(counts, (found, path), 1)
    return counts.max(axis=1).sum() / len(path)


def returns(share, decimals, seed=0):
    y = readings(path_of(2, 1500, 0.98, seed), [0, 0], [1, 3], seed)
    y[np.random.default_rng(seed + 100).random(len(y)) < share] = 0
    return y if decimals is None else y.round(decimals)


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("stds", [[0, 8, 20], [0, 0, 20], [0, 0, 0]], ids=str)
def test_an_appliance_is_found_and_counted(stds, rounded):
    y = readings(path := path_of(3), [0, 120, 400], stds)
    y = y.round() if rounded else y
    best = wh.select(y, range(1, 5)).best
    assert_array_equal(best.model.viterbi(y).indices, path)
    assert_allclose(best.model.emission.mean, [y[path == state].mean() for state in range(3)], atol=1e-3)
    assert best.converged and best.collapsed_states == tuple(np.flatnonzero(np.equal(stds, 0)))


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (0.1, -273.15), (1e6, 1e12)])
def test_the_floor_on_a_grid_is_the_rounding_error_in_any_units(unit, offset):
    y = readings(path_of(3), [0, 120, 400], [0, 8, 20]).round() * unit + offset
    start = wh.HMM(np.full((3, 3), 1 / 3), wh.Gaussian(np.array([9, 99, 300]) * unit + offset, 50 * unit))
    for fit in wh.fit(y, 3), start.fit(y):
        assert fit.converged
        assert fit.model.emission.std[0] == pytest.approx(unit / np.sqrt(12), rel=1e-6)


def test_errors_of_arithmetic_do_not_hide_the_grid():
    use = readings(path_of(2), [0.12, 2], [0, 0.3]).round(2)
    y = np.diff(np.cumsum(use).round(2))
    best = wh.select(y, range(1, 4)).best
    assert_allclose(best.model.emission.std, [0.01 / np.sqrt(12), 0.3], rtol=0.1)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("stay", [0.95, 0.5])
def test_on_and_off_are_two_states(criterion, stay):
    path = path_of(2, 300, stay)
    chosen = wh.select(5.0 * path, [1, 2], wh.Gaussian, criterion=criterion)
    assert_array_equal(chosen.best.model.viterbi(5.0 * path).indices, path)
    assert "set aside" not in repr(chosen)


FAMILIES = [wh.StudentT, wh.LogNormal, wh.Gamma, wh.Weibull, wh.Beta, wh.VonMises, OwnLogistic, wh.Mixture]


@pytest.mark.parametrize("decimals", [None, 3])
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_every_family_finds_a_saturated_sensor(family, decimals):
    y = readings(path := path_of(3, 450), [0.2, 0.5, 2], [0.03, 0.04, 0.1]).clip(max=0.9)
    y = y if decimals is None else y.round(decimals)
    fit = wh.fit(y, 3, family)
    assert agreement(fit, y, path) > 0.99
    assert fit.converged and fit.collapsed_states == (2,)


@pytest.mark.parametrize("decimals", [None, 1])
def test_waits_of_zero_are_a_state(decimals):
    y = np.random.default_rng(0).exponential(np.array([0, 5, 200])[path := path_of(3)])
    y = y if decimals is None else y.round(decimals)
    best = wh.select(y, range(1, 5), wh.Exponential).best
    assert len(best.model.states) == 3 and agreement(best, y, path) > 0.97


@pytest.mark.parametrize("rows", [600, 30_000])
def test_a_sensor_that_sticks_within_its_usual_range_is_found(rows):
    y = readings(path := path_of(2, rows), [0, 4], [1, 1])
    y[200:215], path[200:215] = 0.25, 2
    fit = wh.fit(y, 3)
    assert fit.collapsed_states == (1,) and fit.model.emission.mean[1] == pytest.approx(0.25)


@pytest.mark.parametrize("rounded", [False, True])
@pytest.mark.parametrize("family", [wh.Gaussian, wh.MultivariateGaussian, {0: wh.Gaussian, 1: wh.StudentT}], ids=str)
def test_a_resting_channel_leaves_the_others_their_errors(family, rounded):
    y = readings(path := path_of(3), [[0, 0], [6, 50], [12, 0]], [[1, 0], [1, 5], [1, 9]])
    y = y.round(1) if rounded else y
    fit = wh.select(y, range(2, 5), family).best
    assert_array_equal(fit.model.viterbi(y).indices, path)
    errors = fit.standard_errors()
    found = errors["emission.mean"][:, 0] if "emission.mean" in errors else errors["emission.0.mean"]
    assert_allclose(found, [y[path == state, 0].std() / np.sqrt((path == state).sum()) for state in range(3)], 0.01)


def test_each_channel_of_a_covariance_has_its_own_floor():
    y = readings(path_of(2), [[0, 0], [9, 500]], [[0, 0], [1, 50]])
    y = np.column_stack([y[:, 0].round(2), y[:, 1].round()])
    assert_allclose(
        wh.fit(y, 2, wh.MultivariateGaussian).model.emission.covariance[0], np.diag([1e-4, 1]) / 12, atol=1e-9
    )


def test_a_spherical_state_rests_in_all_its_channels():
    y = readings(path := path_of(3), [[0, 0], [6, 5], [12, 0]], [[0, 0], [1, 1], [2, 2]]).round(1)
    fit = wh.fit(y, 3, wh.Gaussian.of(spherical=True))
    assert_allclose(fit.model.emission.std, [0.1 / np.sqrt(12), 1, 2], rtol=0.1)
    assert agreement(fit, y, path) > 0.99


def test_a_channel_may_rest_in_all_of_the_sample_that_a_search_begins_with():
    y = readings(path_of(2, 40_000), [[0, 0], [4, 0]], [[1, 0], [1, 0]])
    y[1000:1200, 1] = np.random.default_rng(0).normal(50, 5, 200)
    assert_allclose(np.sort(wh.fit(y, 3).model.emission.mean, axis=0), [[0, 0], [2, 0], [4, 50]], atol=1.5)


@pytest.mark.parametrize("family", [wh.Gaussian, wh.StudentT])
def test_partitions_give_the_same_fit(family):
    y = readings(path_of(3), [0, 120, 400], [0, 8, 20]).round()
    whole, parts = wh.fit(y, 3, family), wh.select(wh.scan(y, rows=400), [2, 3], family).best
    assert parts.log_likelihood == pytest.approx(whole.log_likelihood, abs=1e-2)


@pytest.mark.parametrize("decimals", [None, 3, 1])
@pytest.mark.parametrize("share", [0.03, 0.1])
def test_holidays_take_no_state_from_the_regimes(share, decimals):
    best = wh.select(returns(share, decimals), range(1, 4)).best
    assert_allclose(np.sort(best.model.emission.std), [1, 3], rtol=0.15)


@pytest.mark.parametrize("partitioned", [False, True])
def test_a_model_that_is_set_aside_is_reported(partitioned):
    y = returns(0.1, None)
    fit = wh.fit(wh.scan(y, rows=800) if partitioned else y, 2)
    tied = wh.HMM(np.full((2, 2), 0.5), wh.Gaussian([0, 0], [0.01, 2])).fit(y)
    assert tied.collapsed_states and tied.log_likelihood > fit.log_likelihood
    assert not fit.collapsed_states and SET_ASIDE in fit.summary()


def test_plain_data_has_no_note():
    assert SET_ASIDE not in wh.fit(readings(path_of(2), [0, 4], [1, 1]), 2).summary()


@pytest.mark.parametrize("criterion", CRITERIA)
def test_select_sets_a_state_on_scattered_ties_aside(criterion):
    y = returns(0.2, None)  # so many ties that no optimum of three states is without one on them
    chosen = wh.select(y, [2, 3], criterion=criterion)
    assert chosen.fits[3].collapsed_states and chosen.best is chosen.fits[2]
    table = chosen.to_frame()
    scores = -table["held_out"] if criterion == "held-out" else table[criterion]
    assert table["note"].to_list() == ["", "collapsed" + ", set aside" * (scores[1] < scores[0])]


def test_ties_that_must_have_a_state_do_not_hide_the_regimes():
    y = returns(0.4, None)
    assert_allclose(np.sort(wh.select(y, range(1, 5)).best.model.emission.std), [0, 1, 3], rtol=0.15, atol=1e-6)


@pytest.mark.parametrize(
    ("means", "stds"), [([0, 120, 400], [0, 0, 20]), ([[0, 5], [5, 0]], [[0, 1], [1, 0]])], ids=["levels", "channels"]
)
def test_a_value_that_no_other_state_emits_need_not_persist(means, stds):
    y = readings(path := path_of(len(means), stay=0.5), means, stds)
    best = wh.select(y, range(1, 5)).best
    assert len(best.model.states) == len(means) and agreement(best, y, path) == 1


def test_a_scale_that_is_no_spread_may_lie_below_the_resolution():
    class Erlang(wh.Family):
        scale: wh.Positive
        support = POSITIVE

        def log_density(self, y):
            return stats.gamma.logpdf(y, 1000, scale=self.scale)

    y = np.random.default_rng(0).gamma(1000, 0.1, 200).round()
    assert wh.fit(y, 1, Erlang).model.emission.scale == pytest.approx(y.mean() / 1000, rel=1e-4)


def test_the_commonest_values_of_a_coarse_grid_are_not_states():
    y = readings(path_of(2), [0, 4], [0.5, 0.5]).round()
    assert len(wh.select(y, range(1, 6), wh.Gaussian).best.model.states) == 2


def test_a_channel_of_random_bits_takes_no_state_from_the_regimes():
    y = readings(path := path_of(2), [0, 4], [1, 1])
    y = np.column_stack([y, np.random.default_rng(1).random(len(y)) < 0.3])
    assert agreement(wh.fit(y, 2, wh.Gaussian), y, path) > 0.98


@pytest.mark.parametrize(
    "family", [wh.Gaussian, wh.MultivariateGaussian, OwnLogistic], ids=lambda family: family.__name__
)
@pytest.mark.parametrize("outliers", [[1e9, 1.7e9], [1e9], [-1e15, 3e14], [-9999] * 150], ids=lambda own: str(own[:2]))
def test_vast_values_do_not_blur_the_other_states(family, outliers):
    y = readings(path := path_of(2), [0, 4], [1, 1])
    rows = np.random.default_rng(0).choice(len(y), len(outliers), replace=False)
    y[rows], path[rows] = outliers, 2
    assert agreement(wh.fit(y, 3, family), y, path) > 0.98


def test_rows_that_are_vast_in_every_channel_do_not_make_them_collinear():
    y = readings(path := path_of(2), [[0, 0], [4, 1]], [[1, 1], [1, 1]])
    y[300], path[300] = 1e9, 2
    assert agreement(wh.fit(y, 3, wh.MultivariateGaussian), y, path) > 0.98


def test_a_short_rest_far_from_the_other_rows_is_a_state():
    y = readings(np.repeat([1, 0, 1], [20, 5, 20]), [0, 10], [0, 1])
    assert wh.select(y, [1, 2]).best.model.emission.mean == pytest.approx([0, 10], abs=0.3)
