"""`formulas=`, from what a user writes to the design of each parameter that it names."""

from collections.abc import Mapping
from copy import copy
from typing import Any, Self

import numpy as np

from wonham.common.arrays import Array
from wonham.common.names import Names
from wonham.common.schema import suggestion
from wonham.data import Data
from wonham.errors import ModelError
from wonham.formulas.design import Design
from wonham.formulas.syntax import RANDOM, terms_of
from wonham.parameters import Parameter, Paths


class Formulas:
    """A fit's formulas by path. Each part of a model asks for the `design` of each parameter that can have one.

    A design is learnt once, however many models of one form are given it.
    """

    data: Data
    states: Names

    def __init__(self, given: Any) -> None:
        if not isinstance(given, Mapping) or not all(isinstance(path, str) for path in given):
            raise ModelError(f"formulas must map paths to formulas, as in {{'transition': 'x'}}, not {given!r:.60}.")
        self.texts: dict[str, str] = {path.strip(): text for path, text in given.items()}
        factors = [factor for text in self.texts.values() for term in terms_of(text) for factor in term]
        self.inputs = tuple(dict.fromkeys(name for factor in factors for name in factor.inputs))
        self.ids = tuple(dict.fromkeys(factor.inputs[0] for factor in factors if factor.basis == RANDOM))
        self.prefix = ""  # of the paths of the part that is asking
        self._designs: dict[str, Design | None] = {}
        self._taken: set[str] = set()

    @classmethod
    def of(cls, given: Any) -> Self | None:
        """Check the argument of a fit, and return None if it has no formulas."""
        if given is None or isinstance(given, cls):
            return given
        return formulas if (formulas := cls(given)).texts else None

    @property
    def emission_paths(self) -> list[str]:
        """The parameters of the emission that are named, as it knows them."""
        return [path.removeprefix("emission.").rsplit("[", path.endswith("]"))[0].strip() for path in self.texts]

    def on(self, data: Data, states: Names) -> Self:
        """Return the formulas for one fit."""
        twin = copy(self)
        twin.data, twin.states, twin._designs, twin._taken = data, states, {}, set()
        return twin

    def within(self, name: str, data: Data | None = None) -> Self:
        """Return the formulas as one part sees them, with the data that it observes."""
        twin = copy(self)
        twin.prefix, twin.data = f"{self.prefix}{name}.", self.data if data is None else data
        return twin

    def naming(self, name: str) -> list[str]:
        """Return the paths that name a parameter or a part: itself, some of its entries, or what it lies below."""
        key = self.prefix + name
        return [
            path
            for path in self.texts
            if f"{key}.".startswith(f"{path}.") or (path.startswith(key) and path[len(key) :].lstrip()[:1] in ".[")
        ]

    def has_designed(self, name: str) -> bool:
        return self._designs.get(self.prefix + name) is not None

    def design(self, name: str, parameter: Parameter, needed: Array) -> Design | None:
        """Return the design of a parameter, learnt from the `needed` rows, or None if it has no terms.

        An entry that several paths name has the formula of the one that names fewest.
        """
        if (key := self.prefix + name) in self._designs:
            return self._designs[key]
        paths, is_free = Paths({key: parameter}, self.states), ~np.broadcast_to(parameter.held, parameter.values.shape)
        named = {path: paths.select(path)[0].positions.ravel() for path in self.naming(name)}
        chosen = np.full(is_free.shape, None)
        for path in sorted(named, key=lambda path: -len(named[path])):
            if path.endswith("]") and not is_free.take(named[path]).any():
                raise ModelError(
                    f"{path!r} can have no formula: it is impossible, or is the entry that the others of its row are "
                    "measured against, such as staying put."
                )
            chosen.flat[named[path]] = self.texts[path] if terms_of(self.texts[path]) else None
        self._taken.update(named)
        texts = list(dict.fromkeys(filter(None, chosen[is_free])))
        uses = sum((number + 1) * (is_free & (chosen == text)) for number, text in enumerate(texts)) - 1
        self._designs[key] = Design.learn(texts, np.asarray(uses), self.data, needed) if texts else None
        return self._designs[key]

    def require_all_taken(self) -> None:
        """Refuse a path that no part has asked for."""
        if left := [path for path in self.texts if path not in self._taken]:
            known = [path for path in dict.fromkeys([*self._designs, "transition", "initial"]) if path != left[0]]
            raise ModelError(
                f"The model has no parameter {left[0]!r:.60} that can have a formula.{suggestion(left[0], known)}"
            )
