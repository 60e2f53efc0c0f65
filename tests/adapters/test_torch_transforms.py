"""`wonham.torch` under PyTorch's compiler and its other modes of differentiation."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacfwd, jvp, vmap

from wonham.torch import log_likelihood

# PyTorch's own modules use what it has deprecated, and its compiler looks at `.grad` wherever a graph breaks.
pytestmark = pytest.mark.filterwarnings(r"ignore:.*(torch\.jit\.script|not a leaf Tensor)")


def arguments(dtype=torch.float64):
    random = torch.Generator().manual_seed(0)
    return [torch.rand(shape, generator=random).to(dtype) for shape in [(3,), (3, 3), (7, 3)]]


def by_loop(initial, transition, scores):
    alpha = initial * scores[0].exp()
    for row in scores[1:]:
        alpha = alpha @ transition * row.exp()
    return alpha.sum().log()


def with_dual(function, x):
    with forward_ad.dual_level():
        return function(forward_ad.make_dual(x, torch.ones_like(x)))


def in_an_outer_jvp(function, x):
    one = torch.ones((), dtype=x.dtype)
    return jvp(lambda x: jvp(lambda factor: factor * function(x), (one,), (one,))[1], (x,), (x,))


MODES = {
    "dual": with_dual,
    "dual that needs a gradient": lambda function, x: with_dual(function, x.requires_grad_()),
    "dual without gradients": torch.no_grad()(with_dual),
    "jvp": lambda function, x: jvp(function, (x,), (x,)),
    "outer jvp": in_an_outer_jvp,
    "jacfwd": lambda function, x: jacfwd(function)(x),
    "hessian": lambda function, x: hessian(function)(x),
    "grad": lambda function, x: grad(function)(x),
    "vmap": lambda function, x: vmap(function)(x[None]),
}


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_a_derivative_that_would_be_dropped_is_refused(mode, place):
    given = arguments()
    with pytest.raises(RuntimeError, match="only a reverse-mode first derivative"):
        mode(lambda x: log_likelihood(*given[:place], x, *given[place + 1 :]), given[place])


def test_a_tangent_on_the_way_back_is_refused():
    total = log_likelihood(*(tensor.requires_grad_() for tensor in arguments()))
    with pytest.raises(RuntimeError, match="only a reverse-mode first derivative"):
        with_dual(total.backward, torch.ones_like(total))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_compiled_loss_has_the_value_and_gradient_of_a_loop(dtype):
    def loss(initial, transition, scores):
        return -2 * log_likelihood(initial, transition, scores * 2)

    given = [tensor.requires_grad_() for tensor in arguments(dtype)]
    exact = [tensor.detach().double().requires_grad_() for tensor in given]
    found, expected = torch.compile(loss, backend="aot_eager")(*given), -2 * by_loop(*exact[:2], exact[2] * 2)
    torch.testing.assert_close(found, expected.to(found.dtype))
    for ours, theirs in zip(torch.autograd.grad(found, given), torch.autograd.grad(expected, exact), strict=True):
        torch.testing.assert_close(ours, theirs.to(dtype))


def test_lists_of_tensors_are_refused_rather_than_cut_from_the_graph():
    initial, transition, scores = arguments()
    with pytest.raises(ValueError, match="one tensor or array"):
        log_likelihood(list(initial.requires_grad_()), transition, scores)
