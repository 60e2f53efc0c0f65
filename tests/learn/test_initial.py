"""Where a model starts: after a fit, and when nobody says."""

import numpy as np
import pytest
from fitted import STICKY, never_falls, readings, two_levels
from numpy.testing import assert_allclose, assert_array_equal

import wonham as wh

ONWARD = [[0.8, 0.2, 0], [0, 0.8, 0.2], [0, 0, 1]]
ILLNESS = [[0.8, 0.15, 0.05], [0.2, 0.7, 0.1], [0, 0, 1]]
STAGES = wh.Gaussian([0, 5, 10], 1)
TRUTH = two_levels([0, 2], 1, initial=[0, 1])


def many(model, count, length):
    runs = [model.simulate(length, seed=seed) for seed in range(count)]
    return [run.observations for run in runs], [run.indices for run in runs]


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("how", ["search", "climb", "quasi-newton"])
def test_one_sequence_leaves_a_stationary_start(how, labelled):
    run = TRUTH.simulate(3000, seed=0)
    data = wh.Data(run.observations, labels=run.indices if labelled else None)
    start = two_levels([0, 2], 1, initial=[0.5, 0.5])
    fit = wh.fit(data, 2) if how == "search" else start.fit(data, method="auto" if how == "climb" else how)
    assert_allclose(fit.model.initial, fit.model.stationary(), atol=0.005)
    assert fit.converged and never_falls(fit.history) and fit.n_parameters == 6
    assert fit.log_likelihood == fit.history[-1] == pytest.approx(fit.model.log_likelihood(data), abs=1e-8)
    assert "One sequence cannot teach the start" in fit.summary()


def test_many_sequences_teach_their_own_start():
    values, states = many(two_levels([0, 4], 1, initial=[0.05, 0.95]), 200, 20)
    fit = wh.fit(wh.Data.from_sequences(values), 2)
    seen = np.mean([own[0] for own in states])
    assert fit.model.initial[1] == pytest.approx(seen, abs=0.02)
    assert fit.standard_errors()["initial"][1] == pytest.approx((seen * (1 - seen) / 200) ** 0.5, rel=0.25)
    assert fit.n_parameters == 7 and never_falls(fit.history)


def test_the_start_is_the_documented_mean():
    data = wh.Data.from_sequences([list("xyxy"), list("xxxy")], labels=[list("abab"), list("aaab")])
    assert_allclose(wh.fit(data).model.initial, np.array([1, 0]) / 4 + np.array([5, 3]) / 8 * 3 / 4)


def test_the_textbook_fits_stay_textbook():
    y, start = readings(), two_levels(initial=[0.5, 0.5])
    for fit in (wh.fit(y, 2, initial="free"), start.fit(y, initial="free"), start.fit(y, method="em")):
        assert fit.model.initial.min() < 1e-6 and fit.n_parameters == 7
    assert_array_equal(start.fit(y, fixed="initial").model.initial, [0.5, 0.5])
    assert_array_equal(start.fit(y, initial=[0.2, 0.8]).model.initial, [0.2, 0.8])
    assert two_levels().fit(y, initial="free").model.initial.min() < 1e-6
    stationary = start.fit(y, initial="stationary").model
    assert_allclose(stationary.initial, stationary.stationary())


def test_a_start_can_be_taken_as_observed():
    labels = [list("aab"), list("abb"), list("bba")]
    data = wh.Data.from_sequences(labels, labels=labels)
    free, observed = (wh.fit(data, initial=rule) for rule in ("free", "observed"))
    assert observed.log_likelihood == pytest.approx(free.log_likelihood - np.log([2 / 3, 2 / 3, 1 / 3]).sum())
    assert observed.n_parameters == free.n_parameters - 1
    assert_allclose(observed.model.initial, [2 / 3, 1 / 3])
    with pytest.raises(wh.DataError, match="first row"):
        wh.fit(readings(), 2, initial="observed")


@pytest.mark.parametrize("transition", [ONWARD, wh.LeftToRight, wh.Logit.of(allowed=np.sign(ONWARD))])
def test_a_fitted_one_way_chain_starts_at_its_beginning(transition):
    random = np.random.default_rng(0)
    inputs = None if transition in (ONWARD, wh.LeftToRight) else random.normal(size=90)
    data = wh.Data(random.normal(np.repeat([0, 5, 10], [10, 20, 60])), inputs=inputs)
    assert wh.fit(data, 3, transition=transition).model.initial[0] == pytest.approx(1)


def test_data_that_never_returns_favours_its_first_state_and_rules_out_none():
    model = wh.fit(np.random.default_rng(0).normal(np.repeat([0, 5], [20, 80])), 2).model
    assert_allclose(model.initial, [0.6, 0.4], atol=1e-3)


@pytest.mark.parametrize(
    "chain",
    [
        ONWARD,
        wh.Rates(np.subtract(ONWARD, np.eye(3))),
        wh.SemiMarkov([[0, 1, 0], [0, 0, 1], [0, 0, 1]], wh.Poisson([3, 3, 3])),
        wh.Switched({"a": ONWARD, "b": np.eye(3)}),
    ],
)
def test_a_chain_with_one_way_in_starts_there(chain):
    assert_array_equal(wh.HMM(chain, STAGES).initial, [1, 0, 0])


def test_a_chain_with_several_must_be_told():
    with pytest.raises(wh.ModelError, match=r"leaves the states 0, 1 for good.*initial="):
        wh.HMM(ILLNESS, STAGES)
    model = wh.HMM(wh.Switched({"wear": [[0.9, 0.1], [0, 1]], "mend": STICKY}), wh.Gaussian([0, 5], 1))
    with pytest.raises(wh.DataError, match="leaves some states for good"):
        model.filter(wh.Data([0.0, 0.0], inputs=["wear", "wear"]))


def test_a_saved_file_keeps_its_meaning_and_a_handwritten_one_gets_the_default(tmp_path):
    rest = f'transition = {ONWARD}\n[emission]\nfamily = "poisson"\nrate = [1, 5, 9]\n'
    (path := tmp_path / "model.toml").write_text(rest)
    assert_array_equal(wh.load(path).initial, [1, 0, 0])
    path.write_text(f"version = 1\nstates = [0, 1, 2]\n{rest}")
    with pytest.warns(UserWarning, match="Add initial"):
        model = wh.load(path)
    model.save(path)
    assert_array_equal(wh.load(path).initial, [0, 0, 1])
