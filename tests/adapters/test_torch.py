"""`wonham.torch`, against PyTorch's own differentiation of the recursion and against finite differences."""

import importlib
import math

import numpy as np
import pytest
import torch
from places import EXAMPLES
from torch.testing import assert_close

import wonham as wh
from wonham.torch import log_likelihood


def problem(rows, states=3, starts=(), matrices=(), seed=0):
    """Weights that do not sum to 1."""
    random = np.random.default_rng(seed)
    initial, transition = random.uniform(0.1, 1, (*starts, states)), random.uniform(0.1, 1, (*matrices, states, states))
    return [torch.tensor(own, requires_grad=True) for own in (initial, transition, random.normal(size=(*rows, states)))]


def looped(initial, transition, scores, lengths=None):
    """For a padded batch, in logarithms. A zero is a constant, too small to count."""
    count, rows, states = scores.shape
    lengths = torch.as_tensor([rows] * count if lengths is None else lengths)
    start, moves = (torch.where(own > 0, torch.where(own > 0, own, 1).log(), -1e30) for own in (initial, transition))
    moves, scores = moves.expand(count, rows, states, states).unbind(1), scores.unbind(1)
    alpha = start + scores[0]
    for row in range(1, rows):
        following = (alpha[:, :, None] + moves[row]).logsumexp(1) + scores[row]
        alpha = torch.where(row < lengths[:, None], following, alpha)
    return torch.where(lengths > 0, alpha.logsumexp(1), 0)


def multiplied(initial, transition, scores, lengths=None):
    """For a padded batch, as products, which PyTorch can differentiate at zero too. The rows must be few."""
    count, rows, states = scores.shape
    lengths = torch.as_tensor([rows] * count if lengths is None else lengths)
    moves, alpha = transition.expand(count, rows, states, states), initial * scores[:, 0].exp()
    for row in range(1, rows):
        following = (alpha[:, :, None] * moves[:, row]).sum(1) * scores[:, row].exp()
        alpha = torch.where(row < lengths[:, None], following, alpha)
    return torch.where(lengths > 0, alpha.sum(1), 1).log()


def outcome(function, tensors, lengths=None, upstream=None):
    totals = function(*tensors, lengths)
    upstream = torch.ones_like(totals) if upstream is None else torch.as_tensor(upstream, dtype=totals.dtype)
    return totals, *torch.autograd.grad(totals, tensors, upstream)


def assert_agrees(tensors, lengths=None, upstream=None):
    found, expected = (outcome(function, tensors, lengths, upstream) for function in (log_likelihood, looped))
    assert_close(found, expected, rtol=1e-9, atol=1e-9)
    with torch.no_grad():
        assert_close(log_likelihood(*tensors, lengths), expected[0], rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize(
    ("rows", "starts", "matrices", "lengths"),
    [
        ((4,), (), (), None),
        ((4,), (), (4,), None),
        ((6,), (4,), (), [3, 0, 1, 2]),
        ((6,), (), (6,), [4, 2]),
        ((2, 3), (), (), None),
        ((3, 3), (3,), (3, 3), [3, 1, 2]),
        ((2, 3), (1,), (3,), torch.tensor([2, 3])),
        ((2, 3), (), (2, 1), [3, 0]),
    ],
)
def test_gradcheck(rows, starts, matrices, lengths):
    tensors = problem(rows, 2, starts, matrices)
    assert torch.autograd.gradcheck(lambda *own: log_likelihood(*own, lengths), tensors)


@pytest.mark.parametrize("per_step", [False, True])
@pytest.mark.parametrize("upstream", ["even", "mixed", "zero"])
def test_a_ragged_batch_with_a_gradient_for_each_sequence(per_step, upstream):
    random = np.random.default_rng(1)
    lengths = [0, 1, 60, *random.integers(0, 61, 66), 0]
    weights = {"even": np.full(70, -0.3), "mixed": random.integers(-2, 3, 70) * 1.5, "zero": np.zeros(70)}[upstream]
    assert_agrees(problem((70, 60), 5, (70,), (70, 60) if per_step else ()), lengths, weights)


@pytest.mark.parametrize("per_step", [False, True])
@pytest.mark.parametrize("forgets", [True, False])
def test_sequences_that_are_cut_into_pieces(per_step, forgets):
    """Against the model's verbs, which are checked elsewhere."""
    rows, lengths = 60_000, [45_000, 15_000]
    matrix = np.array([[0.9, 0.1], [0.2, 0.8]] if forgets else [[0.9999, 0.0001], [0, 1]])
    scores = np.random.default_rng(0).normal(size=(rows, 2)) * (1 if forgets else 0.01)
    smoothed = wh.HMM(matrix, wh.Scores(), initial=[0.5, 0.5]).smooth(wh.Data(scores, lengths=lengths))
    given = [0.5, 0.5], np.tile(matrix, (rows, 1, 1)) if per_step else matrix, scores
    tensors = [torch.tensor(np.array(own), requires_grad=True) for own in given]
    totals, _, moves, laws = (own.detach().numpy() for own in outcome(log_likelihood, tensors, lengths, [2, -1]))
    weights = np.repeat([2, -1], lengths)[:, None]
    pairs = np.insert(smoothed.pairwise(), [0, lengths[0] - 1], 0, axis=0) * weights[:, None]
    assert totals.sum() == pytest.approx(smoothed.log_likelihood, rel=1e-11)
    assert_close(laws, smoothed.probabilities * weights, rtol=0, atol=1e-9)
    assert_close(moves * matrix, pairs if per_step else pairs.sum(axis=0), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("matrices", [(), (40, 30)])
@pytest.mark.parametrize("scale", [1e-60, 30.0, 1e200])
def test_weights_far_from_one(matrices, scale):
    initial, transition, scores = problem((40, 30), matrices=matrices)
    for_both = [initial, (transition.detach() * scale).requires_grad_(), (scores.detach() * 300).requires_grad_()]
    found, expected = (list(outcome(function, for_both)) for function in (log_likelihood, looped))
    found[2], expected[2] = found[2] * scale, expected[2] * scale
    assert_close(found, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("count", [2, 40])
@pytest.mark.parametrize("gap", [math.inf, 400.0])
@pytest.mark.parametrize("matrices", [(), (30,)])
def test_masked_logits_get_their_exact_gradient(count, gap, matrices):
    def through_softmax(function):
        allowed = torch.eye(6, dtype=torch.bool) | torch.eye(6, dtype=torch.bool).roll(1, 1)
        return lambda first, moves, scores, lengths: function(
            (first - torch.where(allowed[0], 0, gap)).softmax(-1),
            (moves - torch.where(allowed, 0, gap)).softmax(-1),
            scores,
            lengths,
        )

    tensors = problem((count, 30), 6, matrices=matrices)
    found, expected = (outcome(through_softmax(function), tensors) for function in (log_likelihood, looped))
    assert_close(found, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize("matrices", ["one", "a row", "a sequence", "both"])
@pytest.mark.parametrize(("least", "scale"), [(0.0, 1.0), (1e-120, 1.0), (0.0, 50.0)])
def test_the_gradient_at_zero_is_the_derivative_from_above(count, matrices, least, scale):
    random = np.random.default_rng(2)
    shape = {"one": (), "a row": (12,), "a sequence": (count, 1), "both": (count, 12)}[matrices]
    initial, transition, scores = tensors = problem((count, 12), 4, (count,), shape)
    with torch.no_grad():
        initial[:, 1:3] = least
        transition.copy_(torch.where(torch.ones(4, 4).triu().bool(), transition * scale, least))
        scores[:, 5, 1] = -math.inf
    lengths, upstream = [12, 0, 1, *random.integers(13, size=count - 3)], random.integers(-2, 3, count) + 0.0
    upstream[0] = 0.7
    found, expected = (outcome(function, tensors, lengths, upstream) for function in (log_likelihood, multiplied))
    assert expected[1][0, 1] != 0 and expected[2][..., 3, 0].any()
    assert_close(found, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16])
@pytest.mark.parametrize("matrices", [(), (4,)])
def test_a_derivative_out_of_range_stays_finite_and_spoils_no_other(dtype, matrices):
    """The data would sooner leave state 0 for state 1, by 3,000 nats. State 2 does as well as state 0."""
    logits = torch.where(torch.eye(3).bool(), 0, -math.inf).to(dtype).repeat(*matrices, 1, 1).requires_grad_()
    scores = torch.tensor([[0.0, 0, 0], *[[0, 1000, 0]] * 3], dtype=dtype).expand(2, 4, 3)
    transition = logits.softmax(-1)
    total = log_likelihood([1, 0, 0], transition, scores).sum()
    moves, through_softmax = torch.autograd.grad(total, [transition, logits])
    assert 1e4 < moves[..., 0, 1].max() < math.inf
    assert moves[..., 0, 2].sum().item() == pytest.approx(6)
    assert not through_softmax.any()


def test_entries_of_zero_and_next_to_it():
    initial = torch.tensor([1.0, 0.0], dtype=torch.float64, requires_grad=True)
    transition = torch.tensor([[1, 1e-200], [0, 1]], dtype=torch.float64, requires_grad=True)
    unused = torch.zeros(40, 30, 2, dtype=torch.float64, requires_grad=True)
    _, first, moves, _ = outcome(log_likelihood, [initial, transition, unused])
    assert_close((first.tolist(), moves.tolist()), ([40.0, 40.0], [[40.0 * 29, 40.0 * 29], [0.0, 0.0]]))
    forced = torch.tensor([[0, 0], [-math.inf, 0]], dtype=torch.float64, requires_grad=True)
    total, _, moves, laws = outcome(log_likelihood, [initial, transition, forced])
    assert (total.item(), moves[0, 1].item()) == pytest.approx((math.log(1e-200), 1e200))
    assert laws.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("matrices", [(), (5,)])
@pytest.mark.parametrize("upstream", [[1, 1, 1], [2, math.nan, -1]])
def test_an_impossible_sequence_leaves_the_others_their_gradient(matrices, upstream):
    initial, transition, scores = problem((3, 5), matrices=matrices)
    ruled_out = scores.detach().clone()
    ruled_out[1, 2] = -math.inf
    totals, *found = outcome(log_likelihood, [initial, transition, ruled_out.requires_grad_()], None, upstream)
    expected, *gradients = outcome(looped, [initial, transition, scores], None, [upstream[0], 0, upstream[2]])
    assert totals[1] == -math.inf
    assert_close([totals[::2], *found], [expected[::2], *gradients])
    assert not any(own.any() for own in outcome(log_likelihood, [initial, transition, ruled_out[1]])[1:])


@pytest.mark.parametrize("rows", [(0,), (0, 4), (2, 0)])
@pytest.mark.parametrize("per_step", [False, True])
def test_no_rows(rows, per_step):
    results = outcome(log_likelihood, problem(rows, matrices=rows if per_step else ()))
    assert results[0].shape == rows[:-1] and not any(own.any() for own in results)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("matrices", [(), (3, 20)])
def test_narrow_tensors_are_worked_on_in_double_precision(dtype, matrices):
    narrow = [own.detach().to(dtype).requires_grad_() for own in problem((3, 20), matrices=matrices)]
    narrow[1].detach()[..., 0, 1] = 0
    total, *gradients = outcome(multiplied, [own.detach().double().requires_grad_() for own in narrow], [20, 3, 9])
    assert_close(outcome(log_likelihood, narrow, [20, 3, 9]), (total.float(), *(own.to(dtype) for own in gradients)))


def test_padding_strides_and_constants():
    initial, transition, scores = problem((2, 4), matrices=(2, 4))
    expected = outcome(looped, [initial, transition, scores], [4, 2])
    padded = [own.detach().mT.contiguous().mT for own in (transition, scores)]
    for own in padded:
        own[1, 2:] = math.nan
    assert_close(outcome(log_likelihood, [initial, *(own.requires_grad_() for own in padded)], [4, 2]), expected)
    log_likelihood(initial.tolist(), transition.detach().numpy(), scores, np.array([4, 2])).sum().backward()
    assert_close(scores.grad, expected[3])


def test_the_way_back_can_be_taken_twice_but_not_after_a_change():
    tensors = problem((5,))
    total = log_likelihood(*tensors)
    first = torch.autograd.grad(total, tensors, retain_graph=True)
    expected = [own.clone() for own in first]
    for own in (*first, total.detach()):
        own.zero_()
    assert_close(torch.autograd.grad(total, tensors, retain_graph=True), expected)
    with torch.no_grad():
        tensors[1] *= 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_second_derivatives_are_refused():
    tensors = problem((5,))
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.functional.hessian(log_likelihood, tuple(tensors))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"scores": torch.zeros(2, 3, 2, device="meta")}, wh.DataError, r"scores is on meta.*scores\.cpu\(\)"),
        ({"initial": torch.ones(2, device="meta")}, wh.ModelError, "initial is on meta; it must be on the CPU"),
        ({"scores": torch.zeros(3)}, wh.DataError, r"not \(3,\)"),
        ({"scores": [torch.zeros(3, 2), torch.zeros(1, 2)]}, wh.DataError, "one tensor"),
        ({"scores": torch.full((3, 2), math.nan)}, wh.DataError, r"scores\[0, 0\] is nan"),
        ({"scores": torch.tensor([[0, math.inf]])}, wh.DataError, r"scores\[0, 1\] is inf"),
        ({"transition": torch.eye(2).log()}, wh.ModelError, r"transition\[0, 1\] is -inf.*not its logarithm"),
        ({"transition": torch.eye(2).to_sparse()}, wh.ModelError, "dense"),
        ({"transition": torch.ones(2, 2, 2)}, wh.ModelError, r"broadcast to \(2, 3, 2, 2\)"),
        ({"transition": torch.eye(3)}, wh.ModelError, r"must be \(2, 2\)"),
        ({"initial": torch.ones(3, 2)}, wh.ModelError, r"must be \(2,\) or \(2, 2\)"),
        ({"lengths": [3, 4]}, wh.DataError, "sequence 1 is 4"),
        ({"lengths": [1.5, 1]}, wh.DataError, "sequence 0 is 1.5"),
        ({"lengths": [3]}, wh.DataError, "each of the 2 sequences"),
        ({"scores": torch.zeros(3, 2), "lengths": [1, 1]}, wh.DataError, "add up to 2"),
    ],
)
def test_refusals(change, error, message):
    with pytest.raises(error, match=message):
        log_likelihood(
            **{"initial": torch.ones(2), "transition": torch.eye(2), "scores": torch.zeros(2, 3, 2)} | change
        )


def test_the_example_learns(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    truth, learnt, agreement = importlib.import_module("neural_emission").main()
    assert learnt > truth - 0.05 and agreement > 0.95
