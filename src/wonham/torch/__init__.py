"""The log-likelihood as a differentiable function of PyTorch tensors."""

import math
from typing import Any

import numpy as np

from wonham.common.arrays import Array, IntArray
from wonham.common.tensors import untraced
from wonham.errors import DataError, ModelError
from wonham.torch.checks import check_chain, check_values, lengths_of
from wonham.torch.derivatives import Batch
from wonham.torch.zeros import gradients

try:
    import torch
    from torch.autograd.forward_ad import unpack_dual
except ImportError as error:
    raise ImportError("wonham.torch needs PyTorch: pip install torch") from error

__all__ = ["log_likelihood"]

_REVERSE_ONLY = (
    "wonham.torch.log_likelihood has only a reverse-mode first derivative, and works under neither dual tensors nor "
    "the transforms of torch.func (jvp, jacfwd, grad, vmap). Use backward() or torch.autograd.grad."
)


@untraced
def log_likelihood(initial: Any, transition: Any, scores: Any, lengths: Any = None) -> torch.Tensor:
    """log P(each sequence), differentiable once in `initial`, `transition` and `scores`.

    `scores` holds each row's log-likelihood under each state. It is (T, K) for one sequence, which gives a scalar, or
    for sequences of these `lengths` end to end. It is (B, T, K) for a batch, where `lengths` leaves out the padding.

    `initial`, (K,) or (B, K), and `transition` are probabilities, not logarithms, and need not sum to 1. `transition`
    is (K, K), or has leading axes that broadcast against the rows of `scores`; matrix t then leads into row t.

    The gradient at an entry of zero is the derivative from above. That of an impossible sequence is all zero.
    """
    dtype = _result_type([value for value in (initial, transition, scores) if isinstance(value, torch.Tensor)])
    tensors = _tensor(initial, "initial"), _tensor(transition, "transition"), _tensor(scores, "scores")
    initial, transition, scores = map(_array, tensors)
    batch, kept = _batch(initial, transition, scores, lengths)
    shape = () if scores.ndim == 2 and lengths is None else (-1,)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _LogLikelihood.apply(batch, kept, shape, dtype, *tensors)  # type: ignore[no-untyped-call]
    return torch.tensor(batch.log_likelihoods().reshape(shape), dtype=dtype)


def _tensor(value: Any, name: str) -> torch.Tensor:
    refusal = DataError if name == "scores" else ModelError
    try:
        tensor = value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))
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


def _array(tensor: torch.Tensor) -> Array:
    """The values alone, so a tensor that carries a tangent is refused: its derivative would come out as zero."""
    values = tensor.detach()  # under a transform of torch.func this is a wrapper
    _, tangent = unpack_dual(tensor)  # type: ignore[no-untyped-call]
    if tangent is not None or torch.func.debug_unwrap(values) is not values:
        raise RuntimeError(_REVERSE_ONLY)
    return (values if values.dtype in (torch.float32, torch.float64) else values.double()).resolve_neg().numpy()


def _batch(initial: Array, transition: Array, scores: Array, lengths: Any) -> tuple[Batch, IntArray | None]:
    """The sequences end to end, and which rows of `scores` they are if it has padding."""
    if scores.ndim not in (2, 3) or not scores.shape[-1]:
        raise DataError(f"scores must be (rows, states) or (sequences, rows, states), not {scores.shape}.")
    rows, states = scores.shape[:-1], scores.shape[-1]
    counts = lengths_of(lengths.tolist() if isinstance(lengths, torch.Tensor) else lengths, rows)
    check_chain(initial, transition, len(counts), rows, states)
    is_kept = np.arange(rows[1]) < counts[:, None] if counts.sum() < math.prod(rows) else None
    check_values(initial, transition, scores, is_kept)

    scores, kept, picks = scores.reshape(-1, states), None, None
    if is_kept is not None:
        scores = scores.take(kept := np.flatnonzero(is_kept), axis=0)
    if transition.ndim > 2:
        transition = np.broadcast_to(transition, (*rows, states, states)).reshape(-1, states, states)
        picks = np.arange(len(scores)) if kept is None else kept
    initial = np.full((len(counts), states), initial, np.float64)
    return Batch(initial, np.ascontiguousarray(transition), np.ascontiguousarray(scores, float), counts, picks), kept


class _LogLikelihood(torch.autograd.Function):
    """One node of the graph: the padding, the broadcasting and the types are undone here on the way back."""

    @staticmethod
    def forward(
        context: Any, batch: Batch, kept: Any, shape: tuple[int, ...], dtype: torch.dtype, *tensors: torch.Tensor
    ) -> torch.Tensor:
        # The batch may share their memory, so PyTorch must notice if they change before the way back.
        context.save_for_backward(*tensors)
        context.posterior, context.kept = batch.posterior(with_moves=tensors[1].requires_grad), kept
        return torch.tensor(context.posterior.log_likelihoods.reshape(shape), dtype=dtype)

    @staticmethod
    @untraced
    def backward(context: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():  # PyTorch's own guard would let a Hessian come out as zeros
            raise RuntimeError("wonham.torch.log_likelihood has no second derivative; leave out create_graph=True.")
        initial, transition, scores = context.saved_tensors
        weights = _array(upstream).astype(np.float64).reshape(-1)
        firsts, moves, laws, met_zeros = gradients(context.posterior, weights, initial.requires_grad)
        if moves is not None and moves.ndim > 2:
            moves = moves.reshape(*scores.shape, scores.shape[-1])
        of_chain = _summed(firsts, initial, met_zeros), _summed(moves, transition, met_zeros)
        return None, None, None, None, *of_chain, _padded(laws, scores, context.kept)


def _summed(gradient: Array | None, weights: torch.Tensor, met_zeros: bool) -> torch.Tensor | None:
    """Over the axes that were broadcast."""
    if gradient is None or not weights.requires_grad:
        return None
    total = torch.from_numpy(gradient).sum_to_size(weights.shape)
    if met_zeros:
        # A softmax or a mask will multiply it by the zero, which would turn infinity into NaN.
        most = max(math.sqrt(torch.finfo(weights.dtype).max), 2.0**14)
        total = torch.where(weights == 0, total.clamp(-most, most), total)
    return total.to(weights.dtype)


def _padded(laws: Array, scores: torch.Tensor, kept: IntArray | None) -> torch.Tensor | None:
    if not scores.requires_grad:
        return None
    rows = torch.from_numpy(laws).to(scores.dtype)
    if kept is not None:
        rows = rows.new_zeros(scores.shape).flatten(0, 1).index_copy_(0, torch.from_numpy(kept), rows)
    return rows.view(scores.shape)
