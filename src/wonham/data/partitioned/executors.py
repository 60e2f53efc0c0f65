"""Where the work on partitions runs. A handle stands for a value that need not exist yet, or exists elsewhere."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

Handle = Any


class Executor:
    """In this process, one partition after another. A handle is a function that works its value out afresh."""

    def defer(self, function: Callable[..., Any], *arguments: Handle) -> Handle:
        return partial(_call, function, arguments)

    def gather(self, handles: Sequence[Handle]) -> Iterable[Any]:
        """The values, in order."""
        return (handle() for handle in handles)

    def stream(self, handles: Sequence[Handle]) -> Iterator[Any]:
        """The same, for values of which only a few fit in memory at once."""
        return iter(self.gather(handles))

    def keep(self, handles: Sequence[Handle], small: bool = False) -> list[Handle]:
        """The same values, which will be wanted many times. One process can afford to hold only small ones."""
        return [partial(itself, value) for value in self.gather(handles)] if small else list(handles)

    def home(self) -> object:
        """What is kept lasts as long as this stays the same."""
        return None

    def frame(self, handles: Sequence[Handle], numbers: Sequence[int], backend: str | None) -> Any:
        """One frame, from those of the partitions that have these numbers."""
        import narwhals as nw

        return nw.concat([nw.from_native(frame, eager_only=True) for frame in self.gather(handles)]).to_native()


def itself(value: Any) -> Any:
    return value


def _call(function: Callable[..., Any], arguments: Sequence[Handle]) -> Any:
    return function(*(argument() for argument in arguments))
