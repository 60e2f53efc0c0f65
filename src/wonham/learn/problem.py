"""The old names that other rooms still import."""

from types import SimpleNamespace
from typing import Any

from wonham.learn.objective import Objective as Problem
from wonham.learn.objective import Settings
from wonham.learn.optimiser import first_run

__all__ = ["Problem", "Settings", "climb_from"]


def climb_from(process: Any, data: Any, settings: Settings, *_: Any) -> Any:
    objective = Problem(process, process.observed(data), settings)
    run: Any = first_run(objective, objective.start())
    run.problem, run.run = SimpleNamespace(chain_step=objective.chain_m_step), run.iterate
    return run
