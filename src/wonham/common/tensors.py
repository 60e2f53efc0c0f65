"""Living beside PyTorch without importing it: its tensors as arguments, and calls from code that it compiles."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, cast


def detached(given: Any, refusal: type[Exception]) -> Any:
    """A tensor, or a list of them, as NumPy's arrays. Anything else is returned as it is.

    NumPy itself cannot read a tensor that needs a gradient, holds bfloat16 or is on another device.
    """
    if (torch := sys.modules.get("torch")) is None:
        return given
    if isinstance(given, list | tuple):
        return [detached(item, refusal) for item in given] if _begins_with(given, torch.Tensor) else given
    if not isinstance(given, torch.Tensor):
        return given
    try:
        is_narrow = given.is_floating_point() and given.element_size() < 4
        array = (given.float() if is_narrow else given).numpy(force=True)
    except TypeError, RuntimeError:
        raise refusal(f"The values of {given!r:.60} cannot be read. Give a dense tensor that holds data.") from None
    return array if array.ndim else array[()]


def _begins_with(items: Any, kind: type) -> bool:
    """Whether a list, nested or not, has one of this kind near its start. A full search would be slow."""
    while items and isinstance(items[0], list | tuple):
        items = items[0]
    return any(issubclass(found, kind) for found in set(map(type, items[:16])))


def untraced[F: Callable[..., Any]](function: F) -> F:
    """Make `torch.compile` run a function as it is. It would otherwise trace NumPy's calls into its own, and fail."""
    disabled = None

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        nonlocal disabled
        if "torch._dynamo" not in sys.modules:  # the tracer is slow to import, and nothing is compiled without it
            return function(*arguments, **keywords)
        if disabled is None:
            disabled = sys.modules["torch"].compiler.disable(function)
        return disabled(*arguments, **keywords)

    return cast(F, call)
