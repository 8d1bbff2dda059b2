"""`cached_property` without the lock that Python 3.11 shares among all instances, which can outlive a fork."""

from typing import TYPE_CHECKING

from fastkde._util.arrays import finish_work, namespace, on_device

__all__ = ["cached_property"]

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        def __init__(self, compute):
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = self._compute(instance)
            if on_device(value):
                finish_work(namespace(value))
            instance.__dict__[self._compute.__name__] = value
            return value
