"""Full, tied and spherical covariances, beyond what test_emissions.py asks of every emission."""

import numpy as np
import pandas as pd
import pytest
from emission_cases import correlated
from numpy.testing import assert_allclose, assert_array_equal

import wonham as wh


def model_of(emission):
    return wh.HMM([[0.9, 0.1], [0.2, 0.8]], emission, initial=[0.6, 0.4])


def problem(channels, rows, gaps=0.0):
    random = np.random.default_rng(channels)
    roots = np.eye(channels) + random.normal(size=(2, channels, channels)) / (2 * channels**0.5)
    case = correlated(random.normal(size=(2, channels)), roots @ roots.mT + 0.1 * np.eye(channels))
    model = model_of(case.emission)
    y = np.array(model.simulate(rows, seed=1).observations)
    y[random.random(y.shape) < gaps] = np.nan
    return case, model, y


def textbook_step(model, y):
    """Little and Rubin's M-step, row by row. Rows that are wholly missing are left out."""
    laws = model.smooth(y).probabilities * ~np.isnan(y).all(axis=1, keepdims=True)
    for mean, covariance, weights in zip(model.emission.mean, model.emission.covariance, laws.T, strict=True):
        filled, doubt = y.copy(), np.zeros(covariance.shape)
        for row, weight in zip(filled, weights, strict=True):
            gap, seen = np.isnan(row), ~np.isnan(row)
            slopes = np.linalg.solve(covariance[seen][:, seen], covariance[seen][:, gap]).T
            row[gap] = mean[gap] + slopes @ (row - mean)[seen]
            doubt[np.ix_(gap, gap)] += weight * (covariance[gap][:, gap] - slopes @ covariance[seen][:, gap])
        yield np.average(filled, 0, weights), np.cov(filled.T, aweights=weights, ddof=0) + doubt / weights.sum()


@pytest.mark.parametrize("gaps", [0, 0.02, 0.6])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 8, 11, 40])
def test_density_and_em_step(channels, gaps):
    case, model, y = problem(channels, 300, gaps)
    expected = model_of(wh.Scores()).log_likelihood(case.scores(y), per="step")
    assert_allclose(model.log_likelihood(y, per="step"), expected, rtol=1e-10, atol=1e-12)
    stepped = model.fit(y, method="em", max_iterations=1).model.emission
    for state, (mean, covariance) in enumerate(textbook_step(model, y)):
        assert_allclose(stepped.mean[state], mean, atol=1e-10)
        assert_allclose(stepped.covariance[state], covariance, atol=1e-10)


@pytest.mark.parametrize("channels", [6, 90])
def test_em_step_on_weighted_batches(channels):
    _, model, y = problem(channels, 2400, 0.002)
    sequences, weights = np.split(y, 24), np.arange(24) % 2 + 1
    weighted = model.fit(wh.Data.from_sequences(sequences, weights=weights), method="em", max_iterations=1)
    repeated = model.fit(wh.Data.from_sequences(sequences + sequences[1::2]), method="em", max_iterations=1)
    assert_allclose(weighted.model.emission.covariance, repeated.model.emission.covariance, atol=1e-10)
    stepped = model.fit(y, method="em", max_iterations=1).model.emission
    assert_allclose(stepped.covariance, [covariance for _, covariance in textbook_step(model, y)], atol=1e-10)


def test_draws_are_correlated():
    _, model, _ = problem(3, 1)
    draws = model.emission.draw(np.arange(80_000) % 2, np.random.default_rng(0))
    assert_allclose([np.cov(draws[state::2].T) for state in range(2)], model.emission.covariance, atol=0.06)


def test_tied_covariance_is_the_pooled_one():
    _, model, _ = problem(3, 1)
    drawn = model.simulate(400, seed=2)
    y, states = drawn.observations, drawn.indices
    fit = wh.fit(wh.Data(y, labels=states), emission=wh.MultivariateGaussian, shared="emission.covariance")
    residuals = y - np.array([y[states == state].mean(axis=0) for state in range(2)])[states]
    assert_allclose(fit.model.emission.covariance, [residuals.T @ residuals / len(y)] * 2)
    assert fit.n_parameters == 2 + 6 + 6


def test_spherical_spread_is_pooled_over_channels():
    y = np.random.default_rng(0).normal([1, 5, 9], [1, 2, 3], (200, 3))
    emission = wh.fit(y, 1, wh.Gaussian.of(spherical=True)).model.emission
    assert_allclose(emission.std, [np.sqrt(y.var(axis=0).mean())])


@pytest.mark.parametrize("path", ["emission.mean[0, 1]", "emission.covariance[1]"])
def test_holding_a_part_reaches_the_constrained_optimum(path):
    _, model, y = problem(3, 300, 0.1)
    fit, climbed = (model.fit(y, fixed=path, method=method, initial="free") for method in ("em", "quasi-newton"))
    assert fit.log_likelihood == pytest.approx(climbed.log_likelihood, abs=1e-4)
    name, index = ("mean", (0, 1)) if "mean" in path else ("covariance", 1)
    assert_array_equal(getattr(fit.model.emission, name)[index], getattr(model.emission, name)[index])


def test_each_channel_may_have_its_own_unit_and_offset():
    _, _, y = problem(3, 400, 0.05)
    units = np.array([1e-40, 1.0, 1e30])
    plain, moved = (wh.fit(rows, 2, wh.MultivariateGaussian) for rows in (y, (y + [0, 1e8, 5]) * units))  # noqa: RUF005
    jacobian = (~np.isnan(y)).sum(axis=0) @ np.log(units)
    assert moved.log_likelihood + jacobian == pytest.approx(plain.log_likelihood, abs=1e-4)


@pytest.mark.parametrize("method", ["em", "auto", "quasi-newton"])
def test_a_state_on_a_line_stops_at_the_floor(method):
    random = np.random.default_rng(0)
    y = np.vstack([random.normal(size=(100, 2)), 9 + random.normal(size=(30, 1)) * [1, 1]])
    fit = model_of(wh.MultivariateGaussian([[0, 0], [9, 9]], np.eye(2))).fit(y, method=method)
    assert np.isfinite(fit.log_likelihood)
    assert 0 < np.linalg.eigvalsh(fit.model.emission.covariance[1])[0] < 1e-9
    assert fit.collapsed_states == (1,)


def test_data_in_a_plane_is_refused():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=["a", "b", "c"])
    with pytest.raises(wh.DataError, match="'a', 'c', 'd' are collinear"):
        wh.fit(frame.assign(d=frame.a - 1e3 * frame.c + 7), 2, wh.MultivariateGaussian)
    with pytest.raises(wh.DataError, match="'d' is constant"):
        wh.fit(frame.assign(d=3.0), 2, wh.MultivariateGaussian)
    with pytest.raises(wh.DataError, match="needs more than 3 rows"):
        wh.fit(frame[:3], 1, wh.MultivariateGaussian)


@pytest.mark.parametrize(
    ("covariance", "message"),
    [
        ([[1, 2], [2, 1]], "eigenvalue -1"),
        ([np.eye(2), [[1, 0.5], [0.1, 1]]], r"covariance\[1\]\[0, 1\] is 0.5.*symmetric"),
        ([[1, 0], [0, 0]], "variance must be positive"),
        (np.eye(3), r"must have \(2, 2, 2\)"),
    ],
)
def test_invalid_covariances(covariance, message):
    with pytest.raises(wh.ModelError, match=message):
        wh.MultivariateGaussian(np.zeros((2, 2)), covariance)


def test_the_most_channels():
    y = np.random.default_rng(0).normal(size=(3, 500))
    y[0, 1:] = np.nan
    full, plain = wh.MultivariateGaussian(np.zeros((2, 500)), np.eye(500)), wh.Gaussian(np.zeros((2, 500)), 1)
    assert model_of(full).log_likelihood(y) == pytest.approx(model_of(plain).log_likelihood(y))
    with pytest.raises(wh.ModelError, match="at most 500"):
        wh.MultivariateGaussian(np.zeros((1, 501)), np.eye(501))
