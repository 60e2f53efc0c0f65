"""Choosing the number of states."""

import pickle

import numpy as np
import pytest
from fitted import interrupt_at, published, readings, walks
from scipy import stats

import wonham as wh


def test_earthquakes_have_three_states_by_both_criteria(shared):
    y, models = published(shared, "earthquakes", "earthquakes.csv", "count")
    for criterion in ("aic", "bic"):
        chosen = wh.select(y, range(1, 5), wh.Poisson, criterion=criterion, initial="stationary")
        assert chosen.best is chosen.fits[3]
        assert chosen.to_frame()[criterion][2] == pytest.approx(models["poisson3_stationary"][criterion]["value"], 1e-6)


@pytest.mark.parametrize("criterion", ["bic", "held-out"])
def test_the_table_holds_the_fits_to_all_the_data(criterion):
    chosen = pickle.loads(pickle.dumps(wh.select(readings(), [2, 1, 2], criterion=criterion, shared="emission.std")))
    frame = chosen.to_frame("pandas")
    assert frame[["states", "n_parameters", "best"]].values.tolist() == [[1, 2, False], [2, 5, True]]
    assert chosen.best.log_likelihood == wh.fit(readings(), 2, shared="emission.std").log_likelihood
    assert [line.endswith("*") for line in repr(chosen).splitlines()] == [False, False, True]


def test_the_end_of_a_sequence_is_scored_given_its_beginning():
    y = readings()
    first, second = wh.select(y, [1, 2], criterion="held-out").to_frame()["held_out"]
    assert first == pytest.approx(stats.norm(y[:240].mean(), y[:240].std()).logpdf(y[240:]).sum())
    assert second == pytest.approx(wh.fit(y[:240], 2).model.log_likelihood(y, per="step")[240:].sum(), abs=1e-3)


def test_whole_sequences_are_held_out_when_there_are_many():
    y, weights = walks(10, 20).values.reshape(10, 20), np.arange(1, 11)
    kept = np.repeat(np.delete(y, [4, 9], axis=0), np.delete(weights, [4, 9]), axis=0)
    expected = stats.norm(kept.mean(), kept.std()).logpdf(y[[4, 9]]).sum(axis=1) @ weights[[4, 9]]
    chosen = wh.select(wh.Data.from_sequences(y, weights=weights), [1], criterion="held-out")
    assert chosen.to_frame()["held_out"][0] == pytest.approx(expected)


def test_a_symbol_that_is_only_held_out_does_not_decide():
    chosen = wh.select(list("aaaaaaaabbbbbbbb" * 10 + "c"), [1, 2], criterion="held-out")
    assert chosen.best is chosen.fits[2]


def test_numbers_too_small_for_the_labels_are_left_out():
    assert list(wh.select(wh.Data(readings(60), labels=["a", "b"] + [None] * 58), range(1, 4)).fits) == [2, 3]


@pytest.mark.parametrize("criterion", ["bic", "held-out"])
def test_an_interruption_keeps_what_is_done(monkeypatch, criterion):
    passes = iter(range(10**6))
    interrupt_at(monkeypatch, lambda progress: "3" in progress.title and next(passes) == 30)
    chosen = wh.select(readings(), criterion=criterion)
    assert [fit.reason for fit in chosen.fits.values()] == ["converged", "converged", "interrupted"]
    assert chosen.best is chosen.fits[2]
    assert "Interrupted" in repr(chosen)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"states": 3}, r"such as range\(1, 6\)"),
        ({"states": []}, "numbers of states to try"),
        ({"states": range(3)}, "A number of states is 0"),
        ({"states": range(1, 10**12)}, "from 1 to 1,000"),
        ({"criterion": "cv"}, "'bic', 'aic', 'sequence-bic' or 'held-out'"),
        ({"criterion": "held-out"}, "too little data"),
    ],
)
def test_mistakes_are_explained(keywords, message):
    with pytest.raises((wh.ModelError, wh.DataError), match=message):
        wh.select([0.1, 0.5, 2.0], **keywords)
