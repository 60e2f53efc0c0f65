"""Carries that also run detectors over the rows that they take."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.common.schema import check_keys
from wonham.data import Data, SequenceCarry
from wonham.engine import Trellis
from wonham.inference.blocks import TableCarry
from wonham.inference.detection import Detector, Rule
from wonham.inference.live import StreamCarry, TransformingCarry
from wonham.inference.process import Process


class WatchingTable(TableCarry):
    """The carry of a long file or a feed, with detectors that hold the statistics of the latest block."""

    def __init__(self, process: Process, sequence_carry: SequenceCarry, detectors: Sequence[Detector]) -> None:
        super().__init__(process, sequence_carry)
        self._detectors = detectors

    def _advance(self, block: Data, window: Data, held: IntArray | int) -> FloatArray:
        probabilities = super()._advance(block, window, held)
        for detector in self._detectors:
            detector.run(self._continuing.trellis(window), held, self._numbers)
        return probabilities


class WatchingStream(StreamCarry):
    """The carry of a stream that has an alarm. `alarms` are the rows of the latest call at which it fired."""

    detector: Detector
    alarms: tuple[int, ...] = ()

    def _watch(self, trellis: Trellis, held: IntArray | int, first: int) -> None:
        self.detector.run(trellis, held)
        self.alarms = tuple((first + np.flatnonzero(self.detector.fired)).tolist())

    def update(self, y: Any, time: Any, inputs: Any) -> FloatArray:
        window = self.tail.window(self.steps, self.tail.row(y, time, inputs, self.steps))
        trellis, filtered = self._trellis(window), super().update(y, time, inputs)
        self._watch(trellis, window.n_rows - 1, self.steps - 1)
        return filtered

    def _advance(self, block: Data, window: Data, held: IntArray | int) -> FloatArray:
        trellis, probabilities = self._trellis(window), super()._advance(block, window, held)
        self._watch(trellis, held, self.steps)
        return probabilities

    def document(self) -> dict[str, Any]:
        return super().document() | {"detector": self.detector.document()}

    def restore(self, state: Any) -> None:
        check_keys(state, tuple(state), ["detector"], "a stream with an alarm")
        super().restore({key: entry for key, entry in state.items() if key != "detector"})
        process = self.process
        self.detector.restore(state["detector"], len(process.states) if self._varies else process.chain.states)


class _TransformingAndWatching(TransformingCarry, WatchingStream):
    """Rows are transformed before the detector sees them."""


def watching_carry(process: Process, lag: int, rule: Rule) -> WatchingStream:
    carry = (WatchingStream if process.transform is None else _TransformingAndWatching)(process, lag)
    carry.detector = Detector(process, rule)
    return carry
