"""Read the file of a fit, or of a batch of fits."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from wonham.common.documents import PathLike, read_document
from wonham.common.schema import naming
from wonham.errors import DataError, ModelError
from wonham.inference import Process
from wonham.learn.fit_result import check_version
from wonham.learn.fitted import LoadedFit
from wonham.parameters import one_of

if TYPE_CHECKING:
    from wonham.model import HMM

_KINDS = ("Bootstrap", "Fits", "WalkForward")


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
        except (DataError, LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise ModelError(f"This is not a {kind} as its save writes one: {error!s:.200}.") from None
