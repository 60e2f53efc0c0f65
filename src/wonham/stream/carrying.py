"""What is common to carrying one sequence on, and many."""

import numpy as np

from wonham.data import Data
from wonham.errors import DataError
from wonham.process import Process


def carried_on(process: Process) -> Process:
    """The process for rows that follow others. Its start is never used, and so must not depend on the first row."""
    if not process.dynamics.reads_data or process.start.initial is not None:
        return process
    states = len(process.states)
    twin = Process(process.dynamics, process.emission, process.states.names, np.full(states, 1 / states), None)
    twin.columns, twin.input_columns = process.columns, process.input_columns
    return twin


def impossible(data: Data, row: int, shown: str = "", ending: bool = False) -> DataError:
    reason = f"no state that the chain can be in by then{', and that its label allows,' * data.has_labels} emits it"
    if ending:
        reason = "the sequence stops there, and no state that the chain can be in may end it"
    return DataError(f"The observation {shown}at {data.place(row)} has probability zero under the model: {reason}.")
