"""What every model reduces to, and the recursions that can be run on it."""

from typing import NamedTuple

import numpy as np

from wonham.common.arrays import FloatArray, IntArray
from wonham.engine.chain import Chain
from wonham.engine.evidence import Evidence
from wonham.engine.lanes import forward as lanes_forward
from wonham.engine.lanes import smooth as lanes_smooth
from wonham.engine.lanes import viterbi as lanes_viterbi
from wonham.engine.serial import forward as serial_forward
from wonham.engine.serial import smooth as serial_smooth
from wonham.engine.serial import viterbi as serial_viterbi
from wonham.engine.simd import Kernel


class Trellis(NamedTuple):
    chain: Chain
    evidence: Evidence
    rows: int
    offsets: IntArray | None = None  # where each sequence starts, then `rows`; None for one sequence
    log_initial: FloatArray | None = None  # takes the place of the chain's, to carry on from earlier rows
    ends: bool = True  # whether the chain's end weights apply to each last row
    bridge: float = 0.0  # the weight of a further move from any state to any; only the lanes take it

    @property
    def bounds(self) -> IntArray:
        return np.array([0, self.rows]) if self.offsets is None else self.offsets


class Recursion(NamedTuple):
    lanes: Kernel | None
    serial: Kernel
    maximises: bool = False


FORWARD = Recursion(lanes_forward.forward, serial_forward.forward)
EXACT_FORWARD = Recursion(None, serial_forward.forward)  # right in the logarithm of even the least likely state
SMOOTH = Recursion(lanes_smooth.smooth, serial_smooth.smooth)
VITERBI = Recursion(lanes_viterbi.viterbi, serial_viterbi.viterbi, maximises=True)
EXACT_VITERBI = VITERBI._replace(lanes=None)
