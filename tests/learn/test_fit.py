"""What a fit promises: its gradient, constraints, labels, weights, order, and its account of itself."""

import os
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import polars as pl
import pytest
from fitted import STICKY, interrupt_at, never_falls, readings, two_levels, walks
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import wonham as wh
from wonham.learn.objective import Objective, Settings

METHODS = ["auto", "em", "quasi-newton"]
EVEN = [0.5, 0.5]
ENDING = {"transition": [[0.8, 0.15], [0.2, 0.7]], "end": [0.05, 0.1]}
STARTS = [{"initial": [0.3, 0.7]}, {}, {"before": [0.3, 0.7]}]
CONSTRAINED = Settings("transition[0, 0]", "emission.std", 0.7, {"emission.mean": stats.norm(1, 2)})


def assert_same(first, second, atol=1e-5):
    assert_allclose(first.transition, second.transition, rtol=0, atol=atol)
    assert_allclose(first.initial, second.initial, rtol=0, atol=atol)
    assert_allclose(first.emission.mean, second.emission.mean, rtol=0, atol=atol)
    assert_allclose(first.emission.std, second.emission.std, rtol=0, atol=atol)


@pytest.mark.parametrize("settings", [Settings(), CONSTRAINED], ids=["plain", "constrained"])
@pytest.mark.parametrize("start", [*STARTS, *(start | ENDING for start in STARTS)], ids=lambda start: "-".join(start))
def test_the_gradient_is_that_of_the_objective(start, settings):
    data = wh.Data(readings(30), lengths=[9, 1, 20], weights=[1, 2.5, 0.5])
    problem = Objective(two_levels(**start)._process, data, settings)
    at = problem.vector.encode(problem.start())
    point = problem.evaluate(problem.vector.decode(at))
    sides = [
        [problem.evaluate(problem.vector.decode(at + step)).objective for step in size * np.eye(len(at))]
        for size in (1e-6, -1e-6)
    ]
    assert_allclose(
        problem.vector.pull(at, point.values, problem.gradient(point)), np.subtract(*sides) / 2e-6, atol=1e-6
    )


@pytest.mark.parametrize("start", [*STARTS, *(start | ENDING for start in STARTS)], ids=lambda start: "-".join(start))
def test_the_methods_agree_and_report_their_own_model(start):
    data = walks(12, 15)
    first, second = (two_levels(**start).fit(data, method=method) for method in ("auto", "quasi-newton"))
    assert_same(first.model, second.model, 1e-3)
    for fit in (first, second):
        assert fit.converged
        assert fit.log_likelihood == fit.history[-1] == pytest.approx(fit.model.log_likelihood(data), abs=1e-9)


@pytest.mark.parametrize("pseudocount", [0, 0.5])
def test_full_labels_give_the_counts(pseudocount):
    data = wh.Data.from_sequences([list("xxyz"), list("yzz")], labels=[list("aabb"), list("abb")])
    model = wh.fit(data, initial="free", pseudocount=pseudocount).model
    assert (model.states, model.emission.symbols) == (("a", "b"), ("x", "y", "z"))
    for found, counts in [
        (model.initial, [2, 0]),
        (model.transition, [[1, 2], [0, 2]]),
        (model.emission.probabilities, [[2, 1, 0], [0, 1, 3]]),
    ]:
        counts = np.add(counts, pseudocount)
        assert_allclose(found, counts / counts.sum(axis=-1, keepdims=True), atol=1e-12)


def test_a_few_labels_name_the_states():
    walk = two_levels(states=["low", "high"]).simulate(300, seed=2)
    labels = [state if row % 25 == 0 else None for row, state in enumerate(walk.states)]
    data = wh.Data(walk.observations, labels=labels)
    fit = wh.fit(data)
    assert fit.model.states == ("high", "low")
    assert_allclose(fit.model.emission.mean, [3, 0], atol=0.3)
    from_truth = two_levels(states=["low", "high"], initial=EVEN).fit(data)
    assert fit.log_likelihood == pytest.approx(from_truth.log_likelihood, abs=1e-5)
    assert wh.fit(data, 3).model.states == ("high", "low", "state 2")


@pytest.mark.parametrize(("method", "start"), [("em", {"initial": EVEN}), ("auto", {"initial": EVEN}), ("auto", {})])
def test_a_weight_is_a_number_of_copies(method, start):
    a, b, c = (readings(40, seed) for seed in range(3))
    weighted = two_levels(**start).fit(wh.Data.from_sequences([a, b, c], weights=[3, 0, 1]), method=method)
    repeated = two_levels(**start).fit(wh.Data.from_sequences([a, a, a, c]), method=method)
    assert_same(weighted.model, repeated.model, 1e-4)
    assert weighted.bic == pytest.approx(repeated.bic)
    assert_allclose(weighted.standard_errors()["emission.mean"], repeated.standard_errors()["emission.mean"], 1e-3)


def test_a_pseudocount_can_go_to_one_entry():
    data = wh.Data(list("xxyy"), labels=list("aabb"))
    assert_allclose(wh.fit(data, pseudocount={"transition[b, a]": 3}).model.transition, [EVEN, [0.75, 0.25]])


def test_a_prior_gives_the_posterior_mode():
    y = readings(20)
    fit = wh.HMM([[1]], wh.Gaussian([0], [2])).fit(y, fixed="emission.std", priors={"emission.mean": stats.norm(5, 1)})
    precision = 20 / 4 + 1
    assert fit.model.emission.mean[0] == pytest.approx((y.sum() / 4 + 5) / precision, abs=1e-4)
    assert fit.standard_errors()["emission.mean"][0] == pytest.approx(precision**-0.5, rel=1e-4)
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(y))


@pytest.mark.parametrize("method", METHODS)
def test_fixed_and_shared_reach_the_constrained_optimum(method):
    y = readings()

    def model(leave, mean, std):
        return two_levels([0.0, mean], std, [STICKY[0], [leave, 1 - leave]], initial=EVEN)

    bounds = [(0.01, 0.99), (1, 5), (0.1, 3)]
    best = optimize.minimize(lambda x: -model(*x).log_likelihood(y), [0.2, 3, 1], bounds=bounds, tol=1e-13)
    fixed = ["initial", "transition[0, 1]", "emission.mean[0]"]
    fit = model(0.5, 2, 2).fit(y, fixed=fixed, shared="emission.std", method=method)
    assert_same(fit.model, model(*best.x), 1e-4)
    assert (fit.n_parameters, fit.model.emission.mean[0], fit.model.transition[0, 1]) == (3, 0, 0.1)


def test_nothing_is_left_to_fit():
    fit = two_levels(initial=EVEN).fit(readings(), fixed=["initial", "transition", "emission"])
    assert_same(fit.model, two_levels(initial=EVEN), 0)
    assert (fit.n_parameters, fit.converged) == (0, True)
    assert not any(errors.any() for errors in fit.standard_errors().values())


def test_paths_may_come_from_an_iterator():
    fit = wh.fit(readings(), 2, shared=iter(["emission.std"]), initial="free")
    assert fit.n_parameters == pickle.loads(pickle.dumps(fit))._objective.n_parameters == 6


def test_the_search_keeps_zeros_and_the_order_that_they_imply():
    y = np.repeat([8, 0, 4], 50) + np.random.default_rng(0).normal(size=150)
    onward = np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]])
    fit = wh.fit(y, transition=onward, initial=0)
    assert_array_equal(fit.model.transition == 0, onward == 0)
    assert_allclose(fit.model.emission.mean, [8, 0, 4], atol=0.4)
    assert fit.n_parameters == 8


@pytest.mark.parametrize("seed", range(3))
def test_the_search_orders_states_by_mean_and_a_climb_keeps_them(seed):
    y = np.tile(np.repeat([8, 0, 4], 20), 3) + np.random.default_rng(0).normal(size=180)
    assert_allclose(wh.fit(y, 3, seed=seed).model.emission.mean, [0, 4, 8], atol=0.4)
    climbed = two_levels([3, 0], states=["high", "low"]).fit(readings(seed=seed)).model
    assert climbed.states == ("high", "low")
    assert_allclose(climbed.emission.mean, [3, 0], atol=0.3)


def test_results_do_not_depend_on_the_threads():
    y, fits, threads = readings(60_000), [], wh.set_threads(1)
    try:
        for count in (1, 3):
            wh.set_threads(count)
            fits.append(wh.fit(y, 2, seed=5, effort=0.3))
    finally:
        wh.set_threads(threads)
    assert_same(fits[0].model, fits[1].model, 0)
    assert_array_equal(fits[0].history, fits[1].history)


@pytest.mark.parametrize("method", METHODS)
def test_running_out_of_iterations_is_not_convergence(method):
    model = two_levels([1, 1.5], 2, initial=EVEN)
    short, whole = (model.fit(readings(), method=method, max_iterations=limit, initial="free") for limit in (3, 1000))
    assert (short.converged, short.reason, len(short.history)) == (False, "reached max_iterations", 4)
    assert (whole.converged, whole.reason) == (True, "converged")
    assert whole.model.fit(readings(), initial="free").log_likelihood < whole.log_likelihood + 1e-6
    assert_same(model.fit(readings(), method=method, max_iterations=0).model, model, 0)


@pytest.mark.parametrize("method", METHODS)
def test_an_interrupted_climb_keeps_its_gains(monkeypatch, method):
    interrupt_at(monkeypatch, lambda progress: progress.passes == 5)
    fit = two_levels([1, 1.5], 2, initial=EVEN).fit(readings(), method=method)
    assert (fit.reason, fit.converged) == ("interrupted", False)
    assert never_falls(fit.history)
    assert fit.history[0] < fit.log_likelihood == pytest.approx(fit.model.log_likelihood(readings()))


def test_a_search_can_be_interrupted_after_any_pass(monkeypatch):
    y, passes = readings(100), []
    interrupt_at(monkeypatch, lambda progress: passes.append(progress.passes))
    whole = wh.fit(y, 2)
    monkeypatch.undo()
    for last in [2, 5, 10, passes[-1] // 2, *passes[-6:]]:
        interrupt_at(monkeypatch, lambda progress, last=last: progress.passes == last)
        try:
            fit = wh.fit(y, 2)
        except KeyboardInterrupt:
            pytest.fail(f"an interruption after pass {last} of {passes[-1]} lost the model")
        assert fit.reason == "interrupted"
        assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(y))
        assert last < 10 or fit.log_likelihood > whole.log_likelihood - 5


def test_memory_is_far_below_rows_times_states_squared():
    states, rows = 24, 50_000
    model = wh.HMM(np.full((states, states), 1 / states), wh.Gaussian(np.linspace(-1, 4, states), 1), initial=0)
    y = readings(rows)
    model.fit(y, max_iterations=1)  # compiling takes memory too
    tracemalloc.start()
    try:
        model.fit(y, max_iterations=3)
        assert tracemalloc.get_traced_memory()[1] < 2 * 8 * rows * states
    finally:
        tracemalloc.stop()


def test_a_fit_is_immutable_and_survives_pickling_and_changes_to_the_data():
    y = readings()
    fit, expected = wh.fit(y, 2), wh.fit(y, 2).summary()
    assert_array_equal(y, readings())
    y[:] = 0
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary() == expected
    assert pickle.loads(pickle.dumps(fit)).summary() == expected  # now with its standard errors
    with pytest.raises(AttributeError):
        fit.reason = "other"


def test_columns_are_remembered_and_found_by_name(tmp_path):
    frame = pl.DataFrame({"a": readings(), "b": 50 + readings(seed=2)})
    fit = wh.fit(frame, 2)
    fit.model.save(tmp_path / "model.toml")
    model, shuffled = wh.load(tmp_path / "model.toml"), frame.select("b", pl.lit(1).alias("other"), "a")
    assert model.columns == ("a", "b")
    assert model.log_likelihood(shuffled) == pytest.approx(fit.log_likelihood)
    assert_same(model.fit(shuffled).model, model, 1e-4)
    with pytest.raises(wh.DataError, match="reads the columns 'a', 'b'"):
        model.fit(frame.rename({"b": "c"}))


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_one_progress_bar_shows_on_a_terminal_and_none_in_a_pipe():
    script = """
import io, sys, numpy, wonham, wonham.learn.progress as progress
progress._PATIENCE = 0
y = numpy.random.default_rng(0).normal(size=50)
wonham.select(y, [1, 2])
sys.stderr = io.StringIO()
wonham.fit(y, 2)
assert not sys.stderr.getvalue()
"""
    screen, terminal = os.openpty()
    with subprocess.Popen([sys.executable, "-c", script], stderr=terminal, env=os.environ | {"TERM": "xterm"}) as child:
        os.close(terminal)
        shown = b""
        try:
            while chunk := os.read(screen, 4096):
                shown += chunk
        except OSError:  # how Linux says that the other end has closed
            pass
        os.close(screen)
    assert child.returncode == 0, shown
    assert b"Fitting 1 state" in shown
    assert shown.count(b"\x1b[?25l") == shown.count(b"\x1b[?25h") == 1  # the cursor is hidden once, and restored


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"states": None}, "Say how many states"),
        ({"states": 0}, "states is 0"),
        ({"states": 2.5}, "states is 2.5"),
        ({"states": 10**6}, "from 1 to 1,000"),
        ({"states": range(1, 10**12)}, "from 1 to 1,000"),
        ({"emission": "gausian"}, "Did you mean 'gaussian'"),
        ({"emission": wh.Gaussian([0, 1], 1)}, "build an HMM and call its fit"),
        ({"emission": wh.Poisson}, "position 0 cannot come from a Poisson"),
        ({"initial": "stationery"}, "'stationery'"),
        ({"transition": np.eye(3)}, "the transition has 3"),
        ({"shared": "emission.sd"}, "Did you mean 'emission.std'"),
        ({"shared": "transition[0, 1]"}, "whole rows"),
        ({"fixed": "transition[0, 5]"}, "not an entry"),
        ({"fixed": 3}, "no parameter 3"),
        ({"pseudocount": -1}, "pseudocount is -1"),
        ({"pseudocount": {"emission.mean": 1}}, "not a probability"),
        ({"priors": {"emission.mean": 1}}, "scipy.stats"),
        ({"priors": stats.norm()}, "mapping"),
        ({"effort": 0}, "effort is 0"),
        ({"seed": -1}, "seed is -1"),
        ({"data": []}, "no (rows|observations)"),
        ({"data": [np.nan] * 5}, "no observations"),
        ({"data": [0.5, 1, np.inf]}, "inf at position 2"),
        ({"data": wh.Data([1.0, 2, 3], labels=list("abc"))}, "the labels name 3"),
    ],
)
def test_mistakes_are_explained(keywords, message):
    with pytest.raises((wh.ModelError, wh.DataError), match=message):
        wh.fit(**{"data": readings(30), "states": 2} | keywords)


def test_a_climb_explains_what_it_cannot_do():
    with pytest.raises(wh.ModelError, match="method is 'newton'"):
        two_levels().fit(readings(), method="newton")
    with pytest.raises(wh.ModelError, match="closed form"):
        two_levels().fit(readings(), method="em", priors={"emission.mean": np.negative})
    with pytest.raises(wh.DataError, match=r"position 1 .*probability zero"):
        wh.HMM(STICKY, wh.Categorical([[1, 0], [1, 0]])).fit([0, 1])


def test_small_weights_give_the_same_fit_and_vanishing_ones_are_refused():
    y = np.random.default_rng(0).normal(size=400) + np.tile(np.repeat([0, 3], 50), 4)
    light = wh.fit(wh.Data(y, weights=[1e-6]), 2).model
    assert light.log_likelihood(y) == pytest.approx(wh.fit(y, 2).log_likelihood, abs=1e-3)
    with pytest.raises(wh.DataError, match="weigh 4e-58 in all"):
        wh.fit(wh.Data(y, weights=[1e-60]), 2)
