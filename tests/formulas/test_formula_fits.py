"""Fits with formulas, against statsmodels and a plain forward pass, and the models that they give."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import wonham as wh
from wonham.errors import DataError, ModelError
from wonham.learn.objective import Objective

FORMULAS = {
    "emission.step.mean": "temp",
    "transition": "terrain * slope + s(hour, period=24) + (1 | animal)",
    "initial": "sex",
}
PLACE = {"temp": 10, "terrain": "flat", "slope": 5, "hour": 12, "sex": "f"}


def tracks(animals=12, length=72, seed=0):
    random, rows = np.random.default_rng(seed), animals * length
    frame = pd.DataFrame({"animal": np.repeat([f"a{at:02}" for at in range(animals)], length)})
    frame = frame.assign(sex=np.repeat(np.resize(["f", "m"], animals), length), hour=np.arange(rows) % 24)
    frame = frame.assign(terrain=random.choice(["flat", "steep"], rows), slope=random.uniform(0, 10, rows))
    frame["temp"], states = random.normal(10, 4, rows), np.zeros(rows, int)
    odds = -1.5 + np.sin(frame.hour / 24 * 2 * np.pi) + np.repeat(random.normal(0, 0.7, animals), length)
    for row, is_leaving in enumerate(random.random(rows) < special.expit(odds)):
        states[row] = states[row - 1] ^ is_leaving if row % length else row // length % 3 == 0
    step = random.gamma(4, np.exp(2 * states + 0.05 * (frame.temp - 10)) / 4)
    return frame.assign(step=step, angle=random.vonmises(np.pi * (1 - states), 1 + 4 * states))


@pytest.fixture(scope="module")
def frame():
    return tracks()


@pytest.fixture(scope="module")
def fit(frame):
    return wh.fit(frame, 2, {"step": wh.Gamma, "angle": wh.VonMises}, formulas=FORMULAS)


def by_plain_models(model, rows):
    """One sequence's log-likelihood, from the plain model at each of its rows."""
    total, law = 0.0, None
    for _, row in rows.iterrows():
        plain = model.at(row)
        step, angle = plain.emission.parts.values()
        density = stats.gamma.pdf(row.step, (step.mean / step.std) ** 2, scale=step.std**2 / step.mean)
        law = (plain.initial if law is None else law @ plain.transition) * density
        law *= stats.vonmises.pdf(row.angle, angle.concentration, angle.mean)
        total, law = total + np.log(law.sum()), law / law.sum()
    return total


def test_a_plain_frame_gives_its_columns_their_roles(fit, frame):
    model = fit.model
    assert fit.converged
    assert set(model.input_columns) == {*PLACE, "animal"}
    totals = model.log_likelihood(frame, per="sequence")
    assert len(totals) == 12
    assert totals[1] == pytest.approx(by_plain_models(model, frame[72:144]), rel=1e-10)
    for table in (pl.from_dict(frame.to_dict("list")), wh.Data.from_frame(frame, by="animal")):
        assert_allclose(model.log_likelihood(table, per="sequence"), totals, rtol=1e-12)
    assert set(fit.random_std) == set(fit.random_effects) == {"transition", "transition s(hour, period=24)"}
    assert fit.random_effects["transition"].shape == (2, 2, 12)
    assert "transition.coefficients[0, 1, terrain[steep]:slope]" in fit.to_frame()["parameter"]


def test_at_leaves_random_intercepts_out_unless_their_id_is_given(fit):
    usual, one = fit.model.at(PLACE), fit.model.at(PLACE, animal="a03")
    moves = [0, 1], [1, 0]
    shift = special.logit(one.transition[moves]) - special.logit(usual.transition[moves])
    assert_allclose(shift, fit.random_effects["transition"][..., 3][moves], atol=1e-10)
    assert usual.input_columns is None
    assert_allclose(usual.stationary() @ usual.transition, usual.stationary())


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"temp": 10}, "lacks .*'slope'"),
        (PLACE | {"animl": "a03"}, "no input 'animl'. Did you mean 'animal'"),
        (PLACE | {"terrain": "wet"}, "Unknown level 'wet' of terrain"),
        (PLACE | {"temp": [1, 2]}, "one value of each"),
    ],
)
def test_at_names_what_is_wrong(fit, inputs, message):
    with pytest.raises(DataError, match=message):
        fit.model.at(inputs)


@pytest.mark.parametrize("suffix", ["toml", "json"])
def test_a_saved_model_takes_raw_columns_in_streams_too(fit, frame, tmp_path, suffix):
    fit.model.save(path := tmp_path / f"model.{suffix}")
    model, rows = wh.load(path), frame[72:92]
    expected, live = fit.model.filter(rows).probabilities, model.stream()
    assert model.log_likelihood(frame) == fit.model.log_likelihood(frame)
    singly = [live.update(row, inputs=row) for _, row in rows[:10].iterrows()]
    live.save(tmp_path / "stream.json")
    assert_allclose([*singly, *wh.load_stream(tmp_path / "stream.json").extend(rows[10:])], expected, atol=1e-12)


def test_a_fit_keeps_its_variances_in_files_and_pickles(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    for again in (pickle.loads(pickle.dumps(fit)), wh.load_fit(tmp_path / "fit.json")):
        assert (again.log_likelihood, again.n_parameters) == (fit.log_likelihood, fit.n_parameters)
        assert_allclose(again.random_std["transition"], fit.random_std["transition"])
        assert_allclose(again.random_effects["transition"], fit.random_effects["transition"])


def test_a_file_is_checked_before_anything_is_worked_out(fit, tmp_path):
    fit.model.save(path := tmp_path / "model.toml")
    path.write_text(path.read_text().replace('["temp"]', '["print(temp)"]'))
    with pytest.raises(ModelError, match="no function 'print'"):
        wh.load(path)


def test_a_model_fits_again_where_it_is(fit, frame):
    assert fit.model.fit(frame).log_likelihood == pytest.approx(fit.log_likelihood, abs=0.01)


@pytest.mark.parametrize(
    ("family", "path", "link", "draw"),
    [
        (wh.Poisson, "emission.rate", sm.families.Poisson(), lambda random, x: random.poisson(np.exp(x))),
        (wh.Bernoulli, "emission.probability", sm.families.Binomial(), lambda r, x: r.binomial(1, special.expit(x))),
        (wh.Gaussian, "emission.mean", sm.families.Gaussian(), lambda random, x: random.normal(x)),
    ],
)
def test_one_state_is_a_generalised_linear_model(frame, family, path, link, draw):
    rows = frame[["temp", "terrain", "slope"]].assign(o=np.log(frame.slope + 1), year=frame.temp + 2000)
    rows["y"] = draw(np.random.default_rng(1), 0.1 * rows.temp - (rows.terrain == "flat") + rows.o - 2)
    expected = smf.glm("y ~ year + terrain", rows, family=link, offset=rows.o).fit()
    fit = wh.fit(rows[["y", "year", "terrain", "o"]], 1, family, formulas={path: "year + terrain + offset(o)"})
    assert fit.log_likelihood == pytest.approx(expected.llf, abs=1e-6)
    found = fit.model.emission.predictors[path.removeprefix("emission.")].coefficients[0]
    assert_allclose(found, [*expected.params[["year", "terrain[T.steep]"]], 1], atol=1e-5)
    assert_allclose(fit.standard_errors()[f"{path}.coefficients"][0], [*expected.bse.iloc[[2, 1]], 0], rtol=5e-3)


def test_crossed_random_intercepts_have_the_exact_marginal_likelihood_of_a_linear_model():
    random = np.random.default_rng(2)
    site, day, x = np.repeat(np.arange(10), 12), np.tile(np.arange(6), 20), random.normal(size=120)
    y = x + random.normal(0, 2, 10)[site] + random.normal(0, 1, 6)[day] + random.normal(0, 0.5, 120)
    frame = pd.DataFrame({"y": y, "x": x, "site": site, "shift": day})
    fit = wh.fit(frame, 1, formulas={"emission.mean": "x + (1 | site) + (1 | shift)"})

    def exact(intercept, slope, noise, of_site, of_day):
        covariance = noise**2 * np.eye(120) + of_site**2 * (site == site[:, None]) + of_day**2 * (day == day[:, None])
        return stats.multivariate_normal.logpdf(y, intercept + slope * x, covariance)

    mean = fit.model.emission.predictors["mean"]
    found = np.hstack([mean.intercept, mean.coefficients[0, 0], fit.model.emission.std, *fit.random_std.values()])
    assert fit.log_likelihood == pytest.approx(exact(*found), abs=1e-5)
    assert all(exact(*found + step) < fit.log_likelihood for step in np.vstack([np.eye(5), -np.eye(5)]) * 0.02)
    assert fit.n_parameters == 5


def test_a_variance_that_the_data_does_not_need_goes_to_nothing():
    frame = pd.DataFrame({"y": np.tile([1, 3, 2, 2, 4, 0], 8), "site": np.repeat(np.arange(8), 6)})
    fit = wh.fit(frame, 1, wh.Poisson, formulas={"emission.rate": "(1 | site)"})
    assert fit.converged and fit.random_std["emission.rate"] < 0.01
    assert fit.log_likelihood == pytest.approx(wh.fit(frame.y, 1, wh.Poisson).log_likelihood, abs=5e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("intercepts", "slopes"), [([0, 0], [2, -2]), ([0, 2], [30, 30])])
def test_the_search_finds_states_that_the_plain_model_cannot_see(seed, intercepts, slopes):
    truth = wh.HMM([[0.95, 0.05], [0.05, 0.95]], wh.Regression(intercepts, np.c_[slopes], 0.5, inputs="x"))
    data = truth.simulate(400, seed=seed, inputs={"x": np.random.default_rng(seed + 9).normal(size=400)}).data
    fit = wh.fit(data, 2, wh.Gaussian, formulas={"emission.mean": "x"}, initial="stationary")
    assert fit.log_likelihood == pytest.approx(truth.fit(data).log_likelihood, abs=1e-4)
    assert np.diff(fit.model.emission.emission.mean) > 0


def test_a_users_family_and_single_entries(frame):
    class LogisticOfFormulas(wh.Family):
        centre: wh.Real
        width: wh.Positive

        def log_density(self, y):
            z = (y - self.centre) / self.width
            return -z - 2 * np.logaddexp(0, -z) - np.log(self.width)

    data = wh.Data(np.log(frame.step), inputs=frame[["temp", "slope", "terrain"]])
    formulas = {"emission.centre": "temp", "emission.width[busy]": "slope", "transition": "slope"}
    fit = wh.fit(data, ["calm", "busy"], LogisticOfFormulas, formulas=formulas | {"transition[busy, calm]": "terrain"})
    centre, width = fit.model.emission.predictors.values()
    assert fit.converged and fit.n_parameters == 6 + 2 + 1 + 2
    assert_allclose(centre.coefficients, 0.05, atol=0.02)
    assert centre.intercept[0] < centre.intercept[1] and width.coefficients[0] == 0 != width.coefficients[1]
    assert (fit.model.transition.coefficients != 0).tolist() == [[[0, 0], [1, 0]], [[0, 1], [0, 0]]]


def test_restrictions_and_priors_name_coefficients_by_their_terms(frame):
    options = {
        "formulas": {"emission.mean": "temp + terrain", "transition": "slope"},
        "fixed": {"emission.mean.coefficients[1, terrain[steep]]": 0.25},
        "shared": ["emission.mean.coefficients[:, temp]", "emission.std"],
        "priors": {"transition.coefficients": stats.norm(0.3, 1e-3)},
    }
    model = wh.fit(frame[["temp", "terrain", "slope"]].assign(y=np.log(frame.step)), 2, **options).model
    slopes = model.emission.predictors["mean"].coefficients
    assert (slopes[1, 1], slopes[0, 0], model.emission.std[0]) == (0.25, slopes[1, 0], model.emission.std[1])
    assert_allclose(model.transition.coefficients[[0, 1], [1, 0]], 0.3, atol=2e-3)


def test_a_formula_on_the_moves_is_the_logit_and_keeps_zeros(frame):
    data = wh.Data(np.log(frame.step), inputs=frame[["slope"]], lengths=[72] * 12)
    fit = wh.fit(data, 2, formulas={"transition": "slope"})
    assert fit.log_likelihood == pytest.approx(wh.fit(data, 2, transition=wh.Logit).log_likelihood, abs=1e-4)
    plain = wh.fit(data, 3, transition=wh.LeftToRight, formulas={"transition": "slope"}).model.at(slope=1)
    assert plain.initial.tolist() == [1, 0, 0] and not np.tril(plain.transition, -1).any()


def test_a_multivariate_mean_is_a_regression(frame):
    rows = frame[["temp", "terrain", "animal"]].assign(a=np.log(frame.step), b=np.cos(frame.angle))
    data = wh.Data.from_frame(
        rows.assign(steep=1 * (rows.terrain == "steep")), by="animal", columns=["a", "b"], inputs=["temp", "steep"]
    )
    expected = wh.fit(data, 2, wh.Regression)
    fit = wh.fit(
        wh.Data.from_frame(rows, by="animal"), 2, wh.MultivariateGaussian, formulas={"emission.mean": "temp + terrain"}
    )
    assert fit.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-4)
    plain, regression = fit.model.at(temp=3, terrain="steep").emission, expected.model.emission
    assert_allclose(plain.mean, regression.intercept + regression.coefficients @ [3, 1], atol=1e-3)
    assert_allclose(expected.model.at([3, 1]).emission.mean, plain.mean, atol=1e-3)
    shifted = rows.assign(a=rows.a + np.repeat(np.resize([-0.5, 0.5], 12), 72)).drop(columns="terrain")
    fit = wh.fit(shifted, 2, wh.MultivariateGaussian, formulas={"emission.mean[:, 0]": "temp + (1 | animal)"})
    assert_allclose(fit.random_std["emission"], [[0.5, 0], [0.5, 0]], atol=0.08)


def test_a_fit_keeps_away_from_where_laplaces_method_fails():
    """With a state too many, the effects' mode splits, and near there the approximation is as high as one likes."""
    rows = tracks(8, 72, 3)
    fit = wh.fit(rows, 3, {"step": wh.Gamma, "angle": wh.VonMises}, formulas={"transition": "(1 | animal)"})
    assert fit.converged or "Laplace's method fails" in fit.notes[-1]
    assert fit.log_likelihood < fit.model.log_likelihood(rows)


@pytest.mark.parametrize("passes", [3, 150, 400])
def test_an_interrupted_search_returns_a_model_with_its_formulas(frame, monkeypatch, passes):
    evaluate, count = Objective.evaluate, itertools.count()

    def interrupting(*arguments, **keywords):
        if next(count) == passes:
            raise KeyboardInterrupt
        return evaluate(*arguments, **keywords)

    monkeypatch.setattr(Objective, "evaluate", interrupting)
    fit = wh.fit(frame, 2, {"step": wh.Gamma, "angle": wh.VonMises}, formulas=FORMULAS)
    assert fit.reason == "interrupted" and np.isfinite(fit.model.at(PLACE).transition).all()
    assert "interrupted" in fit.summary()


def test_a_time_column_is_an_input_too():
    times = pd.Series(pd.date_range("2024-01-01", periods=240, freq="h"))
    y = np.random.default_rng(3).normal(3 * np.cos(2 * np.pi * times.dt.hour / 24), 0.1)
    frame = pd.DataFrame({"when": times, "y": y})
    model = wh.fit(frame, 1, formulas={"emission.mean": "cycle(when, period='day')"}).model
    assert model.at(when="2030-05-05 12:00").emission.mean == pytest.approx(-3, abs=0.05)
    ahead = model.forecast(frame, steps=2, times=pd.to_datetime(["2024-01-11 00:00", "2024-01-11 06:00"]))
    assert_allclose(ahead.mean, [3, 0], atol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formulas": {"emission.men": "temp"}}, "no parameter 'emission.men'.*'emission.mean'"),
        ({"formulas": {"emission.mean": "tmp"}}, "column 'tmp'"),
        ({"formulas": {"transition[0, 0]": "temp"}}, "measured against"),
        ({"formulas": {"clusters": "temp"}}, "no parameter 'clusters'"),
        ({"formulas": {"initial": "temp"}, "initial": "stationary"}, "cannot also be"),
        ({"formulas": {"transition": "temp"}, "transition": wh.SemiMarkov}, "SemiMarkov chain cannot have formulas"),
        ({"formulas": {"emission.mean": "s(temp)"}, "priors": {"emission.mean.random": stats.norm()}}, "no other"),
        ({"formulas": "temp"}, "must map paths"),
    ],
)
def test_what_cannot_be_honoured_is_refused(frame, options, message):
    with pytest.raises((ModelError, DataError), match=message):
        wh.fit(wh.Data(frame.step, inputs=frame[["temp"]]), 2, **options)


def test_a_new_id_is_refused_and_a_missing_one_is_an_average_individual(fit, frame):
    new = frame[:20].assign(animal="new")
    inputs = list(fit.model.input_columns)
    found = fit.model.log_likelihood(wh.Data(new[list(fit.model.columns)], inputs=new.assign(animal=None)[inputs]))
    assert found == pytest.approx(by_plain_models(fit.model, new.drop(columns="animal")))
    for strict in (
        lambda: fit.model.log_likelihood(new),
        lambda: fit.model.at(PLACE | {"animal": "new"}),
        lambda: fit.model.fit(wh.Data.from_frame(new, by="animal")),
    ):
        with pytest.raises(DataError, match="Unknown level 'new'"):
            strict()


def test_a_stream_finds_the_inputs_in_a_whole_row(fit, frame):
    live = fit.model.stream()
    assert_allclose([live.update(row) for _, row in frame[:5].iterrows()], fit.model.filter(frame[:5]).probabilities)


def test_a_name_with_a_hyphen_needs_backticks():
    with pytest.raises(DataError, match="backticks: `sea-temp`"):
        wh.fit(pd.DataFrame({"y": [1.0, 2, 4], "sea-temp": [3, 1, 2]}), 1, formulas={"emission.mean": "sea-temp"})


def test_time_stamps_that_drive_a_cycle_are_still_the_time():
    stamps = np.datetime_as_string(np.datetime64("2024-05-01T00:00") + 300 * np.arange(12))
    table = pd.DataFrame({"when": stamps, "y": np.arange(12.0) ** 2})
    formulas = {"emission.mean": "cycle(when, period='day')"}
    one, other = (wh.fit(rows, 1, formulas=formulas, transform="difference") for rows in (table, table[::-1]))
    assert one.log_likelihood == pytest.approx(other.log_likelihood)


def test_rates_are_reported_for_a_typical_subject_with_hazard_ratios():
    ages, waits = np.repeat([60, 70], 3), np.array([2.0, 4, 6, 1, 2, 3])
    table = {"id": np.arange(6).repeat(2), "t": np.outer(waits, [0, 1]).ravel(), "y": ["a", "b"] * 6}
    data = wh.Data.from_frame(pd.DataFrame(table | {"age": ages.repeat(2)}), by="id", time="t")
    chain = wh.Rates.of([[0, 1], [0, 0]], exact=True)
    fit = wh.fit(data, emission=wh.Observed, transition=chain, formulas={"transition": "age"}, initial="observed")
    rows = fit.to_frame("pandas").set_index("parameter")
    assert rows.estimate["sojourn[a]"] == pytest.approx(np.sqrt(4 * 2), rel=1e-4)
    limits = np.exp((np.log(2) + np.array([0, -1, 1]) * stats.norm.ppf(0.975) * np.sqrt(2 / 3)) / 10)
    assert_allclose(rows.loc["hazard_ratio[a, b, age]", ["estimate", "lower", "upper"]], limits, rtol=1e-4)
    assert fit.model.viterbi(data).dwell_times("pandas").total.tolist() == [waits.sum(), 0]


SPELLINGS = [pd.Timestamp.to_pydatetime, pd.Timestamp.isoformat, pd.Timestamp.to_datetime64]


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize(("before", "after"), list(itertools.product(SPELLINGS, repeat=2)))
def test_a_saved_stream_with_a_daily_cycle_goes_on_with_time_stamps_of_any_type(before, after, zone, tmp_path):
    random, stamps = np.random.default_rng(0), pd.date_range("2020-05-01", periods=8, freq="5h", tz=zone, unit="ns")
    slopes, y = random.normal(size=(2, 2, 2)) * (1 - np.eye(2))[..., None], random.normal(size=8)
    chain = wh.Logit([[0, -1], [-1, 0]], slopes, design='cycle(t, period="day")')
    model = wh.HMM(chain, wh.Gaussian([0, 1], 1), initial=[0.5, 0.5])
    live = model.stream()
    rows = [live.update(y[row], inputs={"t": before(stamps[row])}) for row in range(4)]
    live.save(tmp_path / "stream.json")
    live = wh.load_stream(tmp_path / "stream.json")
    rows += [live.update(y[row], inputs={"t": after(stamps[row])}) for row in range(4, 8)]
    assert_allclose(rows, model.filter(wh.Data(y, inputs={"t": pd.Series(stamps)})).probabilities, atol=1e-12)
