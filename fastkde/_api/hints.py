"""The types of public arguments and results. They describe other libraries, and import none."""

# `Values` has two bases, with whose operators its own cannot both agree.
# mypy: disable-error-code="override, assignment"

import datetime
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    Protocol,
    Self,
    SupportsFloat,
    SupportsIndex,
    TypeAlias,
    TypeVar,
    cast,
    overload,
)

import numpy as np

from fastkde._inputs import frameworks
from fastkde._util.arrays import Array


class SupportsArray(Protocol):
    """An array or a series, of any library."""

    def __array__(self) -> Any: ...


class Frame(Protocol):
    """A data frame or a table, in memory or lazy."""

    @property
    def columns(self) -> Any: ...


class TorchTensor(SupportsArray, Protocol):
    def detach(self) -> Any: ...


class JaxArray(SupportsArray, Protocol):
    @property
    def addressable_shards(self) -> Any: ...


class Items(Protocol):
    """A mapping or a series."""

    def items(self) -> Iterable[tuple[Hashable, Any]]: ...


Scalar: TypeAlias = SupportsFloat | datetime.date | datetime.timedelta
# In a list, None is a missing value or an open end.
ArrayLike: TypeAlias = (
    "Scalar | SupportsArray | Frame | Sequence[ArrayLike | None] | Mapping[str, Any]"
)
PerAxis: TypeAlias = "ArrayLike | Mapping[Any, ArrayLike]"
Bounds: TypeAlias = "ArrayLike | Mapping[Any, ArrayLike | None] | None"
Axes: TypeAlias = SupportsIndex | str | Iterable[Hashable]
EffectiveSize: TypeAlias = SupportsFloat | Literal["chain"] | None
FilePath: TypeAlias = str | os.PathLike[str]
Seed: TypeAlias = (
    int
    | np.integer[Any]
    | Array
    | Sequence[int]
    | np.random.SeedSequence
    | np.random.BitGenerator
    | np.random.Generator
    | np.random.RandomState
    | None
)

# An argument whose library the result shares.
Tensor = TypeVar("Tensor", bound=TorchTensor | JaxArray)

# An array in the library of the estimator's data, of which the estimator's type keeps no record.
LikeData: TypeAlias = Any

if TYPE_CHECKING:

    class Values(np.ndarray[Any, np.dtype[Any]], float):  # type: ignore[misc]
        """A NumPy array or, for one point, a NumPy float.

        Only the points' shape tells which, so a type checker is told that it serves as both.
        """

        def __neg__(self) -> Self: ...
        def __add__(self, other: Any, /) -> Self: ...
        def __sub__(self, other: Any, /) -> Self: ...
        def __mul__(self, other: Any, /) -> Self: ...
        def __truediv__(self, other: Any, /) -> Self: ...

        __radd__ = __add__
        __rsub__ = __sub__
        __rmul__ = __mul__
        __rtruediv__ = __truediv__

else:
    Values = Array

_Result = TypeVar("_Result")
_Result_co = TypeVar("_Result_co", covariant=True)


class BoundAtPoints(Protocol[_Result_co]):
    @overload
    def __call__(self, points: Tensor) -> Tensor: ...
    @overload
    def __call__(self, points: ArrayLike) -> _Result_co: ...


class AtPoints(Protocol[_Result_co]):
    """A method that answers in the library of its points."""

    @overload
    def __get__(self, instance: None, owner: type, /) -> Callable[[Any, ArrayLike], Any]: ...
    @overload
    def __get__(self, instance: object, owner: type, /) -> BoundAtPoints[_Result_co]: ...


def at_points(method: Callable[[Any, ArrayLike], _Result]) -> AtPoints[_Result]:
    """`frameworks.eager`, which also tells a type checker that a tensor gives a tensor."""
    return cast("AtPoints[_Result]", frameworks.eager(method))
