"""Read options typed as in Python, such as `mixture(gaussian, components=2)`. They are parsed and never run."""

import ast
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from wonham.common.schema import suggestion
from wonham.errors import ModelError

_WORDS = {"true": True, "false": False, "none": None}


def _parsed(text: str) -> ast.expr | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.strip(), mode="eval").body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return None


def split_name(text: str) -> tuple[str | None, str]:
    """Split `NAME=EXPRESSION`, where the name may be any text, or missing."""
    if _parsed(text) is None:
        for at, letter in enumerate(text):
            if letter == "=" and _parsed(text[at + 1 :]) is not None:
                return text[:at].strip(), text[at + 1 :]
    return None, text


def _recipe(kind: Any) -> Callable[..., Any]:
    return kind.of


def evaluate(
    text: str, option: str, known: Mapping[str, Any], maker: Callable[[Any], Callable[..., Any]] = _recipe
) -> Any:
    """Evaluate numbers, text, lists, mappings, `known` names and calls of their `maker`. Other words are text."""

    def value(node: ast.expr | None) -> Any:
        match node:
            case ast.Name(word):
                return {**_WORDS, **known}.get(_known_spelling(word, known), word)
            case ast.List(items) | ast.Tuple(items):
                return list(map(value, items))
            case ast.Dict(keys, items):
                return {
                    key.id if isinstance(key, ast.Name) else value(key): value(item)
                    for key, item in zip(keys, items, strict=True)
                }
            case ast.BinOp(top, ast.Div(), bottom):
                return value(top) / value(bottom)
            case ast.Call(ast.Name(word), arguments, keywords):
                if (name := _known_spelling(word, known)) not in known:
                    hint = suggestion(word, known) if known else ""
                    raise ModelError(f"{option} does not know {word!r}.{hint}")
                options = {str(key.arg): (column if key.arg == "inputs" else value)(key.value) for key in keywords}
                return maker(known[name])(*map(value, arguments), **options)
            case ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
                return ast.literal_eval(node)
        raise SyntaxError("write a name, a call such as name(option=1), a number or a list")

    def column(node: ast.expr) -> Any:
        """Read bare words as text, since a column may have the name of a family."""
        if isinstance(node, ast.List | ast.Tuple):
            return list(map(column, node.elts))
        return node.id if isinstance(node, ast.Name) else value(node)

    try:
        return value(_parsed(text))
    except ModelError:
        raise
    except (SyntaxError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise ModelError(f"{option} cannot read {text!r:.80}: {error}.") from None


def _known_spelling(word: str, known: Mapping[str, Any]) -> str:
    """Match a word to a known name, ignoring case and underscores: `StudentT` is `student_t`."""
    return next((name for name in known if name.replace("_", "") == word.lower().replace("_", "")), word.lower())
