"""What only a chain in continuous time has: a state between the rows, jumps, and a diffusion's way ahead."""

from wonham.chains import Rates
from wonham.errors import ModelError
from wonham.inference import Process


def rates_of(process: Process) -> Rates:
    if not isinstance(process.dynamics, Rates):
        raise ModelError("Only a Rates chain has a state between the rows.")
    return process.dynamics
