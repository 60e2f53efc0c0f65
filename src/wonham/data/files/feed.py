"""A live feed, where a refused line must not cost the lines that arrived with it their answers.

Whoever refuses a block throws the error back into the generator that yielded it. The reader then offers the same text
again in halves, until the error is down to one row.
"""

from collections.abc import Callable, Generator, Iterable
from typing import Any

from wonham.common.arrays import Array, IntArray
from wonham.data import Origin, Rows, SequenceCarry
from wonham.data.files.source import end_of_rows
from wonham.errors import DataError


class Feed(SequenceCarry):
    """A carry that can undo its latest block."""

    is_live = True

    def __init__(self) -> None:
        super().__init__()
        self._earlier: IntArray | None = None
        self._replaced: dict[str, Array] = {}

    def enter(self, block: Any) -> IntArray:
        self._earlier = super().enter(block)
        return self._earlier

    def exchange(self, what: str, block: Rows, rows: Array) -> Array:
        before = super().exchange(what, block, rows)
        self._replaced.setdefault(what, before)
        return before

    def commit(self) -> None:
        self._earlier, self._replaced = None, {}

    def roll_back(self) -> None:
        """Undo what was entered since `commit`. An id that is left with no rows counts as new."""
        if self._earlier is not None:
            self.n_blocks -= 1
            self._rows[self.numbers] = self._earlier
        for what, before in self._replaced.items():
            self._last[what][self.numbers] = before


def parsed_blocks[Block](
    parse: Callable[[str, int], Iterable[Block]], text: str, above: int, origin: Origin
) -> Generator[Block]:
    """Yield from `parse(text, above)`, where `above` counts the earlier lines. In a live feed, halve refused text."""
    if not isinstance(feed := origin.sequence_carry, Feed):
        yield from parse(text, above)
        return
    waiting = [(text, above)]
    while waiting:
        text, above = waiting.pop()
        feed.commit()
        try:
            yield from parse(text, above)
        except DataError:
            if not (cut := end_of_rows(text[: len(text) // 2]) or end_of_rows(text[:-1])):
                raise
            feed.roll_back()
            waiting += [(text[cut:], above + text.count("\n", 0, cut)), (text[:cut], above)]


def mapped[Block, Answer](function: Callable[[Block], Answer], blocks: Generator[Block]) -> Generator[Answer]:
    """Work as `map` does, but throw a DataError from `function`, or from its consumer, back into `blocks`."""
    refusal = None
    while True:
        try:
            block = next(blocks) if refusal is None else blocks.throw(refusal)
        except StopIteration:
            return
        try:
            yield function(block)
            refusal = None
        except DataError as error:
            refusal = error
