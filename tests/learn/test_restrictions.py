"""`fixed`, `shared` and `pseudocount`: against SciPy's optimiser on the plain likelihood, and what is refused."""

import pickle
import re

import numpy as np
import pytest
from fitted import readings, two_levels
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

import wonham as wh

EVEN = np.full(3, 1 / 3)
MATRIX = np.array([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.2, 0.05, 0.75]])
THREE = wh.HMM(MATRIX, wh.Gaussian([0, 3, 6], 1), initial=EVEN)
Y = THREE.simulate(600, seed=0).observations


def best(model_of, start, data, low=0.01, high=0.49):
    found = optimize.minimize(
        lambda x: -model_of(*x).log_likelihood(data), start, bounds=[(low, high)] * len(start), tol=1e-13
    )
    return model_of(*found.x), -found.fun


def equally_sticky(leave, a, b, c):
    shares = np.array([[0, 2 * a, 1 - 2 * a], [2 * b, 0, 1 - 2 * b], [2 * c, 1 - 2 * c, 0]])
    return wh.HMM((1 - leave) * np.eye(3) + leave * shares, THREE.emission, initial=EVEN)


def symmetric(a, b, c):
    return wh.HMM([[1 - a - b, a, b], [a, 1 - a - c, c], [b, c, 1 - b - c]], THREE.emission, initial=EVEN)


@pytest.mark.parametrize("method", ["auto", "em", "quasi-newton"])
@pytest.mark.parametrize(
    ("model_of", "count", "ties"),
    [
        (equally_sticky, 4, [[f"transition[{k}, {k}]" for k in range(3)]]),
        (symmetric, 3, [[f"transition[{i}, {j}]", f"transition[{j}, {i}]"] for i, j in ((0, 1), (0, 2), (1, 2))]),
    ],
)
def test_single_probabilities_can_be_tied(model_of, count, ties, method):
    expected, height = best(model_of, [0.2] * count, Y)
    fit = THREE.fit(Y, shared=ties, fixed=["initial", "emission"], method=method)
    assert fit.log_likelihood == pytest.approx(height, abs=1e-6) and fit.n_parameters == count
    assert_allclose(fit.model.transition, expected.transition, atol=1e-4)


def test_a_tied_probability_has_the_error_of_its_pooled_counts():
    labels = list("aaaabbbaaaaabbbbbbaab")
    fit = wh.fit(wh.Data(labels, labels=labels), shared=[["transition[a, b]", "transition[b, a]"]])
    assert_allclose(fit.model.transition, [[0.75, 0.25], [0.25, 0.75]])
    assert_allclose(fit.standard_errors()["transition"], np.full((2, 2), (0.25 * 0.75 / 20) ** 0.5), rtol=1e-4)


def test_different_parameters_can_be_tied():
    def model_of(std, other):
        parts = {0: wh.Gaussian([0, 3], [std, other]), 1: wh.Gaussian([0, 30], [5, std])}
        return wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Joint(parts), initial=[0.5, 0.5])

    y = model_of(2, 1).simulate(400, seed=0).observations
    expected, height = best(model_of, [1, 1], y, 0.1, 10)
    fixed = ["initial", "transition", "emission.0.mean", "emission.1.mean", "emission.1.std[0]"]
    fit = model_of(1, 3).fit(y, fixed=fixed, shared=[["emission.0.std[0]", "emission.1.std[1]"]])
    assert fit.log_likelihood == pytest.approx(height, abs=1e-6) and fit.n_parameters == 2
    assert_allclose(fit.model.emission.parts[0].std, expected.emission.parts[0].std, rtol=1e-4)
    errors = fit.standard_errors()
    assert errors["emission.0.std"][0] == pytest.approx(errors["emission.1.std"][1])


def test_channels_of_other_sizes_can_be_tied():
    y = np.random.default_rng(0).normal([1, 3], [1, 10], (200, 2))

    def model_of(mean, first, second):
        return wh.HMM([[1]], wh.Gaussian([[mean, mean]], [[first, second]]))

    fit = wh.fit(y, 1, shared=[["emission.mean[0, :]"]])
    assert fit.log_likelihood == pytest.approx(best(model_of, [1, 1, 9], y, 0.1, 20)[1], abs=1e-6)


def test_rows_of_two_actions_can_be_tied():
    labels, actions = list("aabbabaabbbaab"), list("xyxyxyxyxyxyxy")
    data = wh.Data(labels, labels=labels, inputs=actions)
    fit = wh.fit(data, transition=wh.Switched, shared=[["transition.x[a]", "transition.y[a]"]])
    for action in "xy":
        assert_allclose(fit.model.transition[action][0], [3 / 7, 4 / 7], atol=1e-4)
    assert fit.n_parameters == 3 + 2
    with pytest.raises(wh.ModelError, match="only whole rows"):
        wh.fit(Y, 3, shared=[["initial[0]", "transition[0, 0]"]])


def test_all_the_rates_share_one_value():
    model = wh.HMM(wh.Rates(MATRIX - np.eye(3)), THREE.emission, initial=EVEN)
    rates = model.fit(wh.Data(Y, times=range(600)), shared="transition").model.transition.generator
    assert len(set(rates[~np.eye(3, dtype=bool)])) == 1


@pytest.mark.parametrize("means", [[0, 3, 6], [6, 0, 3], [3, 6, 0]])
def test_a_search_holds_values_in_the_order_given(means):
    fit = wh.fit(Y, 3, fixed={"emission.mean": means})
    assert fit.model.emission.mean.tolist() == means
    assert fit.log_likelihood == pytest.approx(THREE.fit(Y, fixed="emission.mean").log_likelihood, abs=1e-3)
    assert pickle.loads(pickle.dumps(fit)).standard_errors()["emission.mean"].tolist() == [0, 0, 0]


@pytest.mark.parametrize("stds", [[0.5, 1, 2], [2, 0.5, 1], [1, 2, 0.5], [2, 1, 0.5]])
def test_a_search_finds_which_state_a_held_value_suits(stds):
    truth = wh.HMM(MATRIX, wh.Gaussian([0, 20, 40], [1, 0.5, 2]), initial=EVEN)
    y = truth.simulate(300, seed=0).observations
    expected = truth.fit(y, fixed="emission.std").log_likelihood
    assert wh.fit(y, 3, fixed={"emission.std": stds}).log_likelihood == pytest.approx(expected, abs=1e-3)


def test_held_probabilities_leave_the_rest_to_the_others():
    fit = wh.fit(Y, 3, fixed={"transition[0, 0]": 0.5, "transition[1]": [0, 0.7, 0.3], "transition[2, 1]": 0})
    assert_allclose(fit.model.transition.sum(axis=1), 1)
    assert fit.model.transition[[0, 1, 1, 2], [0, 0, 1, 1]].tolist() == [0.5, 0, 0.7, 0]
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(Y)) and fit.n_parameters == 8


def test_values_are_given_in_the_form_of_the_chain():
    ring = np.array([[0.9, 0.1, 0], [0, 0.8, 0.2], [0.3, 0, 0.7]])
    model = wh.HMM(sparse.csr_array(1 / 2 * np.sign(ring)), THREE.emission)
    assert_array_equal(model.fit(Y, fixed={"transition": ring}).model.transition.toarray(), ring)
    model, data = wh.HMM(wh.Rates(MATRIX - np.eye(3)), THREE.emission), wh.Data(Y, times=range(600))
    fit = model.fit(data, fixed={"transition": ring - np.eye(3)})
    assert_allclose(fit.model.transition.generator, ring - np.eye(3))
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(data))


def test_a_given_matrix_can_be_held_by_a_search():
    assert_array_equal(wh.fit(Y, transition=MATRIX, fixed="transition").model.transition, MATRIX)


def test_what_is_tied_to_a_held_entry_is_held_at_its_value():
    fit = two_levels().fit(readings(), fixed={"emission.std[1]": 0.8}, shared="emission.std")
    assert fit.model.emission.std.tolist() == [0.8, 0.8]


def test_online_em_holds_values_and_ties():
    online = THREE.online(fixed={"emission.mean[0]": -0.5}, shared=[["transition[0, 0]", "transition[1, 1]"]])
    online.update(Y)
    assert online.model.emission.mean[0] == -0.5 and online.model.transition[0, 0] == online.model.transition[1, 1]


@pytest.mark.parametrize("states", [[1, 2, 3], [2, 0, 1], ["3", "1", "2"], ["a, b", "0:2", " c]"], [True, False, "x"]])
def test_every_printed_label_means_its_own_entry(states):
    emission = wh.Categorical(MATRIX, symbols=[2, 3, 1] if states[0] == 1 else [",", "'", "1"])
    model = wh.HMM(MATRIX, emission, states=states, initial=EVEN)
    y = model.simulate(200, seed=0).observations
    lines = re.findall(r"^ *((?:transition|emission).*\]) ", model.fit(y, max_iterations=3).summary(), re.MULTILINE)
    assert len(lines) == 18
    for position, label in enumerate(lines):
        fitted = model.fit(y, fixed=label, max_iterations=1).model
        is_kept = np.r_[fitted.transition, fitted.emission.probabilities] == np.r_[MATRIX, MATRIX]
        assert np.flatnonzero(is_kept).tolist() == [position]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"fixed": {"emission.std": [1, -1, 1]}}, "positive"),
        ({"fixed": {"emission.mean": [1, 2]}}, r"shape \(2,\), not \(3,\)"),
        ({"fixed": {"emission": 1}}, "several parameters"),
        ({"fixed": {"transition[2, :3]": 0.7}}, "come to 1.4"),
        ({"fixed": {"transition[2]": [0.1, 0.1, 0.1]}}, "come to 0.3"),
        ({"fixed": {"transition[1, 3]": 0.1}}, "zeros stay zero"),
        ({"fixed": {"emission.mean": 0, "emission.mean[1]": 1}}, "two values"),
        ({"fixed": "emission.mean[0]"}, "a number means the name"),
        ({"fixed": "emission.mean", "shared": "emission.mean"}, "fixed at another value"),
        ({"shared": "emission.mean[1]"}, "nothing to share"),
        ({"shared": [["emission.mean[1]"]]}, "ties nothing"),
        ({"shared": [["emission.mean[1]", "emission.std[1]"]]}, "different kinds"),
        ({"shared": [["transition[1, 3]", "transition[2, 3]"]]}, "never is"),
        ({"shared": "transition"}, "zeros in different places"),
        ({"shared": {"emission.std": 1}}, "use fixed="),
        ({"shared": [["transition[1]"], ["transition[2]"], ["transition[1, 1]", "transition[2, 2]"]]}, "sum to 1"),
    ],
)
def test_what_cannot_be_honoured_is_refused(keywords, message):
    model = wh.HMM([[0.9, 0.1, 0], *MATRIX[1:]], THREE.emission, states=[1, 2, 3])
    with pytest.raises(wh.ModelError, match=message):
        model.fit(Y, **keywords)


def test_a_pseudocount_is_an_event_more_for_a_rate():
    counts = np.c_[np.arange(100) % 5, np.zeros(100)]
    assert_allclose(wh.fit(counts, 1, wh.Poisson, pseudocount=2).model.emission.rate[0], [2, 2 / 102], rtol=5e-3)
    never_back = wh.Data(list("aaabbb"), labels=list("aaabbb"), times=range(6))
    assert (
        wh.fit(never_back, transition=wh.Rates, pseudocount={"transition": 1}).model.transition.generator[1, 0] > 0.05
    )


def test_a_pseudocount_does_not_reward_an_empty_state():
    truth = wh.HMM([[0.9, 0.1], [0.1, 0.9]], wh.Poisson(np.tile([[1.0], [1.5]], 20)))
    fit = wh.fit(truth.simulate(60, seed=0).observations, 2, wh.Poisson, pseudocount=1)
    assert not fit.unused_states and fit.model.emission.rate.max() < 3
