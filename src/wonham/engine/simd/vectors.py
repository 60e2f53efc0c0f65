"""A vector of LANES doubles as a Numba type. Operators work lane by lane, and a plain number fills every lane."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.extending import models, register_model

from wonham.engine.simd.primitives import Emitter, Site, Type, Value, define, primitive


def _lanes() -> int:
    """The width of a vector: enough registers that a product hides the latency of a multiply-add, and still fits."""
    if binding.get_process_triple().startswith(("aarch64", "arm64")):
        return 8
    features = config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return 16 if "+avx512f" in features else 8 if "+avx" in features else 4


LANES = _lanes()
DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
INTEGERS = ir.VectorType(ir.IntType(64), LANES)
INDICES = ir.VectorType(ir.IntType(32), LANES)

type Vector = Any


class VectorType(types.Type):
    """The type of a vector of doubles, or of the truth values that comparing them gives."""


vector = VectorType(f"Vector{LANES}")
mask = VectorType(f"Mask{LANES}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, DOUBLES if kind == vector else ir.VectorType(ir.IntType(1), LANES))


def _shuffle(builder: Any, value: Value, lanes: list[int]) -> Value:
    return builder.shuffle_vector(value, value, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes))


def _widened(site: Site, values: tuple[Value, ...]) -> list[Value]:
    def widen(kind: Type, value: Value) -> Value:
        if isinstance(kind, VectorType):
            return value
        number = site.context.cast(site.builder, value, kind, types.float64)
        return _shuffle(
            site.builder, site.builder.insert_element(DOUBLES(None), number, ir.IntType(32)(0)), [0] * LANES
        )

    return list(map(widen, site.types, values))


def _on_vectors(emit: Emitter) -> Emitter:
    return lambda site, *values: emit(site.builder, *_widened(site, values))


def lanewise(emit: Emitter) -> Callable[..., Vector]:
    """Make `emit(builder, *vectors)` a primitive that also takes plain numbers."""
    return primitive(vector)(_on_vectors(emit))


def _define_operator(function: Any, result: VectorType, emit: Emitter) -> None:
    def rule(*operands: Type) -> Type:
        numeric = all(isinstance(kind, VectorType | types.Number) for kind in operands)
        return result if numeric and any(isinstance(kind, VectorType) for kind in operands) else None

    patterns = (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)
    define(function, rule, _on_vectors(emit), *patterns)


def _arithmetic(instruction: str) -> Emitter:
    # "contract" only fuses a * b + c. The other fast-math flags would lose NaN and infinity, which carry meaning.
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _comparison(symbol: str) -> Emitter:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define_operator(getattr(operator, _prefix + _name), vector, _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "eq": "==", "ge": ">=", "gt": ">"}.items():
    _define_operator(getattr(operator, _name), mask, _comparison(_symbol))
_define_operator(operator.and_, mask, lambda builder, a, b: builder.and_(a, b))
define(operator.getitem, lambda *kinds: types.float64 if kinds[0] == vector else None,
       lambda site, value, lane: site.builder.extract_element(value, lane), (VectorType, types.Integer))  # fmt: skip


def _larger(builder: Any, a: Value, b: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _fold(builder: Any, value: Value, combine: Emitter) -> Value:
    while (half := value.type.count // 2) >= 1:
        low, high = (_shuffle(builder, value, list(range(start, start + half))) for start in (0, half))
        value = combine(builder, low, high)
    return builder.extract_element(value, ir.IntType(32)(0))


lane_numbers = lanewise(lambda builder: DOUBLES([float(lane) for lane in range(LANES)]))
splat = lanewise(lambda builder, number: number)
where = lanewise(lambda builder, condition, a, b: builder.select(condition, a, b))
# Both give their second argument where either is NaN.
maximum = lanewise(_larger)
minimum = lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@lanewise
def pick(builder: Any, entries: Value, indices: Value) -> Value:
    """entries[i] for each lane's i. Written a half at a time, which LLVM turns into permutations of registers."""
    half, whole = LANES // 2, builder.sext(builder.fptosi(indices, INDICES), INTEGERS)

    def halves(value: Value) -> list[Value]:
        return [_shuffle(builder, value, list(range(first, first + half))) for first in (0, half)]

    def from_half(table: Value) -> Value:
        parts = []
        for part in halves(builder.and_(whole, INTEGERS(half - 1))):
            picked = table
            for lane in map(ir.IntType(32), range(half)):
                entry = builder.extract_element(table, builder.extract_element(part, lane))
                picked = builder.insert_element(picked, entry, lane)
            parts.append(picked)
        return builder.shuffle_vector(*parts, INDICES(list(range(LANES))))

    return builder.select(builder.fcmp_ordered("<", indices, DOUBLES(float(half))), *map(from_half, halves(entries)))


@primitive(types.float64)
def across_sum(site: Site, value: Value) -> Value:
    return _fold(site.builder, value, _arithmetic("fadd"))


@primitive(types.float64)
def across_max(site: Site, value: Value) -> Value:
    return _fold(site.builder, value, _larger)


@primitive(types.boolean)
def any_lane(site: Site, condition: Value) -> Value:
    bits = site.builder.bitcast(condition, ir.IntType(LANES))
    return site.builder.icmp_unsigned("!=", bits, bits.type(0))
