"""Jobs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from fastkde._model.coordinates import Coordinates
from fastkde._model.kernel_derivatives import partials
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array, Namespace, namespace, resides, to_device


@dataclass(frozen=True)
class PointsJob:
    """Finite points at which to find S within `rtol * S + exp(log_atol)`.

    With `orders`, it asks instead for the sums of the terms' partial derivatives with respect to their
    argument, one column for each of `derivatives.partials`. `rtol` then refers to the terms' magnitudes.
    """

    points: Coordinates
    rtol: float  # 0 asks for every pair, in float64
    log_atol: float | Array = -math.inf  # for all points or for each
    leave_out: Array | None = None  # for each point, a sample to leave out; an index out of range means none
    derivatives: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, index: slice | Array) -> Self:
        return self._mapped(self.points[index], lambda part: part[index])

    def to_device(self, xp: Namespace) -> Self:
        if resides(self.points.value, xp):
            return self
        return self._mapped(self.points.to_device(xp), lambda part: to_device(part, xp))

    def with_atol(self, log_atol: float | Array) -> Self:
        return type(self)(self.points, self.rtol, log_atol, self.leave_out, self.derivatives)

    def zero_sums(self) -> LogSum:
        """Zeros, in the shape of the answer."""
        columns = (len(partials(self.points.d, self.derivatives)),) if self.derivatives else ()
        return LogSum.zeros((len(self), *columns), namespace(self.points.value))

    def _mapped(self, points: Coordinates, function: Callable[[Array], Array]) -> Self:
        log_atol = self.log_atol if isinstance(self.log_atol, float) else function(self.log_atol)
        excluded = None if self.leave_out is None else function(self.leave_out)
        return type(self)(points, self.rtol, log_atol, excluded, self.derivatives)
