"""The log-likelihood as a differentiable function of PyTorch tensors."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wonham.chains import MOST_WEIGHTS
from wonham.common.arrays import Array, IntArray
from wonham.common.tensors import untraced
from wonham.data import checked_lengths
from wonham.errors import DataError, ModelError
from wonham.torch.gradients import Batch, exact_gradients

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
def log_likelihood(
    initial: torch.Tensor | ArrayLike,
    transition: torch.Tensor | ArrayLike,
    scores: torch.Tensor | ArrayLike,
    lengths: torch.Tensor | ArrayLike | None = None,
) -> torch.Tensor:
    """The log-likelihood of each sequence, as a function of CPU tensors that can be differentiated once.

    Below, B is the number of sequences, T that of rows and K that of states.

    Parameters
    ----------
    initial : tensor of shape (K,) or (B, K)
        The probability of each state at the first row, for all the sequences or for each.
    transition : tensor of shape (K, K), or with leading axes that broadcast against the rows of `scores`
        The probability of each move, with a row for each state that is left. With leading axes, matrix t leads into
        row t. Neither this nor `initial` is in logarithms, and neither needs to sum to 1.
    scores : tensor of shape (T, K) or (B, T, K)
        The log-likelihood of each row in each state: for one sequence, for several end to end, or for a padded batch.
    lengths : sequence of B whole numbers, optional
        The length of each sequence. In a padded batch, the rows beyond it are ignored.

    Returns
    -------
    torch.Tensor
        Of shape (B,), or a scalar for (T, K) scores without `lengths`. An impossible sequence gets minus infinity and a
        gradient of zero. The gradient at a probability of zero is the derivative from above.

    Examples
    --------
    The gradient in the scores is the smoothed probability of each state.

    >>> import torch
    >>> from wonham.torch import log_likelihood
    >>> scores = torch.tensor([[0.9, 0.2], [0.1, 0.8]]).log().requires_grad_()
    >>> total = log_likelihood([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], scores)
    >>> round(total.item(), 3)
    -1.617
    >>> total.backward()
    >>> scores.grad.round(decimals=2)
    tensor([[0.7000, 0.3000],
            [0.1700, 0.8300]])
    """
    dtype = _result_type([value for value in (initial, transition, scores) if isinstance(value, torch.Tensor)])
    tensors = _tensor(initial, "initial"), _tensor(transition, "transition"), _tensor(scores, "scores")
    batch, kept = _batch(_array(tensors[0]), _array(tensors[1]), _array(tensors[2]), lengths)
    shape = () if tensors[2].ndim == 2 and lengths is None else (-1,)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return _LogLikelihood.apply(batch, kept, shape, dtype, *tensors)
    return torch.tensor(batch.log_likelihoods().reshape(shape), dtype=dtype)


def _tensor(value: Any, name: str) -> torch.Tensor:
    refusal = DataError if name == "scores" else ModelError
    try:
        tensor = value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))
    except TypeError, ValueError, RuntimeError:
        raise refusal(f"{name} must be one tensor or array of numbers, not {value!r:.60}.") from None
    if tensor.device.type != "cpu":
        raise refusal(f"{name} is on {tensor.device}; it must be on the CPU. Pass {name}.cpu(), which keeps gradients.")
    if tensor.is_complex() or tensor.is_nested or tensor.layout != torch.strided:
        raise refusal(f"{name} must be a dense tensor of real numbers, not a sparse, nested or complex one.")
    return tensor


def _result_type(tensors: list[torch.Tensor]) -> torch.dtype:
    """float32 unless a tensor is float64 or none is floating. Half precision cannot hold a sum over many rows."""
    kinds = {tensor.dtype for tensor in tensors if tensor.is_floating_point()}
    return torch.float32 if kinds and torch.float64 not in kinds else torch.float64


def _array(tensor: torch.Tensor) -> Array:
    """The tensor's values. One that carries a tangent is refused, since its derivative would come out as zero."""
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
    counts = _checked_lengths(lengths.tolist() if isinstance(lengths, torch.Tensor) else lengths, rows)
    _check_shapes(initial, transition, len(counts), rows, states)
    is_kept = np.arange(rows[1]) < counts[:, None] if counts.sum() < math.prod(rows) else None
    _check_values(initial, transition, scores, is_kept)

    scores, kept, picks = scores.reshape(-1, states), None, None
    if is_kept is not None:
        scores = scores.take(kept := np.flatnonzero(is_kept), axis=0)
    if transition.ndim > 2:
        transition = np.broadcast_to(transition, (*rows, states, states)).reshape(-1, states, states)
        picks = np.arange(len(scores)) if kept is None else kept
    initial = np.full((len(counts), states), initial, np.float64)
    return Batch(initial, np.ascontiguousarray(transition), np.ascontiguousarray(scores, float), counts, picks), kept


def _checked_lengths(argument: Any, rows: tuple[int, ...]) -> IntArray:
    """The length of each sequence. `rows` is the shape of `scores` without its last axis."""
    if argument is None:
        return np.full(math.prod(rows[:-1]), rows[-1], np.int64)
    if len(rows) == 1:
        return checked_lengths(argument, rows[0])
    lengths = np.asarray(argument)
    if lengths.shape != rows[:1] or lengths.dtype.kind not in "iuf":
        raise DataError(f"lengths is {argument!r:.60}; it must be a number for each of the {rows[0]} sequences.")
    if not (valid := (lengths >= 0) & (lengths <= rows[1]) & (lengths == np.floor(lengths))).all():
        raise DataError(
            f"The length of sequence {valid.argmin()} is {lengths[valid.argmin()]}; it must be a whole number from 0 "
            f"to {rows[1]}, the rows that scores has."
        )
    return lengths.astype(np.int64)


def _check_shapes(initial: Array, transition: Array, count: int, rows: tuple[int, ...], states: int) -> None:
    if initial.shape not in ((states,), (1, states), (count, states)):
        raise ModelError(f"initial has the shape {initial.shape}; it must be {(states,)} or {(count, states)}.")
    shape, square = transition.shape, (states, states)
    fits = all(size in (1, wanted) for size, wanted in zip(shape[-3::-1], rows[::-1], strict=False))
    if shape[-2:] != square or len(shape) > len(rows) + 2 or not fits:
        raise ModelError(
            f"transition has the shape {shape}; it must be {square}, or broadcast to {(*rows, *square)}, "
            "where matrix t leads into row t and matrix 0 is not used."
        )
    if len(shape) > 2 and (size := math.prod(rows) * states**2) > MOST_WEIGHTS:
        raise ModelError(f"A matrix for each row makes {size:,} entries, and at most {MOST_WEIGHTS:,} fit.")


def _check_values(initial: Array, transition: Array, scores: Array, is_kept: Array | None) -> None:
    for name, values in (("initial", initial), ("transition", transition), ("scores", scores)):
        least = -math.inf if name == "scores" else 0.0
        if values.max(initial=0) < math.inf and (name == "scores" or values.min(initial=0) >= least):
            continue
        invalid = ~((values >= least) & (values < math.inf))
        if is_kept is not None and values.ndim > 2 and values.shape[:2] == is_kept.shape:
            invalid[~is_kept] = False  # padding may hold anything
        if invalid.any():
            place = np.unravel_index(invalid.argmax(), invalid.shape)
            found = f"{name}[{', '.join(map(str, place))}] is {values[place]:.6g}"
            if name == "scores":
                raise DataError(f"{found}; it must be finite or minus infinity. For a missing row, give zeros.")
            raise ModelError(f"{found}; it must be finite and at least 0: a probability, not its logarithm.")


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
        firsts, moves, smoothed, met_zeros = exact_gradients(context.posterior, weights, initial.requires_grad)
        if moves is not None and moves.ndim > 2:
            moves = moves.reshape(*scores.shape, scores.shape[-1])
        of_chain = _summed(firsts, initial, met_zeros), _summed(moves, transition, met_zeros)
        return None, None, None, None, *of_chain, _padded(smoothed, scores, context.kept)


def _summed(gradient: Array | None, weights: torch.Tensor, met_zeros: bool) -> torch.Tensor | None:
    """The gradient in a tensor of the chain, summed over the axes that were broadcast."""
    if gradient is None or not weights.requires_grad:
        return None
    total = torch.from_numpy(gradient).sum_to_size(weights.shape)
    if met_zeros:
        # A softmax or a mask will multiply it by the zero, which would turn infinity into NaN.
        most = max(math.sqrt(torch.finfo(weights.dtype).max), 2.0**14)
        total = torch.where(weights == 0, total.clamp(-most, most), total)
    return total.to(weights.dtype)


def _padded(smoothed: Array, scores: torch.Tensor, kept: IntArray | None) -> torch.Tensor | None:
    """The gradient in `scores`, with zeros in its padding."""
    if not scores.requires_grad:
        return None
    rows = torch.from_numpy(smoothed).to(scores.dtype)
    if kept is not None:
        rows = rows.new_zeros(scores.shape).flatten(0, 1).index_copy_(0, torch.from_numpy(kept), rows)
    return rows.view(scores.shape)
