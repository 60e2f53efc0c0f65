"""A stream's state as keys and values, and back."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from wonham.arrays import FloatArray
from wonham.data.factorise import is_missing
from wonham.engine.live import Live, one_matrix
from wonham.errors import ModelError
from wonham.parameters.checks import numbers
from wonham.parameters.domains import Domain
from wonham.stream.lagged import Step, log_weights
from wonham.stream.tail import Row, Tail
from wonham.text.schema import check_keys

_LOG = Domain("a finite number or minus infinity", lambda x: x < np.inf)
_MANTISSA = Domain("between 0.5 and 2", lambda x: (x >= 0.5) & (x <= 2))
_EXPONENT = Domain("a whole number up to 0, or minus infinity", lambda x: (x <= 0) & (x == np.floor(x)))
_NEEDED = ("lag", "steps", "log_likelihood", "filtered", "recent")
_KEYS = (*_NEEDED, "log_predicted", "mantissas", "exponents", "rows", "input_columns")
# Values that JSON or TOML cannot hold are written as {kind: text}.
_SPELLINGS = {"float": float, "date": np.datetime64, "span": lambda text: np.timedelta64(int(text), "ns")}


def document(filtered: FloatArray, live: Live | None, recent: Iterable[Step], tail: Tail) -> dict[str, Any]:
    state: dict[str, Any] = {"filtered": filtered.tolist()}
    if live is not None and live.start is not None:
        state["log_predicted"] = _logs(live.start)
    elif live is not None:
        state["mantissas"], state["exponents"] = map(_logs, live.parts)
    state["recent"] = [_logs(own if table is None else np.append(own, log_weights(table))) for own, table in recent]
    if tail.rows:
        state["rows"] = [
            {key: _spelt(item) for key, item in row._asdict().items() if item is not None} for row in tail.rows
        ]
    return state | ({"input_columns": list(tail.input_columns)} if tail.input_columns else {})


def _logs(logs: FloatArray) -> list[float | str]:
    """JSON has no infinity."""
    return [log if log > -math.inf else "-inf" for log in logs.tolist()]


def _spelt(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_spelt, value))
    if isinstance(value, np.datetime64):
        return {"date": str(value)}
    if isinstance(value, np.timedelta64):
        return {"span": str(value.astype("timedelta64[ns]").astype(np.int64))}
    if is_missing(value) or (isinstance(value, float) and math.isinf(value)):
        return {"float": "nan" if is_missing(value) else str(value)}
    return value if isinstance(value, int | float | str) else str(value)


def _unspelt(value: Any) -> Any:
    if isinstance(value, dict):
        ((kind, text),) = value.items()
        return _SPELLINGS[kind](text)  # type: ignore[operator]
    return tuple(map(_unspelt, value)) if isinstance(value, list) else value


def check(state: Any) -> None:
    check_keys(state, _KEYS, _NEEDED, "a stream")


def _vector(given: Any, name: str, length: int, domain: Domain = _LOG) -> FloatArray:
    if len(found := numbers(given, name, domain, [1], "a list of numbers")) != length:
        raise ModelError(f"{name} has {len(found)} entries; it must have {length}.")
    return found


def totals(state: dict[str, Any], states: int) -> tuple[float, FloatArray]:
    """The log-likelihood and the filtered law."""
    total = float(numbers(state["log_likelihood"], "log_likelihood", _LOG, [0], "a number"))
    return total, _vector(state["filtered"], "filtered", states)


def read_law(state: dict[str, Any], live: Live) -> None:
    states = live.chain.states
    if "log_predicted" in state:
        live.restart(_vector(state["log_predicted"], "log_predicted", states))
    else:
        check_keys(state, _KEYS, ["mantissas", "exponents"], "a stream")
        mantissas = _vector(state["mantissas"], "mantissas", states, _MANTISSA)
        live.restore(np.array([mantissas, _vector(state["exponents"], "exponents", states, _EXPONENT)]))


def read_tail(state: dict[str, Any], tail: Tail, steps: int) -> None:
    rows, held = state.get("rows", []), min(steps, tail.rows.maxlen or 0)
    if not isinstance(rows, list) or len(rows) != held:
        raise ModelError(f"rows must be a list of the last {held} rows.")
    if not isinstance(names := state.get("input_columns", []), list):
        raise ModelError(f"input_columns is {names!r:.60}; it must be a list of names.")
    tail.input_columns = tuple(names) or tail.input_columns
    for row in rows:
        check_keys(row, Row._fields, ["values"], "a row")
        try:
            values, time, inputs, file = (_unspelt(row.get(key)) for key in Row._fields)
            tail.rows.append(tail.row(values, time, inputs, steps)._replace(file=file))
        except (KeyError, TypeError, ValueError):
            raise ModelError(f"rows holds {row!r:.60}, which is not a row of this model's stream.") from None


def read_recent(state: dict[str, Any], held: int, live: Live, varies: bool) -> Iterator[Step]:
    if not isinstance(state["recent"], list) or len(state["recent"]) != held:
        raise ModelError(f"recent must be a list of {held} steps.")
    for step in state["recent"]:
        working = 2 * live.chain.states
        found = _vector(step, "recent", working + live.chain.pattern.moves * varies)
        yield found[:working], one_matrix(found[working:], True) if varies else None
