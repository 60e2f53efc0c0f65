"""A Pfam profile, connected digits, map matching and CTC, against the results of other libraries."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wonham as wh


@pytest.fixture
def case(shared):
    def opened(name):
        data, expected = (
            json.loads((shared / "cases" / name / file).read_text()) for file in ("data.json", "expected.json")
        )
        return data, expected["reference"]

    return opened


def test_a_profile_keeps_the_edges_of_its_delete_states(case):
    given, reference = case("profile_silent")
    columns, edges = given["M"], {}
    for column, weights in enumerate(given["moves"]):
        for (source, target), weight in zip(given["move_order"], weights, strict=True):
            if weight and (source, column) != ("D", 0):
                edges[f"{source}{column}", f"{target}{column + (target != 'I')}"] = weight
    emits = {f"M{j}": j for j in range(1, columns + 1)} | {f"I{j}": columns + 1 + j for j in range(columns + 1)}
    graph = wh.Graph(edges, start="M0", end=f"M{columns + 1}", emits=emits)
    model = wh.HMM(graph, wh.Categorical(given["match"] + given["insert"], list(given["alphabet"])))
    data = wh.Data.from_sequences([list(given["sequences"][name]["seq"]) for name in reference["per_sequence"]])
    expected = reference["per_sequence"].values()
    assert_allclose(model.log_likelihood(data, "sequence"), [one["log_likelihood"] for one in expected], rtol=1e-11)
    for path, one in zip(model.viterbi(data), expected, strict=True):
        assert path.nodes[1:-1].tolist() == one["path"]
        assert_allclose(path.log_probability, one["viterbi_log_probability"], rtol=1e-11)
    # Despite its name, the reference's value is that of two steps. A separate recursion gives -1949.009251 for one.
    fit = model.fit(data, fixed="emission", method="em", max_iterations=2)
    assert_allclose(fit.history[1], -1949.009251, atol=1e-6)
    assert_allclose(fit.log_likelihood, reference["total_log_likelihood_after_one_EM_step_on_moves_only"], rtol=1e-9)


def test_connected_digits(case):
    given, reference = case("connected_digits")
    words = {}
    for digit, matrix in enumerate(np.array(given["word_transitions"])):
        matrix[4, 4], rows = 0.8, slice(5 * digit, 5 * digit + 5)
        emission = wh.Gaussian(given["mean"][rows], given["std"][rows])
        words[digit] = wh.HMM(matrix, emission, initial=0, end=[0, 0, 0, 0, 0.2])
    lexicon = wh.Lexicon(words)
    frames, transcripts = ([one[key] for one in given["utterances"]] for key in ("mfcc", "words"))
    for aligned, y, transcript, one in zip(
        lexicon.align(frames, transcripts), frames, transcripts, reference, strict=True
    ):
        path = (model := lexicon.model(transcript)).viterbi(y)
        assert path.indices.tolist() == aligned.nodes.tolist() == one["path"]
        assert_allclose([path.log_probability, aligned.log_probability], one["viterbi_log_probability"], rtol=1e-11)
        assert_allclose([model.log_likelihood(y), aligned.log_likelihood], one["log_likelihood"], rtol=1e-11)
        assert [run.state for run in aligned.segments()] == transcript == lexicon.align(y, transcript).words


def test_map_matching(case):
    for trip, one in zip(*case("map_matching"), strict=True):
        path = wh.Trellis(trip["log_emission"], trip["log_weight"]).viterbi()
        assert_allclose(path.log_probability, one["best_log_weight"], rtol=1e-11)
        assert path.indices.tolist() == one["candidate_index"]


def test_ctc(case):
    given, reference = case("ctc_forced_alignment")
    frames, targets = ([one[key] for one in given] for key in ("log_probs", "target"))
    singly = map(wh.ctc_align, frames, targets)
    for *both, target, one in zip(wh.ctc_align(frames, targets), singly, targets, reference, strict=True):
        for aligned in both:
            assert_allclose(aligned.log_likelihood, one["log_likelihood_torch"], rtol=1e-11)
            assert_allclose(aligned.log_probability, one["best_score_numpy"], rtol=1e-11)
            assert aligned.states.tolist() == one["best_path_numpy"]
            assert [run.state for run in aligned.segments()] == target
