"""Teach Numba an operation by giving its result type and its LLVM instructions."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any, NamedTuple

from numba import types
from numba.extending import lower_builtin, type_callable

Value = Any  # an LLVM value
Type = Any  # a Numba type


class Site(NamedTuple):
    """One call of a primitive, while its code is generated."""

    context: Any
    builder: Any
    types: tuple[Type, ...]


Emitter = Callable[..., Value]

# Numba would pack *arguments into one tuple, but passes optional arguments one by one.
_ARGUMENTS = Signature([Parameter(f"argument_{i}", Parameter.POSITIONAL_OR_KEYWORD, default=None) for i in range(16)])


def define(function: Any, result: Callable[..., Type], emit: Emitter, *patterns: tuple[Type, ...]) -> None:
    """Compile calls of `function` on arguments that match a pattern. `result` is None for types that do not apply."""

    def typer(*arguments: Type) -> Any:
        arguments = tuple(map(types.unliteral, arguments))
        returned = result(*arguments)
        return None if returned is None else returned(*arguments)

    def lower(context: Any, builder: Any, signature: Any, arguments: list[Value]) -> Value:
        # This code is vectorised already and its loops are short: unrolling them slows both it and the compiler.
        builder.function.attributes.add("optsize")
        value = emit(Site(context, builder, signature.args), *arguments)
        return context.get_dummy_value() if value is None else value

    typer.__signature__ = _ARGUMENTS  # type: ignore[attr-defined]
    type_callable(function)(lambda context: typer)
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)


def primitive(result: Type) -> Callable[[Emitter], Callable[..., Any]]:
    """Make `emit(site, *values)` callable from kernels. `result` is a type, or a function of the argument types."""

    def decorate(emit: Emitter) -> Emitter:
        rule = (lambda *_: result) if isinstance(result, types.Type) else result
        define(emit, rule, emit, (types.VarArg(types.Any),))
        return emit

    return decorate
