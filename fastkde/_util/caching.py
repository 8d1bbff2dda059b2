"""A `cached_property` that threads and forks can share.

Python 3.11's own holds one lock for all instances, and that lock can outlive a fork. This one has
none, so a value may be computed twice. It also **waits for the GPU** before it keeps a device
array, as the next reader may be a thread on another stream.
"""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

from fastkde._util.arrays import finish_work, namespace, on_device

Value = TypeVar("Value", covariant=True)


class cached_property(Generic[Value]):
    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Value: ...

    def __get__(self, instance: object, owner: type | None = None) -> Self | Value:
        if instance is None:
            return self
        value = self._compute(instance)
        if on_device(value):
            finish_work(namespace(value))
        instance.__dict__[self._compute.__name__] = value
        return value
