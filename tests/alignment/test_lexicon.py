"""A lexicon's batches, against the graph of each transcript and against one step of EM worked out from those."""

import itertools
import json
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from places import SAVED
from problems import assert_close_logs
from scipy.special import logsumexp

import wonham as wh


def random_lexicon(family=lambda means: wh.Gaussian(means, 1)):
    """Words of one to three states, which may start and end anywhere."""
    random, words = np.random.default_rng(0), {}
    for word, size in zip("abc", (1, 2, 3), strict=True):
        rows = random.dirichlet(np.full(size + 1, 3), size)
        emission = family(random.uniform(1, 9, size))
        words[word] = wh.HMM(rows[:, :-1], emission, initial=random.dirichlet(np.ones(size)), end=rows[:, -1])
    return wh.Lexicon(words)


def spoken(lexicon, count, seed=0):
    random = np.random.default_rng(seed)
    transcripts = [random.choice(np.array([*lexicon], object), random.integers(1, 8)).tolist() for _ in range(count)]
    drawn = [[lexicon[word].simulate(999, seed=random).observations for word in words] for words in transcripts]
    return [np.concatenate(parts) for parts in drawn], transcripts


def test_alignments_are_the_best_paths_of_the_joined_models():
    sequences, transcripts = spoken(lexicon := random_lexicon(), 12)
    together = pickle.loads(pickle.dumps(lexicon.align(sequences, [" ".join(words) for words in transcripts])))
    assert together.transcripts == transcripts
    for aligned, y, words in zip(together, sequences, transcripts, strict=True):
        path = (model := lexicon.model(words)).viterbi(y)
        assert_close_logs(
            [aligned.log_probability, aligned.log_likelihood], [path.log_probability, model.log_likelihood(y)]
        )
        pieces = [lexicon[run.state].viterbi(y[run.start : run.stop]).log_probability for run in aligned.segments()]
        assert_close_logs(sum(pieces), path.log_probability)


@pytest.mark.parametrize("penalty", [0, 4])
def test_recognition_finds_the_best_of_all_transcripts(penalty):
    lexicon, y = random_lexicon(), np.array([2.0, 7.5, 1.1, 4.0])
    strings = [words for count in range(1, 5) for words in itertools.product("abc", repeat=count)]
    each, costs = (
        lexicon.align([y] * len(strings), strings),
        np.array([len(words) for words in strings]) * (np.log(3) + penalty),
    )
    best = np.array([one.log_probability for one in each]) - costs
    found = lexicon.recognise([y[:2], y], penalty=penalty)[1]
    assert tuple(found.words) == strings[best.argmax()]
    assert (found.nodes == each[int(best.argmax())].nodes).all()
    assert_close_logs(
        [found.log_probability, found.log_likelihood], [best.max(), logsumexp(each.log_likelihoods - costs)]
    )


@pytest.mark.parametrize(
    "family", [lambda means: wh.Gaussian(means, 1), lambda means: wh.StudentT(means, 1, 8), wh.Poisson]
)
def test_a_step_of_em_pools_the_counts_of_every_use_of_a_word(family):
    sequences, transcripts = spoken(lexicon := random_lexicon(family), 6)
    weights, moves, rows, sums = [1, 2, 0, 1, 3, 1], np.zeros((3, 3)), np.zeros(3), np.zeros(3)
    for y, words, weight in zip(sequences, transcripts, weights, strict=True):
        smoothed = (model := lexicon.model(words)).smooth(y)
        for place in (place for place, word in enumerate(words) if word == "c"):
            own = [model.states.index(f"{place}:c/{state}") for state in range(3)]
            moves += weight * smoothed.transition_counts[np.ix_(own, own)]
            rows += weight * smoothed.probabilities[:, own].sum(axis=0)
            sums += weight * y @ smoothed.probabilities[:, own]
    data = wh.Data.from_sequences(sequences, weights=weights)
    fit = lexicon.fit(data, transcripts, method="em", max_iterations=1)
    assert_allclose(fit["c"].transition, moves / rows[:, None], rtol=1e-9)
    assert_allclose(fit["c"].initial, (rows - moves.sum(axis=0)) / (rows.sum() - moves.sum()), rtol=1e-9)
    if not isinstance(fit["c"].emission, wh.StudentT):
        assert_allclose(fit["c"].emission.means(), sums / rows, rtol=1e-9)
    assert_close_logs(fit.log_likelihood, fit.align(data, transcripts).log_likelihoods @ weights)
    assert fit.history[1] > fit.history[0]


def test_words_are_learnt_from_transcripts_alone():
    means = {"up": [[0, 0], [4, 1]], "down": [[8, 3], [1, 7]], "left": [[-4, 2], [3, -5]]}
    true = wh.Lexicon(
        {word: wh.HMM(wh.LeftToRight(2, [0.8, 0.2]), wh.Gaussian(own, 1), end=[0, 0.2]) for word, own in means.items()}
    )
    sequences, transcripts = spoken(true, 60)
    frame = pl.concat(pl.DataFrame(y, ["x", "z"]).with_columns(take=pl.lit(f"t{at}")) for at, y in enumerate(sequences))
    data = wh.Data.from_frame(frame, by="take")
    flat = wh.Lexicon.flat(data, [*means, "unsaid"], 2)
    fit = pickle.loads(pickle.dumps(flat.fit(data, {f"t{at}": words for at, words in enumerate(transcripts)})))
    assert fit.converged
    for word, own in means.items():
        assert_allclose(fit[word].emission.mean, own, atol=0.25)
    assert_allclose(fit["unsaid"].emission.mean, flat["unsaid"].emission.mean)
    heard = fit.lexicon.recognise(wh.Data.from_frame(frame.select("z", "take", "x"), by="take")).transcripts
    assert np.mean([a == b for a, b in zip(heard, transcripts, strict=True)]) > 0.9


def test_faults_are_named():
    word = wh.HMM(wh.LeftToRight(2), wh.Gaussian([0, 5], 1), end=[0, 0.5])
    for words, message in [
        ({"a": wh.HMM(wh.LeftToRight(2), word.emission)}, "'a' has no end probabilities"),
        ({"a": word, "b": wh.HMM([[0.5]], wh.Poisson([1]), end=[0.5])}, "Gaussian and Poisson"),
        ({"a": word, "b": wh.HMM([[0.5]], wh.Gaussian([[0, 0]], 1), end=[0.5])}, r"differ in emission\.mean"),
    ]:
        with pytest.raises(wh.ModelError, match=message):
            wh.Lexicon(words)
    for data, transcripts, message in [
        ([0, 5], ["upp"], "'upp', which the lexicon lacks.*'up'"),
        ([[0, 5], [0, 5, 0]], ["up", "up up"], "sequence 1 needs at least 4 rows, and there are 3"),
        ([[0, 5], [0, 5, 0]], ["up"], "2 sequence.*1 transcripts"),
        ([[0, 5], [0, 5, 0]], [["up"], []], "one or more words"),
        ([0, np.inf], "up", "position 1"),
    ]:
        with pytest.raises(wh.DataError, match=message):
            wh.Lexicon({"up": word}).align(data, transcripts)


def test_a_network_may_score_the_states_of_the_words():
    words = {
        word: wh.HMM(wh.LeftToRight(size), wh.Scores(), end=[0] * (size - 1) + [0.5])
        for word, size in (("a", 2), ("b", 1), ("c", 2))
    }
    lexicon, scores = wh.Lexicon(words), np.log(0.01 + np.eye(5)[[2, 2, 0, 1, 1, 2]])
    assert lexicon.recognise(scores).words == ["b", "a", "b"]
    assert_close_logs(lexicon.align(scores, "b a b").log_likelihood, lexicon.model("b a b").log_likelihood(scores))
    assert_allclose(lexicon.fit(scores, "b a b", method="em", max_iterations=1)["b"].end, 2 / 3, atol=0.02)


@pytest.mark.parametrize("name", ["words.toml", "words.json"])
def test_a_lexicon_survives_its_file(tmp_path, name):
    lexicon = wh.load_lexicon(SAVED / "lexicons" / "gestures.toml")
    assert_close_logs(lexicon.align([0, 5, 9], ["up", 7]).log_likelihood, 3 * np.log(0.5) - 1.5 * np.log(2 * np.pi))
    sequences, transcripts = spoken(lexicon, 20)
    (fit := lexicon.fit(sequences, transcripts)).save(tmp_path / name)
    assert wh.load_lexicon(tmp_path / name).align(sequences, transcripts).log_likelihood == pytest.approx(
        fit.log_likelihood, rel=1e-13
    )


@pytest.mark.parametrize("key", ["version", "words", "models", "word0", "transition"])
@pytest.mark.parametrize("junk", [None, 2, "up", [], [[]], ["a", "a"], {}, {"word0": 1}])
def test_a_damaged_file_is_refused(tmp_path, key, junk):
    wh.load_lexicon(SAVED / "lexicons" / "gestures.toml").save(path := tmp_path / "words.json")
    document = json.loads(path.read_text())
    next(table for table in (document, document["models"], document["models"]["word0"]) if key in table)[key] = junk
    path.write_text(json.dumps(document))
    with pytest.raises(wh.ModelError, match=r"words\.json"):
        wh.load_lexicon(path)


def test_a_flat_start_lets_the_components_of_a_mixture_part():
    random, transcripts = np.random.default_rng(0), [["a", "b"], ["b", "a"], ["a"], ["b"]] * 3
    means = [np.repeat([10 * (word == "b") for word in words], 16) for words in transcripts]
    recordings = [random.normal(row + random.choice([-1, 1], len(row)), 0.1) for row in means]
    flat = wh.Lexicon.flat(recordings, transcripts, {"a": 1, "b": 1}, wh.Mixture)
    trained = flat.fit(recordings, transcripts)
    found = [sorted(part.mean[0] for part in trained[word].emission.components) for word in "ab"]
    assert_allclose(found, [[-1, 1], [9, 11]], atol=0.05)


@pytest.mark.parametrize("words", ["a b c", ["a b", "c a"], [["a", "b"], ["c"]], {"first": "a b", "second": ["c"]}])
def test_a_flat_start_finds_the_words_in_any_form_of_transcripts(words):
    assert list(wh.Lexicon.flat([0.1, 5.2, 4.9, 9.0], words, 1)) == ["a", "b", "c"]
