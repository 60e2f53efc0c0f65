"""What the results of one fit and of many have in common: their pickles, their intervals and their files."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from wonham.common.arrays import Array, FloatArray, Immutable
from wonham.common.documents import PathLike, write_document
from wonham.common.names import Names
from wonham.common.pickling import Pickled
from wonham.data import make_frame
from wonham.errors import ModelError
from wonham.inference import Process
lazy from wonham import show

if TYPE_CHECKING:
    from wonham.model import HMM

FILE_VERSION = 1


class FitResult(Immutable, Pickled):
    """A result whose document is its `_attributes`, each under its name without any leading underscore."""

    _attributes: ClassVar[tuple[str, ...]]

    def _document(self) -> dict[str, Any]:
        return {name.lstrip("_"): getattr(self, name) for name in self._attributes}

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        result = cls.__new__(cls)
        vars(result).update({name: document[name.lstrip("_")] for name in cls._attributes})
        return result


class _Limits(NamedTuple):
    lower: FloatArray
    upper: FloatArray


class Interval(_Limits, Pickled):
    """The limits of a confidence or credible interval. It unpacks as `lower, upper`.

    Attributes
    ----------
    lower, upper : ndarray
        The limits, each of the parameter's shape.

    Examples
    --------
    >>> interval = wh.fit([1.0, 2.0, 3.0, 2.0], 1, wh.Gaussian).intervals()["emission.mean"]
    >>> interval.lower.round(1), interval.upper.round(1)
    (array([1.3]), array([2.7]))
    """

    __slots__ = ()
    _kind = "Interval"

    def _document(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def _from_document(cls, document: dict[str, Any]) -> Self:
        return cls(**document)


class BatchResult(FitResult):
    """The result of many fits. A subclass gives its table, and the contents of its file."""

    def _columns(self) -> dict[str, Any]:
        raise NotImplementedError

    def _heading(self) -> str:
        raise NotImplementedError

    def _contents(self) -> dict[str, Any]:
        """Return the keys of the file, apart from its version and its kind."""
        raise NotImplementedError

    @classmethod
    def _from_contents(cls, contents: dict[str, Any], as_model: Callable[[Process], "HMM"]) -> Self:
        """Undo `_contents`. A value of the wrong type may raise any of Python's usual errors."""
        raise NotImplementedError

    def to_frame(self, backend: str | None = None) -> Any:
        """Return the result as a table.

        Parameters
        ----------
        backend : {"polars", "pandas", "pyarrow"}, optional
            The library of the frame.

        Returns
        -------
        DataFrame

        Examples
        --------
        >>> wh.fit([3, 5, 4, 4], 1, wh.Poisson).bootstrap(5).to_frame().columns
        ['parameter', 'estimate', 'std_error', 'lower', 'upper']
        """
        return make_frame(self._columns(), backend)

    def save(self, path: PathLike) -> None:
        """Write the result to one file, whole or not at all, without the data. `wonham.load_fit` reads it.

        Parameters
        ----------
        path : str or path
            Its name ends in .json or .toml.

        Examples
        --------
        >>> wh.fit([3, 5, 4, 4], 1, wh.Poisson).bootstrap(5).save("bootstrap.json")
        >>> len(wh.load_fit("bootstrap.json").models)
        5
        """
        write_document(path, {"version": FILE_VERSION, "result": self._kind} | spelt(self._contents()))

    def _shown(self, columns: dict[str, Any] | None = None) -> tuple[str, int, Callable[[Array], Any]]:
        columns = columns or self._columns()

        def at(rows: Array) -> Any:
            return [(name, np.array([cells[row] for row in rows], object)) for name, cells in columns.items()]

        return self._heading(), len(next(iter(columns.values()))), at

    def __repr__(self) -> str:
        return show.result_text(*self._shown())

    def _repr_html_(self) -> str:
        return show.result_card(*self._shown(), Names(None, 0, "state"))


def spelt(item: Any) -> Any:
    """Turn arrays into lists, with text for NaN and the infinities, which JSON lacks."""
    if isinstance(item, Mapping):
        return {key: spelt(value) for key, value in item.items()}
    if isinstance(item, float) or (isinstance(item, np.ndarray) and item.dtype.kind == "f"):
        return np.where(np.isfinite(item), np.asarray(item, object), np.asarray(item, "U4")).tolist()
    return item


def check_version(version: Any) -> None:
    if type(version) is not int or version < 1:
        raise ModelError(f"version is {version!r:.60}; in the file of a fit it is a whole number, such as 1.")
    if version > FILE_VERSION:
        raise ModelError(
            f"The file's version is {version}, and this wonham reads up to {FILE_VERSION}. Upgrade wonham."
        )
