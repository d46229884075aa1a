"""A twin of `compiled.pointers` that raises `IndexError` for any access outside an array.

Numba's own bounds checking covers arrays, and the kernels do most of their work through pointers.
`pytest --check-bounds` compiles them with both.
"""

import operator
import sys
from types import ModuleType

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    make_attribute_wrapper,
    models,
    overload,
    register_jitable,
    register_model,
)

from polars_mvn.compiled import pointers as raw
from polars_mvn.compiled.simd import LANES

# Columns reach the kernels as addresses. This hash table has where each one starts and ends.
SLOTS = 65521
COLUMNS = np.zeros((SLOTS, 2), np.int64)
TABLE = COLUMNS.ctypes.data


class Checked(types.Type):
    def __init__(self, dtype):
        self.dtype = dtype
        super().__init__(name=f"Checked[{dtype}]")


@register_model(Checked)
class CheckedModel(models.StructModel):
    def __init__(self, manager, kind):
        numbers = [(name, types.int64) for name in ("at", "length")]
        super().__init__(manager, kind, [("base", types.CPointer(kind.dtype)), *numbers])


for name in ("base", "at", "length"):
    make_attribute_wrapper(Checked, name, name)


@intrinsic
def checked(_, base, at, length):
    def code(context, builder, signature, args):
        value = cgutils.create_struct_proxy(signature.return_type)(context, builder)
        value.base, value.at, value.length = args
        return value._getvalue()

    return Checked(base.dtype)(base, types.int64, types.int64), code


@register_jitable
def reach(p, i, count):
    """A raw pointer to `count` values from position `i` on."""
    if not 0 <= p.at + i <= p.length - count:
        raise IndexError("A kernel reached outside its array.")
    return raw.offset(p.base, p.at + i)


@overload(operator.getitem)
def _get(p, i):
    return (lambda p, i: reach(p, np.int64(i), 1)[0]) if isinstance(p, Checked) else None


@overload(operator.setitem)
def _set(p, i, value):
    def write(p, i, value):
        reach(p, np.int64(i), 1)[0] = value

    return write if isinstance(p, Checked) else None


@register_jitable
def column_bytes(address):
    """The size of the column at `address`; unlimited if another has taken its slot."""
    slot = TABLE + 16 * (address % SLOTS)
    return np.int64(raw.read_i8(slot, 1)) if raw.read_i8(slot, 0) == address else 1 << 60


def reader(read, size, count):
    def checked_read(address, i):
        if i < 0 or (i + count) * size > column_bytes(address):
            raise IndexError("A kernel read outside its column.")
        return read(address, i)

    return checked_read


def row_of(matrix, row):
    if not 0 <= row < len(matrix):
        raise IndexError("A kernel asked for a row that is not there.")
    return checked(raw.row_of(matrix, row), 0, matrix.shape[1])


TWINS = {
    "pointer": lambda array: checked(raw.pointer(array), 0, array.size),
    "row_of": row_of,
    "floats_at": lambda address: checked(raw.floats_at(address), 0, column_bytes(address) // 8),
    "offset": lambda p, i: checked(p.base, p.at + i, p.length),
    "load": lambda p, i: raw.load(reach(p, i, LANES), 0),
    "store": lambda p, i, value: raw.store(reach(p, i, LANES), 0, value),
    "add_to": lambda p, i, value: raw.add_to(reach(p, i, LANES), 0, value),
    "acquire": lambda p, i: raw.acquire(reach(p, i, 1), 0),
    "release": lambda p, i, value: raw.release(reach(p, i, 1), 0, value),
    "prefetch": lambda p, i: None,
    "load_across": lambda a, b, c, d: raw.load_across(
        reach(a, 0, LANES), reach(b, 0, LANES), reach(c, 0, LANES), reach(d, 0, LANES)
    ),
} | {
    f"{verb}_{kind}": reader(getattr(raw, f"{verb}_{kind}"), int(kind[1]), count)
    for verb, count in (("read", 1), ("load", LANES))
    for kind in ("f8", "f4", "i8", "i4")
}


def install(cache):
    """Call it before any kernel is loaded. The code holds this process's addresses."""
    numba.config.BOUNDSCHECK, numba.config.CACHE_DIR = 1, cache
    twin = sys.modules[raw.__name__] = ModuleType(raw.__name__)
    vars(twin).update(vars(raw) | {name: register_jitable(f) for name, f in TWINS.items()})

    from polars_mvn.compiled import row_buffer

    def describe(columns, describe=row_buffer.describe):
        for values in columns:
            COLUMNS[values.ctypes.data % SLOTS] = values.ctypes.data, values.nbytes
        return describe(columns)

    row_buffer.describe = describe
