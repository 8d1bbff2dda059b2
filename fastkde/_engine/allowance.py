"""When `backend="auto"` stops putting off Numba.

Loading Numba and compiling a loop takes longer than a small job does on NumPy. So small jobs run
on NumPy until they have cost about as much as that, and a job that would overrun what is left
goes to Numba at once. This is the only choice that depends on earlier calls.
"""

import contextlib
import math
import time
from collections.abc import Callable, Hashable, Iterator

from fastkde._model.kernels import KernelSpec
from fastkde._tuning.planning import COMPILE_SECONDS


class NumpyAllowance:
    """The seconds that each kind of kernel may still spend on NumPy."""

    def __init__(
        self, seconds: float = COMPILE_SECONDS, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self._seconds = seconds
        self._clock = clock
        self._left: dict[Hashable, float] = {}

    def left(self, kernel: KernelSpec) -> float:
        return self._left.get(_kind(kernel), self._seconds)

    @contextlib.contextmanager
    def spending(self, kernel: KernelSpec) -> Iterator[None]:
        """Charges the time that the block really takes, as a model of it can be far out."""
        start = self._clock()
        yield
        self._left[_kind(kernel)] = self.left(kernel) - (self._clock() - start)

    def end(self, kernel: KernelSpec) -> None:
        """For a kernel that has been compiled, and so has nothing more to gain from NumPy."""
        self._left[_kind(kernel)] = -math.inf


def _kind(kernel: KernelSpec) -> Hashable:
    """What decides, in the main, which loop must be compiled."""
    return kernel.profile.squared, kernel.profile.power, kernel.product, kernel.order > 1
