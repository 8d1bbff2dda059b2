"""A tiny array type that lives in vector registers, for Numba.

A value has `rows` vectors of `width` lanes. Arithmetic broadcasts scalars and single rows, as NumPy
would. LLVM splits each vector to the CPU's own width, and never reorders the arithmetic, so the bits
depend on the source alone. Loads and stores take flat indices and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

Value = Any  # a value inside compiled code
_INDEX = ir.IntType(32)
# Switching any of these off takes AVX-512's registers with it.
_AVX512_NEEDS = (
    "sse",
    "sse2",
    "sse3",
    "ssse3",
    "sse4.1",
    "sse4.2",
    "avx",
    "avx2",
    "fma",
    "f16c",
    "avx512f",
    "evex512",
)


def _compiles_for_avx512() -> bool:
    """Numba's settings, and its own caution on some virtual machines, can leave it fewer features than the CPU has."""
    _triple, _cpu_name, listed = cpu_target.target_context.codegen().magic_tuple()
    features = listed.split(",")
    return "+avx512f" in features and not any(f"-{name}" in features for name in _AVX512_NEEDS)


WIDE = _compiles_for_avx512()  # 32 registers of 64 bytes; otherwise count on 16 of 32


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, width: int, rows: int = 1) -> None:
        self.dtype, self.width, self.rows = dtype, width, rows
        super().__init__(f"lanes({dtype}, {width}, {rows})")

    @property
    def vector(self) -> Any:
        scalar = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}.get(self.dtype)
        return ir.VectorType(scalar or ir.IntType(1), self.width)

    def like(self, dtype: Any = None, rows: int | None = None) -> "Lanes":
        return Lanes(dtype or self.dtype, self.width, rows or self.rows)


register_model(Lanes)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.ArrayType(kind.vector, kind.rows))
)


class _Call:
    """One call being lowered: its builder, its arguments and their types."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.builder, self.args = context, builder, args
        self.types, self.result = signature.args, signature.return_type

    def rows(self, position: int, kind: Lanes | None = None) -> list[Any]:
        """An argument as a list of vectors, broadcast to `kind`."""
        value, own = self.args[position], self.types[position]
        kind = kind or own
        if isinstance(own, Lanes):
            return [self.builder.extract_value(value, row % own.rows) for row in range(kind.rows)]
        return [
            self.splat(self.context.cast(self.builder, value, own, kind.dtype), kind)
        ] * kind.rows

    def splat(self, scalar: Any, kind: Lanes) -> Any:
        one = self.builder.insert_element(kind.vector(ir.Undefined), scalar, _INDEX(0))
        return self.builder.shuffle_vector(one, one, ir.VectorType(_INDEX, kind.width)(None))

    def integer(self, position: int) -> Any:
        return self.context.cast(
            self.builder, self.args[position], self.types[position], types.intp
        )

    def data(self, position: int) -> Any:
        return self.context.make_array(self.types[position])(
            self.context, self.builder, self.args[position]
        ).data

    def places(self, position: int, kind: Lanes) -> list[Any]:
        """Where each row starts, given the arguments (array, index, stride) from `position` on."""
        builder = self.builder
        first, stride = (
            builder.gep(self.data(position), [self.integer(position + 1)]),
            self.integer(position + 2),
        )
        return [
            builder.gep(first, [builder.mul(stride, stride.type(row))]) for row in range(kind.rows)
        ]


def _define(
    function: Any, arity: int, typer: Callable[..., Any], lower: Callable[[_Call], Any]
) -> None:
    """Teach Numba `function`. `lower` gives a list of vectors where the result is `Lanes`."""
    fixed = [lambda a: typer(a), lambda a, b: typer(a, b), lambda a, b, c: typer(a, b, c)]
    fixed.append(lambda a, b, c, d: typer(a, b, c, d))
    type_callable(function)(
        lambda context: fixed[arity - 1]
    )  # Numba reads the typer's parameter list

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = lower(_Call(context, builder, signature, args))
        return cgutils.pack_array(builder, result) if isinstance(result, list) else result

    if getattr(function, "__module__", None) == __name__:
        lower_builtin(function, *[types.Any] * arity)(build)
    else:  # an operator: claim only its uses on Lanes
        for pair in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes))[: 2 * arity - 1]:
            lower_builtin(function, *pair[:arity])(build)


def _compiled_only(name: str) -> Callable[..., Value]:
    def function(*args: Value) -> Value:
        raise TypeError(f"{name} works in compiled code only")

    function.__name__ = function.__qualname__ = name
    return function


def _primitive(
    typer: Callable[..., Any],
) -> Callable[[Callable[[_Call], Any]], Callable[..., Value]]:
    def decorate(lower: Callable[[_Call], Any]) -> Callable[..., Value]:
        function = _compiled_only(lower.__name__)
        _define(function, typer.__code__.co_argcount, typer, lower)
        return function

    return decorate


def _broadcast(*kinds: Any) -> Lanes | None:
    lanes = [kind for kind in kinds if isinstance(kind, Lanes)]
    return lanes[-1].like(rows=max(kind.rows for kind in lanes)) if lanes else None


def _elementwise(function: Any, arity: int, emit: Callable[..., Any], dtype: Any = None) -> Any:
    function = _compiled_only(function) if isinstance(function, str) else function

    def typer(*kinds: Any) -> Lanes | None:
        kind = _broadcast(*kinds)
        return kind and kind.like(dtype)

    def lower(call: _Call) -> list[Any]:
        operands = (call.rows(position, _broadcast(*call.types)) for position in range(arity))
        return [emit(call.builder, *row) for row in zip(*operands, strict=True)]

    _define(function, arity, typer, lower)
    return function


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *vectors: Any) -> Any:
        kind = vectors[0].type
        signature = ir.FunctionType(kind, [kind] * len(vectors))
        full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, full_name), vectors
        )

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _extreme(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


_fma = _llvm(
    "fmuladd"
)  # LLVM fuses it on every target that has the instruction, reported as a feature or not


def _power_of_two(builder: Any, vector: Any) -> Any:
    info = np.finfo(np.float32 if isinstance(vector.type.element, ir.FloatType) else np.float64)
    integers, bits = (
        ir.VectorType(ir.IntType(info.bits), vector.type.count),
        fraction_bits(info.dtype),
    )
    fixed_point = builder.bitcast(vector, integers)
    result = builder.shl(fixed_point, integers([info.nmant - bits] * integers.count))
    if bits:
        # The shift left the fraction in the mantissa. A table in two registers bends it into 2^fraction.
        fractions = np.arange(16) / 16
        table = (np.exp2(fractions).view(np.int64) - (1 + fractions).view(np.int64)).tolist()
        register = ir.VectorType(ir.IntType(64), 8)
        signature = ir.FunctionType(register, [register] * 3)
        look_up = cgutils.get_or_insert_function(
            builder.module, signature, "llvm.x86.avx512.vpermi2var.q.512"
        )
        bends = [
            builder.call(
                look_up,
                [register(table[:8]), _lanes_of(builder, fixed_point, at, 8), register(table[8:])],
            )
            for at in range(0, integers.count, 8)
        ]
        while len(bends) > 1:
            bends = [
                _lanes_of(builder, a, 0, 2 * a.type.count, b)
                for a, b in zip(bends[::2], bends[1::2], strict=True)
            ]
        result = builder.add(result, bends[0])
    return builder.bitcast(result, vector.type)


def _lanes_of(builder: Any, vector: Any, start: int, count: int, following: Any = None) -> Any:
    picks = ir.VectorType(_INDEX, count)(list(range(start, start + count)))
    return builder.shuffle_vector(vector, following or vector, picks)


def fraction_bits(dtype: Any) -> int:
    """How many bits of fraction `power_of_two` takes."""
    return 4 if WIDE and dtype == np.float64 else 0


for _operator, _emit in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _name in (_operator, f"i{_operator}"):
        _elementwise(getattr(operator, _name), 2, getattr(ir.IRBuilder, _emit))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _elementwise(getattr(operator, _name), 2, _comparison(_symbol), types.boolean)
_elementwise(operator.and_, 2, ir.IRBuilder.and_)
_elementwise(operator.or_, 2, ir.IRBuilder.or_)
_elementwise(abs, 1, _llvm("fabs"))

sqrt = _elementwise("sqrt", 1, _llvm("sqrt"))
floor = _elementwise("floor", 1, _llvm("floor"))
fma = _elementwise("fma", 3, _fma)
maximum = _elementwise("maximum", 2, _extreme(">"))  # gives its second argument if the first is NaN
minimum = _elementwise("minimum", 2, _extreme("<"))
where = _elementwise("where", 3, ir.IRBuilder.select)  # one of the two choices must be Lanes
# 2^t, where the low bits of the argument hold t plus the exponent's bias in fixed point.
power_of_two = _elementwise("power_of_two", 1, _power_of_two)


@_primitive(lambda kind, value: kind.instance_type)
def full(call: _Call) -> list[Any]:
    """full(kind, value): a scalar or a row, broadcast."""
    return call.rows(1, call.result)


@_primitive(lambda kind, array, index, stride: kind.instance_type)
def load(call: _Call) -> list[Any]:
    """load(kind, array, index, stride): row r holds the entries from array[index + r * stride] on."""
    vector = call.result.vector.as_pointer()
    return [
        call.builder.load(call.builder.bitcast(at, vector), align=4)
        for at in call.places(1, call.result)
    ]


@_primitive(lambda array, index, stride, value: types.none)
def store(call: _Call) -> Any:
    """store(array, index, stride, value): the reverse of `load`."""
    for vector, at in zip(call.rows(3), call.places(0, call.types[3]), strict=True):
        call.builder.store(vector, call.builder.bitcast(at, vector.type.as_pointer()), align=4)
    return call.context.get_dummy_value()


@_primitive(lambda kind, array, index, stride: kind.instance_type)
def column(call: _Call) -> list[Any]:
    """column(kind, array, index, stride): row r holds array[index + r * stride] in every lane."""
    return [call.splat(call.builder.load(at), call.result) for at in call.places(1, call.result)]


@_primitive(lambda array, places, index, value: types.none)
def scatter_add(call: _Call) -> Any:
    """scatter_add(array, places, index, value): adds row r from array[int(places[index + r])] on."""
    builder = call.builder
    array, places = call.data(0), builder.gep(call.data(1), [call.integer(2)])
    for row, vector in enumerate(call.rows(3)):
        place = builder.fptosi(builder.load(builder.gep(places, [_INDEX(row)])), ir.IntType(64))
        at = builder.bitcast(builder.gep(array, [place]), vector.type.as_pointer())
        builder.store(builder.fadd(builder.load(at, align=4), vector), at, align=4)
    return call.context.get_dummy_value()


@_primitive(lambda kind: kind.instance_type)
def row_numbers(call: _Call) -> list[Any]:
    return [call.result.vector([float(row)] * call.result.width) for row in range(call.result.rows)]


@_primitive(lambda square: square)
def transposed(call: _Call) -> list[Any]:
    """For as many rows as lanes. Each round swaps one bit of the row's number with that bit of the lane's."""
    rows, size = call.rows(0), call.result.width
    for bit in (1 << k for k in range(size.bit_length() - 1)):
        picks = [
            [lane & ~bit | own | size * bool(lane & bit) for lane in range(size)]
            for own in (0, bit)
        ]
        masks = [ir.VectorType(_INDEX, size)(each) for each in picks]
        rows = [
            call.builder.shuffle_vector(rows[r & ~bit], rows[r | bit], masks[bool(r & bit)])
            for r in range(size)
        ]
    return rows


def _fold_rows(call: _Call, emit: Callable[..., Any]) -> list[Any]:
    rows = call.rows(0)
    while len(rows) > 1:  # pairwise, for a short chain of dependencies
        rows = [*rows[2:], emit(call.builder, rows[0], rows[1])]
    return rows


@_primitive(lambda value: value.like(rows=1))
def sum_rows(call: _Call) -> list[Any]:
    return _fold_rows(call, ir.IRBuilder.fadd)


@_primitive(lambda a, b: a.like(rows=1))
def dot_rows(call: _Call) -> list[Any]:
    """`sum_rows(a * b)`, in half the instructions."""
    first, *others = zip(call.rows(0), call.rows(1), strict=True)
    total = call.builder.fmul(*first)
    for a, b in others:
        total = _fma(call.builder, a, b, total)
    return [total]


@_primitive(lambda value: value.like(rows=1))
def max_rows(call: _Call) -> list[Any]:
    return _fold_rows(call, _extreme(">"))


def _fold_lanes(call: _Call, emit: Callable[..., Any]) -> Any:
    (vector,) = call.rows(0)
    while (half := vector.type.count // 2) > 0:
        vector = emit(
            call.builder, *(_lanes_of(call.builder, vector, start, half) for start in (0, half))
        )
    return call.builder.extract_element(vector, _INDEX(0))


@_primitive(lambda row: row.dtype)
def sum_lanes(call: _Call) -> Any:
    return _fold_lanes(call, ir.IRBuilder.fadd)


@_primitive(lambda row: row.dtype)
def max_lanes(call: _Call) -> Any:
    return _fold_lanes(call, _extreme(">"))


@_primitive(lambda mask: types.int32)
def count(call: _Call) -> Any:
    """The number of true lanes in a row."""
    builder = call.builder
    bits = builder.ctpop(builder.bitcast(call.rows(0)[0], ir.IntType(call.types[0].width)))
    return builder.zext(bits, _INDEX) if bits.type.width < 32 else builder.trunc(bits, _INDEX)
