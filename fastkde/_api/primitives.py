"""The log-density as two JAX primitives: its values, and the family of its derivatives.

Arrays are laid out as in `fastkde._statistics.autodiff.passes`, all with the same number of axes.
A primitive cannot take None, so `present` says which of the operands it has been given.

The values that derivatives take must stay in float64 whether or not JAX has it. They travel as
pairs of 32-bit words.
"""

# JAX gives its interface for primitives no types.
# mypy: disable-error-code="no-untyped-call"

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from fastkde._inputs import buffers, frameworks
from fastkde._statistics.autodiff.gaussian import GaussianPasses
from fastkde._statistics.autodiff.passes import (
    NO_SECOND_OF_FORWARD_MODE,
    NO_THIRD_DERIVATIVES,
    NONE_WANTED,
    Arguments,
    Operands,
    need_their_own,
)
from fastkde._util.arrays import Array, Computing, namespace, to_device

_WORD = np.dtype(np.uint32)
_WORDS_PER_VALUE = 2

Flags = tuple[bool, ...]


def log_densities(passes: GaussianPasses, given: Arguments) -> jax.Array:
    """(..., m, 1)."""
    logs, _ = _bind(_VALUES, given, passes=passes, with_slopes=False)
    return logs


def _bind(primitive: Primitive, slots: Sequence[Any], **parameters: Any) -> Any:
    present = tuple(each is not None for each in slots)
    return primitive.bind(*_without_none(slots), present=present, **parameters)


def _without_none(slots: Sequence[Any]) -> list[Any]:
    return [each for each in slots if each is not None]


def _slots(operands: Sequence[Any], present: Sequence[bool]) -> list[Any]:
    """The reverse of `_without_none`."""
    remaining = iter(operands)
    return [next(remaining) if is_there else None for is_there in present]


def _defined(
    name: str, compute: Callable[..., list[Array]], types: Callable[..., list[ShapedArray]]
) -> Primitive:
    """A primitive that runs `compute` on JAX's own memory, on the host or on a GPU.

    Compiled, it is a callback. That calls nothing in JAX, which could wait for the very
    computation that is waiting for it.
    """

    def at_once(*operands: Any, **parameters: Any) -> list[jax.Array]:
        arrays = [frameworks.imported(jnp.asarray(operand)) for operand in operands]
        export = frameworks.exporter(jnp.asarray(operands[0]))
        assert export is not None
        with Computing(*arrays):
            found = compute(*arrays, **parameters)
            pairs = zip(found, types(*operands, **parameters), strict=True)
            return [export(array.astype(kind.dtype, order="C")) for array, kind in pairs]

    def compiled(*operands: Any, **parameters: Any) -> Any:
        def callback(context: Any, results: Any, *inputs: Any) -> None:
            with buffers.borrowed(context, [*inputs, *results]) as arrays, Computing(*arrays):
                found = compute(*arrays[: len(inputs)], **parameters)
                for out, array in zip(arrays[len(inputs) :], found, strict=True):
                    out[...] = to_device(array, namespace(out))

        return buffer_callback(callback, types(*operands, **parameters))(*operands)

    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(at_once)
    primitive.def_abstract_eval(types)
    mlir.register_lowering(primitive, mlir.lower_fun(compiled, multiple_results=True))
    return primitive


def _shape_of_logs(given: Arguments) -> tuple[int, ...]:
    batch = np.broadcast_shapes(*(each.shape[:-2] for each in _without_none(given)))
    return (*batch, given.points.shape[-2])


def _nonzero(tangents: Sequence[Any]) -> list[Any]:
    return [None if isinstance(tangent, ad.Zero) else tangent for tangent in tangents]


def _zero_like(array: Any) -> Any:
    return ad.Zero(jax.typeof(array).to_tangent_aval())


def _batch_first(array: Any, axis: int | None, size: int = 1) -> Any:
    """An array that `vmap` does not batch gains an axis of this size."""
    if array is None:
        return None
    if axis is None:
        return jnp.broadcast_to(array, (size, *array.shape))
    return jnp.moveaxis(array, axis, 0)


# The values


def _compute_values(
    *arrays: Array, present: Flags, passes: GaussianPasses, with_slopes: bool
) -> list[Array]:
    values = passes.values(Arguments(*_slots(arrays, present)), with_slopes)
    return [values[..., :1], namespace(values).ascontiguousarray(values).view(_WORD)]


def _value_types(
    *operands: Any, present: Flags, passes: GaussianPasses, with_slopes: bool
) -> list[ShapedArray]:
    given = Arguments(*_slots(operands, present))
    shape = _shape_of_logs(given)
    columns = 1 + given.points.shape[-1] if with_slopes else 1
    return [
        ShapedArray((*shape, 1), passes.dtype),
        ShapedArray((*shape, _WORDS_PER_VALUE * columns), _WORD),
    ]


def _values_jvp(
    primals: Any, tangents: Any, *, present: Flags, passes: GaussianPasses, with_slopes: bool
) -> Any:
    given = Arguments(*_slots(primals, present))
    steps = Arguments(*_slots(_nonzero(tangents), present))
    needs_slopes = with_slopes or steps.points is not None or steps.bandwidth is not None
    logs, values = _bind(_VALUES, given, passes=passes, with_slopes=needs_slopes)
    rates = _derivative(passes, Operands(given, values, tangents=steps)).points
    asked = values if with_slopes else values[..., :_WORDS_PER_VALUE]
    return [logs, asked], [_zero_like(logs) if rates is None else rates, _zero_like(asked)]


def _values_batched(operands: Any, axes: Any, **parameters: Any) -> Any:
    batched = map(_batch_first, operands, axes)
    return _VALUES.bind(*batched, **parameters), (0, 0)


# The derivatives. `Operands` describes the family, which is linear in each of its two vectors.


def _derivative(
    passes: GaussianPasses, operands: Operands, is_wanted: Flags = NONE_WANTED
) -> Arguments:
    """All None if it has nothing to find."""
    is_found = is_wanted
    if operands.by_logs is None:
        is_found = Arguments(operands.given.points).are_present
        is_found = NONE_WANTED if operands.tangents.is_empty else is_found
    if not any(is_found):
        return Arguments()
    found = _bind(_DERIVATIVE, operands.flat, passes=passes, is_wanted=is_wanted)
    return Arguments(*_slots(found, is_found))


def _compute_derivative(
    *arrays: Array, present: Flags, passes: GaussianPasses, is_wanted: Flags
) -> list[Array]:
    operands = Operands.of_flat(_slots(arrays, present))
    words = namespace(operands.values).ascontiguousarray(operands.values)
    operands = operands._replace(values=words.view(np.float64))
    return _without_none(passes.derivative(operands, is_wanted))


def _derivative_types(
    *flat: Any, present: Flags, passes: GaussianPasses, is_wanted: Flags
) -> list[ShapedArray]:
    given, _, by_logs, _ = Operands.of_flat(_slots(flat, present))
    if by_logs is None:
        return [ShapedArray((*_shape_of_logs(given), 1), passes.dtype)]
    return [ShapedArray(each.shape, each.dtype) for each in _without_none(given.only(is_wanted))]


def _derivative_jvp(
    primals: Any, tangents: Any, *, present: Flags, passes: GaussianPasses, is_wanted: Flags
) -> Any:
    operands = Operands.of_flat(_slots(primals, present))
    steps = Operands.of_flat(_slots(_nonzero(tangents), present))
    if operands.by_logs is None and not steps.given.is_empty:
        raise NotImplementedError(NO_SECOND_OF_FORWARD_MODE)
    if operands.is_second_order and not steps.given.is_empty:
        raise NotImplementedError(NO_THIRD_DERIVATIVES)

    terms = []
    if steps.by_logs is not None:
        terms.append(operands._replace(by_logs=steps.by_logs))
    terms += [
        operands._replace(tangents=t) for t in (steps.given, steps.tangents) if not t.is_empty
    ]
    found = _without_none(_derivative(passes, operands, is_wanted))
    if not terms:
        return found, [_zero_like(each) for each in found]
    parts = [_without_none(_derivative(passes, term, is_wanted)) for term in terms]
    return found, [functools.reduce(jnp.add, each) for each in zip(*parts, strict=True)]


def _derivative_transposed(
    incoming: Any, *flat: Any, present: Flags, passes: GaussianPasses, is_wanted: Flags
) -> list[Any]:
    """The Hessians are symmetric, so each transpose is of the same family."""
    needs = Operands.of_flat([ad.is_undefined_primal(each) for each in _slots(flat, present)])
    known = [None if ad.is_undefined_primal(each) else each for each in flat]
    operands = Operands.of_flat(_slots(known, present))
    is_rate = not needs.by_logs and operands.by_logs is None
    cotangents = _nonzero(incoming)

    found = Operands(Arguments(), values=None)
    if not _without_none(cotangents):
        return [None] * len(flat)
    if is_rate:
        (by_logs,) = cotangents
        transposed = operands._replace(by_logs=by_logs, tangents=Arguments())
    elif needs.by_logs and not operands.tangents.is_empty:
        raise NotImplementedError(NO_THIRD_DERIVATIVES)
    else:
        transposed = operands._replace(tangents=Arguments(*_slots(cotangents, is_wanted)))
    if needs.by_logs:
        found = found._replace(by_logs=_derivative(passes, transposed).points)
    else:
        found = found._replace(tangents=_derivative(passes, transposed, tuple(needs.tangents)))
    return [each for each, is_there in zip(found.flat, present, strict=True) if is_there]


def _derivative_batched(
    flat: Any, axes: Any, *, present: Flags, passes: GaussianPasses, is_wanted: Flags
) -> Any:
    size = next(each.shape[axis] for each, axis in zip(flat, axes, strict=True) if axis is not None)
    slots = _slots(flat, present)
    batch_axes = _slots(axes, present)
    are_repeated = need_their_own(Operands.of_flat(batch_axes), is_wanted).flat
    batched = [
        _batch_first(array, axis, size if is_repeated else 1)
        for array, axis, is_repeated in zip(slots, batch_axes, are_repeated, strict=True)
    ]
    found = _without_none(_derivative(passes, Operands.of_flat(batched), is_wanted))
    return found, (0,) * len(found)


_VALUES = _defined("fastkde_logpdf", _compute_values, _value_types)
ad.primitive_jvps[_VALUES] = _values_jvp
batching.primitive_batchers[_VALUES] = _values_batched

_DERIVATIVE = _defined("fastkde_logpdf_derivative", _compute_derivative, _derivative_types)
ad.primitive_jvps[_DERIVATIVE] = _derivative_jvp
ad.primitive_transposes[_DERIVATIVE] = _derivative_transposed
batching.primitive_batchers[_DERIVATIVE] = _derivative_batched
