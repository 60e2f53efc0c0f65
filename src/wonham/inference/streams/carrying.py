"""What is common to carrying one sequence on, and many."""

from typing import Any

import numpy as np

from wonham.data import Data
from wonham.engine import Trellis
from wonham.errors import DataError
from wonham.inference.process import Process


def carried_on(process: Process) -> Process:
    """The process for rows that follow others. Its start is never used, and so must not depend on the first row."""
    if not process.dynamics.reads_data or process.start.initial is not None:
        return process
    states = len(process.states)
    return process.starting_from(np.full(states, 1 / states))


def opening(process: Process, rows: Data, input_columns: tuple[Any, ...] | None) -> Trellis:
    """The trellis of a sequence's first rows. One that no matrix leads into can do without its inputs."""
    try:
        return process.trellis(rows)
    except DataError as error:
        if rows.inputs is not None or rows.n_rows > 1 or process.start.initial is None:
            raise
        width = len(input_columns) if input_columns else 1
        unknown = np.full((1, width) if width > 1 else 1, np.nan)
        try:
            return process.trellis(rows.replaced(inputs=unknown, input_columns=input_columns))
        except DataError:
            raise error from None
