"""What only a chain in continuous time has: a state between the rows, jumps, and a diffusion's way ahead."""

from wonham.errors import ModelError
from wonham.process import Process
from wonham.transitions import Rates


def rates_of(process: Process) -> Rates:
    if not isinstance(process.dynamics, Rates):
        raise ModelError("Only a Rates chain has a state between the rows.")
    return process.dynamics
