"""Fits as tables, in files and in pickles."""

import json
import pickle
import pickletools

import numpy as np
import pytest
from fitted import readings, two_levels
from numpy.testing import assert_array_equal
from scipy import sparse

import wonham as wh
from wonham.learn import objective, uncertainty

FIGURES = [
    "log_likelihood",
    "n_parameters",
    "n_observations",
    "aic",
    "bic",
    "reason",
    "converged",
    "notes",
    "unused_states",
    "collapsed_states",
    "diverged_parameters",
]


def ring():
    matrix = 0.8 * np.eye(4) + 0.2 * np.roll(np.eye(4), 1, axis=1)
    truth = wh.HMM(sparse.csr_array(matrix), wh.Gaussian(4 * np.arange(4), 1))
    return truth.fit(truth.simulate(200, seed=0).observations)


FITS = {
    "plain": lambda: wh.fit(readings(), ["1", "wild"]),
    "on a boundary": lambda: wh.fit(["a"] * 40, 1, wh.Categorical.of(symbols=["a", "b"])),
    "autoregressive": lambda: wh.fit(readings(), 2, wh.Autoregressive, effort=0.2),
    "partitions": lambda: two_levels().fit(wh.scan(readings(), rows=100)),
    "sparse": ring,
}


@pytest.fixture(scope="module")
def fit():
    return FITS["plain"]()


def assert_same_fit(ours, theirs):
    assert [getattr(ours, name) for name in FIGURES] == [getattr(theirs, name) for name in FIGURES]
    assert (ours.summary(), repr(ours), repr(ours.model)) == (theirs.summary(), repr(theirs), repr(theirs.model))
    assert_array_equal(ours.history, theirs.history)
    assert ours.to_frame().equals(theirs.to_frame())
    errors, intervals = ours.standard_errors(), ours.intervals()
    for path, expected in theirs.standard_errors().items():
        assert type(errors[path]) is type(expected)
        assert_array_equal(np.asarray(errors[path]), np.asarray(expected))
        assert_array_equal([*map(np.asarray, intervals[path])], [*map(np.asarray, theirs.intervals()[path])])


@pytest.mark.parametrize("suffix", ["json", "toml"])
@pytest.mark.parametrize("name", FITS)
def test_a_saved_fit_answers_as_the_original(name, suffix, tmp_path):
    original, path = FITS[name](), tmp_path / f"fit.{suffix}"
    original.save(path)
    loaded = wh.load_fit(path)
    assert_same_fit(loaded, original)
    loaded.save(path)
    assert_same_fit(pickle.loads(pickle.dumps(wh.load_fit(path))), original)


def test_the_table_has_a_row_for_each_entry_under_a_path_that_names_it(fit):
    table = fit.to_frame("pandas").set_index("parameter")
    assert len(table) == 2 + 4 + 2 + 2
    lower, upper = fit.intervals()["emission.std"]
    expected = fit.model.emission.std[1], fit.standard_errors()["emission.std"][1], lower[1], upper[1]
    assert tuple(table.loc["emission.std[wild]"]) == expected
    held = fit.model.fit(readings(), fixed=table["estimate"].to_dict())
    assert held.n_parameters == 0
    assert held.log_likelihood == pytest.approx(fit.log_likelihood)


def test_a_loaded_fit_refuses_what_needs_the_data(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded = wh.load_fit(tmp_path / "fit.json")
    with pytest.raises(wh.ModelError, match=r"intervals\(0\.9\).*needs the data"):
        loaded.intervals(0.9)
    with pytest.raises(wh.ModelError, match=r"plot.*needs the data"):
        loaded.plot("series")
    assert loaded._repr_html_() == fit._repr_html_()


def test_a_fit_too_large_for_standard_errors_is_saved_without_them(monkeypatch, tmp_path):
    monkeypatch.setattr(uncertainty, "_MOST_SUMMARISED", 1)
    two_levels().fit(readings()).save(tmp_path / "fit.toml")
    loaded = wh.load_fit(tmp_path / "fit.toml")
    assert loaded.to_frame()["std_error"].is_nan().all()
    for verb in (loaded.standard_errors, loaded.intervals):
        with pytest.raises(wh.ModelError, match="needs the data"):
            verb()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade wonham"),
        ({"version": "1"}, "version is '1'"),
        ({"aic": "low"}, r"not a fit.*aic"),
        ({"bix": 1}, "Did you mean 'bic'"),
        ({"model": 3}, "must be a table"),
        ({"lower": {"initial": [[0], 1]}}, "not a fit"),
        ({"lower": {}}, "differ in shape"),
    ],
)
def test_a_damaged_file_is_refused_by_name(fit, change, message, tmp_path):
    fit.save(path := tmp_path / "fit.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(wh.ModelError, match=f"fit.json: .*{message}"):
        wh.load_fit(path)


def test_a_model_file_is_not_a_fit(tmp_path):
    two_levels().save(tmp_path / "model.toml")
    with pytest.raises(wh.ModelError, match=r"Open it with wonham\.load"):
        wh.load_fit(tmp_path / "model.toml")


def test_a_restored_fit_prepares_its_data_only_when_it_needs_it(fit, monkeypatch):
    calls, prepare = [], objective.prepare_data
    monkeypatch.setattr(objective, "prepare_data", lambda *arguments: calls.append(1) or prepare(*arguments))
    restored = pickle.loads(pickle.dumps(fit))
    assert (restored.log_likelihood, restored.model.states, calls) == (fit.log_likelihood, fit.model.states, [])
    assert_same_fit(restored, fit)
    assert calls == [1]


def live_fit():
    live = two_levels().online(batch=50)
    live.update(readings())
    return live


@pytest.mark.parametrize(
    "make",
    [
        FITS["plain"],
        lambda: FITS["plain"]().intervals(),
        lambda: FITS["plain"]().summary(),
        lambda: wh.select(readings(), [1, 2]),
        live_fit,
        lambda: wh.variational(readings(), 2),
        lambda: wh.variational(readings(), 2).posterior,
        lambda: wh.gibbs(readings(), 2, draws=4, warmup=0, chains=1),
    ],
)
def test_pickles_name_no_module_of_the_package(make):
    pickled = pickle.dumps(original := make())
    assert not [text for _, text, _ in pickletools.genops(pickled) if str(text).startswith("wonham.")]
    assert repr(pickle.loads(pickled)) == repr(original)
