"""CTC against a list of every labelling of the frames, and long utterances against short ones."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import assert_close_logs
from scipy.special import log_softmax, logsumexp

import wonham as wh
from wonham.alignment import ctc


@pytest.mark.parametrize("blank", [0, 2, -1])
@pytest.mark.parametrize("target", [[], [1], [1, 1], [1, 3, 1], [3, 3, 1, 1]])
def test_it_sums_and_maximises_over_every_labelling(target, blank):
    frames, target = np.random.default_rng(len(target)).normal(size=(6, 5)) * 3, np.array(target, int)
    scores = {
        labels: frames[range(6), labels].sum()
        for labels in itertools.product({blank % 5, 1, 3}, repeat=6)
        if [label for label, _ in itertools.groupby(labels) if label != blank % 5] == target.tolist()
    }
    aligned = pickle.loads(pickle.dumps(wh.ctc_align(frames, target, blank)))
    assert_close_logs(
        [aligned.log_likelihood, aligned.log_probability], [logsumexp([*scores.values()]), max(scores.values())]
    )
    assert tuple(aligned.states) == max(scores, key=scores.get)
    assert aligned.words == target.tolist()


@pytest.mark.parametrize("fit", [0, 3, 12])
@pytest.mark.parametrize("labels", [0, 3, 150, 270])
def test_a_long_utterance_in_blocks_gives_the_same_answer(monkeypatch, fit, labels):
    """With a narrow beam and a transcript that fits the frames badly, the first pass loses the best path."""
    random = np.random.default_rng(labels)
    target, frames = random.integers(1, 6, labels), random.normal(size=(400, 6))
    frames[np.sort(random.choice(400, labels, replace=False)), target] += fit
    frames[100:130, 1] += 3 * fit
    frames = log_softmax(frames, axis=1)
    whole = wh.ctc_align(frames, target)
    assert whole.log_probability <= whole.log_likelihood  # both are worked out now, before the sizes change
    for name, value in {"_CELLS_TRACED": 300, "_CELLS_SUMMED": 300, "_BLOCK": 7, "_BEAM": 1.0}.items():
        monkeypatch.setattr(ctc, name, value)
    _, in_blocks = wh.ctc_align([frames[:5], frames], [[1], target])
    assert_close_logs(
        [in_blocks.log_likelihood, in_blocks.log_probability], [whole.log_likelihood, whole.log_probability]
    )
    assert in_blocks.segments()[:50] == [
        run._replace(sequence=in_blocks.segments()[0].sequence) for run in whole.segments()[:50]
    ]
    assert (in_blocks.nodes == whole.nodes).all()


def test_it_takes_tensors_and_agrees_with_torch():
    torch = pytest.importorskip("torch")
    frames = torch.randn(8, 50, 30, generator=torch.Generator().manual_seed(0), requires_grad=True).log_softmax(2)
    targets = torch.tensor(np.random.default_rng(0).integers(1, 30, (8, 20)))
    loss = torch.nn.functional.ctc_loss(frames.double().transpose(0, 1), targets, [50] * 8, [20] * 8, reduction="none")
    assert_allclose(wh.ctc_align(frames, targets).log_likelihoods, -loss.detach().numpy(), rtol=1e-12)


def test_later_changes_to_the_scores_do_not_reach_the_result():
    aligned = wh.ctc_align(frames := np.zeros((2, 2)), [1])
    frames[:] = -5
    assert aligned.log_likelihood == pytest.approx(np.log(3))


@pytest.mark.parametrize(
    ("frames", "target", "message"),
    [
        (np.zeros((2, 3)), [1, 1], "need at least 3 frames"),
        (np.zeros((4, 3)), [1, 0], "has 0 at position 1"),
        (np.zeros((4, 3)), [3], "from 0 to 2"),
        (np.zeros((4, 3)), "ab", "whole numbers"),
        (np.zeros(4), [1], r"shape \(4,\)"),
        ([[0, 0], [0, np.nan]], [1], "nan for class 1 at frame 1"),
        ([[0, -np.inf]], [1], "Every alignment meets"),
        (np.zeros((2, 4, 3)), [[1]], "as many transcripts"),
        ([np.zeros((4, 3)), np.zeros((1, 3))], [[1], [1, 2]], "targets of sequence 1 need"),
    ],
)
def test_bad_input_is_named(frames, target, message):
    with pytest.raises(wh.DataError, match=message):
        wh.ctc_align(frames, target).segments()


def test_probabilities_are_not_taken_for_their_logarithms():
    with pytest.raises(wh.DataError, match="holds probabilities"):
        wh.ctc_align([[0.1, 0.9], [0.8, 0.2]], [1])
