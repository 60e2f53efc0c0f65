"""The Wonham filter, and its counting twin."""

import math
import pickle

import numpy as np
import oracles
import pytest
from continuous_oracles import check_gradient, check_verbs, generator_of, log_matrices
from numpy.testing import assert_allclose, assert_array_equal
from places import SAVED
from problems import assert_close_logs, assert_close_probabilities
from scipy import special, stats

import wonham as wh
from wonham.emissions.continuous_time.increments import increments_of

Q = generator_of([[0, 0.5, 0.2], [0.3, 0, 0.4], [0.1, 0.6, 0]])
TELEGRAPH = np.array([[-0.5, 0.5], [1.0, -1.0]])
VECTOR = np.array([[-1.0, 0.5], [0.0, 2.0], [2.0, -1.0]])
SHAPES = {
    "scalar": (VECTOR[:, 0], 0.7),
    "noise by state": (VECTOR[:, 0], [0.5, 0.7, 1.0]),
    "vector": (VECTOR, 0.7),
    "noise by channel": (VECTOR, [0.5, 1.0]),
    "noise by both": (VECTOR, [[0.5, 1.0], [0.6, 0.9], [0.7, 0.8]]),
}


def stamps(rows, regular):
    return np.arange(rows) * 0.1 if regular else np.random.default_rng(0).exponential(0.1, rows).cumsum()


def euler(generator, drift, noise, law, rises, gap):
    """Euler's scheme for Wonham's equation."""
    laws = [np.array(law, float)]
    for rise in rises:
        law = laws[-1]
        laws.append(law + law @ generator * gap + law * (drift - law @ drift) * (rise - law @ drift * gap) / noise**2)
    return np.array(laws)


@pytest.mark.parametrize("regular", [True, False])
@pytest.mark.parametrize("shape", SHAPES)
def test_verbs_and_gradient(shape, regular):
    (drift, noise), times = SHAPES[shape], stamps(80, regular)
    model = wh.HMM(wh.Rates(Q), wh.Diffusion(drift, noise))
    y = np.array(model.simulate(80, times=times, seed=0).observations).reshape(80, -1)
    y[7, 0] = np.nan
    rises, gaps = np.diff(y, axis=0, prepend=np.nan), np.diff(times, prepend=-1)[:, None, None]
    spread = np.broadcast_to(noise, drift.shape).reshape(3, -1) * np.sqrt(gaps)
    scores = np.nansum(stats.norm.logpdf(rises[:, None], drift.reshape(3, -1) * gaps, spread), axis=2)
    check_verbs(model, wh.Data(y, times=times), log_matrices(Q, times), scores)
    twin = wh.HMM(wh.Rates(Q), wh.Diffusion(drift, noise, increments=True))
    check_verbs(twin, wh.Data(rises, times=times), log_matrices(Q, times), scores)

    data = wh.Data(y, times=times, lengths=[30, 50])
    assert_close_logs(model.log_likelihood(data), model.log_likelihood(data[0]) + model.log_likelihood(data[1]))
    check_gradient(model, data)
    fit = wh.HMM(model.transition, model.emission, initial=0).fit(data, method="em", max_iterations=4)
    assert (np.diff(fit.history) > 0).all()
    assert fit.model.emission.noise.shape == np.shape(noise)


@pytest.mark.parametrize("regular", [True, False])
def test_a_state_that_never_changes_has_the_closed_form(regular):
    prior, drift, times = np.array([0.2, 0.5, 0.3]), VECTOR[:, 0] / 10, stamps(5000, regular)
    model = wh.HMM(wh.Rates(np.zeros((3, 3))), wh.Diffusion(drift, 2.0), initial=prior)
    y = model.simulate(5000, times=times, seed=0).observations + 5
    logs = np.log(prior) + (np.outer(y - y[0], drift) - np.outer(times - times[0], drift**2 / 2)) / 4
    assert_close_probabilities(model.filter(wh.Data(y, times=times)).probabilities, special.softmax(logs, axis=1))


def test_the_filter_converges_on_one_path_to_the_solution_of_wonhams_equation():
    drift, times = np.array([-1.0, 1.0]), np.arange(2**16 + 1) / 2**13
    model = wh.HMM(wh.Rates(TELEGRAPH), wh.Diffusion(drift, 0.7))
    y = model.simulate(len(times), times=times, seed=1).observations

    def laws(stride):
        return model.filter(wh.Data(y[::stride], times=times[::stride])).probabilities[:: 1024 // stride]

    errors = np.array([np.abs(laws(stride) - laws(1)).mean() for stride in (1024, 256, 64, 16)])
    assert (errors[1:] < errors[:-1] / 2.5).all()  # first order would give 4
    assert errors[-1] < 1e-3
    solution = euler(TELEGRAPH, drift, 0.7, model.initial, np.diff(y[:16385]), times[1])
    assert_allclose(laws(1)[:17], solution[::1024], atol=0.01)


def test_it_stays_a_probability_where_eulers_scheme_does_not():
    drift, times = np.array([-1.0, 1.0]), np.arange(200) * 0.1
    model = wh.HMM(wh.Rates(TELEGRAPH), wh.Diffusion(drift, 0.2))
    drawn = model.simulate(200, times=times, seed=0)
    with np.errstate(all="ignore"):
        assert np.nanmin(euler(TELEGRAPH, drift, 0.2, model.initial, np.diff(drawn.observations), 0.1)) < -1
    filtered = model.filter(drawn.data)
    assert filtered.probabilities.min() >= 0
    assert_allclose(filtered.probabilities.sum(axis=1), 1)
    assert (filtered.states == drawn.states).mean() > 0.9


def test_a_simulated_path_integrates_the_drift_through_each_jump():
    times = np.arange(50) * 3.0
    drawn = wh.HMM(wh.Rates(Q), wh.Diffusion(VECTOR[:, 0], 1e-12)).simulate(50, times=times, seed=0)
    knots = np.append(drawn.jumps.times, times[-1])
    heights = np.append(0, (VECTOR[drawn.jumps.indices, 0] * np.diff(knots)).cumsum())
    assert_allclose(drawn.observations, np.interp(times, knots, heights), atol=1e-9)


@pytest.mark.parametrize("regular", [True, False])
def test_rates_drifts_and_noise_are_learnt(regular):
    truth, times = wh.HMM(wh.Rates(TELEGRAPH / 4), wh.Diffusion([-1, 1], 0.5)), stamps(4000, regular)
    data = truth.simulate(4000, times=times, seed=3).data
    fit = wh.fit(data, 2, wh.Diffusion, transition=wh.Rates, initial="stationary", effort=0.4)
    errors, found = fit.standard_errors(), fit.model
    assert fit.n_parameters == 5
    assert_allclose(fit.log_likelihood, truth.fit(data).log_likelihood, atol=1e-5)
    assert (np.abs(np.asarray(found.transition) - TELEGRAPH / 4) < 3 * errors["transition"]).all()
    assert (np.abs(found.emission.drift - [-1, 1]) < 3 * errors["emission.drift"]).all()
    assert abs(found.emission.noise - 0.5) < 3 * errors["emission.noise"].item() < 0.02
    assert stats.kstest(found.residuals(data)[1:], "norm").pvalue > 0.01


def test_a_forecast_of_a_state_that_never_changes_is_a_mixture_of_normals():
    model = wh.HMM(wh.Rates(np.zeros((3, 3))), wh.Diffusion(VECTOR, [0.5, 1.0]), initial=[0.2, 0.5, 0.3])
    data = wh.Data([[0, 0], [0.1, 0.3], [1, 1], [1.2, 0.9]], times=[0, 0.2, 5, 5.1], lengths=[2, 2])
    ahead = model.forecast(data, steps=2, times=[6, 30])
    for row, (sequence, time) in enumerate([(0, 6), (0, 30), (1, 6), (1, 30)]):
        law, span = model.filter(data[sequence]).probabilities[-1], time - data[sequence].times[-1]
        means = data[sequence].values[-1] + VECTOR * span
        assert_allclose(ahead.mean[row], law @ means)
        for level in (0.01, 0.6):
            assert_allclose(
                law @ stats.norm.cdf(ahead.quantile(level)[row], means, np.array([0.5, 1]) * span**0.5), level
            )
    assert_allclose(ahead[1].mean, ahead.mean[2:])


@pytest.mark.parametrize("increments", [False, True])
def test_a_forecast_allows_for_the_jumps_within_a_gap(increments):
    drift, times, random = np.array([-1.0, 2.0]), [0, 1, 4], np.random.default_rng(0)
    model = wh.HMM(wh.Rates(TELEGRAPH), wh.Diffusion(drift, [0.1, 0.4], increments=increments), initial=1)
    ahead = model.forecast(steps=3, times=times)
    means = -2 * np.expm1(-1.5 * np.array(times)) / 1.5  # the stationary drift is 0, and the start decays at 1.5
    assert_allclose(ahead.mean, np.diff(means, prepend=0) if increments else means, atol=1e-12)
    draws = np.array([model.simulate(3, times=times, seed=random).observations for _ in range(1500)])
    assert_allclose(
        (draws[:, 1:, None] < ahead.quantile([0.1, 0.5, 0.9])[1:]).mean(axis=0), [[0.1, 0.5, 0.9]] * 2, atol=0.04
    )


@pytest.mark.parametrize("increments", [False, True])
def test_rises_are_found_in_blocks(increments, monkeypatch):
    monkeypatch.setattr("wonham.emissions.continuous_time.increments._AT_ONCE", 7)
    y = np.random.default_rng(0).normal(size=(50, 2))
    expected = y.copy() if increments else np.diff(y, axis=0, prepend=np.nan)
    expected[[0, 21]] = np.nan
    data = wh.Data(y, times=np.arange(50.0), lengths=[21, 0, 29])
    assert_allclose(increments_of(data, None, increments), expected, rtol=0)


def test_a_long_grid_has_the_same_scores_as_a_short_one():
    model = wh.HMM(wh.Rates(Q), wh.Diffusion(*SHAPES["noise by both"]))
    data = model.simulate(5000, times=stamps(5000, True), seed=0).data
    start = wh.Data(data.values[:99], times=data.times[:99])
    assert_close_probabilities(model.filter(data).probabilities[:99], model.filter(start).probabilities)


@pytest.mark.parametrize("emission", [wh.Diffusion([-1, 1], 0.3), wh.Events([1, 8])], ids=repr)
def test_a_search_on_dates_needs_the_unit_once(emission):
    dates = np.datetime64("2024-01-01T00:00") + 10 * np.arange(300)
    truth = wh.HMM(wh.Rates(TELEGRAPH / 3, unit="hour"), emission)
    data = truth.simulate(300, times=dates, seed=0).data
    fit = wh.fit(data, 2, type(emission), transition=wh.Rates.of(unit="hour"), initial="stationary", effort=0.3)
    assert_allclose(fit.log_likelihood, truth.fit(data).log_likelihood, atol=1e-5)


def test_dates_take_the_unit_of_the_rates():
    model = wh.HMM(wh.Rates(TELEGRAPH, unit="hour"), wh.Diffusion([-1, 1], 0.5))
    minutes, y = np.array([0, 30, 45, 120]), [0, 0.4, 0.1, -1]
    dated = wh.Data(y, times=np.datetime64("2024-01-01T00:00") + minutes)
    assert_close_logs(model.log_likelihood(dated), model.log_likelihood(wh.Data(y, times=minutes / 60)))
    with pytest.raises(wh.ModelError, match="per hour and the drift is per day"):
        wh.HMM(model.transition, wh.Diffusion([-1, 1], 0.5, unit="day"))


@pytest.mark.parametrize(
    ("y", "times", "message"),
    [([0, 1, 2], [0, 1, 1], "moves by 1 at position 2"), ([0, np.inf, 2], [0, 1, 2], "inf at position 1")],
)
def test_what_no_diffusion_does_is_refused(y, times, message):
    with pytest.raises(wh.DataError, match=message):
        wh.HMM(wh.Rates(TELEGRAPH), wh.Diffusion([-1, 1], 0.5)).filter(wh.Data(y, times=times))


def test_bad_models_are_refused():
    with pytest.raises(wh.ModelError, match=r"noise has shape \(3,\).*\(3, 2\)"):
        wh.Diffusion(VECTOR, [1, 1, 1])
    with pytest.raises(wh.DataError, match="straight line"):
        wh.fit(wh.Data(np.arange(9.0), times=np.arange(9)), 2, wh.Diffusion, transition=wh.Rates)
    for emission in (wh.Events([1, 2]), wh.Diffusion([1, 2], 1)):
        with pytest.raises(wh.ModelError, match="must be Rates"):
            wh.HMM(np.eye(2), emission, initial=0)
    with pytest.raises(wh.ModelError, match="Events cannot be a part"):
        wh.Joint({"n": wh.Events([1, 2]), "size": wh.Gaussian([0, 1], 1)})


RATE = np.array([0.5, 2.0, 6.0])
BURSTS = wh.HMM(wh.Rates(Q), wh.Events(RATE))


def test_events_agree_with_scipys_exponential():
    times = stamps(300, False) * 4
    marks = np.random.default_rng(1).choice([1, 1, 1, 0, np.nan], 300)
    generators = Q - np.diag(RATE) * (marks == marks)[:, None, None]
    scores = np.where(marks[:, None] == 1, oracles.log(RATE), 0.0)
    check_verbs(BURSTS, wh.Data(marks, times=times), log_matrices(generators, times), scores)
    check_gradient(BURSTS, wh.Data(marks[:60], times=times[:60], lengths=[20, 40], weights=[2, 0.5]))
    with pytest.raises(wh.DataError, match=r"2 at position 1.*Events\.at"):
        BURSTS.filter(wh.Data([0, 2], times=[0, 1]))


def test_one_rate_is_a_poisson_process_however_long_the_silence():
    data = wh.Events.at([1.0, 1.5, 1.5, 900.0], start=0, stop=2000)
    model = wh.HMM(wh.Rates(Q), wh.Events([3, 3, 3]))
    assert_close_logs(model.log_likelihood(data), 4 * math.log(3) - 3 * 2000)
    assert_close_probabilities(model.smooth(data).at([0.5, 400, 3000]), [model.initial] * 3)
    fit = wh.fit(data, 1, wh.Events, transition=wh.Rates)
    assert_allclose([fit.model.emission.rate, fit.standard_errors()["emission.rate"]], [[4 / 2000], [2 / 2000]], 1e-4)
    assert wh.Events.at([3, 4]).values.ravel().tolist() == [0, 1]
    assert_close_logs(model.log_likelihood(wh.Events.at([], start=0, stop=2)), -6)


def test_silence_counts_between_events():
    plain, wider = wh.Events.at([1, 4], start=0), wh.Data([0, 1, 0, 1], times=[0, 1, 3, 4])
    for verb in (BURSTS.filter, BURSTS.smooth):
        assert_close_probabilities(verb(plain).at(3), verb(wider).probabilities[2])
    law = BURSTS.filter(plain).probabilities[-1] @ BURSTS.transition.matrix(2)
    assert_allclose(BURSTS.forecast(plain, steps=1, times=[6]).mean, [law @ RATE])


def test_the_rates_of_a_model_of_events_serve_another_model():
    data, levels = wh.Data([0, 1, 2], times=[0, 1, 3]), wh.Gaussian([0, 1, 2], 1)
    assert wh.HMM(BURSTS.transition, levels).log_likelihood(data) == wh.HMM(wh.Rates(Q), levels).log_likelihood(data)


def test_simulated_events_come_at_the_rate_of_their_state():
    drawn = BURSTS.simulate(3000, seed=0)
    assert_array_equal(drawn.observations, [0] + [1] * 2999)
    knots = np.append(drawn.jumps.times, drawn.data.times[-1])
    expected = np.interp(drawn.data.times, knots, np.append(0, (RATE[drawn.jumps.indices] * np.diff(knots)).cumsum()))
    assert stats.kstest(np.diff(expected), "expon").pvalue > 0.01
    window = BURSTS.simulate(3, times=[10, 500, 1010], seed=0)
    assert window.data.times[window.observations == 0].tolist() == [10, 500, 1010]
    assert window.observations.sum() == pytest.approx(1000 * BURSTS.initial @ RATE, rel=0.15)


def test_a_search_learns_the_rates_of_events():
    truth = wh.HMM(wh.Rates(TELEGRAPH / 10), wh.Events([1, 8]))
    data = truth.simulate(1500, seed=1).data
    fit = wh.fit(data, 2, wh.Events, transition=wh.Rates, initial="stationary", effort=0.4)
    assert_allclose(fit.log_likelihood, truth.fit(data).log_likelihood, atol=1e-5)
    assert (np.abs(fit.model.emission.rate - [1, 8]) < 3 * fit.standard_errors()["emission.rate"]).all()


@pytest.mark.parametrize("regular", [True, False])
@pytest.mark.parametrize(
    "emission", [wh.Diffusion(VECTOR[:, 0], 0.7), wh.Diffusion(VECTOR, 0.7, increments=True), wh.Events(RATE)], ids=repr
)
def test_a_stream_is_the_batch_filter(emission, regular):
    model = wh.HMM(wh.Rates(Q), emission)
    drawn = model.simulate(20, times=stamps(20, regular), seed=0)
    live, times, y = model.stream(lag=3), drawn.data.times, drawn.observations
    laws = [live.update(y[row], time=times[row]) for row in range(6)]
    laws += [*live.extend(wh.Data(y[6:-2], times=times[6:-2]))]
    laws += [live.update(y[row], time=times[row]) for row in (-2, -1)]
    assert_close_probabilities(laws, model.filter(drawn.data).probabilities)
    assert_close_probabilities(live.lagged, model.smooth(drawn.data).probabilities[-4])
    assert_close_logs(live.log_likelihood, model.log_likelihood(drawn.data))
    ahead = {"steps": 2, "times": times[-1] + np.array([1, 3])}
    assert_close_probabilities(live.forecast(**ahead).probabilities, model.forecast(drawn.data, **ahead).probabilities)
    assert_allclose(live.forecast(**ahead).mean, model.forecast(drawn.data, **ahead).mean)


@pytest.mark.parametrize(
    ("name", "emission"), [("diffusion", wh.Diffusion([-1, 1], 0.5, unit="second")), ("events", wh.Events([1, 8]))]
)
def test_saved_models_open(name, emission, tmp_path):
    model, data = wh.HMM(wh.Rates(TELEGRAPH, unit="second"), emission), wh.Data([0, 1, 1], times=[0, 1, 3])
    model.save(tmp_path / "model.json")
    for opened in map(wh.load, [tmp_path / "model.json", SAVED / f"{name}.toml"]):
        np.testing.assert_equal(opened.emission.arguments(), emission.arguments())
        assert opened.log_likelihood(data) == model.log_likelihood(data)


@pytest.mark.parametrize("states", [2, 3])
@pytest.mark.parametrize(
    "noise", [[[1, 0.5], [0.5, 2]], np.eye(2), [[1, -0.2], [-0.2, 1]], [[[1, 0.5], [0.5, 2]], np.eye(2).tolist()]]
)
def test_a_covariance_is_not_read_as_standard_deviations(states, noise):
    with pytest.raises(wh.ModelError, match="looks like a covariance"):
        wh.Diffusion(np.zeros((states, 2)), noise)


def test_a_symmetric_table_of_standard_deviations_is_kept_when_it_is_meant(tmp_path):
    noise = [[1, 0.5], [0.5, 2]]
    rates = wh.Rates([[-1, 1], [1, -1]], unit="day")
    model = wh.HMM(rates, wh.Diffusion([[0, 1], [1, 0]], noise, switching_noise=True))
    model.save(path := tmp_path / "m.toml")
    for copy in wh.load(path), pickle.loads(pickle.dumps(model)):
        assert copy.emission.noise.tolist() == noise
    path.write_text(path.read_text().replace("increments = false", ""))
    with pytest.raises(wh.ModelError, match="looks like a covariance"):
        wh.load(path)
    assert wh.Diffusion([[0, 1], [1, 0]], [1, 2], switching_noise=True).noise.tolist() == [[1, 2], [1, 2]]
