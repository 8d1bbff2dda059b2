"""The type `Lanes`, and the means to teach Numba an operation on it. `lanes` has the operations."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

Value = Any  # a value inside compiled code
Vector = Any  # one row, as LLVM has it
Typer = Callable[..., Any]  # from the arguments' Numba types to the result's, or None
Emitter = Callable[..., Vector]  # from a builder and the operands' vectors to the result's

INDEX = ir.IntType(32)
_SCALARS = {
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
    types.boolean: ir.IntType(1),
}


class Lanes(types.Type):  # type: ignore[misc]
    """`rows` vectors of `width` lanes."""

    def __init__(self, dtype: Any, width: int, rows: int = 1) -> None:
        self.dtype = dtype
        self.width = width
        self.rows = rows
        super().__init__(f"lanes({dtype}, {width}, {rows})")

    @property
    def vector(self) -> Any:
        """LLVM's type for one row."""
        return ir.VectorType(_SCALARS[self.dtype], self.width)

    def like(self, dtype: Any = None, rows: int | None = None) -> "Lanes":
        return Lanes(dtype or self.dtype, self.width, rows or self.rows)


def _array_of_vectors(manager: Any, kind: Lanes) -> Any:
    return models.PrimitiveModel(manager, kind, ir.ArrayType(kind.vector, kind.rows))


register_model(Lanes)(_array_of_vectors)


class Argument:
    """One argument of a call that is being lowered."""

    def __init__(self, call: "Call", value: Any, kind: Any) -> None:
        self._context = call.context
        self._builder = call.builder
        self._value = value
        self.kind = kind

    def rows(self, kind: Lanes | None = None) -> list[Vector]:
        """As vectors, broadcast to `kind`."""
        kind = kind or self.kind
        if isinstance(self.kind, Lanes):
            own_rows = [row % self.kind.rows for row in range(kind.rows)]
            return [self._builder.extract_value(self._value, row) for row in own_rows]
        return [splat(self._builder, self._cast(kind.dtype), kind)] * kind.rows

    def integer(self) -> Any:
        return self._cast(types.intp)

    def data(self) -> Any:
        """An array's pointer to its first entry."""
        return self._context.make_array(self.kind)(self._context, self._builder, self._value).data

    def row_pointers(self, index: "Argument", stride: "Argument", rows: int) -> list[Any]:
        """To an array's flat entries `index`, `index + stride`, and so on."""
        builder = self._builder
        first = builder.gep(self.data(), [index.integer()])
        step = stride.integer()
        return [builder.gep(first, [builder.mul(step, step.type(row))]) for row in range(rows)]

    def _cast(self, dtype: Any) -> Any:
        return self._context.cast(self._builder, self._value, self.kind, dtype)


class Call:
    """One call that is being lowered."""

    def __init__(self, context: Any, builder: Any, result: Any) -> None:
        self.context = context
        self.builder = builder
        self.result = result  # its Numba type


def splat(builder: Any, scalar: Any, kind: Lanes) -> Vector:
    """The scalar in every lane."""
    in_first_lane = builder.insert_element(kind.vector(ir.Undefined), scalar, INDEX(0))
    zeros = ir.VectorType(INDEX, kind.width)(None)
    return builder.shuffle_vector(in_first_lane, in_first_lane, zeros)


def primitive(typer: Typer) -> Callable[[Callable[..., Any]], Callable[..., Value]]:
    """Turns `lower(call, *arguments)` into a function of those arguments, for compiled code.

    `lower` gives a list of vectors where the result is `Lanes`.
    """

    def decorate(lower: Callable[..., Any]) -> Callable[..., Value]:
        function = _compiled_only(lower.__name__)
        function.__doc__ = lower.__doc__
        anything = (types.Any,) * typer.__code__.co_argcount
        _define(function, typer, lower, [anything])
        return function

    return decorate


def elementwise(name: str, arity: int, emit: Emitter) -> Callable[..., Value]:
    """A new function that acts lane by lane, and broadcasts scalars and single rows."""
    function = _compiled_only(name)
    _define_elementwise(function, emit, [(types.Any,) * arity])
    return function


def unary_operator(operator: Any, emit: Emitter) -> None:
    """Extends one of Python's to `Lanes`."""
    _define_elementwise(operator, emit, [(Lanes,)])


def binary_operator(operator: Any, emit: Emitter, dtype: Any = None) -> None:
    """Extends one of Python's to `Lanes`. The result has the operands' dtype, unless given one."""
    signatures = [(Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)]
    _define_elementwise(operator, emit, signatures, dtype)


def _define_elementwise(
    function: Any, emit: Emitter, signatures: list[Any], dtype: Any = None
) -> None:
    def result_type(*kinds: Any) -> Lanes | None:
        kind = _broadcast(*kinds)
        return None if kind is None else kind.like(dtype)

    def lower(call: Call, *arguments: Argument) -> list[Vector]:
        kind = _broadcast(*(argument.kind for argument in arguments))
        operands = [argument.rows(kind) for argument in arguments]
        return [emit(call.builder, *row) for row in zip(*operands, strict=True)]

    # Numba reads a typer's parameter list, so each arity needs its own.
    typers: dict[int, Typer] = {
        1: lambda a: result_type(a),
        2: lambda a, b: result_type(a, b),
        3: lambda a, b, c: result_type(a, b, c),
    }
    arity = len(signatures[0])
    _define(function, typers[arity], lower, signatures)


def _broadcast(*kinds: Any) -> Lanes | None:
    """The last `Lanes` among the types, with as many rows as any has."""
    lanes = [kind for kind in kinds if isinstance(kind, Lanes)]
    if not lanes:
        return None
    return lanes[-1].like(rows=max(kind.rows for kind in lanes))


def _define(function: Any, typer: Typer, lower: Callable[..., Any], signatures: list[Any]) -> None:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        call = Call(context, builder, signature.return_type)
        typed = zip(values, signature.args, strict=True)
        result = lower(call, *(Argument(call, value, kind) for value, kind in typed))
        if result is None:
            return context.get_dummy_value()
        return cgutils.pack_array(builder, result) if isinstance(result, list) else result

    type_callable(function)(lambda context: typer)
    for kinds in signatures:
        lower_builtin(function, *kinds)(build)


def _compiled_only(name: str) -> Callable[..., Value]:
    def function(*args: Value) -> Value:
        raise TypeError(f"{name} works in compiled code only")

    function.__name__ = name
    function.__qualname__ = name
    return function
