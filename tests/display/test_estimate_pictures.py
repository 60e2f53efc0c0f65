"""Estimates against an input, prevalence, and the report of a fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wonham as wh


@pytest.fixture(scope="module")
def fit():
    random = np.random.default_rng(0)
    inputs = {"dose": random.uniform(0, 2, 200), "<site>": random.choice(["north", "$south$"], 200, p=[0.7, 0.3])}
    y = random.poisson(np.exp(inputs["dose"] / 2) * np.repeat([1, 6] * 10, 10))
    formulas = {"emission.rate": "dose + `<site>`", "transition": "dose"}
    return wh.fit(wh.Data(y, inputs=inputs), ["low", "high"], wh.Poisson, formulas=formulas)


def test_a_curve_and_its_band_are_what_derive_gives(fit):
    picture = fit.plot("emission.rate", against="dose")
    (axes,) = picture.axes
    doses, rates = axes.lines[1].get_data()
    last = fit.derive(lambda model: model.at({"dose": doses[-1], "<site>": "north"}).emission.rate[1])
    band = axes.collections[1].get_paths()[0].vertices
    assert_allclose(np.unique([rates[-1], *band[band[:, 0] == doses[-1], 1]]), [last.lower, last.estimate, last.upper])
    assert "<site> = north" in picture.get_suptitle()


def test_levels_are_points_with_bars(fit):
    (axes,) = fit.plot(lambda model: model.stationary() @ model.emission.rate, against="<site>", at={"dose": 1}).axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["$south$", "north"]
    north = fit.model.at({"dose": 1, "<site>": "north"})
    assert_allclose(axes.lines[0].get_ydata()[1], north.stationary() @ north.emission.rate)
    assert [axes.get_title("left") for axes in fit.plot("transition", against="<site>").axes] == [
        "from low",
        "from high",
    ]


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("stationary", {}, "against="),
        ("stationary", {"against": "age"}, "one of the model's inputs"),
        ("emission.mean", {"against": "dose"}, "no 'emission.mean' to draw"),
        ("stationary", {"against": "dose", "at": {"dose": 1}}, "inputs other than"),
        ("stationary", {"against": "dose", "rows": slice(5)}, "pictures of the data"),
        ("prevalence", {}, "continuous time"),
    ],
)
def test_bad_pictures_are_refused(fit, kind, options, message):
    with pytest.raises(wh.ModelError, match=message):
        fit.plot(kind, **options)


def test_prevalence_averages_over_the_subjects_and_follows_their_clocks():
    rates = wh.Rates([[[-1, 1], [0, 0]], [[-0.2, 0.2], [0, 0]]], changes=[1], coefficients=[[0, 0.5], [0, 0]])
    model, random, subjects = wh.HMM(rates, wh.Observed, initial=0), np.random.default_rng(0), []
    for seed in range(30):
        subjects.append(model.simulate(3, times=np.arange(3) + seed % 2, inputs=[random.normal()] * 3, seed=seed).data)
    parts = {name: np.concatenate([getattr(one, name) for one in subjects]) for name in ("values", "times", "inputs")}
    fit = model.fit(wh.Data(parts.pop("values"), lengths=[3] * 30, **parts))
    expected = sum(fit.model.transition.given(one.inputs[0]).matrix(1.5, one.times[0])[0] for one in subjects)
    assert_allclose(fit.prevalence([1.5])["expected"], expected)
    assert len(fit.plot("prevalence").axes) == 2


def test_a_fits_report_has_its_criteria_and_errors(fit):
    page, row = fit.report().html, fit.to_frame().row(-1, named=True)
    assert f"{fit.bic:,.3f}" in page
    assert f"<td>{row['std_error']:.3g}</td>" in page
    assert "&lt;site&gt;" in page
    assert "<site>" not in page


def test_time_stamps_are_drawn_over_one_period():
    hours = np.arange(7, 100)
    y = np.sin(hours / 24 * 2 * np.pi) + np.random.default_rng(0).normal(0, 0.01, len(hours))
    data = wh.Data(y, inputs={"when": np.datetime_as_string(np.datetime64("2024-05-01T00:00") + 60 * hours)})
    fit = wh.fit(data, 1, formulas={"emission.mean": "cycle(when, period='day')"})
    (axes,) = fit.plot("emission.mean", against="when").axes
    x, mean = axes.lines[0].get_data()
    assert (axes.get_xlabel(), x[0], x[-1]) == ("hour of the day", 0, 24)
    assert_allclose(mean, np.sin(x / 24 * 2 * np.pi), atol=0.01)
