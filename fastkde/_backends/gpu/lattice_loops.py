"""Lattices on a GPU."""

import math

import cupy
import numpy as np

from fastkde._backends.gpu import lattice_programs
from fastkde._backends.gpu.device import Gpu
from fastkde._backends.gpu.launcher import launch
from fastkde._backends.lattice_loops import Field, Frame
from fastkde._backends.splines import STENCIL, filter_outputs
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Array


class GpuLatticeLoops(Gpu):
    def spread(self, samples: Array, weights: Array | None, frame: Frame, lattice: Array) -> float:
        if weights is None:
            weights = cupy.ones(1)
        outside = cupy.zeros(1)
        launch(
            lattice_programs.lattice(lattice.ndim),
            "spread",
            _grid(len(samples) * STENCIL),
            samples=samples,
            count=len(samples),
            weights=weights,
            weight_stride=1 if len(weights) > 1 else 0,
            frame=_packed(frame, lattice),
            lattice=lattice,
            outside=outside,
        )
        return float(outside[0])

    def filter(
        self, lattice: Array, taps: Array, axis: int, coarsen: bool, overwrite: bool
    ) -> Array:
        outputs = filter_outputs(lattice.shape[axis], coarsen)
        shape = list(lattice.shape)
        shape[axis] = outputs.length
        result = cupy.empty(shape)
        launch(
            lattice_programs.lattice(lattice.ndim),
            "filter",
            _grid(result.size),
            source=lattice,
            length=lattice.shape[axis],
            inner=math.prod(shape[axis + 1 :]),
            taps=cupy.asarray(taps),
            radius=len(taps) // 2,
            first=outputs.first,
            step=outputs.step,
            outputs=outputs.length,
            size=result.size,
            target=result,
        )
        return result

    def gather(
        self, points: Array, field: Field, rtol: float, atol: Array, values: Array, certified: Array
    ) -> None:
        launch(
            lattice_programs.lattice(points.shape[1]),
            "gather",
            _grid(len(points) * STENCIL),
            points=points,
            count=len(points),
            frame=_packed(field.frame, field.values),
            lattice=field.values,
            bounds=field.bounds,
            rtol=rtol,
            atol=atol,
            atol_stride=1 if len(atol) == len(points) else 0,
            values=values,
            certified=certified,
        )


def _grid(threads: int) -> tuple[int]:
    return (math.ceil(threads / tuning.THREADS),)


def _packed(frame: Frame, lattice: Array) -> Array:
    """As lattice.cu reads it, in one upload."""
    return cupy.asarray(np.vstack([frame.origin, frame.matrix, frame.shift, lattice.shape]))
