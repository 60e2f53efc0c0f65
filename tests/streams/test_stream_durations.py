"""Streams of semi-Markov chains whose visits outlast their first chains, against a filter that keeps every age."""

import gc
import json
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from places import SAVED
from problems import assert_close_logs, assert_close_probabilities
from scipy import special, stats

import wonham as wh
from wonham.chains.semi_markov import live_filter

SWAP, ONE_WAY = np.array([[0.0, 1], [1, 0]]), np.array([[0.0, 1, 0], [0, 0, 1], [0, 0, 1]])
DURATIONS = {
    "poisson": wh.Poisson([3, 5]),
    "rising hazard": wh.NegativeBinomial([1, 2], [4, 3]),
    "falling hazard": wh.NegativeBinomial([0.3, 0.5], [0.5, 0.2]),
}


def by_every_age(model, y):
    """The filtered laws and the log-likelihood. A visit is known by the number of rows that it has left."""
    chain, extra = model.transition, np.arange(len(y) + 600)[:, None]
    if isinstance(own := chain.durations, wh.Poisson):
        lengths = stats.poisson.logpmf(extra, own.rate)
    else:
        lengths = stats.nbinom.logpmf(extra, own.size, own.size / (own.size + own.mean))
    first = np.logaddexp.accumulate(lengths[::-1])[::-1] if chain.censored else lengths
    scores = np.nan_to_num(stats.norm.logpdf(np.array(y)[:, None], model.emission.mean, model.emission.std))
    with np.errstate(divide="ignore"):
        logs, jumps, laws = np.log(model.initial) + first - special.logsumexp(first, 0), np.log(chain.jumps), []
    for row in scores:
        totals = np.logaddexp.reduce(logs := logs + row)
        laws.append(special.softmax(totals))
        entering = np.logaddexp.reduce(logs[0, :, None] + jumps)
        logs = np.logaddexp(np.vstack([logs[1:], np.full(len(row), -np.inf)]), entering + lengths)
    return np.array(laws), special.logsumexp(totals)


def long_visits(kind, censored=False, gap=40):
    model = wh.HMM(wh.SemiMarkov(SWAP, DURATIONS[kind], censored), wh.Gaussian([0, gap], 1), initial=[0.6, 0.4])
    return model, np.repeat([0.0, gap, 0, gap], [330, 3, 5, 262]) + np.random.default_rng(0).normal(size=600)


def fed(live, y, way):
    return live.extend(y) if way == "extend" else np.array([live.update(value) for value in y])


@pytest.mark.parametrize("kind", DURATIONS)
@pytest.mark.parametrize(("censored", "gap"), [(False, 40), (True, 40), (False, 6)])
def test_it_is_the_filter_however_long_a_visit_lasts(kind, censored, gap):
    model, y = long_visits(kind, censored, gap)
    laws, total = by_every_age(model, np.append(y, np.full(400, np.nan)))
    for way in "extend", "update":
        live = model.stream()
        assert_close_probabilities(fed(live, y, way), laws[:600])
        assert_close_logs(live.log_likelihood, total)
        assert_close_probabilities(live.predicted, laws[600])
        assert_close_probabilities(live.forecast(steps=400).probabilities, laws[600:])
    assert_close_probabilities(model.filter(y).probabilities, laws[:600])
    assert_close_probabilities(
        model.stream().forecast(steps=200).probabilities, by_every_age(model, np.full(200, np.nan))[0]
    )


@pytest.mark.parametrize("way", ["json", "toml", "pickle"])
def test_lagged_and_saving_span_a_change_of_chain(way, tmp_path):
    (model, y), path = long_visits("poisson", censored=True, gap=25), tmp_path / f"live.{way}"
    live, twin = model.stream(lag=80), model.stream(lag=80)
    for start, stop, how in (0, 90, "update"), (90, 320, "extend"), (320, 405, "update"), (405, 600, "extend"):
        assert_array_equal(fed(live, y[start:stop], how), fed(twin, y[start:stop], how))
        if way != "pickle":
            live.save(path)
        live = pickle.loads(pickle.dumps(live)) if way == "pickle" else wh.load_stream(path)
        assert_close_probabilities(live.lagged, model.smooth(y[:stop]).probabilities[-81])
        assert_equal([live.lagged, live.log_likelihood], [twin.lagged, twin.log_likelihood])


def test_an_autoregression_forecasts_from_within_a_long_visit():
    emission = wh.Autoregressive([[0.5], [0.1]], intercept=[0, 30], std=[1, 1])
    model, y = wh.HMM(wh.SemiMarkov(SWAP, DURATIONS["rising hazard"]), emission, initial=0), np.sin(np.arange(200))
    fed(live := model.stream(), y, "update")
    assert_allclose(live.forecast(steps=90).mean, model.forecast(y, steps=90).mean, atol=1e-9)


def test_the_ages_shrink_again_and_a_refused_block_leaves_them_as_they_were():
    model = wh.HMM(wh.SemiMarkov(SWAP, DURATIONS["poisson"]), wh.Categorical(np.eye(3)[:2]), initial=0)
    live = model.stream()
    live.extend([0] * 1000)
    before = pickle.dumps(live)
    with pytest.raises(wh.DataError, match="position 900"):
        live.extend([0] * 900 + [2])
    assert pickle.dumps(live) == before
    live.extend([1, 1, 0, 0] * 100)
    assert len(pickle.dumps(live)) < len(before) / 2


def one_way(followed=None):
    chain = wh.SemiMarkov(ONE_WAY, wh.NegativeBinomial([3, 3, 1], [2, 2, 1]), followed=followed)
    return wh.HMM(chain, wh.Gaussian([0, -30, 10], 1), initial=0)


COMEBACK = np.repeat([0.0, 10, 0], [5, 400, 500])


def test_a_state_that_is_far_behind_wins_later():
    laws, total = by_every_age(one_way(), COMEBACK)
    assert laws[404, 0] == 0 and laws[-1, 0] > 0.99
    assert_close_probabilities((live := one_way().stream()).extend(COMEBACK), laws)
    assert_close_logs(live.log_likelihood, total)


def test_a_state_that_is_left_for_good_is_abandoned_and_its_return_is_refused(monkeypatch):
    monkeypatch.setattr(live_filter, "_LEAST_FOLLOWED", 100)
    laws, live, sizes = by_every_age(one_way(), COMEBACK)[0], one_way().stream(), []
    for _ in range(3):
        live.extend(np.full(500, 10.0))
        sizes.append(len(pickle.dumps(live)))
    assert sizes[2] < 1.1 * sizes[0]

    assert_close_probabilities((live := one_way().stream()).extend(COMEBACK[:450]), laws[:450])
    live = pickle.loads(pickle.dumps(live))
    with pytest.raises(wh.DataError, match=r"over 100 rows.*larger followed="):
        for y, law in zip(COMEBACK[450:], laws[450:], strict=True):
            before = live.log_likelihood, live.predicted
            assert_close_probabilities(live.update(y), law)
    assert_equal((live.log_likelihood, live.predicted), before)
    assert_close_probabilities(one_way(followed=1000).stream().extend(COMEBACK), laws)


def test_a_visit_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("wonham.chains.semi_markov.expansion.MOST_PAIRS", 700)
    live = wh.HMM(wh.SemiMarkov(SWAP, wh.Poisson([2, 7])), wh.Categorical(np.eye(2)), initial=0).stream()
    with pytest.raises(wh.ModelError, match="limits are 700 pairs"):
        live.extend([0] * 700)
    assert_close_probabilities(live.update(0), [1, 0])


@pytest.mark.parametrize(
    ("name", "seen"),
    [("stream_semi_markov.json", [0.2, -0.5, 9.0, 10.5]), ("stream_semi_markov_ages.json", [30.0] * 2 + [0.0] * 63)],
)
def test_a_saved_stream_always_opens_whether_or_not_it_names_its_ages(name, seen):
    live, model = wh.load_stream(SAVED / name), wh.load(SAVED / name)
    assert_close_probabilities(live.lagged, model.smooth(seen).probabilities[-1 - live.lag])
    laws, total = by_every_age(model, y := seen + [0.0] * 200)
    assert_close_probabilities(fed(live, y[len(seen) :], "update"), laws[len(seen) :])
    assert_close_logs(live.log_likelihood, total)


def test_the_remembered_chains_go_with_their_model():
    model, y = long_visits("poisson")
    model.smooth(y), model.stream().extend(y)
    chains = [weakref.ref(process.chain) for process in model._process._kept.values()]
    del model
    gc.collect()
    assert chains and not any(chain() for chain in chains)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ages": [3]}, "each of 2 states"),
        ({"ages": [10**9, 1]}, "250,000"),
        ({"room": -1}, "room is -1"),
        ({"recent_ages": 3}, "recent_ages must be a list"),
        ({"abandoned": [0]}, "abandoned has 1 entries"),
    ],
)
def test_a_damaged_file_is_refused(changes, message, tmp_path):
    document = json.loads((SAVED / "stream_semi_markov.json").read_text())
    document["stream"] |= changes
    (tmp_path / "live.json").write_text(json.dumps(document))
    with pytest.raises(wh.ModelError, match=message):
        wh.load_stream(tmp_path / "live.json")


def test_long_visits_elsewhere_do_not_bring_an_abandoned_state_back(monkeypatch):
    """The shadow overrates every long visit, so it must let go of the paths that have joined the others."""
    monkeypatch.setattr(live_filter, "_LEAST_FOLLOWED", 100)
    monkeypatch.setattr(live_filter, "_FAR", 100)
    chain = wh.SemiMarkov([[0, 1, 0], [0, 0, 1], [0, 1, 0]], wh.Poisson([2, 2, 2]))
    model = wh.HMM(chain, wh.Gaussian([-2, 0, 30], 1), initial=0)
    y = np.append(np.zeros(60), np.tile(np.repeat([0.0, 30], 120), 12))
    assert_close_probabilities(fed(live := model.stream(), y, "extend")[-1], model.filter(y).probabilities[-1])
    assert_close_logs(live.log_likelihood, model.log_likelihood(y))
