"""The operations on `Lanes`, a tiny array type that lives in vector registers.

A value has `rows` vectors of `width` lanes. Arithmetic broadcasts scalars and single rows, as NumPy
would. LLVM splits each vector to the CPU's own width, and never reorders the arithmetic, so the
bits depend on the source alone. Loads and stores take flat indices and check no bounds.

A primitive's decorator gives its result's type, and its callers leave out `call`.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastkde._backends.cpu.lowering import (
    INDEX,
    Argument,
    Call,
    Emitter,
    Vector,
    binary_operator,
    elementwise,
    primitive,
    splat,
    unary_operator,
)
from fastkde._backends.cpu.registers import WIDE

_INT64 = ir.IntType(64)
_ALIGNMENT = 4  # in bytes: a row may start at any float32
_REGISTER_LANES = 8  # of 64 bits, with AVX-512
_TABLE_BITS = 4  # enough to number the lanes of two registers


def _intrinsic(name: str) -> Emitter:
    def emit(builder: Any, *vectors: Vector) -> Vector:
        kind = vectors[0].type
        return _call_llvm(builder, f"{name}.v{kind.count}{kind.element.intrinsic_name}", *vectors)

    return emit


def _call_llvm(builder: Any, name: str, *vectors: Vector) -> Vector:
    """An intrinsic whose operands and result all have one type."""
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, vectors)


def _comparison(symbol: str) -> Emitter:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _extreme(symbol: str) -> Emitter:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


def _shuffle(builder: Any, first: Vector, second: Vector, picks: list[int]) -> Vector:
    """Lanes of the two vectors, which are numbered in one run."""
    return builder.shuffle_vector(first, second, ir.VectorType(INDEX, len(picks))(picks))


def _slice(builder: Any, vector: Vector, start: int, length: int) -> Vector:
    return _shuffle(builder, vector, vector, list(range(start, start + length)))


def _concatenate(builder: Any, vectors: list[Vector]) -> Vector:
    """For a number of vectors that is a power of two."""
    while len(vectors) > 1:
        picks = list(range(2 * vectors[0].type.count))
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [_shuffle(builder, first, second, picks) for first, second in pairs]
    return vectors[0]


def fraction_bits(dtype: np.dtype[Any]) -> int:
    """How many bits of fraction `power_of_two` takes."""
    return _TABLE_BITS if WIDE and dtype == np.float64 else 0


def _power_of_two(builder: Any, vector: Vector) -> Vector:
    """2^t, where the low bits of the argument hold t plus the exponent's bias, in fixed point."""
    is_float32 = isinstance(vector.type.element, ir.FloatType)
    info = np.finfo(np.float32 if is_float32 else np.float64)
    integers = ir.VectorType(ir.IntType(info.bits), vector.type.count)
    bits = fraction_bits(info.dtype)
    fixed_point = builder.bitcast(vector, integers)
    result = builder.shl(fixed_point, integers([info.nmant - bits] * integers.count))
    if bits:
        result = builder.add(result, _mantissa_corrections(builder, fixed_point))
    return builder.bitcast(result, vector.type)


def _mantissa_corrections(builder: Any, fixed_point: Vector) -> Vector:
    """What turns the bits of 1 + f into those of 2^f, for each lane's fraction f."""
    fractions = np.arange(2**_TABLE_BITS) / 2**_TABLE_BITS
    table = np.exp2(fractions).view(np.int64) - (1 + fractions).view(np.int64)
    register = ir.VectorType(_INT64, _REGISTER_LANES)
    first_half = register(table[:_REGISTER_LANES].tolist())
    second_half = register(table[_REGISTER_LANES:].tolist())
    corrections = []
    for start in range(0, fixed_point.type.count, _REGISTER_LANES):
        indices = _slice(builder, fixed_point, start, _REGISTER_LANES)
        corrections.append(
            _call_llvm(builder, "x86.avx512.vpermi2var.q.512", first_half, indices, second_half)
        )
    return _concatenate(builder, corrections)


# LLVM fuses this on every target that has the instruction, reported as a feature or not.
_multiply_add = _intrinsic("fmuladd")

binary_operator(operator.add, ir.IRBuilder.fadd)
binary_operator(operator.iadd, ir.IRBuilder.fadd)
binary_operator(operator.sub, ir.IRBuilder.fsub)
binary_operator(operator.isub, ir.IRBuilder.fsub)
binary_operator(operator.mul, ir.IRBuilder.fmul)
binary_operator(operator.imul, ir.IRBuilder.fmul)
binary_operator(operator.truediv, ir.IRBuilder.fdiv)
binary_operator(operator.itruediv, ir.IRBuilder.fdiv)
binary_operator(operator.lt, _comparison("<"), types.boolean)
binary_operator(operator.le, _comparison("<="), types.boolean)
binary_operator(operator.gt, _comparison(">"), types.boolean)
binary_operator(operator.ge, _comparison(">="), types.boolean)
binary_operator(operator.eq, _comparison("=="), types.boolean)
binary_operator(operator.and_, ir.IRBuilder.and_)
binary_operator(operator.or_, ir.IRBuilder.or_)
unary_operator(abs, _intrinsic("fabs"))

sqrt = elementwise("sqrt", 1, _intrinsic("sqrt"))
floor = elementwise("floor", 1, _intrinsic("floor"))
power_of_two = elementwise("power_of_two", 1, _power_of_two)
maximum = elementwise("maximum", 2, _extreme(">"))  # gives its second argument if the first is NaN
minimum = elementwise("minimum", 2, _extreme("<"))
fma = elementwise("fma", 3, _multiply_add)
fused = elementwise("fused", 3, _intrinsic("fma"))  # rounds once on any CPU, though slowly on some
where = elementwise("where", 3, ir.IRBuilder.select)  # one of the two choices must be Lanes


@primitive(lambda kind, value: kind.instance_type)
def full(call: Call, kind: Argument, value: Argument) -> list[Vector]:
    """A scalar or a row, broadcast."""
    return value.rows(call.result)


@primitive(lambda kind: kind.instance_type)
def row_numbers(call: Call, kind: Argument) -> list[Vector]:
    """Row r holds r in every lane."""
    result = call.result
    return [result.vector([float(row)] * result.width) for row in range(result.rows)]


@primitive(lambda kind, array, index, stride: kind.instance_type)
def load(
    call: Call, kind: Argument, array: Argument, index: Argument, stride: Argument
) -> list[Vector]:
    """Row r holds the entries from array[index + r * stride] on."""
    builder = call.builder
    to_vector = call.result.vector.as_pointer()
    pointers = array.row_pointers(index, stride, call.result.rows)
    return [builder.load(builder.bitcast(at, to_vector), align=_ALIGNMENT) for at in pointers]


@primitive(lambda array, index, stride, value: types.none)
def store(call: Call, array: Argument, index: Argument, stride: Argument, value: Argument) -> None:
    """The reverse of `load`."""
    builder = call.builder
    to_vector = value.kind.vector.as_pointer()
    rows = value.rows()
    for vector, at in zip(rows, array.row_pointers(index, stride, len(rows)), strict=True):
        builder.store(vector, builder.bitcast(at, to_vector), align=_ALIGNMENT)


@primitive(lambda kind, array, index, stride: kind.instance_type)
def column(
    call: Call, kind: Argument, array: Argument, index: Argument, stride: Argument
) -> list[Vector]:
    """Row r holds array[index + r * stride] in every lane. The array may be narrower."""
    builder = call.builder
    pointers = array.row_pointers(index, stride, call.result.rows)
    entries = [builder.fpext(builder.load(at), call.result.vector.element) for at in pointers]
    return [splat(builder, entry, call.result) for entry in entries]


@primitive(lambda array, starts, index, value: types.none)
def scatter_add(
    call: Call, array: Argument, starts: Argument, index: Argument, value: Argument
) -> None:
    """Adds row r to the entries from array[int(starts[index + r])] on."""
    builder = call.builder
    to_vector = value.kind.vector.as_pointer()
    data = array.data()
    first_start = builder.gep(starts.data(), [index.integer()])
    for row, vector in enumerate(value.rows()):
        start = builder.load(builder.gep(first_start, [INDEX(row)]))
        at = builder.bitcast(builder.gep(data, [builder.fptosi(start, _INT64)]), to_vector)
        total = builder.fadd(builder.load(at, align=_ALIGNMENT), vector)
        builder.store(total, at, align=_ALIGNMENT)


@primitive(lambda square: square)
def transposed(call: Call, square: Argument) -> list[Vector]:
    """For as many rows as lanes. Each round swaps a bit of the row's number with the lane's."""
    rows = square.rows()
    size = len(rows)
    bit = 1
    while bit < size:
        swapped = []
        for row in range(size):
            # Lanes with the bit set come from the second of the two rows that differ in it.
            starts = [size if lane & bit else 0 for lane in range(size)]
            picks = [start + (lane & ~bit) + (row & bit) for lane, start in enumerate(starts)]
            swapped.append(_shuffle(call.builder, rows[row & ~bit], rows[row | bit], picks))
        rows = swapped
        bit *= 2
    return rows


def _fold_rows(builder: Any, rows: list[Vector], emit: Emitter) -> list[Vector]:
    """Pairwise, for a short chain of dependencies."""
    while len(rows) > 1:
        first, second, *others = rows
        rows = [*others, emit(builder, first, second)]
    return rows


@primitive(lambda value: value.like(rows=1))
def sum_rows(call: Call, value: Argument) -> list[Vector]:
    return _fold_rows(call.builder, value.rows(), ir.IRBuilder.fadd)


@primitive(lambda value: value.like(rows=1))
def max_rows(call: Call, value: Argument) -> list[Vector]:
    return _fold_rows(call.builder, value.rows(), _extreme(">"))


def sum_of_products(builder: Any, pairs: list[tuple[Vector, Vector]]) -> Vector:
    """For use in a primitive."""
    first, *others = pairs
    total = builder.fmul(*first)
    for a, b in others:
        total = _multiply_add(builder, a, b, total)
    return total


@primitive(lambda left, right: left.like(rows=1))
def dot_rows(call: Call, left: Argument, right: Argument) -> list[Vector]:
    """`sum_rows(left * right)`, in half the instructions."""
    return [sum_of_products(call.builder, list(zip(left.rows(), right.rows(), strict=True)))]


def _fold_lanes(builder: Any, row: Argument, emit: Emitter) -> Any:
    (vector,) = row.rows()
    while vector.type.count > 1:
        half = vector.type.count // 2
        first_half = _slice(builder, vector, 0, half)
        second_half = _slice(builder, vector, half, half)
        vector = emit(builder, first_half, second_half)
    return builder.extract_element(vector, INDEX(0))


@primitive(lambda row: row.dtype)
def sum_lanes(call: Call, row: Argument) -> Any:
    return _fold_lanes(call.builder, row, ir.IRBuilder.fadd)


@primitive(lambda row: row.dtype)
def max_lanes(call: Call, row: Argument) -> Any:
    return _fold_lanes(call.builder, row, _extreme(">"))


@primitive(lambda mask: types.int32)
def count(call: Call, mask: Argument) -> Any:
    """The number of true lanes in a row."""
    builder = call.builder
    (vector,) = mask.rows()
    width = mask.kind.width
    true_lanes = builder.ctpop(builder.bitcast(vector, ir.IntType(width)))
    resize = builder.zext if width < INDEX.width else builder.trunc
    return resize(true_lanes, INDEX)
