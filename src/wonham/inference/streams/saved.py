"""A stream's state as keys and values, and back."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from wonham.chains import MOST_RUNGS
from wonham.chains.live_filter import LiveFilter, Step, padded_for
from wonham.common.arrays import FloatArray
from wonham.common.schema import check_keys
from wonham.data import is_missing
from wonham.engine import Chain, one_matrix
from wonham.errors import ModelError
from wonham.inference.streams.ageing import Ageing
from wonham.inference.streams.lagged import log_weights
from wonham.inference.streams.tail import Row, Tail
from wonham.parameters import Domain, numbers, whole_number

_LOG = Domain("a finite number or minus infinity", lambda x: x < np.inf)
_MANTISSA = Domain("between 0.5 and 2", lambda x: (x >= 0.5) & (x <= 2))
_EXPONENT = Domain("a whole number up to 0, or minus infinity", lambda x: (x <= 0) & (x == np.floor(x)))
_NEEDED = ("lag", "steps", "log_likelihood", "filtered", "recent")
_LADDERS = ("ages", "room", "recent_ages", "abandoned")
_KEYS = (*_NEEDED, "log_predicted", "mantissas", "exponents", "rows", "input_columns", "time", *_LADDERS)
# Values that JSON or TOML cannot hold are written as {kind: text}.
_SPELLINGS = {"float": float, "date": np.datetime64, "span": lambda text: np.timedelta64(int(text), "ns")}


def document(filtered: FloatArray, running: LiveFilter | None, recent: Sequence[Step], tail: Tail) -> dict[str, Any]:
    state: dict[str, Any] = {"filtered": filtered.tolist()}
    if running is not None and (parts := running.parts) is not None:
        state["mantissas"], state["exponents"] = map(_logs, parts)
    elif running is not None:
        state["log_predicted"] = _logs(running.log_predicted()[: running.chain.states])
    state["recent"] = [_logs(own if table is None else np.append(own, log_weights(table))) for own, table, _ in recent]
    if isinstance(running, Ageing):
        state |= {"ages": running.heights_of(running.chain), "room": running.room}
        state["recent_ages"] = [running.heights_of(step.chain) for step in recent]
        if (abandoned := running.abandoned) is not None:
            state["abandoned"] = _logs(abandoned[: running.chain_of([]).states])
    if tail.rows:
        state["rows"] = [
            {key: _spelt(item) for key, item in row._asdict().items() if item is not None} for row in tail.rows
        ]
    if tail.latest is not None:
        state["time"] = _spelt(tail.latest)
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


def _heights(given: Any, states: int) -> tuple[int, ...]:
    if not isinstance(given, list) or len(given) not in (0, states, 2 * states):
        raise ModelError(
            f"ages holds {given!r:.60}; it must be a list with one or two numbers for each of {states} states."
        )
    return tuple(whole_number(height, "ages", 1, MOST_RUNGS) for height in given)


def _padded(state: dict[str, Any], name: str, chain: Chain) -> FloatArray:
    return padded_for(chain, _vector(state[name], name, chain.states))


def read_law(state: dict[str, Any], running: LiveFilter) -> None:
    if isinstance(running, Ageing):
        running.chain = running.chain_of(_heights(state.get("ages", []), len(state["filtered"])))
        running.room = whole_number(state.get("room", 0), "room", 0, int(running.chain.pattern.heights.max()))
        if "abandoned" in state:
            running.abandon(_padded(state, "abandoned", running.chain_of([])))
    if "log_predicted" in state:
        running.restart(_padded(state, "log_predicted", running.chain))
    else:
        check_keys(state, _KEYS, ["mantissas", "exponents"], "a stream")
        states = running.chain.states
        mantissas = _vector(state["mantissas"], "mantissas", states, _MANTISSA)
        running.restore(np.array([mantissas, _vector(state["exponents"], "exponents", states, _EXPONENT)]))


def read_tail(state: dict[str, Any], tail: Tail, steps: int) -> None:
    rows, held = state.get("rows", []), min(steps, tail.rows.maxlen or 0)
    if not isinstance(rows, list) or len(rows) != held:
        raise ModelError(f"rows must be a list of the last {held} rows.")
    if not isinstance(names := state.get("input_columns", []), list):
        raise ModelError(f"input_columns is {names!r:.60}; it must be a list of names.")
    tail.input_columns = tuple(names) or tail.input_columns
    try:
        tail.latest = _unspelt(state.get("time"))
    except (KeyError, TypeError, ValueError):
        raise ModelError(f"time is {state['time']!r:.60}, which is not the time of a row.") from None
    for row in rows:
        check_keys(row, Row._fields, ["values"], "a row")
        try:
            values, time, inputs, file = (_unspelt(row.get(key)) for key in Row._fields)
            tail.rows.append(tail.row(values, time, inputs, steps)._replace(file=file))
        except (KeyError, TypeError, ValueError):
            raise ModelError(f"rows holds {row!r:.60}, which is not a row of this model's stream.") from None


def read_recent(state: dict[str, Any], held: int, running: LiveFilter) -> Iterator[Step]:
    steps, ages = state["recent"], state.get("recent_ages", [[]] * held)
    for name, given in ("recent", steps), ("recent_ages", ages):
        if not isinstance(given, list) or len(given) != held:
            raise ModelError(f"{name} must be a list of {held} steps.")
    chain_of = cache(running.chain_of) if isinstance(running, Ageing) else lambda _: running.chain
    for step, heights in zip(steps, ages, strict=True):
        chain = chain_of(_heights(heights, len(state["filtered"])))
        working = 2 * chain.states
        found = _vector(step, "recent", working + chain.pattern.moves * running.varies)
        yield Step(found[:working], one_matrix(found[working:], True) if running.varies else None, chain)
