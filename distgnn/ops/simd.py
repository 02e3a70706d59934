"""Explicit SIMD for kernels whose sums must stay in registers, which LLVM's own vectoriser does not manage.

A `Lanes` value is an LLVM vector of any length; LLVM cuts it into the registers that the CPU has. Nothing here checks
a bound.
"""

import os
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from distgnn.ops.kernel import intrinsic

_FEATURES = binding.get_host_cpu_features()
REGISTER_BYTES = 64 if _FEATURES.get("avx512f") else 32
# Only x86 processors list the instruction, and only old ones lack it. So may one that NUMBA_CPU_NAME asks for.
WIDENS_FLOAT16 = _FEATURES.get("f16c", True) and "NUMBA_CPU_NAME" not in os.environ


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.count))


def _emits(emit: Callable[..., Any]) -> Callable[..., Any]:
    """An intrinsic's code generator, from a function of the builder and the arguments."""
    return lambda context, builder, signature, arguments: emit(builder, *arguments) or context.get_dummy_value()


def _at(builder: Any, data: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


@intrinsic
def pointer(typing_context: Any, array: Any) -> Any:
    """A contiguous array's data, indexed flat. It does not keep the array alive."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate


def _zeros(data: Any, size: Any, count: int) -> Any:
    lanes = Lanes(data.dtype, count)
    return lanes(data, size), lambda context, *_: ir.Constant(context.get_value_type(lanes), None)


@intrinsic(prefer_literal=True)
def exactly(typing_context: Any, data: Any, size: Any) -> Any:
    """A constant number of zeros of the pointer's type."""
    return _zeros(data, size, size.literal_value)


@intrinsic(prefer_literal=True)
def filling(typing_context: Any, data: Any, size: Any) -> Any:
    """Zeros of the pointer's type that fill a constant number of bytes."""
    return _zeros(data, size, 8 * size.literal_value // data.dtype.bitwidth)


@intrinsic
def lowest_bit(typing_context: Any, bits: Any) -> Any:
    """Its position, in bits that are not all 0."""
    return types.int64(types.int64), _emits(lambda builder, bits: builder.cttz(bits, cgutils.true_bit))


@intrinsic
def bit_count(typing_context: Any, bits: Any) -> Any:
    return types.int64(types.int64), _emits(lambda builder, bits: builder.ctpop(bits))


@intrinsic
def count(typing_context: Any, like: Any) -> Any:
    return types.int64(like), _emits(lambda builder, _: ir.Constant(ir.IntType(64), like.count))


@intrinsic
def load(typing_context: Any, like: Any, data: Any, offset: Any) -> Any:
    """A vector of consecutive values. numba has no float16, so uint16 stands for it, and is widened."""
    halves = data.dtype == types.uint16

    def emit(builder: Any, like: Any, data: Any, offset: Any) -> Any:
        stored = ir.VectorType(ir.HalfType(), like.type.count) if halves else like.type
        values = builder.load(_at(builder, data, offset, stored), align=2 if halves else 4, typ=stored)
        return builder.fpext(values, like.type) if halves else values

    return like(like, data, types.int64), _emits(emit)


@intrinsic
def read(typing_context: Any, data: Any, offset: Any) -> Any:
    """One value. numba has no bfloat16, so int16 stands for it, and is widened."""

    def emit(builder: Any, pointer: Any, offset: Any) -> Any:
        value = builder.load(builder.gep(pointer, [offset]))
        if data.dtype != types.int16:
            return value
        return builder.bitcast(builder.shl(builder.zext(value, cgutils.int32_t), cgutils.int32_t(16)), ir.FloatType())

    return _read_as(data)(data, types.int64), _emits(emit)


@intrinsic
def write(typing_context: Any, value: Any, data: Any, offset: Any) -> Any:
    """The inverse of `read`. It rounds to the nearest bfloat16, and from halfway to the even one."""

    def emit(builder: Any, value: Any, pointer: Any, offset: Any) -> None:
        if data.dtype == types.int16:
            bits, half = builder.bitcast(value, cgutils.int32_t), cgutils.int32_t(16)
            odd = builder.and_(builder.lshr(bits, half), cgutils.int32_t(1))
            rounded = builder.add(bits, builder.add(odd, cgutils.int32_t(0x7FFF)))
            value = builder.trunc(builder.lshr(rounded, half), ir.IntType(16))
        builder.store(value, builder.gep(pointer, [offset]))

    return types.void(_read_as(data), data, types.int64), _emits(emit)


def _read_as(data: Any) -> Any:
    return types.float32 if data.dtype == types.int16 else data.dtype


@intrinsic
def store(typing_context: Any, value: Any, data: Any, offset: Any) -> Any:
    def emit(builder: Any, value: Any, data: Any, offset: Any) -> None:
        builder.store(value, _at(builder, data, offset, value.type), align=4)

    return types.void(value, data, types.int64), _emits(emit)


@intrinsic
def stream(typing_context: Any, value: Any, data: Any, offset: Any) -> Any:
    """A store that bypasses the cache, to a multiple of 16 bytes. Other threads are sure to see it after `fence`."""

    def emit(builder: Any, value: Any, data: Any, offset: Any) -> None:
        stored = builder.store(value, _at(builder, data, offset, value.type), align=16)
        stored.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))

    return types.void(value, data, types.int64), _emits(emit)


@intrinsic
def fence(typing_context: Any) -> Any:
    def emit(builder: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), _emits(emit)


@intrinsic
def spread(typing_context: Any, like: Any, scalar: Any) -> Any:
    """The scalar in every lane."""

    def emit(builder: Any, like: Any, scalar: Any) -> Any:
        first = builder.insert_element(like, scalar, cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(cgutils.int32_t, like.type.count), None))

    return like(like, like.dtype), _emits(emit)


@intrinsic
def multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c, fused where the CPU can."""

    def emit(builder: Any, *operands: Any) -> Any:
        kind, name = operands[0].type, f"llvm.fmuladd.v{a.count}f{a.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name)
        return builder.call(function, operands)

    return a(a, a, a), _emits(emit)


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """In a kernel: start loading the cache line of `array.flat[index]`. An index out of range is harmless."""
    return types.void(array, types.int64), _prefetching(locality=3)


@intrinsic
def prefetch_far(typing_context: Any, array: Any, index: Any) -> Any:
    """`prefetch` into the second-level cache, which can have more lines on their way from memory than the first."""
    return types.void(array, types.int64), _prefetching(locality=2)


def _prefetching(locality: int) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        int32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, int32(0), int32(locality), int32(1)])
        return context.get_dummy_value()

    return generate
