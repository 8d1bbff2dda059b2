"""The operations on `Lanes` that only the screen needs: products in int16, and masks as bits."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastkde._backends.cpu.lowering import INDEX, Argument, Call, Vector, primitive
from fastkde._backends.cpu.registers import WIDE
from fastkde._tuning import screen_loops as tuning

_LANES = tuning.WIDE_PRODUCT_LANES if WIDE else tuning.NARROW_PRODUCT_LANES
_WORDS = ir.VectorType(INDEX, _LANES)  # each holds two int16
_HALVES = ir.VectorType(ir.IntType(16), 2 * _LANES)
_FLOATS = ir.VectorType(ir.FloatType(), _LANES)
_ALIGNMENT = 4


def _picked(builder: Any, vector: Vector, lanes: range | list[int]) -> Vector:
    return builder.shuffle_vector(vector, vector, _WORDS(list(lanes)))


def _vector_at(builder: Any, pointer: Any, offset: int, kind: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [INDEX(offset)]), kind.as_pointer())


def _products_of_words(builder: Any, left: Vector, right: Vector) -> Vector:
    """In portable terms, which LLVM turns into pmaddwd or vpdpwssd where the CPU has them."""
    wide = ir.VectorType(INDEX, _HALVES.count)
    factors = [builder.sext(builder.bitcast(words, _HALVES), wide) for words in (left, right)]
    products = builder.mul(*factors)
    even = _picked(builder, products, range(0, _HALVES.count, 2))
    odd = _picked(builder, products, range(1, _HALVES.count, 2))
    return builder.add(even, odd)


@primitive(lambda kind, rows, panel, lane, words, out: types.none)
def store_products(
    call: Call,
    kind: Argument,
    rows: Argument,
    panel: Argument,
    lane: Argument,
    words: Argument,
    out: Argument,
) -> None:
    """A block of exact dot products, as float32. It starts at this lane of the group.

    `rows` has `words` int32 in each row, each of two int16. `panel` has as many rows, of a word
    for each point of a group. `out` has a group's width too.
    """
    builder = call.builder
    block = kind.kind.instance_type
    starts = range(0, block.width, _LANES)
    count = words.integer()
    first_line = builder.gep(panel.data(), [lane.integer()])
    first_result = builder.gep(out.data(), [lane.integer()])
    totals = {
        (row, start): cgutils.alloca_once_value(builder, _WORDS(None))
        for row in range(block.rows)
        for start in starts
    }
    row_starts = [
        builder.gep(rows.data(), [builder.mul(count, count.type(row))]) for row in range(block.rows)
    ]
    with cgutils.for_range(builder, count) as loop:
        line = builder.gep(first_line, [builder.mul(loop.index, count.type(tuning.GROUP))])
        points = {
            start: builder.load(_vector_at(builder, line, start, _WORDS), align=_ALIGNMENT)
            for start in starts
        }
        for row, row_start in enumerate(row_starts):
            word = builder.load(builder.gep(row_start, [loop.index]))
            in_first_lane = builder.insert_element(_WORDS(None), word, INDEX(0))
            sample = _picked(builder, in_first_lane, [0] * _LANES)
            for start in starts:
                total = totals[row, start]
                products = _products_of_words(builder, sample, points[start])
                builder.store(builder.add(builder.load(total), products), total)

    for (row, start), total in totals.items():
        place = _vector_at(builder, first_result, row * tuning.GROUP + start, _FLOATS)
        builder.store(builder.sitofp(builder.load(total), _FLOATS), place, align=_ALIGNMENT)


@primitive(lambda kind, array, index: kind.instance_type)
def load_widened(call: Call, kind: Argument, array: Argument, index: Argument) -> list[Vector]:
    """One row of float64, from float32 or float64 entries."""
    builder = call.builder
    stored = call.result.like(dtype=array.kind.dtype).vector
    first = builder.gep(array.data(), [index.integer()])
    vector = builder.load(builder.bitcast(first, stored.as_pointer()), align=_ALIGNMENT)
    return [builder.fpext(vector, call.result.vector)]


@primitive(lambda mask: types.int64)
def as_bits(call: Call, mask: Argument) -> Any:
    """A row of 64 truth values, with the first in the lowest bit."""
    (vector,) = mask.rows()
    return call.builder.bitcast(vector, ir.IntType(mask.kind.width))


@primitive(lambda bits: types.int64)
def lowest_bit(call: Call, bits: Argument) -> Any:
    """The place of the lowest bit that is set."""
    return call.builder.cttz(bits.integer(), cgutils.false_bit)
