"""The classifier of sequences, against Bayes' rule on its own models and against the true ones."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV

import wonham as wh
from wonham.sklearn import HMMClassifier

EMISSION = wh.Gaussian([[0, 0], [3, 1]], 1)
TRUE = {"brisk": wh.HMM([[0.3, 0.7], [0.7, 0.3]], EMISSION), "slow": wh.HMM([[0.9, 0.1], [0.1, 0.9]], EMISSION)}


def drawn(count, seed):
    random = np.random.default_rng(seed)
    y = random.choice(list(TRUE), count, p=[0.3, 0.7])
    return [TRUE[name].simulate(random.integers(8, 30), seed=random).observations for name in y], y


@pytest.fixture(scope="module")
def fitted():
    return HMMClassifier(states=2, emission=wh.Gaussian).fit(*drawn(60, 0))


def bayes(models, prior, X):
    return softmax([[model.log_likelihood(x) for model in models.values()] for x in X] + np.log(prior), axis=1)


def test_probabilities_follow_bayes_rule_and_classify_as_the_truth_does(fitted):
    X, y = drawn(150, 1)
    assert fitted.classes_.tolist() == list(fitted.models_) == ["brisk", "slow"]
    assert_allclose(fitted.class_prior_[0], np.mean(drawn(60, 0)[1] == "brisk"))
    assert_allclose(fitted.predict_proba(X), bayes(fitted.models_, fitted.class_prior_, X), atol=1e-12)
    best = np.mean(fitted.classes_[bayes(TRUE, [0.3, 0.7], X).argmax(axis=1)] == y)
    assert fitted.score(X, y) > best - 0.03
    assert_allclose(fitted.predict_proba([np.full((3, 2), np.nan)]), [fitted.class_prior_])


def test_forms_of_x(fitted):
    X = [x[:8] for x in drawn(5, 2)[0]]
    for same in (np.array(X), wh.Data.from_sequences(X), [x.tolist() for x in X], pd.Series(X), tuple(X)):
        assert_array_equal(fitted.predict_proba(same), fitted.predict_proba(X))


def test_it_works_with_scikit_learn(fitted):
    X, y = drawn(40, 3)
    assert GridSearchCV(HMMClassifier(), {"states": [1, 2]}, cv=2).fit(X, y).best_params_ == {"states": 2}
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict_proba(X), fitted.predict_proba(X))
    with pytest.raises(NotFittedError):
        clone(fitted).predict(X)
    with pytest.warns(ConvergenceWarning, match="'brisk'"):
        HMMClassifier(2, max_iterations=0).fit(X, y)


def test_weights_count_copies_and_a_prior_can_be_given():
    X, y = [[1, 2], [4, 3], [9, 8]], [0, 0, 1]
    weighted = HMMClassifier(1, wh.Poisson).fit(X, y, sample_weight=[2, 1, 1])
    assert_allclose(weighted.predict_proba(X), HMMClassifier(1, wh.Poisson).fit([X[0], *X], [0, *y]).predict_proba(X))
    assert HMMClassifier(1, wh.Poisson, class_prior=[0, 1]).fit(X, y).predict(X).tolist() == [1, 1, 1]


def test_a_class_knows_the_symbols_of_the_others():
    classifier = HMMClassifier(1, pseudocount=1).fit([list("aab"), list("ccb")], ["x", "y"])
    assert_allclose(classifier.predict_proba([list("ca"), list("c")]), [[0.5, 0.5], [0.25, 0.75]])


def test_a_word_must_reach_its_last_state_unless_it_is_too_short():
    X, y = [[1, 0, 20, 21], [0, 19, 22], [1, 1, 0, 2], [0, 1, 2], [50, 48, 52], [51, 49]], [0, 0, 1, 1, 2, 2]
    classifier = HMMClassifier(2, wh.Poisson, wh.LeftToRight).fit(X, y)
    assert classifier.models_[0].end[0] == 0 < classifier.models_[0].end[1]
    assert classifier.predict_proba([[1, 0]])[0, 0] < 1e-5
    assert classifier.predict([[50], [0, 20]]).tolist() == [2, 0]
    assert HMMClassifier(3, wh.Poisson, wh.LeftToRight).fit(X, y).models_[0].end is None


@pytest.mark.parametrize(
    ("options", "X", "y", "message"),
    [
        ({}, [[1.5, 2], [3, 4]], [0], "2 sequences and y has 1"),
        ({}, [[1.5, 2], [3, 4]], [0.5, 1.7], "continuous"),
        ({"class_prior": [1]}, [[1.5, 2], [3, 4]], [0, 1], "y has 2 classes"),
        ({}, [[1.5, 2], []], ["a", "b"], "Class 'b'"),
    ],
)
def test_refusals(options, X, y, message):
    with pytest.raises(ValueError, match=message):
        HMMClassifier(1, **options).fit(X, y)
