"""`wonham.torch.log_likelihood`, forward and backward, against the loops that one would write in PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from benchmarks.timing import best_times, duration, geometric_mean, speed_up, table
from wonham.torch import log_likelihood


class Size(NamedTuple):
    sequences: int
    rows: int
    states: int
    ragged: bool = False
    per_step: bool = False


SIZES = [
    Size(1, 5000, 4),
    Size(8, 30, 4),
    Size(32, 200, 4),
    Size(32, 200, 16),
    Size(32, 200, 64),
    Size(16, 100, 256),
    Size(1024, 100, 8),
    Size(64, 400, 8, ragged=True),
    Size(32, 200, 4, per_step=True),
    Size(64, 400, 8, ragged=True, per_step=True),
]


def _steps(moves: torch.Tensor, rows: int) -> list[torch.Tensor]:
    """Indexing a tensor inside the loop would cost its whole size at each step back."""
    return list(moves.unbind(1)) if moves.ndim > 2 else [moves] * rows


def log_sum_exp(initial, transition, scores, lengths):
    first, *later = scores.unbind(1)
    alphas = [initial.log() + first]
    for moves, row in zip(_steps(transition.log(), scores.shape[1])[1:], later, strict=True):
        alphas.append((alphas[-1][:, :, None] + moves).logsumexp(1) + row)
    last = alphas[-1] if lengths is None else torch.stack(alphas)[lengths - 1, torch.arange(len(lengths))]
    return last.logsumexp(1)


def scaled(initial, transition, scores, lengths):
    """Quicker, and wrong once a state falls out of the range of a float."""
    tops = scores.detach().amax(2, keepdim=True)
    law, sums, likelihoods = initial, [], (scores - tops).exp()[:, :, None].unbind(1)
    for moves, row in zip(_steps(transition, scores.shape[1]), likelihoods, strict=True):
        law = (law @ moves if sums else law) * row
        sums.append(law.sum(2, keepdim=True))
        law = law / sums[-1]
    steps = (torch.cat(sums, 1).log() + tops)[..., 0]
    return (steps if lengths is None else steps * (torch.arange(scores.shape[1]) < lengths[:, None])).sum(1)


def _problem(size: Size) -> tuple[list[torch.Tensor], torch.Tensor | None]:
    torch.manual_seed(0)
    rows, states = size[:2], size.states
    logits = torch.randn(*(rows if size.per_step else ()), states, states) + 3 * torch.eye(states)
    tensors = [torch.randn(states).softmax(0), logits.softmax(-1), torch.randn(*rows, states)]
    return tensors, torch.randint(1 + size.rows // 10, size.rows + 1, rows[:1]) if size.ragged else None


def _both_ways(function: Callable, tensors: list[torch.Tensor], lengths: torch.Tensor | None, threads: int):
    torch.set_num_threads(threads)
    totals = function(*(leaves := [tensor.detach().requires_grad_() for tensor in tensors]), lengths)
    return totals, *torch.autograd.grad(totals.sum(), leaves)


def _race(size: Size, cores: int) -> dict[Callable, float]:
    (tensors, lengths), functions = _problem(size), (log_likelihood, log_sum_exp, scaled)
    ours, *theirs = (_both_ways(own, [tensor.double() for tensor in tensors], lengths, 1) for own in functions)
    for answer in theirs:
        torch.testing.assert_close(ours, answer, rtol=1e-8, atol=1e-8)
    settings = [(function, threads) for function in functions for threads in {1, cores}]
    calls = {(own, threads): partial(_both_ways, own, tensors, lengths, threads) for own, threads in settings}
    times = best_times(calls, 0.3, 3)
    return {function: min(times[function, 1], times[function, cores]) for function in functions}


def run() -> str:
    cores, rows, gains = torch.get_num_threads(), [], []
    try:
        for size in SIZES:
            ours, *loops = _race(size, cores).values()
            gains.append([seconds / ours for seconds in loops])
            batch = f"{size.sequences:,} of {'up to ' * size.ragged}{size.rows:,} rows"
            cells = [f"{speed_up(seconds / ours)} {duration(seconds)}" for seconds in loops]
            rows.append([batch, size.states, "one a row" if size.per_step else "fixed", duration(ours), *cells])
    finally:
        torch.set_num_threads(cores)
    means = [speed_up(geometric_mean(column)) for column in zip(*gains, strict=True)]
    header = ["sequences", "states", "matrix", "wonham", "log-sum-exp loop", "scaled loop"]
    return f"{table(header, [*rows, ['geometric mean', '', '', '', *means]])}\n\nPyTorch {torch.__version__}."
