"""Aitken's acceleration of EM: Newton's method for the point that a step of EM leaves where it is.

It needs the Jacobian of that step. A stack gives this in one pass, with a nudge to one coordinate in each lane.
"""

import numpy as np

from wonham.common.arrays import FloatArray
from wonham.learn.optimiser import OptimiserRun, Reason
from wonham.learn.stack import Stacks

_MOST_STEPS, _MOST_COORDINATES = 30, 64
_NUDGE = 1e-6
_SETTLED = 1e-5  # nats; the step after such a gain leaves about its square
_SLACK = 0.01  # nats; a start that follows the shares of the rows may cost so much
_FIRST_DAMPING, _AFTER_FAILURE = 1e-3, 0.03


def accelerated(stacks: Stacks, run: OptimiserRun, iterations: int) -> OptimiserRun:
    """Carry a run on from near its optimum, under its final start, unless it has too many coordinates for a stack."""
    at = onward = stacks.coordinates_of(run.point.values)
    size, stack = len(at), stacks.holding(len(at) + 1)
    if size >= _MOST_COORDINATES or not iterations:
        return run
    models = -(-(size + 1) // stack.models) * stack.models
    nudges = _NUDGE * np.eye(models, size, -1).reshape(-1, stack.models, size)
    height, start, damping, reason = -np.inf, None, _FIRST_DAMPING, Reason.ITERATIONS
    with np.errstate(all="ignore"):
        for _ in range(min(_MOST_STEPS, iterations)):
            points = stack.evaluate([stack.decode(at + part) for part in nudges])
            starts, gain = [stack.with_final_starts(point)[0] for point in points], points[0].objective.item(0) - height
            stepped = np.concatenate(list(map(stack.encode, map(stack.m_step, points, starts))))
            if not gain > -_SLACK or not np.isfinite(sum(point.objective.sum() for point in points) + stepped.sum()):
                at, height, damping = onward, -np.inf, max(10 * damping, _AFTER_FAILURE)
                continue
            height, start, onward = points[0].objective.item(0), starts[0][0], stepped[0]
            at = at + _newton_step((stepped[1 : size + 1] - onward).T / _NUDGE, onward - at, damping)
            damping = max(damping / 10, 1e-9)
            if abs(gain) < _SETTLED:
                reason = Reason.CONVERGED
                break
        if start is None:
            return run
        final = OptimiserRun(stacks.objective, stacks.values_at(at, start))
    if not final.point.objective > height - _SETTLED:  # the last step has not been tried before
        final = OptimiserRun(stacks.objective, stacks.values_at(onward, start))
    final.reason = reason
    return final.after(run.history)


def _newton_step(jacobian: FloatArray, em_step: FloatArray, damping: float) -> FloatArray:
    # An eigenvalue above 1 belongs to a way out of a saddle, which the step must follow and not undo.
    shift = max(1.0, 2 * np.linalg.eigvals(jacobian).real.max() - 1) + damping
    return shift * np.linalg.solve(shift * np.eye(len(em_step)) - jacobian, em_step)
