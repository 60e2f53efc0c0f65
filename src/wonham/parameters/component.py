"""What emissions and chains share: a kind has a name, is saved by its arguments, and takes options for a fit."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, wraps
from typing import Any, ClassVar, Self

import numpy as np

from wonham import _unpickle
from wonham.common.arrays import Immutable
from wonham.common.names import Names, listed
from wonham.common.pickling import VERSION, Pickled, with_classes_by_name
from wonham.common.schema import check_keys, suggestion
from wonham.errors import ModelError
from wonham.parameters.axes import Axis, axes_of, require_order
from wonham.parameters.negligible import shown_arguments

signature_of: Callable[[type], inspect.Signature] = cache(inspect.signature)
_NAMES = "symbols", "inputs", "columns"  # attributes that name the entries along a parameter's last axis
_USERS = "user."  # goes before the name of a user's class that a built-in one has too


@dataclass(frozen=True)
class Recipe(Pickled):
    """A kind of emission or chain with its options, and no parameters yet. `Gaussian.of(...)` makes one."""

    _kind = "Recipe"
    kind: Any
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def initialise(self, data: Any, states: int) -> Any:
        return self.kind.initialise(data, states, *self.arguments, **self.options)

    def _document(self) -> dict[str, Any]:
        return with_classes_by_name(dict(vars(self)))

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        return cls(**document)


class Component(Immutable):
    """A subclass keeps each argument of its constructor as an attribute of the same name, which is how it is saved."""

    registry: ClassVar[dict[str, Any]]
    role: ClassVar[str]  # what it is to a model
    key: ClassVar[str]  # under which a file names the kind
    family: ClassVar[str]  # that name
    labelled_axes: tuple[Axis, ...] = ()  # of the arguments that were series or frames
    _public: ClassVar[tuple[str, ...]] = ()  # what tab completion offers besides the arguments
    _cached: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, abstract: bool = False) -> None:
        cls.family = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
        cls._cached = tuple(name for name, member in inspect.getmembers(cls) if isinstance(member, cached_property))
        if "__init__" in vars(cls):
            cls.__init__ = _noting_axes(cls.__init__)  # type: ignore[method-assign]
        if not abstract:
            _register(cls)

    @classmethod
    def named(cls, name: Any) -> Any:
        if not isinstance(name, str) or name.lower() not in cls.registry:
            is_users = str(name).startswith(_USERS)
            hint = " Define or import that class of yours first." if is_users else suggestion(str(name), cls.registry)
            shown = "missing" if name is None else f"{name!r:.60}"
            raise ModelError(f"The {cls.role}'s {cls.key} is {shown}.{hint}")
        return cls.registry[name.lower()]

    @classmethod
    def of(cls, *arguments: Any, **options: Any) -> Recipe:
        """This kind with options, for `wonham.fit` to learn its parameters.

        Parameters
        ----------
        *arguments, **options
            What cannot be learnt from the data. The class's own help lists them.

        Returns
        -------
        Recipe
            To pass as the `emission` or the `transition` of a fit.

        Examples
        --------
        >>> wh.fit([3, 4, 5], 1, wh.Binomial.of(trials=10)).model.emission.probability.round(2)
        array([0.4])
        """
        try:
            inspect.signature(cls.initialise).bind(None, None, *arguments, **options)  # type: ignore[attr-defined]
        except TypeError as error:
            raise ModelError(f"{cls.__name__}.of: {error}.") from None
        return Recipe(cls, arguments, options)

    def with_state_names(self, states: Names) -> Self:
        """The same for a model whose states have these names, which matters only if it refers to states by name."""
        return self

    def arguments(self) -> dict[str, Any]:
        """What the constructor needs to build this again."""
        return {name: getattr(self, name) for name in signature_of(type(self)).parameters}

    def checked(self) -> Self:
        """The same, built again by its constructor, which checks the parameters and makes them read-only."""
        return self.restore(self.arguments())

    @classmethod
    def restore(cls, arguments: dict[str, Any]) -> Self:
        """Build one again from its `arguments`, which the constructor has accepted before."""
        return cls(**arguments)

    def _twin(self, changes: Mapping[str, Any]) -> Self:
        """With some attributes changed. Nothing is checked, and nothing cached is carried over."""
        twin = object.__new__(type(self))
        own = vars(twin)
        own.update(vars(self))
        for name in self._cached:
            own.pop(name, None)
        own.update(changes)
        return twin

    def document(self) -> Any:
        return {self.key: self.family, **self.arguments()}

    @classmethod
    def from_document(cls, document: Any) -> Self:
        kind = cls.named(document.get(cls.key) if isinstance(document, dict) else None)
        return kind.from_arguments({key: value for key, value in document.items() if key != cls.key})

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        parameters = signature_of(cls).parameters
        required = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
        check_keys(arguments, parameters, required, f"a {cls.family} {cls.role}")
        return cls(**arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        # What is cached may hold addresses, which mean nothing in another process.
        document = {"kind": with_classes_by_name(type(self)), "arguments": self.arguments()}
        return _unpickle, ("Component", VERSION, document)

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Component:
        return document["kind"].restore(document["arguments"])

    def __dir__(self) -> list[str]:
        """Tab completion leaves out the methods that only the library calls. A user's own class keeps its members."""
        users = [name for kind in type(self).__mro__[:-1] if not is_built_in(kind) for name in vars(kind)]
        names = [*signature_of(type(self)).parameters, "of", *self._public, *users]
        return [name for name in dict.fromkeys(names) if not name.startswith("_") and hasattr(self, name)]

    def __repr__(self) -> str:
        with np.printoptions(precision=4, threshold=64):
            shown = (f"{name}={_shown(value)}" for name, value in shown_arguments(self).items() if value is not None)
            return f"{type(self).__name__}({', '.join(shown)})"


def _register(kind: type[Component]) -> None:
    """A built-in kind keeps its name whichever is defined first. Of a user's classes, the latest has the name."""
    holder = kind.registry.get(name := kind.family)
    if holder is not None and is_built_in(holder) != is_built_in(kind):
        kind.registry[name], kind = (kind, holder) if is_built_in(kind) else (holder, kind)
        kind.family = _USERS + name
    kind.registry[kind.family] = kind


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("wonham.")


def _noting_axes(construct: Callable[..., None]) -> Callable[..., None]:
    """A constructor that also keeps its arguments' labels, since only a model knows the order of the states."""

    @wraps(construct)
    def noting(self: Component, /, *positional: Any, **named: Any) -> None:
        construct(self, *positional, **named)
        if type(self).__init__ is noting:  # and not a subclass's call
            given = dict(zip(signature_of(type(self)).parameters, positional, strict=False)) | named
            vars(self).update(labelled_axes=_open_axes(self, given))

    return noting


def _open_axes(component: Component, arguments: Mapping[str, Any]) -> tuple[Axis, ...]:
    """Those whose order the component cannot check by names of its own."""
    axes: list[Axis] = []
    for name, given in arguments.items():
        if name not in (*_NAMES, "rare"):  # a list of names has no labels that matter
            axes += axes_of(getattr(component, name, None) if isinstance(given, Iterator) else given, name)
    for what in _NAMES if axes else ():
        names = getattr(component, what, None)
        own = [axis for axis in axes if isinstance(names, tuple) and not axis.is_first and axis.permutes(names)]
        require_order(own, names or (), what)
        axes = [axis for axis in axes if axis not in own]
    return tuple(axes)


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return " ".join(np.array2string(value, separator=", ").split())
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {_shown(item)}' for key, item in value.items())}}}"
    return f"[{listed(value)}]" if isinstance(value, tuple) else repr(value)
