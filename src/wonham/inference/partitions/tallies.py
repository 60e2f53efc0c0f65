"""What a fit needs of one part, and how that adds up over parts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from wonham.chains import Dynamics, Start
from wonham.common.arrays import Array, FloatArray
from wonham.data import Part
from wonham.emissions import Emission, Training, unpooled
from wonham.engine import FORWARD, NO_FLOATS, SMOOTH, Expectations, Outputs, Trellis, by_row, empty_sums, evidence_of
from wonham.inference.partitions.inference import observed
from wonham.inference.partitions.within import Crossings, Given, solve_within
from wonham.inference.process import Process

ADDED = "firsts", "counts", "last", "own"


class Prepared(NamedTuple):
    """Worked out once for a fit, where there is room to keep it."""

    process: Process
    part: Part
    training: Training
    schedule: Any
    labels: Array | None


def prepared(process: Process, part: Part) -> Prepared:
    part = observed(process, part).replaced(is_fragment=True)
    training, schedule = process.emission.prepare(part), process.prepare(part)
    return Prepared(process, part, training, schedule, part.label_codes(process.states))


class Tallied(NamedTuple):
    crossings: Crossings
    expectations: Expectations | None = None  # unless the pass went only forward, or the rows are impossible
    statistics: Any = None


def tallied(
    own: Prepared, dynamics: Dynamics, emission: Emission, start: Start, given: Given, backward: bool
) -> Tallied:
    part = own.part
    chain, scored = emission.lifted(dynamics.build(start, own.schedule))
    scorer, values, size, wants_laws = emission.accumulator(own.training)
    trellis = Trellis(chain, evidence_of(scorer, values, scored, own.labels, chain.owners), len(values), part.offsets)
    if not backward:
        return Tallied(solve_within(FORWARD, trellis, part, given, Outputs()))
    laws, sums = by_row(len(values), scored) if wants_laws else NO_FLOATS, empty_sums(chain, size)
    laws[:] = 0.0  # as it stays in the margins
    crossings = solve_within(SMOOTH, trellis, part, given, Outputs(True, NO_FLOATS, laws, sums=sums))
    if not crossings.is_whole:
        return Tallied(crossings)
    if wants_laws and part.weights is not None:
        laws *= np.repeat(part.weights, part.lengths)[:, None]
    expectations = chain.expectations(sums.first, sums.moves, sums.last, sums.statistics)
    return Tallied(crossings, expectations, emission.statistics(own.training, emission.sums(expectations), laws))


def not_adding_up(process: Process, rows: bool = False) -> list[str]:
    """The names of the model's parts whose M-step would need all the rows in one place."""
    chain = [] if process.dynamics.adds_up(process.start) else [type(process.dynamics).__name__]
    return chain + unpooled(process.emission, rows=rows)


def added(parts: Sequence[Expectations], shares: Sequence[float]) -> Expectations:
    fields: Mapping[str, FloatArray] = {
        name: np.sum([share * getattr(part, name) for part, share in zip(parts, shares, strict=True)], axis=0)
        for name in ADDED
    }
    return parts[0]._replace(**fields)  # type: ignore[arg-type]
