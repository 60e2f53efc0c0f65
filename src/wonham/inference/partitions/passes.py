"""One pass over all the partitions: run them at once on guesses, and run again those whose guess was wrong."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import Array, FloatArray, IntArray
from wonham.data import Handle, Part, Partitioned
from wonham.engine import EStep, Seams, SolvedBlock, posteriors_differ, predictions_differ
from wonham.errors import ModelError
from wonham.inference.partitions.within import Crossings, Given


class Report(NamedTuple):
    """All that a partition sends back."""

    seams: Seams
    sends: Array  # for each link out of it, whether the segment before is possible
    is_possible: bool
    result: Any

    @staticmethod
    def of(part: Part, crossings: Crossings | EStep | SolvedBlock, result: Any) -> "Report":
        possible = crossings.totals > -np.inf
        return Report(crossings.seams, possible[part.margins.after > 0], bool(possible.all()), result)


# task(given, backward, item). It is asked not to go backward while only the predictions are in doubt.
Task = Callable[[Given, bool, Any], Report]


class Pass:
    """The order of the work depends on the data alone, so neither the workers' number nor their fate changes a bit."""

    def __init__(self, data: Partitioned, items: Sequence[Handle], task: Task, backward: bool) -> None:
        layout = data.layout
        self._executor, self._items, self._task, self._layout = data.executor, items, task, layout
        self._inward, self._outward = layout.links(layout.receivers), layout.links(layout.senders)
        self._sequences = layout.sequences[layout.senders]
        self._sends = np.ones(len(layout.senders), bool)
        self._seams: Seams | None = None
        self._reports: dict[int, Report] = {}
        self.given = [Given()] * len(items)
        self.runs = 0

        self._run(np.arange(len(items)), backward)
        if len(layout.senders):
            redone = self._settle(+1)
            if backward and self.is_possible:
                self._run(redone, True)
                self._settle(-1)

    @property
    def results(self) -> list[Any]:
        return [report.result for report in self._reports.values()]

    @property
    def impossible(self) -> list[int]:
        """The partitions that have impossible rows. All that is given to the first of them is right."""
        return [number for number, report in self._reports.items() if not report.is_possible]

    @property
    def is_possible(self) -> bool:
        return not self.impossible

    def _run(self, chosen: IntArray, backward: bool) -> None:
        numbers, executor = chosen.tolist(), self._executor
        tasks = [executor.defer(partial(self._task, self.given[n], backward), self._items[n]) for n in numbers]
        self.runs += len(tasks)
        for number, report in zip(numbers, executor.gather(tasks), strict=True):
            inward, outward, states = self._inward[number], self._outward[number], report.seams[0].shape[1]
            self._seams = self._seams or Seams(*np.zeros((4, len(self._sends), states)))
            if states != self._seams[0].shape[1]:
                raise ModelError("The size of this chain depends on the data, so it cannot be run on partitions.")
            for laws, links, own in zip(self._seams, (inward, outward, outward, inward), report.seams, strict=True):
                laws[links] = own
            self._sends[outward], self._reports[number] = report.sends, report

    def _settle(self, direction: int) -> IntArray:
        """Run partitions on their neighbours' word until all agree, and return which ran.

        At first all that disagree run at once, which lengthens the overlap by a partition each round. For a chain
        that forgets no sooner, each then waits until nothing before it is in doubt.
        """
        assert self._seams is not None
        layout, forward = self._layout, direction > 0
        assumed, delivered = self._seams[:2] if forward else self._seams[2:]
        listeners = layout.partitions[layout.receivers if forward else layout.senders]
        ran, patience = np.zeros(len(self._items), bool), 2 * len(self._items)
        while True:
            wrong = (predictions_differ if forward else posteriors_differ)(assumed, delivered)
            wrong &= (self._so_far(~self._sends, +1) == 0) & ~_are_same(assumed, delivered)
            if not len(now := np.unique(listeners[wrong])):
                return np.flatnonzero(ran)
            if (patience := patience - len(now)) < 0:
                now = np.setdiff1d(now, listeners[self._so_far(wrong, direction) > wrong])
            for number in now:
                word = delivered[(self._inward if forward else self._outward)[number]]
                self.given[number] = Given(word) if forward else Given(self.given[number].predictions, word)
            self._run(now, not forward)
            ran[now] = True

    def _so_far(self, flags: Array, direction: int) -> IntArray:
        """For each link, how many of its sequence's are flagged up to and including it."""
        flags, sequences = flags[::direction], self._sequences[::direction]
        counts = flags.cumsum()
        before = np.maximum.accumulate(np.where(np.diff(sequences, prepend=-1) != 0, counts - flags, 0))
        return (counts - before)[::direction]


def _are_same(a: FloatArray, b: FloatArray) -> Array:
    return ((a == b) | ((a != a) & (b != b))).all(axis=1)
