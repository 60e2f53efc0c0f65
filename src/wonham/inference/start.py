"""Where a chain starts when nobody says.

That is its stationary distribution, unless it has transient states: the stationary distribution of such a chain lies
wholly in the states that absorb it, such as death.
"""

import numpy as np

from wonham.chains import source_states
from wonham.common.names import listed
from wonham.errors import ModelError
from wonham.inference.process import Process


def skips_transient_states(process: Process) -> bool:
    """Whether the chain starts from its stationary distribution, and so can never visit some of its states."""
    if process.start.initial is not None or process.start.before is not None or process.dynamics.has_own_start:
        return False
    if process.initial is not None and process.initial.all():
        return False
    return (moves := process.dynamics.possible_moves()) is not None and not source_states(moves).all()


def with_default_start(process: Process) -> Process:
    """A chain with transient states starts in the one from which all others are reached, if there is just one."""
    if not skips_transient_states(process):
        return process
    sources = source_states(process.dynamics.possible_moves())
    if sources.sum() > 1:
        names = listed([process.states.names[state] for state in np.flatnonzero(sources)])
        raise ModelError(
            f"The chain leaves the states {names} for good, so its stationary distribution is no place to start. "
            "Say where it starts with initial=."
        )
    return process.starting_from(1.0 * sources)
