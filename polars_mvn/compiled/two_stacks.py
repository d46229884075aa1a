"""Sliding a window over a series of moments, with a few merges a step and no subtraction.

A window is cut at a point `split`. The part after it, the prefix, grows by one merge for each item
that enters. The part before it is one of the suffixes that end at `split`, which are all made in a
backward pass whenever the window's start overtakes the cut (van Herk, 1992). So a window's moments
draw on its own items alone, whatever its length.

Only one page of suffixes is kept, with the first of each other page, from which it is made again.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import isqrt
from typing import Any

import numpy as np

from polars_mvn.arrays import Floats, Ints, cache_aligned
from polars_mvn.compiled.compiler import kernel
from polars_mvn.compiled.pointers import Pointer, load, offset, pointer, row_of, store
from polars_mvn.compiled.row_buffer import padded
from polars_mvn.compiled.simd import LANES, add, multiply, multiply_add, splat, subtract
from polars_mvn.runtime.threads import thread_count

# A record starts with these numbers. PAIRS is (Σw)² − Σw², which cancels if it is computed so.
N, DROPPED, WEIGHT, WEIGHT_SQUARES, PAIRS = range(5)
HEADER = 8
# Then come these vectors, the rows of the scatter, and one more row of working space.
MEAN, RESIDUAL, NOISE, THIRD, SCATTER = range(5)
# The first records of a thread's space. The page of suffixes follows, and then the pages' firsts.
EMPTY, ITEM, PREFIX, WINDOW, PAGE = range(5)
# What a thread keeps between calls: the cut, the end of the prefix, the page's first item and the
# record that keeps its suffix; and two sizes.
SPLIT, DONE, LOW, MARK, PAGE_SIZE, COLUMNS = range(6)
# A page of this many values stays in the second cache.
PAGE_VALUES = 1 << 15
# The windows of one call, whose bounds are held at once, and the values that repay a thread.
STEP, THREAD_VALUES = 1 << 15, 1 << 18
# A thread has this many windows for each record of its space, which is then small beside them.
WINDOWS_PER_RECORD = 8


def run(
    slide: Any,
    arguments: tuple[Any, ...],
    bounds: Callable[[slice], tuple[Ints, Ints]],
    size: int,
    longest: int,
    p: int,
) -> None:
    """Call a kernel made with `sliding` on all `size` windows, a range of them to each thread."""
    length = HEADER + (SCATTER + p + 1) * padded(p)
    page = max(isqrt(longest), min(longest, PAGE_VALUES // length), 1)
    records = PAGE + page + longest // page + 1
    worthwhile = min(size * length // THREAD_VALUES, size // (WINDOWS_PER_RECORD * records))
    threads = max(1, min(thread_count(), worthwhile))

    def work(thread: int) -> None:
        space = cache_aligned(records * length).reshape(records, length)
        cursor = np.array([0, 0, 0, 0, page, p])
        stop = size * (thread + 1) // threads
        for first in range(size * thread // threads, stop, STEP):
            slide(first, *bounds(slice(first, min(first + STEP, stop))), cursor, space, *arguments)

    if threads == 1:
        work(0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, range(threads)))


# The types of the arguments that `run` passes before a kernel's own.
LEADING = "int64 const:int64[1] const:int64[1] int64[1] float64[2]"


@kernel()
def field(record: Pointer, which: int, p: int) -> Pointer:
    return offset(record, HEADER + which * ((p + LANES - 1) & -LANES))


@kernel()
def _merge(a: Pointer, decay: float, b: Pointer, out: Pointer, p: int, full: bool) -> None:
    """As `core.merge.merge`, once the weights of `a` are multiplied by `decay`.

    `out` may be `a`. The noise and third moments are merged only if `full`.
    """
    q = (p + LANES - 1) & -LANES
    first, second = a[WEIGHT] * decay, b[WEIGHT]
    weight = first + second
    out[N], out[DROPPED], out[WEIGHT] = a[N] + b[N], a[DROPPED] + b[DROPPED], weight
    out[WEIGHT_SQUARES] = a[WEIGHT_SQUARES] * decay * decay + b[WEIGHT_SQUARES]
    out[PAIRS] = a[PAIRS] * decay * decay + b[PAIRS] + 2 * first * second
    inverse = 1 / weight if min(first, second) > 0 else 0.0
    between = first * second * inverse
    larger, share = (a, second * inverse) if first >= second else (b, -first * inverse)
    delta = field(out, SCATTER + p, p)
    for at in range(HEADER, HEADER + q, LANES):
        d = splat(0.0)
        if between > 0:
            d = add(subtract(load(b, at), load(a, at)), subtract(load(b, at + q), load(a, at + q)))
        mean, step = load(larger, at), multiply_add(d, splat(share), load(larger, at + q))
        moved = add(mean, step)
        taken = subtract(moved, mean)
        store(out, at + q, add(subtract(mean, subtract(moved, taken)), subtract(step, taken)))
        store(out, at, moved), store(delta, at - HEADER, d)
    if full:
        for j in range(p):
            noise, third = HEADER + NOISE * q + j, HEADER + THIRD * q + j
            square = HEADER + (SCATTER + j) * q + j
            lean = between * (first - second) * delta[j] * delta[j]
            lean += 3 * (first * b[square] - second * decay * a[square])
            out[third] = a[third] * decay + b[third] + delta[j] * lean * inverse
            out[noise] = a[noise] * decay + b[noise]
    fade, join = splat(decay), splat(between)
    for j in range(0, q, LANES):
        d, at = load(delta, j), HEADER + SCATTER * q + j
        for i in range(p):
            # The product of the two differences comes first, to keep the matrix symmetric.
            added = multiply_add(multiply(splat(delta[i]), d), join, load(b, at))
            store(out, at, multiply_add(load(a, at), fade, added))
            at += q


def sliding(read: Any, write: Any, *, full: bool) -> Any:
    """The loop over windows `first`, `first + 1`, ..., for a kernel to call.

    `read(source, i, record, p)` fills in item i, and gives the decay of all weights before it.
    Windows with any decay must keep their start. `write(target, i, record, p)` takes window i.
    Window ends must not decrease.
    """

    @kernel()
    def fill(source: Any, space: Floats, low: int, mark: int, cursor: Pointer) -> None:
        """Make the page of suffixes from item `low` on, and keep its first in record `mark`."""
        split, page, p = cursor[SPLIT], cursor[PAGE_SIZE], cursor[COLUMNS]
        item, later = row_of(space, ITEM), row_of(space, mark + 1 if low + page < split else EMPTY)
        for i in range(min(low + page, split) - 1, low - 1, -1):
            read(source, i, item, p)
            suffix = row_of(space, PAGE + i - low)
            _merge(item, 1.0, later, suffix, p, full)
            later = suffix
        for j in range(0, space.shape[1], LANES):
            store(row_of(space, mark), j, load(later, j))

    @kernel()
    def slide(
        first: int, starts: Ints, ends: Ints, state: Ints, space: Floats, source: Any, target: Any
    ) -> None:
        cursor = pointer(state)
        done, low, mark = cursor[DONE], cursor[LOW], cursor[MARK]
        page, p = cursor[PAGE_SIZE], cursor[COLUMNS]
        item, prefix, window = row_of(space, ITEM), row_of(space, PREFIX), row_of(space, WINDOW)
        for i in range(len(starts)):
            start, end = pointer(starts)[i], pointer(ends)[i]
            if start > cursor[SPLIT] or start < low:
                low, mark = start, PAGE + page
                cursor[SPLIT] = done = start if start >= done else end
                for k in range((done - start - 1) // page, -1, -1):
                    fill(source, space, low + k * page, mark + k, cursor)
                for j in range(0, space.shape[1], LANES):
                    store(prefix, j, splat(0.0))
            while done < end:
                _merge(prefix, read(source, done, item, p), item, prefix, p, full)
                done += 1
            if start < cursor[SPLIT]:
                while start >= low + page:
                    low, mark = low + page, mark + 1
                    fill(source, space, low, mark, cursor)
                _merge(row_of(space, PAGE + start - low), 1.0, prefix, window, p, full)
            write(target, first + i, window if start < cursor[SPLIT] else prefix, p)
        cursor[DONE], cursor[LOW], cursor[MARK] = done, low, mark

    return slide
