"""Reaching memory from a kernel: pointers, vectors, prefetch, and columns of any dtype.

A pointer indexes its array as if that were flat, with no bounds check and no negative indices.
Unlike an array it has no reference count, so it costs nothing to hand to another function.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.extending import intrinsic

from polars_mvn.compiled.simd import (
    INT32,
    INT64,
    LANES,
    VECTOR,
    emit_call,
    emit_shuffle,
    vector,
)

# A value of the type `CPointer`, which exists only inside kernels.
type Pointer = Any
BYTE = ir.IntType(8)
# The dtypes that kernels read, alternately of eight bytes and four.
KINDS = (np.float64, np.float32, np.int64, np.int32)


def emit_vector_at(builder: Any, start: Any, at: Any, kind: Any = VECTOR) -> Any:
    return builder.bitcast(builder.gep(start, [at]), kind.as_pointer())


def emit_prefetch(builder: Any, start: Any, at: Any, locality: int = 3) -> None:
    address = emit_vector_at(builder, start, at, BYTE)
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, *map(INT32, (0, locality, 1))])


def _pointer(_: Any, array: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), code


def _row_of(_: Any, matrix: Any, row: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(matrix)(context, builder, args[0])
        return builder.gep(
            array.data, [builder.mul(args[1], builder.extract_value(array.shape, 1))]
        )

    return types.CPointer(matrix.dtype)(matrix, types.int64), code


def _offset(_: Any, start: Any, at: Any) -> Any:
    return start(start, types.int64), lambda _, builder, __, args: builder.gep(args[0], args[1:])


def _load(_: Any, start: Any, at: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(emit_vector_at(builder, *args), align=8)

    return vector(start, types.int64), code


def _store(_: Any, start: Any, at: Any, value: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], emit_vector_at(builder, *args[:2]), align=8)

    return types.void(start, types.int64, vector), code


def _add_to(_: Any, start: Any, at: Any, value: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        place = emit_vector_at(builder, *args[:2])
        builder.store(builder.fadd(builder.load(place, align=8), args[2]), place, align=8)

    return types.void(start, types.int64, vector), code


def _acquire(_: Any, start: Any, at: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.gep(args[0], args[1:]), "acquire", 8)

    return types.int64(start, types.int64), code


def _release(_: Any, start: Any, at: Any, value: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[2], builder.gep(args[0], args[1:2]), "release", 8)

    return types.void(start, types.int64, types.int64), code


def _prefetch(_: Any, start: Any, at: Any) -> Any:
    return types.void(start, types.int64), lambda _, builder, __, args: emit_prefetch(
        builder, *args
    )


def _prefetch_far(_: Any, address: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(args[0], BYTE.as_pointer()), INT64(0), locality=2)

    return types.void(types.int64), code


def _floats_at(_: Any, address: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(types.int64), code


def emit_across(builder: Any, *starts: Any) -> list[Any]:
    half, rows = ir.VectorType(ir.DoubleType(), 2), []
    for at in map(INT64, (0, 2)):
        a, b, c, d = (builder.load(emit_vector_at(builder, x, at, half), align=1) for x in starts)
        pair = emit_shuffle(builder, a, c, 0, 1, 2, 3), emit_shuffle(builder, b, d, 0, 1, 2, 3)
        rows += [emit_shuffle(builder, *pair, k, k + 4, k + 2, k + 6) for k in (0, 1)]
    return rows


def _load_across(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_tuple(builder, signature.return_type, emit_across(builder, *args))

    return types.UniTuple(vector, LANES)(a, b, c, d), code


def _emit_float64(builder: Any, value: Any, dtype: np.dtype[Any], result: Any) -> Any:
    if dtype != np.int64 or result != VECTOR:
        return (builder.fpext if dtype.kind == "f" else builder.sitofp)(value, result)
    # AVX2 cannot convert these. Each half is set into the fraction of a large float instead.
    words = value.type
    low = builder.or_(builder.and_(value, words(2**32 - 1)), words(0x433 << 52))
    high = builder.xor(builder.lshr(value, words(32)), words(0x453 << 52 | 1 << 31))
    upper = builder.fsub(builder.bitcast(high, VECTOR), VECTOR(2.0**84 + 2.0**63 + 2.0**52))
    return builder.fadd(upper, builder.bitcast(low, VECTOR))


def _reader(dtype: type[np.generic], count: int) -> Any:
    """The intrinsic that reads `count` values of `dtype`, from an integer address, as float64."""

    def shaped(scalar: Any) -> Any:
        return ir.VectorType(scalar, count) if count > 1 else scalar

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar = context.get_value_type(from_dtype(np.dtype(dtype)))
        start = builder.inttoptr(args[0], scalar.as_pointer())
        value = builder.load(emit_vector_at(builder, start, args[1], shaped(scalar)), align=1)
        return _emit_float64(builder, value, np.dtype(dtype), shaped(ir.DoubleType()))

    typed = (vector if count > 1 else types.float64)(types.int64, types.int64), code
    return intrinsic(lambda _, address, at: typed)


# These give pointers: to an array, to a row of a matrix, at an integer address, and further on.
pointer, row_of, floats_at, offset = map(intrinsic, (_pointer, _row_of, _floats_at, _offset))
load, store, add_to, prefetch = map(intrinsic, (_load, _store, _add_to, _prefetch))
# prefetch_far(address) loads into the second cache only, for values that are not needed soon.
prefetch_far = intrinsic(_prefetch_far)
# A thread that acquires the int64 which another released also sees all that it wrote before.
acquire, release = map(intrinsic, (_acquire, _release))
# Each takes an integer address and a position, and reads one value or a vector as float64.
read_f8, read_f4, read_i8, read_i4 = (_reader(kind, 1) for kind in KINDS)
read_flag = _reader(np.int8, 1)
load_f8, load_f4, load_i8, load_i4 = (_reader(kind, LANES) for kind in KINDS)
# load_across(a, b, c, d) is four vectors, of which the i-th has a[i], b[i], c[i] and d[i].
load_across = intrinsic(_load_across)
