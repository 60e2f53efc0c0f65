"""Symbols that a Categorical did not see in training."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wonham as wh

WORDS = [f"{start}{vowel}" for start in "bcdfg" for vowel in "aeiou"]
SENTENCES = [["we", f"{word}ked", f"{word.title()}ton"] for word in WORDS]
TAGGED = wh.Data.from_sequences(SENTENCES, labels=[["pronoun", "verb", "name"]] * len(SENTENCES))


def tagger(unseen, **options):
    return wh.fit(TAGGED, emission=wh.Categorical.of(unseen=unseen), **options)


def treebank(path):
    sentences = [
        [line.split("\t") for line in block.split("\n")] for block in path.read_text("utf-8").strip().split("\n\n")
    ]
    return [[[token[field] for token in sentence] for sentence in sentences] for field in (0, 1)]


@pytest.mark.parametrize("pseudocount", [0, 0.1])
def test_part_of_speech(shared, pseudocount):
    folder = shared / "cases/pos_ewt"
    (words, tags), (new_words, new_tags) = treebank(folder / "train.tsv"), treebank(folder / "test.tsv")
    train, test = wh.Data.from_sequences(words, labels=tags), wh.Data.from_sequences(new_words)
    plain, text = (
        wh.fit(train, emission=emission, pseudocount=pseudocount, initial="free").model
        for emission in (wh.Categorical, wh.Categorical.of(unseen="text"))
    )
    right = [np.sum(model.viterbi(test).states == np.concatenate(new_tags)) for model in (plain, text)]
    expected = json.loads((folder / "expected.json").read_text())["models"]["lidstone_unknown_symbol"]
    if pseudocount:
        assert right[0] == pytest.approx(expected["correct"]["value"], abs=3)
        assert plain.log_likelihood(test) == pytest.approx(expected["test_loglik"]["value"], abs=1e-4)
    else:
        assert right[0] > expected["correct"]["value"]
    assert right[1] >= 0.89 * test.n_rows


def test_a_closed_alphabet_refuses_a_typo():
    fitted = wh.fit(list("ACGTTGCAN" + "ACGT" * 20), states=2, emission=wh.Categorical).model
    for model in fitted, tagger("refuse").model, wh.HMM([[1]], wh.Categorical([[0.5, 0.5]], ["A", "C"])):
        with pytest.raises(wh.DataError, match="Unknown symbol 'U'"):
            model.log_likelihood(["U"])


@pytest.mark.parametrize(("pseudocount", "policy"), [(0, "rare"), (0.1, "symbol")])
def test_the_default_for_an_open_alphabet_keeps_probabilities_summing_to_one(pseudocount, policy):
    model = tagger("auto", pseudocount=pseudocount).model
    assert model.emission.unseen == policy
    flat = wh.HMM(model.transition, model.emission, initial=np.ones(3) / 3)
    every = wh.Data.from_sequences([[symbol] for symbol in (*model.emission.symbols[:-1], "new")])
    assert np.exp(flat.log_likelihood(every, per="sequence")).sum() == pytest.approx(1)


def test_text_goes_by_shape_and_ending():
    model = tagger("text").model
    flat = wh.HMM(np.ones((3, 3)) / 3, model.emission, states=model.states)
    assert flat.viterbi(["Boston", "walked", "we"]).states.tolist() == ["name", "verb", "pronoun"]


@pytest.mark.parametrize("unseen", ["auto", "symbol", "rare", "text"])
def test_files_and_streams(unseen, tmp_path):
    fit, sentence = tagger(unseen, pseudocount=0.01), ["we", "walked", None, "Boston", "baked", 7]
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(TAGGED), rel=1e-12)
    expected = fit.model.filter(sentence)
    fit.model.save(tmp_path / "model.toml")
    for twin in wh.load(tmp_path / "model.toml"), pickle.loads(pickle.dumps(fit.model)):
        live = twin.stream()
        assert_allclose([live.update(word) for word in sentence], expected.probabilities, atol=1e-12)
        assert live.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-12)


def test_a_fit_reuses_the_alphabet():
    model = wh.HMM([[0.9, 0.1], [0.2, 0.8]], wh.Categorical([[0.7, 0.3], [0.1, 0.9]]), initial=0)
    assert model.fit([0, 1, None, 1, 1, 0]).model.emission.alphabet is model.emission.alphabet


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unseen": "guess"}, "must be one of"),
        ({"unseen": "symbol", "symbols": ["a", "b"]}, "must be '<unseen>'"),
        ({"rare": ["a"]}, "needs unseen="),
        ({"unseen": "rare", "rare": ["z"]}, "'z' is not one of the symbols"),
    ],
)
def test_invalid_policies(options, message):
    with pytest.raises(wh.ModelError, match=message):
        wh.Categorical([[0.5, 0.5]], **{"symbols": ["a", "<unseen>"]} | options)
