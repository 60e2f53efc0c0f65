"""A fixture that sends small inputs down the routes of large ones."""

import collections

import numpy as np
import pytest

from wonham.engine import cutting, pattern, runner, seams
from wonham.engine.runner import FORWARD, SMOOTH, VITERBI
from wonham.inference import blocks


@pytest.fixture
def routes(monkeypatch):
    """Shrinks the engine's sizes, so that small inputs take the routes of large ones, and counts those taken."""
    monkeypatch.setattr(cutting, "longest_piece", lambda size: 100)
    monkeypatch.setattr(cutting, "longest_uncut", lambda size: 50)
    monkeypatch.setattr(seams, "longest_uncut", lambda size: 50)
    monkeypatch.setattr(cutting, "_ENOUGH_PIECES", 8)
    monkeypatch.setattr(pattern, "_GATHER_COST", 1)
    monkeypatch.setattr(runner, "_TASK_SECONDS", 1e-7)
    monkeypatch.setattr(runner, "LONGEST_CALL", 2e-6)
    monkeypatch.setattr(blocks, "_CONVERTED_AT_ONCE", 1000)
    taken, names = collections.Counter(), {FORWARD: "forward", SMOOTH: "smooth", VITERBI: "viterbi"}
    run_kernel, sweep, repair, cut = runner.run_kernel, seams.Sweep.run, seams.Sweep._repair, seams.cut

    def counting_kernel(recursion, trellis, pieces, chosen, joints, out, totals, longest, lanes=False):
        run_kernel(recursion, trellis, pieces, chosen, joints, out, totals, longest, lanes)
        route = "handed back" if np.isnan(totals[chosen]).any() else "lanes" if lanes else "serial"
        taken[names.get(recursion), route] += 1

    def counting_repair(sweep, pending, direction, out, in_turn):
        ran = repair(sweep, pending, direction, out, in_turn)
        if not in_turn:
            taken[
                names.get(sweep.recursion, "smooth"), f"repaired {direction:+}" if (ran & ~pending).any() else "guessed"
            ] += 1
        return ran

    def counting_cut(recursion, trellis):
        pieces, overlap = cut(recursion, trellis)
        taken[names.get(recursion), "in turn"] += overlap is None and pieces.before.max() >= 0
        return pieces, overlap

    def counting_sweep(own, overlap):
        totals = sweep(own, overlap)
        taken["raising", "failed" if np.isnan(totals).any() else "held"] += own.trellis.may_raise
        return totals

    monkeypatch.setattr(seams.Sweep, "run", counting_sweep)
    monkeypatch.setattr(runner, "run_kernel", counting_kernel)
    monkeypatch.setattr(seams.Sweep, "_repair", counting_repair)
    monkeypatch.setattr(seams, "cut", counting_cut)
    return taken
