"""Sixteen-lane vectors for Numba kernels.

Numba vectorises only simple loops. These types are LLVM vectors, which become one AVX-512, two AVX2 or four NEON
registers. Arithmetic and comparisons work lane by lane and accept scalars. Nothing checks bounds, and an `offset`
counts elements from the start of a C-contiguous array, whatever its shape.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from geosplat.parallel import inline, serial

WIDTH = 16

Lanes: TypeAlias = Any
"""Sixteen float32 values."""
Ints: TypeAlias = Any
"""Sixteen int32 values."""
Mask: TypeAlias = Any
"""Sixteen truth values."""
Vec3: TypeAlias = Any
"""Three `Lanes` or scalars."""


class _Vector(types.Type):
    def __init__(self, element: types.Type, llvm_element: ir.Type) -> None:
        self.element = element
        self.llvm = ir.VectorType(llvm_element, WIDTH)
        super().__init__(f"lanes_{element}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


_I32 = ir.IntType(32)
_FLOATS = _Vector(types.float32, ir.FloatType())
_INTS = _Vector(types.int32, _I32)
_MASK = _Vector(types.boolean, ir.IntType(1))
_OF_ELEMENT = {types.float32: _FLOATS, types.int32: _INTS}


def _constant(values: Sequence[int]) -> ir.Constant:
    return ir.Constant(_INTS.llvm, list(values))


def _spread(context: Any, builder: Any, value: Any, given: types.Type, vector: _Vector) -> Any:
    if isinstance(given, _Vector):
        return value
    scalar = context.cast(builder, value, given, vector.element)
    first = builder.insert_element(ir.Constant(vector.llvm, ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(first, first, _constant([0] * WIDTH))


def _call(builder: Any, name: str, result: ir.Type, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _declare(function: Any, typer: Callable[..., Any]) -> None:
    """Give Numba the result type of `function`; `typer` answers None for arguments that it does not take."""

    class Template(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: tuple[types.Type, ...], keywords: Any) -> Any:
            given = [types.unliteral(argument) for argument in arguments]
            result = typer(*given)
            return None if result is None else result(*given)

    infer_global(function, types.Function(Template))


def _binary(function: Any, emitters: dict[_Vector, Callable[..., Any]], result: _Vector | None = None) -> None:
    """Define an operator between two vectors of one kind, or a vector and a scalar."""

    def kind(*operands: types.Type) -> Any:
        vectors = {operand for operand in operands if isinstance(operand, _Vector)}
        return vectors.pop() if len(vectors) == 1 and vectors <= emitters.keys() else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = kind(*signature.args)
        operands = [_spread(context, builder, *pair, vector) for pair in zip(values, signature.args, strict=True)]
        return emitters[vector](builder, *operands)

    _declare(function, lambda *operands: kind(*operands) and (result or kind(*operands)))
    for pair in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
        lower_builtin(function, *pair)(lower)


def _primitive(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn an LLVM emitter into a function for kernels. `result` is a type, or a function of the argument types."""

    def define(emit: Callable[..., Any]) -> Any:
        _declare(emit, lambda *given: result if isinstance(result, types.Type) else result(*given))
        lower_builtin(emit, types.VarArg(types.Any))(
            lambda c, b, signature, values: emit(c, b, signature.args, *values)
        )
        return emit

    return define


def _instruction(name: str, **options: Any) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, **options)


for _name, _float, _int in (("add", "fadd", "add"), ("sub", "fsub", "sub"), ("mul", "fmul", "mul")):
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _binary(_function, {_FLOATS: _instruction(_float, flags=["contract"]), _INTS: _instruction(_int)})
for _function, _name in ((operator.and_, "and_"), (operator.iand, "and_"), (operator.or_, "or_")):
    _binary(_function, {_MASK: _instruction(_name), _INTS: _instruction(_name)})
for _function, _sign in ((operator.lt, "<"), (operator.le, "<="), (operator.gt, ">"), (operator.ge, ">=")):
    _binary(_function, {_FLOATS: lambda builder, a, b, sign=_sign: builder.fcmp_ordered(sign, a, b)}, _MASK)
_binary(operator.truediv, {_FLOATS: _instruction("fdiv")})
_binary(operator.lshift, {_INTS: _instruction("shl")})
_binary(operator.rshift, {_INTS: _instruction("lshr")})


def _unary(function: Any, vector: _Vector, emit: Callable[..., Any]) -> None:
    _declare(function, lambda *operands: vector if operands == (vector,) else None)
    lower_builtin(function, vector)(lambda context, builder, signature, values: emit(builder, values[0]))


_unary(operator.neg, _FLOATS, lambda builder, a: builder.fneg(a))
_unary(operator.invert, _MASK, lambda builder, a: builder.xor(a, ir.Constant(_MASK.llvm, [1] * WIDTH)))
_unary(abs, _FLOATS, lambda builder, a: _call(builder, "llvm.fabs.v16f32", a.type, a))


@_primitive(_FLOATS)
def spread(context: Any, builder: Any, given: Any, value: Any) -> Lanes:
    """`spread(x)`: x in every lane."""
    return _spread(context, builder, value, given[0], _FLOATS)


@_primitive(_INTS)
def lane_numbers(context: Any, builder: Any, given: Any) -> Ints:
    """`lane_numbers()`: 0 to 15."""
    return _constant(range(WIDTH))


@_primitive(lambda mask, *choices: _INTS if _INTS in choices else _FLOATS)
def where(context: Any, builder: Any, given: Any, mask: Any, *choices: Any) -> Lanes:
    """`where(mask, a, b)`: a in the lanes where the mask holds, and b in the others."""
    vector = _INTS if _INTS in given else _FLOATS
    return builder.select(
        mask, *(_spread(context, builder, *pair, vector) for pair in zip(choices, given[1:], strict=True))
    )


@_primitive(types.boolean)
def any_lane(context: Any, builder: Any, given: Any, mask: Any) -> Any:
    """`any_lane(mask)`: whether the mask holds anywhere."""
    bits = ir.IntType(WIDTH)
    return builder.icmp_unsigned("!=", builder.bitcast(mask, bits), bits(0))


@_primitive(_FLOATS)
def sqrt(context: Any, builder: Any, given: Any, value: Any) -> Lanes:
    return _call(builder, "llvm.sqrt.v16f32", value.type, value)


@_primitive(_FLOATS)
def floor(context: Any, builder: Any, given: Any, value: Any) -> Lanes:
    return _call(builder, "llvm.floor.v16f32", value.type, value)


@_primitive(_INTS)
def to_ints(context: Any, builder: Any, given: Any, value: Any) -> Ints:
    """`to_ints(x)`: x rounded toward zero. It must be within the range of int32."""
    return builder.fptosi(value, _INTS.llvm)


@_primitive(_FLOATS)
def to_floats(context: Any, builder: Any, given: Any, value: Any) -> Lanes:
    return builder.sitofp(value, _FLOATS.llvm)


@_primitive(lambda value: _INTS if value == _FLOATS else _FLOATS)
def reinterpret(context: Any, builder: Any, given: Any, value: Any) -> Any:
    """`reinterpret(x)`: the bits of floats as integers, or the reverse."""
    return builder.bitcast(value, _INTS.llvm if given[0] == _FLOATS else _FLOATS.llvm)


@_primitive(types.float32)
def lane(context: Any, builder: Any, given: Any, value: Any, index: Any) -> Any:
    """`lane(x, i)`: one lane as a scalar."""
    return builder.extract_element(value, index)


@_primitive(_FLOATS)
def totals(context: Any, builder: Any, given: Any, *values: Any) -> Lanes:
    """`totals(a, b, ...)`: lane i is the sum over the lanes of argument i. Far cheaper than summing each in turn."""
    level = list(values)
    even, odd = _constant(range(0, 2 * WIDTH, 2)), _constant(range(1, 2 * WIDTH, 2))
    for _ in range(WIDTH.bit_length() - 1):
        level += [ir.Constant(_FLOATS.llvm, None)] * (len(level) % 2)
        level = [
            builder.fadd(builder.shuffle_vector(a, b, even), builder.shuffle_vector(a, b, odd))
            for a, b in zip(level[::2], level[1::2], strict=True)
        ]
    return level[0]


def _address(context: Any, builder: Any, kind: types.Array, array: Any, offset: Any) -> Any:
    assert kind.layout == "C", "lanes address C-contiguous arrays only"
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


@_primitive(lambda array, offset: _OF_ELEMENT[array.dtype])
def load(context: Any, builder: Any, given: Any, array: Any, offset: Any) -> Lanes:
    """`load(array, offset)`: sixteen consecutive elements."""
    vector = _OF_ELEMENT[given[0].dtype].llvm
    address = builder.bitcast(_address(context, builder, given[0], array, offset), vector.as_pointer())
    return builder.load(address, align=4, typ=vector)


@_primitive(types.none)
def store(context: Any, builder: Any, given: Any, array: Any, offset: Any, value: Any) -> Any:
    """`store(array, offset, x)`: write sixteen consecutive elements."""
    address = builder.bitcast(_address(context, builder, given[0], array, offset), value.type.as_pointer())
    builder.store(value, address, align=4)
    return context.get_dummy_value()


@_primitive(types.none)
def prefetch(context: Any, builder: Any, given: Any, array: Any, offset: Any) -> Any:
    """`prefetch(array, offset)`: start loading an element that will be needed soon."""
    address = builder.bitcast(_address(context, builder, given[0], array, offset), cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))
    return context.get_dummy_value()


def _addresses(context: Any, builder: Any, kind: types.Array, array: Any, offsets: Any) -> list[Any]:
    wide = [builder.sext(builder.extract_element(offsets, _I32(i)), ir.IntType(64)) for i in range(WIDTH)]
    return [_address(context, builder, kind, array, offset) for offset in wide]


@_primitive(lambda array, offsets: _OF_ELEMENT[array.dtype])
def gather(context: Any, builder: Any, given: Any, array: Any, offsets: Any) -> Lanes:
    """`gather(array, offsets)`: the element at each lane's offset."""
    result = ir.Constant(_OF_ELEMENT[given[0].dtype].llvm, ir.Undefined)
    for index, address in enumerate(_addresses(context, builder, given[0], array, offsets)):
        result = builder.insert_element(result, builder.load(address), _I32(index))
    return result


@_primitive(types.none)
def scatter(context: Any, builder: Any, given: Any, array: Any, offsets: Any, value: Any) -> Any:
    """`scatter(array, offsets, x)`: write each lane to its offset."""
    for index, address in enumerate(_addresses(context, builder, given[0], array, offsets)):
        builder.store(builder.extract_element(value, _I32(index)), address)
    return context.get_dummy_value()


@inline
def minimum(a: Lanes, b: Lanes) -> Lanes:
    """The smaller of the two, or b where either is NaN."""
    return where(a < b, a, b)


@inline
def maximum(a: Lanes, b: Lanes) -> Lanes:
    """The larger of the two, or b where either is NaN."""
    return where(a > b, a, b)


@inline
def clamp(x: Lanes, low: Lanes, high: Lanes) -> Lanes:
    """x within the limits, and `low` for NaN."""
    return minimum(maximum(x, low), high)


@inline
def is_finite(x: Lanes) -> Mask:
    return abs(x) < 3e38


@inline
def exp2(x: Lanes) -> Lanes:
    """2 to the power of x, to a relative 2e-7. x is clamped to ±60, so products stay clear of slow subnormals."""
    return exp2_in_range(clamp(x, -60.0, 60.0))


@inline
def exp2_in_range(x: Lanes) -> Lanes:
    """`exp2` for x within ±120. Other lanes hold garbage, which only `where` may see."""
    whole = floor(x)
    f = x - whole
    # In pairs, so that few of the steps wait for each other.
    low, middle, high = 1.0 + f * 0.693151363, 0.240164153 + f * 0.0558004471, 0.00901668763 + f * 0.00186718286
    series = low + f * f * (middle + f * f * high)
    return reinterpret(reinterpret(series) + (to_ints(whole) << 23))


@inline
def exp(x: Lanes) -> Lanes:
    return exp2(x * 1.4426950408889634)


@inline
def log(x: Lanes) -> Lanes:
    """The natural logarithm of positive x, to 2e-6."""
    bits = reinterpret(x)
    mantissa = reinterpret((bits & 0x007FFFFF) | 0x3F800000)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    z = s * s
    atanh = s * (1.0 + z * (1 / 3 + z * (1 / 5 + z * (1 / 7 + z * (1 / 9)))))
    return to_floats((bits >> 23) - 127) * 0.6931471805599453 + 2.0 * atanh


@inline
def dot(a: Vec3, b: Vec3) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def rows_from(first: int, count: int) -> Ints:
    """Sixteen consecutive row numbers. Lanes past the end repeat the last row, so tails need no special case."""
    return where(to_floats(lane_numbers()) < count - first, lane_numbers() + first, count - 1)


@serial
def aligned_empty(size: int) -> np.ndarray:
    """Uninitialised float32 values that start a cache line, so that no vector straddles two."""
    padded = np.empty(size + WIDTH, np.float32)
    skip = -np.int64(padded.ctypes.data // 4) % WIDTH
    return padded[skip : skip + size]
