"""Faults that lay between the parts, and the commands on models in continuous time."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from campaign import Trial
from command_line import run
from numpy.testing import assert_allclose, assert_array_equal
from partitioned import cut_at
from problems import assert_close_logs, assert_close_probabilities

import wonham as wh
from wonham.data import Origin, SequenceCarry, data_from_frame
from wonham.inference import TableCarry

STICKY = [[0.9, 0.1], [0.1, 0.9]]
RATES = wh.Rates([[-0.2, 0.2], [0.3, -0.3]])


def drawn_heights(result):
    return np.concatenate([np.ravel(line.get_ydata()) for axes in result.plot().figure.axes for line in axes.lines])


@pytest.mark.parametrize(
    "verb",
    [
        lambda model, y: model.viterbi(y),
        lambda model, y: model.best_paths(y, 2),
        lambda model, y: model.forecast(y, steps=2),
    ],
    ids=["viterbi", "best_paths", "forecast"],
)
def test_a_picture_shows_the_data_as_it_was_at_the_call(verb):
    model, y = wh.HMM(STICKY, wh.Gaussian([0, 3], [1, 1])), np.linspace(-1, 4, 60)
    expected, result = drawn_heights(verb(model, y)), verb(model, y)
    y[:] = 9
    assert_array_equal(drawn_heights(result), expected)


def test_forecasts_and_simulations_keep_the_inputs_that_they_were_given():
    model, x = wh.HMM(STICKY, wh.Regression([0, 0], [[2], [2]], std=1)), np.array([1.0, 2])
    ahead, live, drawn = model.forecast(steps=2, inputs=x), model.stream(), model.simulate(2, inputs=x, seed=0)
    from_stream = live.forecast(steps=2, inputs=x)
    x[:] = 9
    assert_allclose([ahead.mean, from_stream.mean, ahead.quantile(0.5), 2 * drawn.data.inputs.ravel()], [[2, 4]] * 4)


def test_a_stream_forecasts_an_autoregression_with_a_matrix_for_each_row():
    matrices, y = np.random.default_rng(0).dirichlet([1, 1], (7, 2)), [0.3, 2.0, 1.1, -0.4, 0.9]
    model = wh.HMM(matrices, wh.Autoregressive([[0.5], [-0.3]], intercept=[0, 2], std=1), initial=0)
    (live := model.stream()).extend(y)
    assert_allclose(live.forecast(steps=2).mean, model.forecast(y, steps=2).mean)


@pytest.mark.parametrize("chain", ["semi-Markov", "semi-Markov table"])
@pytest.mark.parametrize("seed", range(6))
def test_the_forecast_of_an_autoregression_follows_the_ages_of_visits(chain, seed):
    trial = Trial("autoregression", chain, seed, [[8]])
    trial.has = set()
    (rows,), emission = trial.draw().sequences, trial.source.emission
    pairs = trial.truth(rows).counts - trial.truth(rows.part(slice(-1))).counts  # of the two states to come
    slopes = 0 if emission.coefficients is None else emission.coefficients[:, 0]
    own, lags, y = emission.intercept + rows.x[-2:, None] * slopes, emission.lags, rows.seen.y[::-1, 0]
    first = own[0] + lags @ y[: emission.order]
    second = own[1] + first[:, None] * lags[:, 0] + lags[:, 1:] @ y[: emission.order - 1]
    (live := trial.model.stream()).extend(trial.data)
    given = trial.context(rows.part(slice(-2, None)))
    found = [trial.model.forecast(trial.data, steps=2, **given).mean, live.forecast(steps=2, **given).mean]
    assert_allclose(found, [[pairs.sum(axis=1) @ first, (pairs * second).sum()]] * 2, rtol=1e-9)


def test_a_column_of_zeros_leaves_its_rate_uncertain():
    fit = wh.fit(np.zeros(50), 1, wh.Poisson)
    assert fit.n_parameters == 1
    assert_allclose(fit.intervals()["emission.rate"].upper, 1.92 / 50, rtol=0.03)
    assert wh.fit(np.zeros(50), 1, wh.NegativeBinomial).n_parameters == 2


@pytest.mark.parametrize(
    ("emission", "seed"),
    [
        (wh.StudentT([0, 0.5], [1, 0.1], [5, 5]), 3),
        (wh.Autoregressive([[0], [0]], intercept=[0, 0.5], std=[1, 0.1]), 0),
    ],
)
def test_the_rest_of_a_model_converges_beside_a_collapsed_state(emission, seed):
    y = np.random.default_rng(seed).normal(size=80)
    y[20:35] = 0.5
    fit = wh.HMM(STICKY, emission).fit(y)
    assert (fit.reason, fit.collapsed_states) == ("converged", (1,))
    assert fit.model.fit(y, fixed="emission").log_likelihood < fit.log_likelihood + 1e-5


@pytest.mark.parametrize("emission", ["joint", "multinomial", "autoregression", "hamilton", "diffusion"])
@pytest.mark.parametrize("has", [{"gaps"}, {"frame"}], ids=str)
def test_residuals_are_the_same_a_few_rows_at_a_time(emission, has, monkeypatch):
    trial = Trial(emission, "rates", 0, [[9, 0, 1, 14, 2]])
    trial.has = has
    model, data = trial.draw().model, trial.data
    ways = ["past"] if model.emission.is_autoregressive else ["past", "others"]
    expected = [model.residuals(data, given=way) for way in ways]
    monkeypatch.setattr("wonham.results.pseudo_residuals._AT_ONCE", 9)
    assert_allclose([model.residuals(data, given=way) for way in ways], expected, rtol=1e-12, atol=1e-12)


def test_a_feed_of_single_lines_does_not_drift_when_a_state_revives(shared):
    case = json.loads((shared / "edge/revival_reducible.json").read_text())
    given, y = case["model"], np.repeat(*zip(*case["runs"], strict=True))
    model = wh.HMM(given["transition"], wh.Categorical(given["emission"]["probabilities"]), initial=given["initial"])
    streams, roles = (
        TableCarry(model._process, sequence_carry := SequenceCarry()),
        dict.fromkeys(["columns", "by", "time", "inputs", "label"]),
    )
    lines = (
        data_from_frame(pl.DataFrame({"y": [value]}), Origin(sequence_carry=sequence_carry), **roles) for value in y
    )
    assert_close_probabilities([streams.filter(line)[0] for line in lines], model.filter(y).probabilities)
    assert_close_logs(streams.totals, case["expected"]["log_likelihood"])


@pytest.mark.parametrize(
    ("name", "emission"),
    [
        ("gaussian", wh.Gaussian([0, 3], [1, 1])),
        ("diffusion", wh.Diffusion([-1, 1], 0.3)),
        ("events", wh.Events([1, 8])),
    ],
)
def test_the_commands_in_continuous_time(name, emission, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = wh.HMM(RATES, emission, states=["low", "high"])
    times = np.random.default_rng(0).exponential(0.4, 100).cumsum()
    drawn = model.simulate(100, times=times, seed=0)
    data, ahead = drawn.data, drawn.data.times[-1] + np.array([0.5, 2])
    model.save("model.toml")
    pl.DataFrame({"t": data.times, "y": drawn.observations}).write_csv("log.csv")
    pl.DataFrame({"t": ahead}).write_csv("plan.csv")

    def answer(verb):
        return pl.read_csv(run(f"{verb} model.toml log.csv --time t").stdout_bytes)

    assert_close_probabilities(answer("filter")["low", "high"], model.filter(data).probabilities)
    assert_close_probabilities(answer("filter --follow")["low", "high"], model.filter(data).probabilities)
    assert_close_probabilities(answer("smooth")["low", "high"], model.smooth(data).probabilities)
    assert_array_equal(answer("viterbi")["state"], model.viterbi(data).states)
    assert_close_logs(float(run("score model.toml log.csv --time t").stdout.split()[-1]), model.log_likelihood(data))
    assert_close_probabilities(
        answer("forecast --future plan.csv")["mean"], model.forecast(data, steps=2, times=ahead).mean
    )
    run("simulate model.toml plan.csv --time t --seed 0 -o drawn.csv")
    assert len(Path("drawn.csv").read_text().splitlines()) >= 3
    run(f"fit log.csv --time t --states 2 --emission {name} --transition rates --effort 0.1 -o fitted.toml")
    assert wh.load("fitted.toml").log_likelihood(data) > model.log_likelihood(data)


def test_one_sequence_of_a_forecast_keeps_its_own_matrices():
    matrices = np.random.default_rng(0).dirichlet([1, 1], (10, 2))
    model = wh.HMM(matrices, wh.Autoregressive([[0.5], [0.1]], intercept=[0, 1], std=1), initial=[0.5, 0.5])
    forecast = model.forecast(wh.Data(np.arange(6.0), lengths=[3, 3]), steps=2)
    alone = wh.HMM(matrices[[3, 4, 5, 8, 9]], model.emission, initial=model.initial).forecast([3, 4, 5], steps=2)
    np.testing.assert_allclose([forecast[1].mean, forecast.mean[2:]], [alone.mean] * 2)


def test_a_mixture_takes_a_family_with_options():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    data = wh.Data(np.where(np.arange(200) % 2, 3, -3) * x + 0.1 * noise, inputs={"x": x})
    lines = wh.fit(data, 1, wh.Mixture.of(wh.Regression.of(inputs="x"))).model.emission.components
    assert_allclose(sorted(line.coefficients.item() for line in lines), [-3, 3], atol=0.05)


def test_a_model_with_nothing_to_fit_says_so():
    with pytest.raises(wh.ModelError, match="nothing to fit"):
        wh.HMM(np.full((3, 2, 2), 0.5), wh.Scores(), before=0).fit(np.zeros((3, 2)))


def test_a_semi_markov_fit_counts_the_last_visit_of_a_running_sequence():
    model = wh.HMM(wh.SemiMarkov([[0, 1], [1, 0]], wh.Poisson([3, 3])), wh.Poisson([1, 9]), initial=[0.5, 0.5])
    y, lengths = [1, 0, 9, 8, 11, 9, 10, 9, 8, 9, 10, 1, 0, 1, 2, 1, 0], [9, 8]
    ended, running = (model.fit(wh.Data(y, lengths=lengths, ended=flags)) for flags in (True, [False, True]))
    assert_allclose(running.model.expected_durations(), ended.model.expected_durations())


def test_a_simulation_that_ends_early_reads_only_its_own_inputs():
    model = wh.HMM([[0.5]], wh.Binomial([0.999999], "depth"), end=[0.5])
    drawn = model.simulate(40, seed=0, inputs={"depth": np.arange(1, 41)}).observations
    assert len(drawn) < 40
    assert_array_equal(drawn, np.arange(1, len(drawn) + 1))


def test_an_alarm_on_a_chain_with_phases_under_an_emission_that_reads_inputs():
    emission = wh.Regression([0, 50], [[1], [1]], 1, inputs="x")
    model = wh.HMM(wh.SemiMarkov([[0, 1], [1, 0]], [[0.2, 0.8], [0.5, 0.5]]), emission, initial=0)
    normal = wh.Data(np.random.default_rng(0).normal(size=400), lengths=[2] * 200, inputs={"x": np.zeros(400)})
    assert model.alarm(1, run_length=5, normal=normal).delay == 1


def test_a_matrix_for_each_row_serves_no_fleet():
    fleet = wh.HMM([STICKY] * 4, wh.Poisson([1, 5]), initial=0).streams()
    with pytest.raises(wh.ModelError, match="serves one stream"):
        fleet.extend(wh.Data.from_frame(pl.DataFrame({"id": list("abab"), "y": [1, 5, 2, 6]}), by="id"))


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_a_fit_names_a_first_row_with_no_stationary_start(is_partitioned):
    model = wh.HMM(wh.Switched({0: STICKY, 1: np.eye(2)}, inputs="act"), wh.Poisson([1, 5]))
    frame, roles = pl.DataFrame({"y": [1, 5, 2, 6], "act": [1, 0, 1, 0]}), {"columns": "y", "inputs": "act"}
    with pytest.raises(wh.DataError, match="matrix into a first row"):
        model.fit(cut_at(frame, [2], **roles) if is_partitioned else wh.Data.from_frame(frame, **roles))


def test_a_fit_passes_on_any_other_error_of_its_chain():
    class Fussy(wh.Logit):
        def build(self, start, schedule):
            if self.intercept[0, 1] != -2:
                raise wh.DataError("This row is wrong.")
            return super().build(start, schedule)

    model = wh.HMM(Fussy([[0, -2], [-2, 0]], np.zeros((2, 2))), wh.Poisson([1, 5]), initial=0)
    with pytest.raises(wh.DataError, match="This row is wrong"):
        model.fit(wh.Data([1, 5, 2, 6], inputs=[0.0, 1, 2, 3]))


@pytest.mark.parametrize(
    ("part", "means"),
    [
        (wh.Regression([0, 0], [[1], [1]], std=1e-6), [300, 400]),
        (wh.Binomial([1, 1], trials="x"), [300, 400]),
    ],
)
def test_a_part_of_a_joint_reads_the_inputs_to_come_beside_a_part_that_looks_back(part, means):
    looking_back = wh.Autoregressive(intercept=[0, 1], lags=[[0.5], [0.2]], std=1)
    model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Joint({0: part, 1: looking_back}))
    past = wh.Data([[1, 0.1], [2, 0.3], [3, -0.2]], inputs={"x": [1, 2, 3]})
    forecast = model.forecast(past, steps=2, inputs={"x": [300, 400]})
    assert_allclose(forecast.mean[:, 0], means)
    assert_allclose(forecast.sample(5, seed=0)[..., 0], [means] * 5, atol=1e-4)


def test_an_alarm_needs_a_start_that_no_row_s_matrix_bears_on():
    model = wh.HMM(np.full((200, 2, 2), 0.5), wh.Gaussian([0, 1], 1), before=[0.1, 0.9])
    with pytest.raises(wh.ModelError, match="initial="):
        model.alarm(run_length=4, normal=np.zeros(200))


def test_a_search_joins_symbols_that_look_back_with_measurements():
    random = np.random.default_rng(0)
    rows = np.c_[random.normal(np.repeat([0, 9], 40)), random.integers(3, size=80)]
    fit = wh.fit(rows, 2, {0: wh.Gaussian, 1: wh.Categorical.of(order=1)}, effort=0.1)
    assert_allclose(fit.model.emission.parts[0].mean, [0, 9], atol=0.5)


def test_a_walk_forward_keeps_the_order_of_states_whose_spread_is_common():
    truth = wh.HMM(wh.Rates([[-1, 1], [1, -1]]), wh.Diffusion([-4, 4], 0.5))
    data = truth.simulate(300, times=np.arange(300) / 10, seed=0).data
    run = wh.walk_forward(data, 2, wh.Diffusion, transition=wh.Rates, first=200, every=50, effort=0.1)
    assert_allclose([fit.model.emission.drift for fit in run.fits], [[-4, 4]] * 2, atol=1)
