"""What the compiled loops need from Numba: four-lane arithmetic, prefetch and raw addresses.

Numba vectorises only long simple loops. These loops are as short as a row, and their length
is known only at run time, so they name their vectors themselves. One compilation then serves
every number of columns.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_jitable, register_model

LANES = 4
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INT32 = ir.IntType(32)


def kernel(signature: str | None = None) -> Callable[[Callable[..., Any]], Any]:
    """Compile without the GIL; the result is kept on disk if any cache folder is writable.

    `signature` lists types such as `int64`, `float64[2]` for a contiguous array of two axes, and
    `const:float64[2]` for one that may be read-only. Without it, only kernels call the function.
    """

    def compile_(function: Callable[..., Any]) -> Any:
        options = {"nogil": True, "error_model": "numpy"}
        if signature is None:
            return register_jitable(**options)(function)
        arguments = tuple(map(_type, signature.split()))
        try:
            return numba.njit(arguments, cache=True, **options)(function)
        except RuntimeError:
            return numba.njit(arguments, **options)(function)

    return compile_


def _type(word: str) -> Any:
    name, _, axes = word.removeprefix("const:").partition("[")
    scalar = getattr(types, name)
    return (
        types.Array(scalar, int(axes[:-1]), "C", readonly=word.startswith("const:"))
        if axes
        else scalar
    )


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


register_model(_Lanes)(_LanesModel)
lanes = _Lanes()


def _element(context: Any, builder: Any, signature: Any, args: Any, to: Any) -> Any:
    """A pointer of type `to` at element args[1] of the contiguous array args[0]."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), to.as_pointer())


def _vector(builder: Any, values: Any) -> Any:
    vector = ir.Constant(_VECTOR, ir.Undefined)
    for lane, value in enumerate(values):
        vector = builder.insert_element(vector, value, _INT32(lane))
    return vector


def _call(builder: Any, name: str, result: Any, args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(function, args)


def _load(_: Any, array: Any, at: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_element(context, builder, signature, args, _VECTOR), align=8)

    return lanes(array, types.int64), code


def _store(_: Any, array: Any, at: Any, value: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _element(context, builder, signature, args, _VECTOR), align=8)

    return types.void(array, types.int64, lanes), code


def _get(_: Any, array: Any, at: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(
            _element(context, builder, signature, args, context.get_value_type(array.dtype))
        )

    return array.dtype(array, types.int64), code


def _put(_: Any, array: Any, at: Any, value: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _element(context, builder, signature, args, args[2].type))

    return types.void(array, types.int64, array.dtype), code


def _prefetch(_: Any, array: Any, at: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _element(context, builder, signature, args, ir.IntType(8))
        _call(
            builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INT32(0), _INT32(3), _INT32(1)]
        )

    return types.void(array, types.int64), code


def _read(_: Any, address: Any, at: Any, kind: Any) -> Any:
    scalar = kind.instance_type

    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.inttoptr(args[0], context.get_value_type(scalar).as_pointer())
        return context.cast(
            builder, builder.load(builder.gep(start, [args[1]]), align=1), scalar, types.float64
        )

    return types.float64(types.int64, types.int64, kind), code


def _splat(_: Any, value: Any) -> Any:
    return lanes(types.float64), lambda _, builder, __, args: _vector(builder, args * LANES)


def _pack(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    return lanes(*[types.float64] * LANES), lambda _, builder, __, args: _vector(builder, args)


def _total(_: Any, a: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        w, x, y, z = (builder.extract_element(args[0], _INT32(lane)) for lane in range(LANES))
        return builder.fadd(builder.fadd(w, y), builder.fadd(x, z))

    return types.float64(lanes), code


def _keep_nan(_: Any, a: Any, b: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_unordered("uno", args[1], args[1]), args[1], args[0])

    return lanes(lanes, lanes), code


def _add(_: Any, a: Any, b: Any) -> Any:
    return lanes(lanes, lanes), lambda _, builder, __, args: builder.fadd(*args)


def _subtract(_: Any, a: Any, b: Any) -> Any:
    return lanes(lanes, lanes), lambda _, builder, __, args: builder.fsub(*args)


def _multiply(_: Any, a: Any, b: Any) -> Any:
    return lanes(lanes, lanes), lambda _, builder, __, args: builder.fmul(*args)


def _multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "llvm.fmuladd.v4f64", _VECTOR, args)

    return lanes(lanes, lanes, lanes), code


# load(array, i) and store(array, i, v) move four floats; get and put move one element. They
# index the array as if it were flat, with no bounds check and no negative indices.
load, store, get, put, prefetch = map(intrinsic, (_load, _store, _get, _put, _prefetch))
# read(address, i, dtype) is element i of the memory at an integer address, as a float.
read, splat, pack, total = map(intrinsic, (_read, _splat, _pack, _total))
# keep_nan(a, b) is a, except in the lanes where b is NaN.
keep_nan = intrinsic(_keep_nan)
add, subtract, multiply, multiply_add = map(intrinsic, (_add, _subtract, _multiply, _multiply_add))
