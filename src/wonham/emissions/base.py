"""What the rest of the library asks of an emission."""

import inspect
import re
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from wonham.arrays import Array, FloatArray, Immutable, IntArray
from wonham.data import Data
from wonham.engine.evidence import Scorer
from wonham.errors import DataError, ModelError
from wonham.names import listed
from wonham.schema import check_keys, suggestion

FAMILIES: dict[str, type["Emission"]] = {}


class Emission(Immutable):
    """A subclass keeps each argument of its constructor as an attribute of the same name, which is how it is saved."""

    family: ClassVar[str]  # its name in a model file
    n_states: int | None  # None if any number will do
    channels: int  # how many numbers or symbols make one observation

    def __init_subclass__(cls, abstract: bool = False) -> None:
        cls.family = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
        if not abstract:
            FAMILIES[cls.family] = cls

    def for_states(self, count: int) -> "Emission":
        if self.n_states != count:
            raise ModelError(
                f"The transition has {count} states but the emission has {self.n_states}; "
                "its parameters need one entry or row for each state."
            )
        return self

    def evidence(self, data: Data, logs: bool) -> tuple[Scorer, Array]:
        """A scorer, and the (rows, channels) numbers that it reads. Invalid ones need only score minus infinity."""
        raise NotImplementedError

    def reads_in_place(self, data: Data) -> bool:
        """Whether `evidence` takes no memory that grows with the data."""
        return False

    def live(self) -> tuple[Scorer, Mapping[Any, int] | None] | None:
        """For streams, a scorer of single numbers made once, and the number of each symbol. It may refuse some."""
        return None

    def check(self, data: Data) -> None:
        """Raise a DataError for the first value that no parameters could explain."""

    def draw(self, states: IntArray, random: np.random.Generator) -> Array:
        """An observation from each of the given states."""
        raise ModelError(f"A {type(self).__name__} emission cannot be simulated.")

    def means(self) -> FloatArray:
        """Each state's mean, as (states,) or (states, channels)."""
        raise ModelError(f"A {type(self).__name__} emission has no mean.")

    def quantiles(self, laws: FloatArray, level: float) -> FloatArray:
        """A quantile of each channel, for the states mixed by each row of `laws`."""
        raise ModelError(f"A {type(self).__name__} emission has no quantiles.")

    def check_channels(self, data: Data) -> None:
        if len(data.levels) != self.channels and data.n_rows:
            named = f" ({listed(data.columns)})" if data.columns else ""
            raise DataError(
                f"The model observes {self.channels} value(s) a step, but the data has {len(data.levels)}{named}. "
                "Time runs down the rows. Choose columns with columns= (--column); for several sequences use "
                "Data.from_sequences or by= (--by)."
            )

    def arguments(self) -> dict[str, Any]:
        """What the constructor needs to build this emission again."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def document(self) -> dict[str, Any]:
        return {"family": self.family, **self.arguments()}

    @staticmethod
    def from_document(document: Any) -> "Emission":
        family = document.get("family") if isinstance(document, dict) else None
        if not isinstance(family, str) or family.lower() not in FAMILIES:
            raise ModelError(f"The emission's family is {family!r}.{suggestion(str(family), FAMILIES)}")
        kind = FAMILIES[family.lower()]
        arguments = {key: value for key, value in document.items() if key != "family"}
        parameters = inspect.signature(kind).parameters
        required = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
        check_keys(arguments, parameters, required, f"a {kind.family} emission")
        return kind(**arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        # Cached scorers hold addresses, which mean nothing in another process.
        return _rebuilt, (type(self), self.arguments())

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=64):
            shown = (f"{name}={_shown(value)}" for name, value in self.arguments().items() if value is not None)
            return f"{type(self).__name__}({', '.join(shown)})"


def _rebuilt(kind: type[Emission], arguments: dict[str, Any]) -> Emission:
    return kind(**arguments)


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return " ".join(np.array2string(value, separator=", ").split())
    return f"[{listed(value)}]" if isinstance(value, tuple) else repr(value)
