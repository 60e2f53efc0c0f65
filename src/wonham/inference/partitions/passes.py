"""One pass over all the partitions: run them at once on guesses, and run again those whose guess was wrong."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.data import Handle, Partitioned
from wonham.engine import Neighbours, Seams, repair_seams
from wonham.errors import ModelError


class Report(NamedTuple):
    """All that a partition sends back."""

    seams: Seams
    totals: FloatArray  # the log-likelihood of each of its segments
    result: Any


# task(neighbours, backward, item). It is asked not to go backward while only the predictions are in doubt.
Task = Callable[[Neighbours, bool, Any], Report]


class Pass:
    """Runs a task on each partition's item, and again until the partitions agree at their seams.

    The order of the work depends on the data alone, so neither the number of workers nor a lost one changes a bit.
    """

    def __init__(self, data: Partitioned, items: Sequence[Handle], task: Task, backward: bool) -> None:
        layout = data.layout
        self._executor, self._items, self._task, self._layout = data.executor, items, task, layout
        self._inward, self._outward = layout.links(layout.receivers), layout.links(layout.senders)
        # The repair takes the segments in order of sequence.
        self._order = layout.sequences.argsort(kind="stable")
        self._places, self._possible = self._order.argsort(), np.ones(len(self._order), bool)
        self._seams: Seams | None = None
        self._reports: dict[int, Report] = {}
        self.neighbours = [Neighbours()] * len(items)  # what each partition was last told by its neighbours
        self.runs = 0

        self._run(np.arange(len(items)), backward)
        if len(layout.senders):
            redone = self._repair(+1)
            if backward and self.is_possible:
                self._run(redone, True)
                self._repair(-1)

    @property
    def results(self) -> list[Any]:
        return [report.result for report in self._reports.values()]

    @property
    def impossible(self) -> list[int]:
        """The partitions that have impossible rows. What the first of them was told by its neighbours is right."""
        return [number for number, report in self._reports.items() if report.totals.min() == -np.inf]

    @property
    def is_possible(self) -> bool:
        return bool(self._possible.all())

    def _run(self, chosen: IntArray, backward: bool) -> None:
        numbers, executor = chosen.tolist(), self._executor
        tasks = [executor.defer(partial(self._task, self.neighbours[n], backward), self._items[n]) for n in numbers]
        self.runs += len(tasks)
        for number, report in zip(numbers, executor.gather(tasks), strict=True):
            inward, outward, states = self._inward[number], self._outward[number], report.seams[0].shape[1]
            self._seams = self._seams or Seams(*np.zeros((4, len(self._layout.senders), states)))
            if states != self._seams[0].shape[1]:
                raise ModelError("The size of this chain depends on the data, so it cannot be run on partitions.")
            for side, links, found in zip(self._seams, (inward, outward, outward, inward), report.seams, strict=True):
                side[links] = found
            self._possible[self._places[self._layout.segments(number)]] = report.totals > -np.inf
            self._reports[number] = report

    def _repair(self, direction: int) -> IntArray:
        """Put right the predictions (+1) or the posteriors (-1), and return the partitions that ran again."""
        assert self._seams is not None
        _, delivered = self._seams.sides(direction)

        def run_again(chosen: IntArray, _: bool) -> bool:
            for number in chosen:
                if direction > 0:
                    self.neighbours[number] = Neighbours(delivered[self._inward[number]])
                else:
                    self.neighbours[number] = self.neighbours[number]._replace(
                        posteriors=delivered[self._outward[number]]
                    )
            self._run(chosen, direction < 0)
            return True

        sequences, partitions = self._layout.sequences[self._order], self._layout.partitions[self._order]
        pending = np.zeros(len(self._items), bool)
        ran = repair_seams(self._seams, direction, sequences, partitions, run_again, pending, possible=self._possible)
        return np.flatnonzero(ran)
