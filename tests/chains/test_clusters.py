"""A mixture of models, against its clusters taken one at a time."""

import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, special

import wonham as wh

WEIGHTS, FIRSTS = [0.7, 0.3], [[0.6, 0.4], [0.5, 0.5]]
MATRICES, MEANS = [[[0.95, 0.05], [0.05, 0.95]], [[0.2, 0.8], [0.7, 0.3]]], [[0.0, 4.0], [0.5, 5.0]]
MIXTURE = wh.HMM(wh.Clusters(WEIGHTS, FIRSTS, MATRICES), wh.Gaussian(np.ravel(MEANS), 1))


def panel(sequences=60, rows=20):
    drawn = [MIXTURE.simulate(rows, seed=seed) for seed in range(sequences)]
    return wh.Data.from_sequences([one.observations for one in drawn]), np.array([one.indices[0] // 2 for one in drawn])


@pytest.fixture(scope="module")
def fitted():
    data, clusters = panel()
    return wh.fit(data, ["low", "high"], wh.Gaussian, clusters=2), data, clusters


def test_memberships_follow_from_the_likelihood_under_each_cluster():
    data = wh.Data.from_sequences([[0.1, 4.2, None, 0.3], [], [3.9], [0.2, 0.1, 0.4, 5.0]])
    alone = [wh.HMM(A, wh.Gaussian(m, 1), initial=p) for A, m, p in zip(MATRICES, MEANS, FIRSTS, strict=True)]
    joint = np.column_stack([one.log_likelihood(data, per="sequence") for one in alone]) + np.log(WEIGHTS)
    assert_allclose(MIXTURE.log_likelihood(data, per="sequence"), special.logsumexp(joint, axis=1), atol=1e-12)
    plain = wh.HMM(linalg.block_diag(*MATRICES), MIXTURE.emission, initial=MIXTURE.initial)
    for model in (MIXTURE, plain):
        assert_allclose(model.memberships(data), special.softmax(joint, axis=1), atol=1e-12)
    assert_allclose(MIXTURE.stationary(), np.concatenate([0.7 * alone[0].stationary(), 0.3 * alone[1].stationary()]))


def test_a_search_tells_clusters_apart_by_their_moves(fitted):
    fit, data, clusters = fitted
    assert fit.log_likelihood > MIXTURE.fit(data).log_likelihood - 1e-4
    assert fit.n_parameters == 1 + 2 + 4 + 8
    assert fit.model.states == ("low 0", "high 0", "low 1", "high 1")
    assert_array_equal(fit.model.memberships(data).argmax(axis=1), clusters)
    assert_allclose(fit.model.transition.transitions, MATRICES, atol=0.1)
    assert_allclose(fit.model.emission.mean, np.ravel(MEANS), atol=0.3)
    assert_allclose(fit.model.transition.weights, fit.model.memberships(data).mean(axis=0), atol=1e-6)
    assert_allclose(fit.log_likelihood, fit.model.log_likelihood(data))


def test_the_weights_have_the_errors_of_a_proportion(fitted):
    fit, _, clusters = fitted
    expected = (clusters.var() / len(clusters)) ** 0.5
    assert_allclose(fit.standard_errors()["clusters"], expected, rtol=0.02)
    assert_allclose(fit.bootstrap(40).standard_errors()["clusters"], expected, rtol=0.35)
    assert "initial[1, high 1]" in fit.summary()


def test_restrictions_by_path(fitted):
    _, data, _ = fitted
    ties = [["emission.mean[0]", "emission.mean[2]"]]
    held = MIXTURE.fit(data, fixed={"clusters": [0.5, 0.5], "initial": None}, shared=ties, initial="free").model
    assert_array_equal([held.transition.weights, *held.transition.initial], [[0.5, 0.5], *FIRSTS])
    assert held.emission.mean[0] == held.emission.mean[2]


def test_each_cluster_has_its_own_size_and_chain():
    data, _ = panel(12, 10)
    options = {"clusters": 2, "effort": 0.2, "max_iterations": 3}
    chain = wh.fit(data, [1, 3], transition=wh.LeftToRight, **options).model.transition
    assert chain.cluster_of.tolist() == [0, 1, 1, 1]
    assert chain.initial[1].tolist() == [1, 0, 0]
    assert not np.tril(chain, -1).any()
    assert wh.fit(data, 2, transition=wh.LeftToRight, initial="free", **options).model.initial.all()
    chain = wh.fit(data, transition=[np.eye(2), np.full((3, 3), 1 / 3)], **options).model.transition
    assert_array_equal(chain.matrix > 0, linalg.block_diag(np.eye(2), np.ones((3, 3))))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: wh.fit(data, [2, 2, 2], clusters=2), "states has 3 entries"),
        (lambda data: wh.fit(data, 2, clusters=0), "clusters is 0"),
        (lambda data: wh.fit(data, 2, clusters=5), "4 sequences"),
        (lambda data: wh.fit(data, 600, clusters=2), "all the clusters"),
        (lambda data: wh.fit(data, 2, clusters=2, initial="stationary"), "'auto' or 'free'"),
        (lambda data: wh.fit(data, 2, clusters=2, end=True), "not with a Clusters chain"),
        (lambda data: wh.fit(data, 2, clusters=2, transition=wh.SemiMarkov), "one fixed matrix"),
        (lambda data: wh.fit(data, 2, transition=wh.Clusters), "number of clusters"),
        (lambda data: wh.HMM(MATRICES[0], wh.Poisson([1, 2])).memberships([1]), "no mixture"),
        (lambda data: wh.HMM(MIXTURE.transition, MIXTURE.emission, initial=0), "takes no initial="),
        (lambda data: wh.Clusters(WEIGHTS, FIRSTS[:1], MATRICES), "each of the 2 clusters"),
        (lambda data: wh.Clusters(WEIGHTS, [[1], [1]], MATRICES), "a row and a column for each"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((wh.ModelError, wh.DataError), match=message):
        call(panel(4, 5)[0])


def test_published_mixture_of_school_leavers(shared):
    folder = shared / "cases" / "mvad_mixture"
    known = json.loads((folder / "expected.json").read_text())["reference"]
    rows = csv.DictReader((folder / "data.csv").read_text().splitlines())
    data = wh.Data.from_sequences([list(row["months"]) for row in rows])
    chain = wh.Clusters(known["cluster_weights"], known["initial"], known["transition"])
    model = wh.HMM(chain, wh.Categorical(np.vstack(known["emission"]), known["symbols"]))
    assert_allclose(model.log_likelihood(data), known["loglik"], atol=1e-4)
    assert_allclose(model.memberships(data)[:10], known["posterior_first_10"], atol=1e-8)
    assert np.bincount(model.memberships(data).argmax(axis=1)).tolist() == known["cluster_sizes_by_posterior_mode"]
    fit = wh.fit(data, [3, 4], wh.Categorical, clusters=2)
    assert (fit.log_likelihood > known["loglik"], fit.n_parameters) == (True, known["n_parameters"])
