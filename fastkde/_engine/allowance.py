"""When `backend="auto"` stops putting off Numba.

Loading Numba and compiling a loop takes longer than a small job does on NumPy. So small jobs run on NumPy until
they have cost about as much as that, and a job that would overrun what is left goes to Numba at once.
"""

import contextlib
import math
import time
from collections.abc import Hashable, Iterator

from fastkde._model.kernels import FunctionKernel, KernelSpec

_COMPILE_SECONDS = 0.5


class NumpyAllowance:
    """The seconds that each kind of kernel may still spend on NumPy."""

    def __init__(self) -> None:
        self._left: dict[Hashable, float] = {}

    def left(self, shape: KernelSpec | FunctionKernel) -> float:
        return self._left.get(_kind(shape), _COMPILE_SECONDS)

    def spend(self, shape: KernelSpec | FunctionKernel, seconds: float) -> None:
        self._left[_kind(shape)] = self.left(shape) - seconds

    @contextlib.contextmanager
    def spending(self, shape: KernelSpec | FunctionKernel) -> Iterator[None]:
        """Charges the time that the block really takes, as a model of it can be far out."""
        start = time.perf_counter()
        yield
        self.spend(shape, time.perf_counter() - start)

    def end(self, shape: KernelSpec | FunctionKernel) -> None:
        """For a kernel that has been compiled, and so has nothing more to gain from NumPy."""
        self._left[_kind(shape)] = -math.inf


def _kind(shape: KernelSpec | FunctionKernel) -> Hashable:
    """What decides, in the main, which loop must be compiled."""
    if not isinstance(shape, KernelSpec):
        return None
    return shape.profile.squared, shape.profile.power, shape.product, shape.order > 1
