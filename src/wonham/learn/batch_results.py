"""What the results of many fits have in common: each is shown as a table, and saved in one file without its data."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from wonham.common.arrays import Array
from wonham.common.documents import PathLike, read_document, write_document
from wonham.common.names import Names
from wonham.common.schema import naming
from wonham.data import make_frame
from wonham.errors import DataError, ModelError
from wonham.inference import Process
from wonham.learn.fitted import FILE_VERSION, FitResult, LoadedFit, check_version, spelt
from wonham.parameters import one_of
from wonham.results import show

if TYPE_CHECKING:
    from wonham.model import HMM

_KINDS = ("Bootstrap", "Fits", "WalkForward")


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

    def _shown(self) -> tuple[str, int, Callable[[Array], Any]]:
        columns = self._columns()

        def at(rows: Array) -> Any:
            return [(name, np.array([cells[row] for row in rows], object)) for name, cells in columns.items()]

        return self._heading(), len(next(iter(columns.values()))), at

    def __repr__(self) -> str:
        return show.result_text(*self._shown())

    def _repr_html_(self) -> str:
        return show.result_card(*self._shown(), Names(None, 0, "state"))


def load_result(path: PathLike, as_model: Callable[[Process], "HMM"]) -> Any:
    """Read the file of one fit, or of many."""
    document = read_document(path)
    with naming(path):
        if "result" not in document:
            return LoadedFit.from_file(document, as_model)
        check_version(document.pop("version", None))
        one_of(kind := document.pop("result"), "result", _KINDS)
        try:
            return getattr(import_module("wonham.learn"), kind)._from_contents(document, as_model)
        except ModelError:
            raise
        except (DataError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise ModelError(f"This is not a {kind} as its save writes one: {error!s:.200}.") from None
