"""Where the work on partitions runs. A handle stands for a value that need not exist yet, or exists elsewhere."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

lazy import narwhals as nw

Handle = Any


class Executor:
    """Runs the partitions one after another in this process. A handle is a function that computes its value afresh."""

    def defer(self, function: Callable[..., Any], *arguments: Handle) -> Handle:
        """Return a handle on the result of calling the function with the values of these handles."""
        return partial(_call, function, arguments)

    def gather(self, handles: Sequence[Handle]) -> Iterable[Any]:
        """Return the values of the handles, in order."""
        return (handle() for handle in handles)

    def stream(self, handles: Sequence[Handle]) -> Iterator[Any]:
        """Yield the values of the handles, of which only a few may fit in memory at once."""
        return iter(self.gather(handles))

    def keep(self, handles: Sequence[Handle], small: bool = False) -> list[Handle]:
        """Return handles on values that will be wanted many times. One process holds on only to `small` ones."""
        return [partial(identity, value) for value in self.gather(handles)] if small else list(handles)

    def home(self) -> object:
        """Identify where kept values live. They last as long as this stays the same."""
        return None

    def frame(self, handles: Sequence[Handle], numbers: Sequence[int], backend: str | None) -> Any:
        """Make one frame from the frames of the partitions that have these numbers."""
        return nw.concat([nw.from_native(frame, eager_only=True) for frame in self.gather(handles)]).to_native()


def identity(value: Any) -> Any:
    return value


def _call(function: Callable[..., Any], arguments: Sequence[Handle]) -> Any:
    return function(*(argument() for argument in arguments))
