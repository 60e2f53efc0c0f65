"""Every emission on every chain, through every verb, against the oracle.

The suite takes each emission and each chain at least once. WONHAM_CAMPAIGN=n takes every pair n times, and
WONHAM_CAMPAIGN=0.25 a quarter of the pairs; WONHAM_SEED gives other trials.
"""

import itertools
import os
import pickle

import numpy as np
import pytest
from campaign import AHEAD, FOR_FITS, OPTIONS, Trial, makes_no_sense, together, trials
from campaign_chains import CHAINS
from campaign_emissions import EMISSIONS
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_close_logs, assert_close_probabilities

import wonham as wh
from wonham.learn.objective import Objective, Settings

PAIRS = list(itertools.product(EMISSIONS, CHAINS))
HAVE_MEMORY = ("autoregression", "hamilton", "diffusion", "events")
NEWTONS = (
    "poisson regression",
    "logistic regression",
    "joint of a diffusion",
    "garch",
    "joint of garch",
    "row trials",
    "beta-binomial",
    "random intercepts",
    "symbols by a formula",
    "joint of formulas",
)


@pytest.mark.parametrize(("emission", "chain"), [pair for pair in PAIRS if makes_no_sense(*pair)])
def test_a_pair_that_makes_no_sense_is_refused(emission, chain):
    trial = Trial(emission, chain, 0)
    transition = np.full((4, 3, 3), 1 / 3) if trial.kind.transition is None else trial.kind.transition
    data = wh.Data([0.0, 1.0, 0.0, 1.0], times=[0, 1, 2, 3], inputs={"x": [1.0, 2.0, 0.0, 1.0]})
    with pytest.raises(wh.ModelError, match=r"Rates|no hidden phases|cannot share"):
        wh.HMM(transition, trial.source.emission, **trial.kind.keywords).log_likelihood(data)


@trials(0)
@pytest.mark.usefixtures("routes")
def test_inference(emission, chain, seed, tmp_path):
    trial = Trial(emission, chain, seed, options=OPTIONS).draw()
    model, data = trial.model, trial.data
    truths = {number: trial.truth(rows) for number, rows in enumerate(trial.seen) if len(rows.x)}
    totals, weights = np.zeros(data.n_sequences), np.ones(data.n_sequences) if trial.weights is None else trial.weights
    totals[list(truths)] = [truth.log_likelihood for truth in truths.values()]

    def joined(name):
        return np.concatenate([getattr(truth, name) for truth in truths.values()])[trial.order]

    filtered, smoothed, best = model.filter(data), model.smooth(data), model.viterbi(data)
    assert_close_logs(model.log_likelihood(data, per="sequence"), totals)
    assert_close_logs([model.log_likelihood(data), filtered.log_likelihood, smoothed.log_likelihood], totals @ weights)
    assert_allclose(model.log_likelihood(data, per="step"), joined("steps"), rtol=1e-11, atol=1e-9)
    assert_close_probabilities(filtered.probabilities, joined("filtered"))
    assert_close_probabilities(filtered.predicted, joined("predicted"))
    assert_close_probabilities(smoothed.probabilities, joined("smoothed"))
    counts, expected = smoothed.transition_counts, sum(weights[at] * truth.counts for at, truth in truths.items())
    assert_allclose(counts.toarray() if hasattr(counts, "toarray") else counts, expected, rtol=1e-9, atol=1e-9)

    ranked, drawn = model.best_paths(data, 3), model.sample_paths(data, 2, seed=0)
    for number, truth in truths.items():
        assert_close_logs([best[number].log_probability, truth.of_path(best[number].indices)], truth.best)
        assert_close_probabilities(smoothed[number].probabilities, truth.smoothed)
        assert_close_probabilities(filtered[number].predicted, truth.predicted)
        paths = ranked[number] if data.n_sequences > 1 else ranked
        assert_close_logs(paths.log_probability, [truth.of_path(path.indices) for path in paths])
        assert_close_logs(paths.log_probability[0], truth.best)
        assert len({path.indices.tobytes() for path in paths}) == len(paths)
        assert_close_logs(drawn[0][number].log_probability, truth.of_path(drawn[0][number].indices))
        if len(truth.steps) <= 3:
            every = sorted(map(truth.of_path, itertools.product(range(trial.states), repeat=len(truth.steps))))[::-1]
            assert_close_logs(paths.log_probability, [score for score in every[:3] if score > -np.inf])

    if data.n_rows < 50:
        seen = (model.sample_paths(data, 2000, seed=0).indices[..., None] == np.arange(trial.states)).mean(axis=1)
        assert_allclose(seen, joined("smoothed"), rtol=0, atol=6 * 0.5 / 2000**0.5)

    model.save(path := tmp_path / f"model.{trial.random.choice(['json', 'toml'])}")
    for twin in (wh.load(path), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.log_likelihood(data, per="sequence"), model.log_likelihood(data, per="sequence"))
    assert_close_probabilities(pickle.loads(pickle.dumps(model.filter(data))).predicted, joined("predicted"))
    if trial.kind.transition is not None:
        future = together([rows.part(slice(-AHEAD, None)) for rows in trial.sequences])
        expected = [trial.truth(rows, ends=False).filtered[-AHEAD:] for rows in trial.sequences]
        found = model.forecast(data, steps=AHEAD, **trial.context(future))
        assert_close_probabilities(found.probabilities, np.concatenate(expected))
        if trial.source.means or (emission in HAVE_MEMORY and "gaps" not in trial.has):
            assert_allclose(np.concatenate([one.mean for one in found]), found.mean, rtol=1e-9, atol=1e-9)


@trials(4)
@pytest.mark.usefixtures("routes")
def test_streams_and_forecasts(emission, chain, seed, tmp_path):
    trial = Trial(emission, chain, seed, [[1], [3], [12], [160]], ["transform"])
    trial.has -= {"labels", "frame"}
    (whole,), lag = trial.draw().sequences, int(trial.random.choice([0, 1, 4]))
    model, rows, truth = trial.model_of(whole), whole.seen, trial.truth(whole, ends=False)
    count, live, laws = len(rows.x), model.stream(lag), []
    cuts = np.sort(trial.random.integers(min(count, 9) + 1, size=2))
    for turn, block in enumerate(np.split(np.arange(count), [*cuts, max(cuts[1], count - 2)]), seed):
        if len(block) > 9 or (len(block) and turn % 2):
            laws += list(live.extend(trial.data_of([rows.part(block)])))
        else:
            for row in map(rows.part, block):
                given = trial.context(row)
                y = row.raw[0] if len(row.raw) == 1 else row.raw
                laws.append(live.update(y, time=given.get("times"), inputs=given.get("inputs")))
        live.save(path := tmp_path / f"live.{'json' if seed % 2 else 'toml'}")
        live = wh.load_stream(path) if turn % 3 else pickle.loads(pickle.dumps(live))
    assert_close_probabilities(laws, truth.filtered[:count])
    assert_close_logs(live.log_likelihood, truth.steps[:count].sum())
    if count > lag:
        assert_close_probabilities(live.lagged, trial.truth(rows, ends=False).smoothed[-1 - lag])

    future = whole.part(slice(count, None))
    from_stream = live.forecast(steps=AHEAD, **trial.context(future))
    from_model = model.forecast(trial.data, steps=AHEAD, **trial.context(future))
    assert_close_probabilities([from_stream.probabilities, from_model.probabilities], [truth.filtered[count:]] * 2)
    if trial.source.means:
        each = trial.source.means(future)[:, trial.emits]
        expected = np.einsum("tk,tk...->t...", truth.filtered[count:], np.broadcast_to(each, (AHEAD, *each.shape[1:])))
        assert_allclose([from_stream.mean, from_model.mean], [expected] * 2, rtol=1e-8, atol=1e-9)
    elif emission in HAVE_MEMORY and count > 2 and "gaps" not in trial.has:
        assert np.isfinite(from_model.mean).all()
        assert_allclose(from_stream.mean, from_model.mean, rtol=1e-8, atol=1e-9)
    if emission != "scores":
        simulated = model.simulate(len(whole.x), seed=seed, **trial.context(whole))
        assert np.isfinite(model.log_likelihood(simulated.data))


def check_fit(fit, data):
    if not fit.random_std:  # or else it is the marginal one
        assert_allclose(fit.log_likelihood, fit.model.log_likelihood(data), rtol=1e-9)
    assert "log-likelihood" in str(fit.summary())
    for errors in fit.standard_errors().values():  # a graph's are by edge
        assert not (np.array(list(errors.values())) < 0 if isinstance(errors, dict) else errors < 0).sum()


def gradient_of(model, data):
    problem = Objective(model._process, model._process.observed(data), Settings())
    centre = problem.vector.encode(problem.start())
    point = problem.evaluate(problem.vector.decode(centre))
    return problem, centre, point, problem.vector.pull(centre, point.values, problem.gradient(point))


@trials(7, every=2)
@pytest.mark.usefixtures("routes")
def test_climbing(emission, chain, seed):
    trial = Trial(emission, chain, seed, FOR_FITS, OPTIONS)
    if (emission, chain) == ("scores", "per step"):  # without a start, there would be nothing to fit
        trial.kind = trial.kind._replace(keywords={"initial": [0.2, 0.3, 0.5]})
    trial.draw()
    model, data, start = trial.model, trial.data, trial.model.log_likelihood(trial.data)
    problem, centre, point, gradient = gradient_of(model, data)
    assert_close_logs(point.log_likelihood, start)
    assert point.emission.q_function(point.statistics).shape == (trial.states,)
    for direction in trial.random.normal(size=(2, len(centre))):
        up, down = (
            problem.evaluate(problem.vector.decode(centre + step * direction)).objective for step in (1e-6, -1e-6)
        )
        assert_allclose(gradient @ direction, (up - down) / 2e-6, rtol=1e-5, atol=1e-5 + 1e-8 * abs(start))

    fit = model.fit(data, max_iterations=4)
    assert "lowered" not in fit.reason or fit.collapsed_states  # whose likelihood is lost in rounding
    if not fit.random_std:
        assert fit.log_likelihood >= start - 1e-9 * abs(start) or fit._settings.derives_start
        assert_allclose(fit.log_likelihood, fit.model.log_likelihood(data), rtol=1e-9)

    def lessons(sequences, weights):
        problem, _, point, _ = gradient_of(trial.model_of(together(sequences)), trial.data_of(sequences, weights))
        tables = problem.gradient(point), problem.chain_m_step(point), problem.emission_m_step(point)
        parts = [tables[0][path].ravel() for path in problem.blocks]
        # An M-step may stop anywhere uphill if it has no closed form, or if a state has next to no rows.
        if emission not in NEWTONS and point.expectations.occupancy.min() > 8:
            steps = (tables[1] or {}) | (tables[2] or {})
            parts += [step.ravel() for path, step in steps.items() if not path.endswith((".df", ".size"))]
        return np.concatenate([[point.log_likelihood, problem.n_observations], *parts])

    longest = max(trial.seen, key=lambda rows: len(rows.x))
    weighted = lessons(trial.seen, [1 + (rows is longest) for rows in trial.seen])
    assert_allclose(weighted, lessons([*trial.seen, longest], None), rtol=1e-5, atol=1e-6)


@trials(10, every=6)
@pytest.mark.filterwarnings("ignore:Nothing in the model reads")  # some recipes leave out the formula
def test_searching(emission, chain, seed):
    trial = Trial(emission, chain, seed, FOR_FITS, OPTIONS)
    trial.has -= {"outliers"}
    data, recipe = trial.draw().data, trial.source.recipe
    if (emission, chain) == ("scores", "per step") and "initial" not in trial.kind.keywords:
        with pytest.raises(wh.ModelError, match="nothing to fit"):
            trial.model.fit(data)
        return None
    if recipe is None:
        return check_fit(trial.model.fit(data), data)
    options = trial.search_options() | {"effort": float(os.environ.get("WONHAM_EFFORT", "0.1"))}
    if chain == "left to right":  # the trial's may start anywhere
        options["initial"] = trial.model.initial
    if chain == "graph with shared rows" and options["formulas"]:
        with pytest.raises(wh.ModelError, match="cannot have formulas"):
            wh.fit(data, **options)
        return None
    try:
        fit = wh.fit(data, **options)
    except wh.DataError as error:
        if "gaps" in trial.has and "complete rows, too few" in str(error):
            pytest.skip("The gaps left a regression too few rows.")
        raise
    return check_fit(fit, data)
