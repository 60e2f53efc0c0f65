"""The text of a formula, turned into terms. No part of it is ever run as Python.

Formulaic expands the algebra of terms, such as `a * b`. It sees only placeholders, since calls are taken out first.
Those are checked against a fixed list, and their arithmetic is worked out by `evaluate`.
"""

import ast
import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
lazy from formulaic.errors import FormulaicError
lazy from formulaic.parser import DefaultFormulaParser

from wonham.common.arrays import Array
from wonham.common.schema import suggestion
from wonham.errors import ModelError

RANDOM = "random intercept"
# The calls that make a factor's columns, each with its options in order and their defaults.
BASES: dict[str, dict[str, Any]] = {
    "C": {"reference": None},
    "factor": {"reference": None},
    "center": {},
    "scale": {},
    "offset": {},
    "poly": {"degree": 2, "raw": False},
    "bs": {"df": None, "knots": None, "degree": 3},
    "cycle": {"period": None, "harmonics": 1},
    "s": {"k": 10, "period": None},
}
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {"I": np.asarray} | {
    name: getattr(np, name) for name in ("abs", "cos", "exp", "log", "log10", "log1p", "log2", "sin", "sqrt")
}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power},
    **{ast.USub: np.negative, ast.UAdd: np.positive},
    **{ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal},
    **{ast.Eq: np.equal, ast.NotEq: np.not_equal},
}
_NAME = r"`[^`]+`|[^\W\d][\w.]*"
_TOKEN = re.compile(rf"""'[^']*'|"[^"]*"|\d[\d.]*(?:[eE][-+]?\d+)?|{_NAME}|\*\*|\S""")
_RANDOM = re.compile(rf"\(\s*1\s*\|\s*({_NAME})\s*\)")
_LONGEST = 4000  # characters
_MOST_TERMS, _HIGHEST_ORDER = 1000, 12  # of a formula, each of which has a column or more; and of an interaction
_MOST_PRODUCTS = 30_000  # that one operator works out, before the repeats among them are dropped


class Factor(NamedTuple):
    """A column's name, or one call."""

    label: str
    basis: str  # a key of BASES, RANDOM, or "" for a name or for arithmetic
    argument: ast.expr
    options: dict[str, Any]
    inputs: tuple[str, ...]

    @property
    def is_penalised(self) -> bool:
        return self.basis in ("s", RANDOM)


Term = tuple[Factor, ...]


def terms_of(formula: Any) -> tuple[Term, ...]:
    """Check a formula's right-hand side, and return its terms apart from the intercept."""
    if not isinstance(formula, str) or len(formula) > _LONGEST:
        raise ModelError(f"A formula is text of at most {_LONGEST:,} characters, such as 'x + y', not {formula!r:.60}.")
    try:
        return _terms_of(formula.strip().removeprefix("~"))
    except ModelError as error:
        raise ModelError(f"In the formula {formula!r:.200}: {error}") from None


@lru_cache(maxsize=256)
def _terms_of(text: str) -> tuple[Term, ...]:
    pieces, factors = list(_pieces(text)), {}
    for at, piece in enumerate(pieces):
        if isinstance(piece, Factor):
            pieces[at] = f"x{list(factors := factors | {piece.label: piece}).index(piece.label)}"
    algebra = " ".join(map(str, pieces))
    try:
        parser = DefaultFormulaParser()
        found = parser.get_terms(algebra).root if _is_affordable(parser.get_ast(algebra)) else None
    except FormulaicError, RecursionError, ValueError, TypeError, StopIteration:
        raise ModelError("An operator or a bracket is out of place. Terms are joined by +, * and :.") from None
    if found is None or len(found) > _MOST_TERMS + 1 or any(len(term.factors) > _HIGHEST_ORDER for term in found):
        raise ModelError(
            f"It may expand to {_MOST_TERMS:,} terms, each an interaction of up to {_HIGHEST_ORDER} factors."
        )
    expanded = [[factor.expr for factor in term.factors] for term in found]
    if ["1"] not in expanded:
        raise ModelError("Every formula has an intercept. To hold it at a value, name it in fixed=.")
    expanded.remove(["1"])
    if not all(name.startswith("x") for term in expanded for name in term):
        raise ModelError("A number is no term. Put arithmetic in I(), as in I(2 * x).")
    known = list(factors.values())
    terms = sorted((tuple(known[int(name[1:])] for name in term) for term in expanded), key=len)
    for factor in (factor for term in terms if len(term) > 1 for factor in term):
        if factor.is_penalised or factor.basis == "offset":
            raise ModelError(f"{factor.label} cannot be part of an interaction.")
    return tuple(terms)


def _is_affordable(tree: Any) -> bool:
    """Bound the number of terms under each operator without making them, since each product multiplies it."""
    nodes, counts = [tree], dict[int, int]()
    for node in nodes:
        nodes += getattr(node, "args", ())
    for node in reversed(nodes):
        sizes = [counts[id(argument)] for argument in getattr(node, "args", ())]
        count = products = sum(sizes) or 1
        if sizes and node.operator.symbol in (":", "*"):
            count = products = math.prod(sizes) + sum(sizes) * (node.operator.symbol == "*")
        elif sizes and node.operator.symbol == "/":  # each term on the right takes the product of all on the left
            products = sizes[0] * count
        elif sizes and node.operator.symbol == "**":
            if (order := int(str(node.args[1]))) > _HIGHEST_ORDER:
                return False
            count, products = sum(math.comb(sizes[0], size + 1) for size in range(order)), sizes[0] ** order
        if products > _MOST_PRODUCTS or count > 4 * _MOST_TERMS:
            return False
        counts[id(node)] = count
    return True


def _pieces(text: str) -> Iterator[Factor | str]:
    """Yield the factors, and the operators and numbers between them."""
    tokens, at = list(_TOKEN.finditer(text)), 0
    while at < len(tokens):
        token, end = tokens[at][0], at + 1
        if random := _RANDOM.match(text, tokens[at].start()):
            name, end = random[1].strip("`"), at + 5
            yield Factor(f"(1 | {name})", RANDOM, ast.Name(name), {}, (name,))
        elif re.fullmatch(_NAME, token) and end < len(tokens) and tokens[end][0] == "(":
            depths = np.cumsum([{"(": 1, ")": -1}.get(later[0], 0) for later in tokens[end:]])
            end += int(np.append(depths, 0).tolist().index(0)) + 1
            yield _call([part[0] for part in tokens[at:end]])
        elif re.fullmatch(_NAME, token):
            yield Factor(name := token.strip("`"), "", ast.Name(name), {}, (name,))
        elif token.isdecimal() or token in ("+", "-", "*", "**", "^", ":", "/", "(", ")"):
            yield token.replace("^", "**")
        else:
            advice = {"|": "A random effect is an intercept, written (1 | id).", "~": "Give only the right-hand side."}
            raise ModelError(f"{token} is out of place. {advice.get(token, 'Put an unusual name in `backticks`.')}")
        at = end


def _call(tokens: list[str]) -> Factor:
    """Parse a call. Names stand in as _0, _1 and so on, since a column's need not be one of Python's."""
    names = [token.strip("`") for token in tokens]
    source = (f"_{at}" if re.fullmatch(_NAME, token) else token.replace("^", "**") for at, token in enumerate(tokens))
    label = re.sub(r"(?<=[(\[=]) |(?<=[\w`]) (?=\()| (?=[)\],=])", "", " ".join(tokens))
    try:
        call = ast.parse(re.sub(r"(?<=[<>=!]) (?==)", "", " ".join(source)), mode="eval").body
        for node in ast.walk(call):
            for field in ("id", "arg"):
                if isinstance(name := getattr(node, field, None), str):
                    setattr(node, field, names[int(name[1:])])
        assert isinstance(call, ast.Call)
        basis = names[0] if names[0] in BASES else ""
        argument, options = (call.args[0], _options(call, basis)) if basis else (call, {})
        if not (inputs := tuple(dict.fromkeys(_inputs(argument)))):
            raise ModelError(f"{label} names no column.")
    except SyntaxError, UnicodeError, RecursionError, MemoryError, IndexError, AssertionError:
        raise ModelError(f"{label!r:.100} is not a call that can be read.") from None
    return Factor(label, basis, argument, options, inputs)


def _options(call: ast.Call, basis: str) -> dict[str, Any]:
    known = BASES[basis]
    given = dict(zip(known, call.args[1:], strict=False)) | {str(item.arg): item.value for item in call.keywords}
    if len(given) < len(call.args) - 1 + len(call.keywords) or not given.keys() <= known.keys():
        raise ModelError(f"{basis}() takes one column, and then {', '.join(known) or 'nothing more'}.")
    return known | {name: _constant(node) for name, node in given.items()}


def _constant(node: ast.expr) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_constant, node.elts))
    if isinstance(node, ast.Name) and node.id.lower() in ("true", "false"):
        return node.id.lower() == "true"
    if isinstance(node, ast.Constant):
        return node.value
    if inputs := list(_inputs(node)):
        raise ModelError(f"An option must be a number or quoted text, not {inputs[0]}.")
    return float(evaluate(node, np.asarray))


def _function(node: ast.Call) -> Callable[[Any], Any]:
    name = getattr(node.func, "id", "").removeprefix("np.")
    if name in BASES:
        raise ModelError(f"{name}() cannot be inside another call.")
    if name not in _FUNCTIONS:
        raise ModelError(f"There is no function {name!r:.60}.{suggestion(name, [*BASES, *_FUNCTIONS])}")
    if len(node.args) != 1 or node.keywords:
        raise ModelError(f"{name}() takes one argument.")
    return _FUNCTIONS[name]


def _operation(node: ast.expr) -> tuple[Callable[..., Any], list[ast.expr]]:
    """Return the function that a node applies and its operands, or refuse it."""
    if isinstance(node, ast.Call):
        return _function(node), node.args
    if isinstance(node, ast.BinOp) and type(node.op) in _ARITHMETIC:
        return _ARITHMETIC[type(node.op)], [node.left, node.right]
    if isinstance(node, ast.UnaryOp) and type(node.op) in _ARITHMETIC:
        return _ARITHMETIC[type(node.op)], [node.operand]
    if isinstance(node, ast.Compare) and len(node.ops) == 1 and type(node.ops[0]) in _ARITHMETIC:
        return _ARITHMETIC[type(node.ops[0])], [node.left, *node.comparators]
    raise ModelError(f"{ast.unparse(node):.60} is not allowed. A call holds columns, numbers and arithmetic.")


def _number(node: ast.expr) -> float | None:
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return float(min(node.value, 1e308))
    return math.pi if isinstance(node, ast.Name) and node.id in ("pi", "np.pi") else None


def _inputs(node: ast.expr) -> Iterator[str]:
    """Check some arithmetic, and yield the columns that it reads."""
    if _number(node) is None:
        yield from [node.id] if isinstance(node, ast.Name) else (at for on in _operation(node)[1] for at in _inputs(on))


def evaluate(node: ast.expr, column: Callable[[str], Array]) -> Any:
    """Work out some checked arithmetic. `column` gives the numbers that a name stands for, and NaN stays missing."""
    if (number := _number(node)) is not None:
        return number
    if isinstance(node, ast.Name):
        return column(node.id)
    function, operands = _operation(node)
    values = [evaluate(operand, column) for operand in operands]
    with np.errstate(all="ignore"):
        return np.where(reduce(np.logical_or, map(np.isnan, values)), np.nan, function(*values))
