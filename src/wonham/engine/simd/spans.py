"""A span is a kernel's view of a C-contiguous NumPy array: an address and a length, indexed flat.

Spans pass in and compile several times faster than Numba's arrays. They take `span[i]`, `span[i:]` and `len(span)`;
negative indices do not wrap. NUMBA_BOUNDSCHECK=1 checks every access.
"""

import operator
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import NativeValue, models, register_model, unbox

from wonham.common.arrays import FloatArray
from wonham.engine.simd.primitives import Site, Type, Value, define, primitive
from wonham.engine.simd.vectors import DOUBLES, INDICES, INTEGERS, LANES, vector

_INT = ir.IntType(64)
_CACHE_LINE = 64
_ANY_ARRAY = types.Array(types.uint8, 4, "C")  # room for the shape of any that kernels are given


class SpanType(types.Type):
    def __init__(self, element: Type) -> None:
        self.element = element
        super().__init__(f"Span[{element}]")


span_of = SpanType
Bytes = Annotated[Any, SpanType(types.uint8)]
Ints = Annotated[Any, SpanType(types.int64)]
Floats = Annotated[Any, SpanType(types.float64)]
Vectors = Annotated[Any, SpanType(vector)]


def aligned(n_vectors: int) -> FloatArray:
    """Allocate zeros for so many vectors, beginning at a cache line."""
    room = np.zeros(n_vectors * LANES + _CACHE_LINE // 8)
    first = -room.ctypes.data % _CACHE_LINE // 8
    return room[first : first + n_vectors * LANES]


@register_model(SpanType)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, kind: SpanType) -> None:
        super().__init__(manager, kind, [("address", types.CPointer(kind.element)), ("length", types.int64)])


def _size(context: Any, element: Type) -> int:
    return int(context.get_abi_sizeof(context.get_data_type(element)))


def _make(context: Any, builder: Any, element: Type, address: Value, n_bytes: Value) -> Value:
    pointer = builder.bitcast(address, context.get_data_type(element).as_pointer())
    return cgutils.make_anonymous_struct(builder, [pointer, builder.sdiv(n_bytes, _INT(_size(context, element)))])


@unbox(SpanType)
def _from_array(kind: SpanType, array: Value, c: Any) -> Any:
    builder, room = c.builder, cgutils.alloca_once(c.builder, c.context.get_value_type(_ANY_ARRAY), zfill=True)
    header = cgutils.create_struct_proxy(_ANY_ARRAY)(c.context, builder, ref=room)
    adapt = c.pyapi.nrt_adapt_ndarray_from_python if c.context.enable_nrt else c.pyapi.numba_array_adaptor
    status = adapt(array, builder.bitcast(room, c.pyapi.voidptr))
    if c.context.enable_nrt:  # the caller keeps the array alive
        c.context.nrt.decref(builder, _ANY_ARRAY, builder.load(room))
    with builder.if_then(failed := cgutils.is_not_null(builder, status), likely=False):
        c.pyapi.err_set_string("PyExc_TypeError", "a kernel takes NumPy arrays")
    n_bytes = builder.mul(header.nitems, header.itemsize)
    return NativeValue(_make(c.context, builder, kind.element, header.data, n_bytes), is_error=failed)


def _address(site: Site, span: Value, index: Value, count: int = 1) -> Value:
    builder = site.builder
    if config.BOUNDSCHECK and count:
        outside = builder.or_(
            builder.icmp_signed("<", index, _INT(0)),
            builder.icmp_signed(">", builder.add(index, _INT(count)), builder.extract_value(span, 1)),
        )
        with builder.if_then(outside, likely=False):
            site.context.call_conv.return_user_exc(builder, IndexError, ("a kernel left its span",))
    return builder.gep(builder.extract_value(span, 0), [index], inbounds=True)


def _alignment(site: Site) -> int:
    return min(8, _size(site.context, site.types[0].element))


def _item_type(span: Type, index: Type) -> Type:
    if not isinstance(span, SpanType):
        return None
    return span if isinstance(index, types.SliceType) else span.element if index == types.int64 else None


def _get(site: Site, span: Value, index: Value) -> Value:
    builder = site.builder
    if not isinstance(site.types[1], types.SliceType):
        return builder.load(_address(site, span, index), align=_alignment(site))
    start = builder.extract_value(index, 0)
    length = builder.sub(builder.extract_value(span, 1), start)
    return cgutils.make_anonymous_struct(builder, [_address(site, span, start, 0), length])


def _set(site: Site, span: Value, index: Value, value: Value) -> None:
    value = site.context.cast(site.builder, value, site.types[2], site.types[0].element)
    site.builder.store(value, _address(site, span, index), align=_alignment(site))


define(operator.getitem, _item_type, _get, (SpanType, types.Integer), (SpanType, types.SliceType))
define(operator.setitem, lambda span, index, _: _item_type(span, index) and types.none, _set,
       (SpanType, types.Integer, types.Any))  # fmt: skip
define(len, lambda span: types.int64 if isinstance(span, SpanType) else None,
       lambda site, span: site.builder.extract_value(span, 1), (SpanType,))  # fmt: skip


def _recast(site: Site, span: Value, element: Type) -> Value:
    builder = site.builder
    n_bytes = builder.mul(builder.extract_value(span, 1), _INT(_size(site.context, site.types[0].element)))
    return _make(site.context, builder, element, builder.extract_value(span, 0), n_bytes)


@primitive(SpanType(types.float64))
def scalars(site: Site, span: Value) -> Value:
    """The same memory as doubles: lane l of vector i is number i * LANES + l."""
    return _recast(site, span, types.float64)


@primitive(SpanType(vector))
def as_vectors(site: Site, span: Value) -> Value:
    """The same memory as vectors."""
    return _recast(site, span, vector)


@primitive(lambda span, dtype: SpanType(dtype.instance_type))
def view(site: Site, span: Value, dtype: Value) -> Value:
    """The same memory as numbers of a NumPy type."""
    return _recast(site, span, site.types[1].instance_type)


@primitive(lambda span, count: span)
def head(site: Site, span: Value, count: Value) -> Value:
    """The first `count` entries."""
    return site.builder.insert_value(span, count, 1)


@primitive(SpanType(vector))
def scratch(site: Site, count: Value) -> Value:
    """Uninitialised vectors on the stack, until the calling function returns, inline or not. Keep it out of loops."""
    room = site.builder.alloca(DOUBLES, count)
    room.align = _CACHE_LINE
    return cgutils.make_anonymous_struct(site.builder, [room, count])


@primitive(vector)
def load(site: Site, span: Value, index: Value) -> Value:
    """Read LANES consecutive numbers, as doubles."""
    builder, element = site.builder, site.types[0].element
    kind = ir.VectorType(site.context.get_data_type(element), LANES)
    found = builder.load(builder.bitcast(_address(site, span, index, LANES), kind.as_pointer()), align=_alignment(site))
    if element == types.float64:
        return found
    return (builder.sitofp if element.signed else builder.uitofp)(found, DOUBLES)


@primitive(vector)
def load_whole(site: Site, span: Value, index: Value) -> Value:
    """Read LANES consecutive integers, each of which fits 32 bits, as a vector."""
    builder = site.builder
    whole = builder.load(builder.bitcast(_address(site, span, index, LANES), INTEGERS.as_pointer()), align=8)
    return builder.sitofp(builder.trunc(whole, INDICES), DOUBLES)


def _store(site: Site, span: Value, index: Value, value: Value) -> None:
    builder = site.builder
    if site.types[0].element == types.int64:
        value = builder.sext(builder.fptosi(value, INDICES), INTEGERS)
    builder.store(value, builder.bitcast(_address(site, span, index, LANES), value.type.as_pointer()), align=8)


@primitive(types.none)
def store(site: Site, span: Value, index: Value, value: Value) -> None:
    """Write LANES consecutive doubles or integers."""
    _store(site, span, index, value)


def _transposed(site: Site, source: Value, step: Value) -> list[Value]:
    builder = site.builder
    rows = [builder.load(_address(site, source, builder.mul(step, _INT(i))), align=8) for i in range(LANES)]
    for bit in (1 << power for power in range(LANES.bit_length() - 1)):
        # Exchange this bit of the row's number with the same bit of the lane's.
        orders = [
            INDICES([(lane & ~bit | own) + LANES * bool(lane & bit) for lane in range(LANES)]) for own in (0, bit)
        ]
        rows = [builder.shuffle_vector(rows[i & ~bit], rows[i | bit], orders[bool(i & bit)]) for i in range(LANES)]
    return rows


@primitive(types.none)
def store_transposed(site: Site, span: Value, offsets: Value, source: Value) -> None:
    """Write lane l of the first LANES vectors of `source` to `span`, from offsets[l] on."""
    for lane, row in enumerate(_transposed(site, source, _INT(1))):
        _store(site, span, site.builder.load(_address(site, offsets, _INT(lane))), row)


@primitive(types.none)
def transpose(site: Site, source: Value, source_step: Value, target: Value, target_step: Value) -> None:
    """Exchange the lanes of LANES evenly spaced vectors with their numbers. The target may be the source."""
    for lane, row in enumerate(_transposed(site, source, source_step)):
        site.builder.store(row, _address(site, target, site.builder.mul(target_step, _INT(lane))), align=8)


@primitive(types.none)
def prefetch(site: Site, span: Value, index: Value) -> None:
    """Start bringing an entry into the cache. It need not exist."""
    builder, flag = site.builder, ir.IntType(32)
    address = builder.bitcast(builder.gep(builder.extract_value(span, 0), [index]), cgutils.voidptr_t)
    signature = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [address, flag(0), flag(3), flag(1)])


@primitive(vector)
def gather(site: Site, span: Value, indices: Value) -> Value:
    """span[i] for each lane's i, a whole number below 2**31."""
    builder, picked = site.builder, DOUBLES(None)
    whole = builder.fptosi(indices, INDICES)
    for lane in map(_INT, range(LANES)):
        index = builder.zext(builder.extract_element(whole, lane), _INT)
        picked = builder.insert_element(picked, builder.load(_address(site, span, index)), lane)
    return picked


@primitive(types.none)
def copy(site: Site, target: Value, source: Value, count: Value) -> None:
    """Copy the first `count` entries of `source`."""
    builder = site.builder
    if config.BOUNDSCHECK:
        for span in (target, source):
            _address(site, span, builder.sub(count, _INT(1)))
    cgutils.raw_memcpy(builder, builder.extract_value(target, 0), builder.extract_value(source, 0), count,
                       _size(site.context, site.types[0].element))  # fmt: skip


@primitive(types.none)
def call(site: Site, address: Value, *arguments: Value) -> None:
    """Call the `Callback` at an address. The arguments must have the types that it declares."""
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    site.builder.call(site.builder.inttoptr(address, signature.as_pointer()), arguments)
