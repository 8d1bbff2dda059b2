"""What a framework asks of a differentiable log-density.

Every array is (..., rows, columns), and the leading axes are batch axes that broadcast. `by_x` is
the gradient of the loss by x.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastkde._util.arrays import Array, namespace, to_device

NO_THIRD_DERIVATIVES = (
    "fastkde's logpdf has first and second derivatives, but no third. Detach a second derivative "
    "before differentiating again."
)
NO_SECOND_OF_FORWARD_MODE = (
    "fastkde's logpdf cannot take this derivative of a forward-mode derivative. Take the inner one "
    "in reverse mode, as hessian does."
)
NONE_WANTED = (False,) * 4


class Arguments(NamedTuple):
    """The log-density's arguments, or something of each, such as its tangent. None if absent."""

    points: Any = None  # (..., m, d)
    data: Any = None  # (..., n, d)
    bandwidth: Any = None  # (..., 1, 1) for h, (..., 1, d) for each axis's, or (..., d, d) for H
    weights: Any = None  # (..., n, 1)

    @property
    def is_empty(self) -> bool:
        return self.points is None and not self.has_parameters

    @property
    def has_parameters(self) -> bool:
        return not (self.data is None and self.bandwidth is None and self.weights is None)

    @property
    def are_present(self) -> tuple[bool, ...]:
        return tuple(each is not None for each in self)

    def only(self, is_chosen: Sequence[bool]) -> "Arguments":
        pairs = zip(self, is_chosen, strict=True)
        return Arguments._make(each if is_kept else None for each, is_kept in pairs)


class Operands(NamedTuple):
    """What a derivative takes. Which of g and t are there says which derivative it is.

    With g alone it is the gradients g^T J. With t too, their rates of change along t. With t alone,
    the log-densities' own rates J t, which come back in the place of the points.
    """

    given: Arguments
    values: Any  # from the forward pass
    by_logs: Any = None  # g, (..., m, 1)
    tangents: Arguments = Arguments()  # t, each in the shape of its argument

    @classmethod
    def of_flat(cls, flat: Sequence[Any]) -> "Operands":
        count = len(Arguments._fields)
        values, by_logs, *tangents = flat[count:]
        return cls(Arguments(*flat[:count]), values, by_logs, Arguments(*tangents))

    @property
    def flat(self) -> tuple[Any, ...]:
        return (*self.given, self.values, self.by_logs, *self.tangents)

    @property
    def is_second_order(self) -> bool:
        return self.by_logs is not None and not self.tangents.is_empty


def need_their_own(batch_axes: Operands, is_wanted: Sequence[bool]) -> Operands:
    """Under `vmap`, which operands must be repeated for each member. The others are shared.

    Each member has its own gradients, and a tangent keeps the shape of its argument.
    """
    triples = zip(batch_axes.given, batch_axes.tangents, is_wanted, strict=True)
    needs = Arguments._make(
        own is not None or of_tangent is not None or wanted for own, of_tangent, wanted in triples
    )
    return Operands(given=needs, values=False, by_logs=True, tangents=needs)


class Passes(ABC):
    """The log-densities, and their Jacobian J and Hessians in all the arguments at once.

    A gradient has the shape of its argument, and so is summed along the axes that broadcast.
    `wanted` holds the arguments whose gradients are to be found.
    """

    @abstractmethod
    def values(self, given: Arguments, with_slopes: bool) -> Array:
        """(..., m, 1) log-densities in float64, beside their d slopes if those are asked for."""

    def derivative(self, operands: Operands, is_wanted: Sequence[bool]) -> Arguments:
        given, values, by_logs, tangents = operands
        wanted = given.only(is_wanted)
        if by_logs is not None:
            by_logs = to_device(by_logs, namespace(values)).astype(values.dtype, copy=False)
            if not tangents.is_empty:
                return self.curvature(given, by_logs, tangents, wanted)
            return self._gradients(given, values, by_logs, wanted)
        if tangents.has_parameters:
            return Arguments(points=self.rates(given, tangents))
        slopes = self._with_slopes(given, values)[..., 1:]
        steps = to_device(tangents.points, namespace(slopes))
        return Arguments(points=_products(steps, slopes).sum(axis=-1, keepdims=True))

    def _gradients(
        self, given: Arguments, values: Array, by_logs: Array, wanted: Arguments
    ) -> Arguments:
        if wanted.points is not None or wanted.bandwidth is not None:
            values = self._with_slopes(given, values)
        found = Arguments()
        if wanted.has_parameters:
            found = self.by_parameters(given, values, by_logs, wanted)
        if wanted.points is None:
            return found
        by_points = _products(by_logs, values[..., 1:])
        return found._replace(points=summed_to(by_points, given.points.shape))

    def _with_slopes(self, given: Arguments, values: Array) -> Array:
        """A framework cannot always tell in the forward pass that they will be needed."""
        if values.shape[-1] > 1:
            return values
        return to_device(self.values(given, with_slopes=True), namespace(values))

    @abstractmethod
    def curvature(
        self, given: Arguments, by_logs: Array, tangents: Arguments, wanted: Arguments
    ) -> Arguments:
        """The product of the tangents with the Hessian of sum_j g_j log f_j."""

    def by_parameters(
        self, given: Arguments, values: Array, by_logs: Array, wanted: Arguments
    ) -> Arguments:
        """g^T J but for the points. Only passes that take the other arguments are asked."""
        raise NotImplementedError

    def rates(self, given: Arguments, tangents: Arguments) -> Array:
        """J t, likewise."""
        raise NotImplementedError


def _products(factors: Array, slopes: Array) -> Array:
    """A point that is given no weight passes no NaN on."""
    products = factors * slopes
    xp = namespace(products)
    if xp is np and np.isfinite(products).all():  # a GPU would have to be waited for
        return products
    return xp.where(factors == 0, 0.0, products)


def summed_to(array: Array, shape: tuple[int, ...]) -> Array:
    """The reverse of broadcasting."""
    if array.shape == shape:
        return array
    padded = (1,) * (array.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != array.shape[axis])
    return array.sum(axis=axes).reshape(shape)
