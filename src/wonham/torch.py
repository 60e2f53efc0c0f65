"""The log-likelihood as a differentiable function of PyTorch tensors."""

import math
from typing import Any

import numpy as np

from wonham.arrays import Array, IntArray
from wonham.data.sequences import checked_lengths
from wonham.errors import DataError, ModelError
from wonham.learn.derivatives import Batch
from wonham.transitions.time_varying.per_step import MOST_WEIGHTS

try:
    import torch
except ImportError as error:
    raise ImportError("wonham.torch needs PyTorch: pip install 'wonham[torch]'") from error

__all__ = ["log_likelihood"]


def log_likelihood(initial: Any, transition: Any, scores: Any, lengths: Any = None) -> torch.Tensor:
    """log P(each sequence), differentiable once in `initial`, `transition` and `scores`.

    `scores` holds each row's log-likelihood under each state. It is (T, K) for one sequence, which gives a scalar, or
    for sequences of these `lengths` end to end. It is (B, T, K) for a batch, where `lengths` leaves out the padding.

    `initial`, (K,) or (B, K), and `transition` are probabilities, not logarithms, and need not sum to 1. `transition`
    is (K, K), or has leading axes that broadcast against the rows of `scores`; matrix t then leads into row t.

    Entries of zero are structural, and their gradient is zero. So is the whole gradient of an impossible sequence.
    """
    given = {"initial": initial, "transition": transition, "scores": scores}
    initial, transition, scores = (_tensor(value, name) for name, value in given.items())
    dtype = _result_type([value for value in given.values() if torch.is_tensor(value)])
    if scores.ndim not in (2, 3) or not scores.shape[-1]:
        raise DataError(f"scores must be (rows, states) or (sequences, rows, states), not {tuple(scores.shape)}.")
    rows, states = scores.shape[:-1], scores.shape[-1]
    counts = _lengths(lengths, rows)
    _check_chain(initial, transition, len(counts), rows, states)
    kept = np.arange(rows[1]) < counts[:, None] if len(rows) == 2 and (counts < rows[1]).any() else None
    _check_values(initial, transition, scores, kept)

    scores, picks = scores.flatten(0, -2), None
    if kept is not None:
        scores = scores.index_select(0, torch.from_numpy(picks := np.flatnonzero(kept)))
    if transition.ndim > 2:
        transition = transition.expand(*rows, states, states).flatten(0, -3)
        picks = np.arange(len(scores)) if picks is None else picks
    totals = _totals(initial, transition, scores, counts, picks if transition.ndim > 2 else None).to(dtype)
    return totals[0] if len(rows) == 1 and lengths is None else totals


def _tensor(value: Any, name: str) -> torch.Tensor:
    refusal = DataError if name == "scores" else ModelError
    try:
        tensor = value if torch.is_tensor(value) else torch.from_numpy(np.array(value))
    except (TypeError, ValueError, RuntimeError):
        raise refusal(f"{name} must be one tensor or array of numbers, not {value!r:.60}.") from None
    if tensor.device.type != "cpu":
        raise refusal(f"{name} is on {tensor.device}; it must be on the CPU. Pass {name}.cpu(), which keeps gradients.")
    if tensor.is_complex() or tensor.is_nested or tensor.layout != torch.strided:
        raise refusal(f"{name} must be a dense tensor of real numbers, not a sparse, nested or complex one.")
    return tensor


def _result_type(tensors: list[torch.Tensor]) -> torch.dtype:
    """Half precision cannot hold a sum over many rows."""
    kinds = {tensor.dtype for tensor in tensors if tensor.is_floating_point()}
    return torch.float32 if kinds and torch.float64 not in kinds else torch.float64


def _lengths(given: Any, rows: torch.Size) -> IntArray:
    if given is None:
        return np.full(math.prod(rows[:-1]), rows[-1], np.int64)
    if torch.is_tensor(given):
        given = given.tolist()
    if len(rows) == 1:
        return checked_lengths(given, rows[0])
    lengths = np.asarray(given)
    if lengths.shape != rows[:1] or lengths.dtype.kind not in "iuf":
        raise DataError(f"lengths is {given!r:.60}; it must be a number for each of the {rows[0]} sequences.")
    if not (valid := (lengths >= 0) & (lengths <= rows[1]) & (lengths == np.floor(lengths))).all():
        raise DataError(
            f"The length of sequence {valid.argmin()} is {lengths[valid.argmin()]}; it must be a whole number from 0 "
            f"to {rows[1]}, the rows that scores has."
        )
    return lengths.astype(np.int64)


def _check_chain(initial: torch.Tensor, transition: torch.Tensor, count: int, rows: torch.Size, states: int) -> None:
    if initial.shape not in ((states,), (1, states), (count, states)):
        raise ModelError(f"initial has the shape {tuple(initial.shape)}; it must be {(states,)} or {(count, states)}.")
    shape, square = tuple(transition.shape), (states, states)
    fits = all(own in (1, wanted) for own, wanted in zip(shape[-3::-1], rows[::-1], strict=False))
    if shape[-2:] != square or len(shape) > len(rows) + 2 or not fits:
        raise ModelError(
            f"transition has the shape {shape}; it must be {square}, or broadcast to {(*rows, *square)}, "
            "where matrix t leads into row t and matrix 0 is not used."
        )
    if len(shape) > 2 and (size := math.prod(rows) * states**2) > MOST_WEIGHTS:
        raise ModelError(f"A matrix for each row makes {size:,} entries, and at most {MOST_WEIGHTS:,} fit.")


def _check_values(initial: torch.Tensor, transition: torch.Tensor, scores: torch.Tensor, kept: Any) -> None:
    for name, tensor in (("initial", initial), ("transition", transition), ("scores", scores)):
        values, least = tensor.detach(), -math.inf if name == "scores" else 0.0
        if not values.numel() or ((ends := values.aminmax()).min >= least and ends.max < math.inf):
            continue
        invalid = ~((values >= least) & (values < math.inf))
        if kept is not None and values.ndim > 2 and values.shape[:2] == kept.shape:
            invalid[torch.from_numpy(~kept)] = False  # padding may hold anything
        if invalid.any():
            place = np.unravel_index(invalid.numpy().argmax(), invalid.shape)
            found = f"{name}[{', '.join(map(str, place))}] is {values[place].item():.6g}"
            if name == "scores":
                raise DataError(f"{found}; it must be finite or minus infinity. For a missing row, give zeros.")
            raise ModelError(f"{found}; it must be finite and at least 0: a probability, not its logarithm.")


def _totals(
    initial: torch.Tensor, transition: torch.Tensor, scores: torch.Tensor, lengths: IntArray, picks: IntArray | None
) -> torch.Tensor:
    tensors = initial.expand(len(lengths), -1), transition, scores
    is_tracked = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    kinds = torch.float64, torch.float32 if transition.dtype == torch.float32 else torch.float64, torch.float64
    first, moves, rows = (
        np.ascontiguousarray(tensor.detach().to(kind).numpy()) for tensor, kind in zip(tensors, kinds, strict=True)
    )
    batch = Batch(first, moves, rows, lengths, picks)
    if not is_tracked:
        return torch.from_numpy(batch.log_likelihoods())
    return _LogLikelihood.apply(batch, *tensors)  # type: ignore[no-untyped-call]


class _LogLikelihood(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, batch: Batch, *tensors: torch.Tensor) -> torch.Tensor:
        # The batch may share their memory, so PyTorch must notice if they change before the way back.
        context.save_for_backward(*tensors)
        context.posterior = batch.posterior(with_moves=tensors[1].requires_grad)
        return torch.tensor(context.posterior.log_likelihoods)

    @staticmethod
    def backward(context: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():  # PyTorch's own guard would let a Hessian come out as zeros
            raise RuntimeError("wonham.torch.log_likelihood has no second derivative; leave out create_graph=True.")
        tensors = context.saved_tensors
        gradients: tuple[Array | None, ...] = context.posterior.gradients(np.ascontiguousarray(upstream.numpy()))
        return None, *(
            None if own is None or not tensor.requires_grad else torch.from_numpy(own).to(tensor.dtype)
            for tensor, own in zip(tensors, gradients, strict=True)
        )
