"""Data in partitions gives what the same data gives in memory."""

import pickle

import numpy as np
import polars as pl
import pytest
from emission_cases import CASES
from fitted import STICKY, two_levels
from numpy.testing import assert_allclose
from partitioned import assert_same_fit, assert_same_inference, cut_at, three_levels
from scipy import sparse

import wonham as wh
from wonham.data.partitioned import Sliced, core, survey
from wonham.inference.partitions.inference import Solved
from wonham.learn.e_step import unmergeable_parts
from wonham.learn.objective import Objective, Settings
from wonham.learn.partitioned import PartitionedObjective

ONE_WAY = [[0.97, 0.03, 0.0], [0.0, 0.98, 0.02], [0.0, 0.0, 1.0]]
CHAINS = {
    "forgetful": {"transition": np.full((3, 3), 0.1) + 0.7 * np.eye(3), "initial": [0.2, 0.3, 0.5]},
    "stationary": {"transition": [[0.8, 0.1, 0.1], [0.3, 0.6, 0.1], [0.05, 0.05, 0.9]]},
    "before": {"transition": [[0.8, 0.1, 0.1], [0.3, 0.6, 0.1], [0.05, 0.05, 0.9]], "before": 1},
    "one way": {"transition": ONE_WAY, "initial": 0},
    "never moves": {"transition": np.eye(3), "initial": [0.2, 0.3, 0.5]},
    "periodic": {"transition": np.roll(np.eye(3), 1, axis=1), "initial": [0.2, 0.3, 0.5]},
    "ending": {
        "transition": np.multiply(ONE_WAY, [[1], [0.99], [0.9]]),
        "end": [0, 0.01, 0.1],
        "initial": [0.5, 0.5, 0],
    },
    "switched": {"transition": wh.Switched({0: ONE_WAY, 1: np.full((3, 3), 1 / 3)}), "initial": [0.2, 0.3, 0.5]},
    "switched before": {"transition": wh.Switched({0: ONE_WAY, 1: np.full((3, 3), 1 / 3)}), "before": 0},
    "logit": {"transition": wh.Logit(np.eye(3) - 1, 1 - np.eye(3))},
}


@pytest.fixture
def short_margins(monkeypatch):
    monkeypatch.setattr(core, "OVERLAP", 3)


def assert_same_point(model, parts, whole):
    """The likelihood and its gradient, which between them take in every statistic."""
    process = model._process
    problems = PartitionedObjective(process, parts, Settings()), Objective(process, process.observed(whole), Settings())
    ours, theirs = (problem.evaluate(problem.start()) for problem in problems)
    assert_allclose(ours.log_likelihood, theirs.log_likelihood, rtol=1e-12)
    assert_allclose(ours.expectations.occupancy, theirs.expectations.occupancy, rtol=1e-10, atol=1e-10)
    assert problems[0].n_observations == problems[1].n_observations
    gradient = problems[0].gradient(ours)
    for path, slope in problems[1].gradient(theirs).items():
        assert_allclose(gradient[path], slope, rtol=1e-6, atol=1e-6, err_msg=path)


@pytest.mark.parametrize("ids", ["one", "in turn", "interleaved"])
@pytest.mark.parametrize("chain", CHAINS)
def test_any_chain_cut_anywhere(chain, ids, short_margins):
    random, rows = np.random.default_rng([len(chain), len(ids)]), 150
    model = wh.HMM(emission=wh.Gaussian([0.0, 0.4, 1.1], [1.0, 1.2, 0.9]), **CHAINS[chain])
    numbers = {"one": np.zeros(rows, int), "interleaved": random.integers(4, size=rows)}.get(ids, np.arange(rows) // 27)
    y = np.where(random.random(rows) < 0.1, np.nan, random.normal(0.5, size=rows))
    frame = pl.DataFrame({"id": numbers, "y": y, "x": random.integers(2, size=rows)})
    roles = {"columns": "y", "by": "id", "inputs": "x"}
    parts, whole = cut_at(frame, [0, 1, 2, 30, 30, 54, 100, 149], **roles), wh.Data.from_frame(frame, **roles)
    assert parts.keys == whole.keys
    assert_same_inference(model, parts, whole)
    assert_same_point(model, parts, whole)


@pytest.mark.parametrize("chain", ["forgetful", "one way", "never moves"])
def test_long_partitions_that_the_engine_cuts_again(chain):
    model = wh.HMM(emission=wh.Gaussian([0.0, 1.0, 2.0], [1.0, 1.2, 0.9]), **CHAINS[chain])
    y = model.simulate(90_000, seed=1).observations
    assert_same_inference(model, wh.scan(y, rows=35_000), y)
    assert_same_point(model, wh.scan(y, rows=35_000), y)


RATES = [[-0.5, 0.5], [0.2, -0.2]]
LINES = {"intercept": [0.0, 1.0], "coefficients": [[1.0], [-0.5]]}
OTHER_KINDS = {
    "regression": (STICKY, wh.Regression(**LINES, std=[1.0, 0.5])),
    "poisson regression": (STICKY, wh.Regression(**LINES, response="poisson")),
    "autoregression": (STICKY, wh.Autoregressive([[0.5, 0.1, 0.1], [-0.3, 0.2, 0.0]], **LINES, std=[1.0, 0.5])),
    "mean-adjusted": (STICKY, wh.Autoregressive([[0.5, 0.1], [-0.3, 0.2]], mean=[0.0, 2.0], std=[1.0, 0.5])),
    "rates": (wh.Rates(RATES), two_levels().emission),
    "diffusion": (wh.Rates(RATES), wh.Diffusion([-1.0, 1.0], 0.5)),
    "events": (wh.Rates(RATES), wh.Events([1.0, 3.0])),
    "tabled durations": (wh.SemiMarkov([[0, 1], [1, 0]], [[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]]), two_levels().emission),
    "semi-markov": (wh.SemiMarkov([[0, 1], [1, 0]], wh.Poisson([1.0, 2.0])), wh.Gaussian([-60.0, 1.0], 2.0)),
    "sparse": (sparse.csr_array([[0.9, 0.1], [1.0, 0.0]]), two_levels().emission),
}


@pytest.mark.parametrize("kind", OTHER_KINDS)
def test_models_that_read_earlier_rows_times_and_inputs(kind, short_margins):
    """The semi-Markov chain is given a visit far longer than it first follows."""
    model, random, rows = wh.HMM(*OTHER_KINDS[kind], initial=[0.4, 0.6]), np.random.default_rng(9), 200
    y = np.ones(rows) if kind == "events" else random.poisson(2.0, rows) + 0.0
    y += 0 if kind in ("events", "poisson regression") else random.normal(size=rows)
    y[[20, 77]], y[120:170] = np.nan, np.nan
    frame = pl.DataFrame({"id": random.integers(2, size=rows), "y": y, "t": random.random(rows).cumsum()})
    frame = frame.with_columns(x=np.linspace(-1, 1, rows) + random.random(rows))
    roles = {"columns": "y", "by": "id", "time": "t", "inputs": "x" if "regression" in kind else None}
    parts, whole = cut_at(frame, [1, 3, 4, 70, 140, 150], **roles), wh.Data.from_frame(frame, **roles)
    assert_same_inference(model, parts, whole)
    assert_same_point(model, parts, whole)
    if not unmergeable_parts(model._process):
        assert_same_fit(*(model.fit(data, method="em", max_iterations=2) for data in (parts, whole)), 1e-8)


def test_a_state_far_behind_can_still_win():
    model = wh.HMM(np.eye(2), wh.Gaussian([0.0, 3.0], [1.0, 1.0]), initial=[0.5, 0.5])
    y = np.repeat([0.0, 3.0], [5000, 5001])
    assert_same_inference(model, wh.scan(y, rows=1500), y)
    assert model.smooth(wh.scan(y, rows=1500)).probabilities[0, 1] > 0.98


def test_the_work_is_one_pass_if_the_chain_forgets_and_a_few_if_not():
    y = three_levels().simulate(40_000, seed=2).observations
    assert Solved(three_levels()._process, wh.scan(y, rows=2000), "smoothed")._pass.runs == 20
    stuck = wh.HMM(np.eye(3), wh.Gaussian([2.0, 2.001, 2.002], 3.0), initial=[0.5, 0.3, 0.2])
    assert 20 < Solved(stuck._process, wh.scan(y, rows=2000), "smoothed")._pass.runs <= 8 * 20


@pytest.mark.parametrize("case", CASES)
def test_every_family_learns_the_same(case, short_margins):
    model = wh.HMM(STICKY, CASES[case].emission, initial=[0.6, 0.4])
    y = model.simulate(300, seed=3).observations.astype(float)
    y[100:208], y[220] = np.nan, np.nan  # a partition of nothing, margins and all
    parts = wh.scan(y, rows=50)
    assert_same_point(model, parts, y)
    if lacking := model.emission.unmergeable():
        with pytest.raises(wh.ModelError, match=f"'em' for {lacking[0]} needs"):
            model.fit(parts, method="em")
    else:
        # Some families climb within an M-step, by differences that magnify rounding.
        tolerance = 1e-6 if case == "negative binomial" else 1e-10
        assert_same_fit(*(model.fit(data, method="em", max_iterations=3) for data in (parts, y)), tolerance)


def test_a_family_without_statistics_reaches_the_same_optimum():
    model = wh.HMM(STICKY, CASES["student t"].emission, initial=[1, 0])
    y = model.simulate(600, seed=4).observations
    ours = model.fit(wh.scan(y, rows=250))
    assert ours.converged
    assert_same_fit(ours, model.fit(y), 1e-3)


def test_constraints_weights_and_uncertainty(short_margins):
    y = two_levels().simulate(400, seed=5).observations
    whole = wh.Data(y, lengths=[150, 0, 10, 240], weights=[2, 1, 0.5, 1])
    options = {"fixed": "emission.mean[0]", "shared": "emission.std", "pseudocount": 0.5}
    model = two_levels(initial=[0.5, 0.5])
    ours, theirs = model.fit(Sliced(whole, 170), **options), model.fit(whole, **options)
    assert_same_fit(ours, theirs, 1e-8)
    assert_allclose(model.log_likelihood(Sliced(whole, 170)), model.log_likelihood(whole), rtol=1e-12)
    for path, errors in theirs.standard_errors().items():
        assert_allclose(ours.standard_errors()[path], errors, rtol=1e-4)
    assert pickle.loads(pickle.dumps(ours)).bic == pytest.approx(theirs.bic)


def test_a_sample_changes_no_step_of_a_climb(monkeypatch):
    monkeypatch.setattr(survey, "SAMPLED_ROWS", 200)
    y = three_levels().simulate(3000, seed=6).observations * 1e-4
    y[:400] = 0.0  # partitions that do not vary
    model = wh.HMM(np.full((2, 2), 0.5), wh.Gaussian([1e-4, 3e-4], 2e-4), initial=[0.5, 0.5])
    parts = wh.scan(y, rows=300)
    assert parts.survey.sample.n_rows <= 200
    assert_same_fit(model.fit(parts, max_iterations=6), model.fit(y, max_iterations=6))


def test_the_search_races_on_a_sample_and_finishes_on_everything(monkeypatch):
    y = three_levels().simulate(6000, seed=7).observations
    theirs = wh.fit(y, 3)
    assert_same_fit(wh.fit(wh.scan(y, rows=2500), 3), theirs)
    monkeypatch.setattr(survey, "SAMPLED_ROWS", 1500)
    assert_same_fit(wh.fit(wh.scan(y, rows=2500), 3), theirs, 1e-5)
    assert len(wh.select(wh.scan(y, rows=2500), [2, 3]).best.model.states) == 3


def test_the_sample_keeps_the_starts_of_short_sequences(monkeypatch):
    monkeypatch.setattr(survey, "SAMPLED_ROWS", 640)
    model = wh.HMM([[0.9, 0.1], [0.0, 1.0]], two_levels().emission, initial=0)
    walks = [model.simulate(33, seed=seed) for seed in range(60)]
    data = wh.Data.from_sequences([walk.observations for walk in walks], labels=[walk.states for walk in walks])
    ours, theirs = (wh.fit(own, transition=model.transition, initial=0) for own in (Sliced(data, 500), data))
    assert_same_fit(ours, theirs, 1e-8)


def test_symbols_labels_and_actions_outside_the_sample_are_known(monkeypatch):
    monkeypatch.setattr(survey, "SAMPLED_ROWS", 64)
    random = np.random.default_rng(8)
    words = random.choice(["a", "b", "c"], 900).astype(object)
    words[[101, 402, 803]], words[300:325] = ["once", "twice", "twice"], [f"rare {n}" for n in range(25)]
    labels, actions = np.full(900, None), np.full(900, "wait", object)
    labels[[111, 712]], actions[513] = ["up", "down"], "push"
    frame = pl.DataFrame({"word": words.tolist(), "label": labels.tolist(), "action": actions.tolist()})
    roles = {"label": "label", "inputs": "action"}
    ours, theirs = (
        wh.fit(data, transition=wh.Switched, effort=0.1, max_iterations=2).model
        for data in (cut_at(frame, [200, 450, 700], **roles), wh.Data.from_frame(frame, **roles))
    )
    assert (ours.states, ours.transition.actions, ours.columns) == (("down", "up"), ("push", "wait"), ("word",))
    assert (ours.emission.symbols, ours.emission.rare) == (theirs.emission.symbols, theirs.emission.rare)
    assert_same_inference(theirs, cut_at(frame, [200, 450, 700], **roles), wh.Data.from_frame(frame, **roles))


def test_impossible_rows_are_found_across_partitions(short_margins):
    model = wh.HMM(np.eye(2), wh.Categorical([[0.5, 0.5, 0], [0.5, 0, 0.5]], list("xab")), initial=[0.5, 0.5])
    symbols = ["x"] * 120
    symbols[3], symbols[101] = "a", "b"
    frame = pl.DataFrame({"id": ["even", "odd"] * 60, "y": symbols})
    parts = cut_at(frame, range(20, 120, 20), by="id")
    assert_allclose(model.log_likelihood(parts, "sequence"), [60 * np.log(0.5), -np.inf])
    for verb in (model.filter, model.smooth, model.viterbi, model.fit):
        with pytest.raises(wh.DataError, match="at position 50 of sequence 'odd' has probability zero"):
            verb(parts)


def test_bad_rows_are_named_by_their_place(monkeypatch):
    monkeypatch.setattr(survey, "SAMPLED_ROWS", 64)
    counts = np.arange(5000.0) % 7
    counts[3210] = -2
    model = wh.HMM(STICKY, wh.Poisson([1, 5]))
    for verb in (model.log_likelihood, model.smooth, model.fit, lambda data: wh.fit(data, 2, wh.Poisson)):
        with pytest.raises(wh.DataError, match="value -2 at position 3210 cannot"):
            verb(wh.scan(counts, rows=1000))
    with pytest.raises(wh.DataError, match="Column 0 is constant at 4"):
        wh.fit(wh.scan(np.full(500, 4.0), rows=100), 2)
    frame = pl.DataFrame({"t": [0, 1, 2, 1, 5], "y": [1, 2, 3, 4, 5]})
    with pytest.raises(wh.DataError, match="Time runs backwards at position 3: 1 follows 2"):
        model.log_likelihood(cut_at(frame, [3], time="t"))


def test_what_partitions_cannot_do_is_refused():
    y = np.arange(10.0)
    with pytest.raises(wh.ModelError, match="a matrix for each row"):
        wh.HMM(np.tile(STICKY, (10, 1, 1)), two_levels().emission, initial=0).filter(wh.scan(y))
    for call in (two_levels().residuals, lambda data: two_levels().best_paths(data, 2)):
        with pytest.raises(wh.DataError, match="needs data in memory"):
            call(wh.scan(y))
    with pytest.raises(wh.DataError, match="cannot be held out"):
        wh.select(wh.scan(y), criterion="held-out")
    assert two_levels().log_likelihood(wh.scan(y[:0])) == 0
    with pytest.raises(wh.DataError, match="nothing to learn from"):
        two_levels().fit(wh.scan(y[:0]))


@pytest.mark.parametrize("verb", ["filter", "smooth", "viterbi"])
def test_a_result_in_partitions_can_be_pickled(verb):
    model = three_levels()
    result = getattr(model, verb)(wh.scan(model.simulate(500, seed=0).observations, rows=200))
    copy = pickle.loads(pickle.dumps(result))
    assert repr(copy) == repr(result)
    assert copy.to_frame().equals(result.to_frame())
