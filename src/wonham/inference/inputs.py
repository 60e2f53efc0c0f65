"""How a model comes to depend on inputs through formulas, and the plain model that it is at some values of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from wonham.chains import StartFormula
from wonham.common.names import axis_labels, listed
from wonham.common.schema import suggestion
from wonham.data import Data, Frame, is_frame
from wonham.errors import DataError, ModelError
from wonham.formulas import Formulas
from wonham.inference.process import Process


def with_formulas(process: Process, formulas: Formulas, only_emission: bool = False) -> Process:
    """Give a model's parameters the formulas that name them, with no effects yet."""
    dynamics, (initial, before) = process.dynamics, process.start
    emission = process.emission.parameterised(formulas.emission_paths).with_formulas(formulas.within("emission"))
    if not only_emission:
        if formulas.naming("transition"):
            initial = process.initial if dynamics.has_default_start and before is None else initial
            dynamics = dynamics.with_formulas(formulas)
        if formulas.naming("initial") or formulas.naming("clusters"):
            if initial is not None and not initial.all() and not process.dynamics.has_default_start:
                raise ModelError("The start has zeros, which a formula would not keep. Give a start without them.")
            if (around := StartFormula.around(dynamics, process.initial, formulas)) is not dynamics:
                dynamics, initial, before = around, None, None
        formulas.require_all_taken()
    changed = Process(dynamics, emission, process.states.names, initial, before)
    inputs = changed.input_columns or formulas.data.input_columns
    return changed._replaced(**process.remembered | {"input_columns": inputs}).remembering(formulas.data)


def at_inputs(process: Process, inputs: Any, named: Mapping[str, Any]) -> Process:
    """Return the plain model at one value of each input. This is `HMM.at`."""
    names = process.input_columns or ()
    if isinstance(given := _one_row(inputs, names), list):
        if named:
            raise DataError("Give the inputs as a list or by name, and not both ways.")
        row, lacking = process.without_shifts().with_inputs(Data([None], inputs=[given])), []
    else:
        given = {**given, **named}
        known = [*names, *(process.columns or ()), *(process.id_columns or ()), process.time_column]
        if names and (unknown := [name for name in given if name not in known]):
            advice = suggestion(str(unknown[0]), list(map(str, names)))
            raise DataError(f"The model reads no input {unknown[0]!r:.60}.{advice}")
        if odd := [name for name, value in given.items() if np.size(value) != 1]:
            raise DataError(f"at() takes one value of each input, but {odd[0]!r} has {np.size(given[odd[0]])}.")
        columns = {name: [_value(given.get(name))] for name in names or given}
        row, lacking = Data([None], inputs=columns or None), [name for name in names if name not in given]
    try:
        dynamics, start = process.dynamics.at_inputs(row, process.start)
        emission = process.emission.at_inputs(row)
    except DataError as error:
        if lacking and any(f"{name!r} at position 0 is missing" in str(error) for name in lacking):
            raise DataError(f"The model reads the inputs {listed(names)}, and at() lacks {listed(lacking)}.") from None
        raise
    plain = Process(dynamics, emission, process.states.names, *start)
    return plain._replaced(**process.remembered | {"input_columns": None, "input_shifts": None, "id_columns": None})


def _one_row(inputs: Any, names: tuple[Any, ...]) -> Mapping[Any, Any] | list[Any]:
    """Return the inputs by name, or as a list. A row of a frame may have other columns too."""
    if inputs is None or isinstance(inputs, Mapping):
        return inputs or {}
    if is_frame(inputs) and hasattr(inputs, "columns"):
        return {
            name: frame[name].items() for frame in [Frame(inputs)] for name in names or frame.names if name in frame
        }
    if len(axes := axis_labels(inputs)) == 1 and not set(names).isdisjoint(axes[0]):
        return {name: value for name, value in inputs.items() if name in names}
    return np.ravel(np.array(inputs, object)).tolist()


def _value(given: Any) -> Any:
    value = given if np.ndim(given) == 0 else next(iter(given))
    if isinstance(value, np.datetime64):
        return value.astype("M8[us]").item()
    return value.item() if isinstance(value, np.generic | np.ndarray) else value
