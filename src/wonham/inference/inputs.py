"""Inputs that no part of a model reads."""

from wonham.common.names import listed
from wonham.data import Data, count_inputs, input_positions
from wonham.inference.process import Process


def unread_inputs(process: Process, data: Data) -> list[str | int]:
    """By name, or by number where they have none."""
    count, read = count_inputs(data), set[int]()
    for names in (getattr(process.dynamics, "inputs", ()), process.emission.inputs) if count else ():
        if names is None:  # it reads them all, or those that the model was fitted to
            names = process.input_columns or tuple(range(count))
        read.update(input_positions(data, names, len(names), "model") if names else ())
    return [data.input_columns[at] if data.input_columns else at for at in range(count) if at not in read]


def nothing_reads(inputs: list[str | int]) -> str:
    return (
        f"Nothing in the model reads the input{'s' * (len(inputs) > 1)} {listed(inputs)}. An input acts through "
        "emission=Regression (-e regression), or transition=Logit, Switched or Rates (--transition)."
    )
