"""Lattices on a GPU."""

import math

import cupy
import numpy as np

from fastkde._backends.gpu import lattice_programs
from fastkde._backends.gpu.device import Gpu
from fastkde._backends.gpu.launcher import launch
from fastkde._backends.lattice_loops import BoundTerms, Field, Frame, Reading
from fastkde._backends.splines import STENCIL, filter_outputs
from fastkde._tuning import backends as tuning
from fastkde._util.arrays import Array


class GpuLatticeLoops(Gpu):
    def spread(
        self,
        samples: Array,
        weights: Array | None,
        frame: Frame,
        lattice: Array,
        outside: Array | None = None,
        lost: Array | None = None,
    ) -> None:
        count, row_length = samples.shape
        d = len(frame.shift)
        shape = lattice.shape[-d:]
        layers = len(lattice) if lattice.ndim > d else 1
        launch(
            lattice_programs.lattice(d, frame.stencil),
            "spread",
            (_blocks(count * frame.stencil), layers),
            samples=samples,
            count=count,
            row_length=row_length,
            weights=weights,
            frame=_table_of(frame, shape),
            nodes=math.prod(shape),
            lattice=lattice,
            lost=lost,
            outside=outside,
        )

    def filter(
        self,
        lattice: Array,
        taps: Array,
        axis: int,
        coarsen: bool,
        overwrite: bool,
        stencil: int = STENCIL,
    ) -> Array:
        outputs = filter_outputs(lattice.shape[axis], coarsen, stencil)
        shape = list(lattice.shape)
        shape[axis] = outputs.length
        result = cupy.empty(shape)
        is_stack = taps.ndim > 1
        layers = len(taps) if is_stack else 1
        size = result.size // layers
        launch(
            lattice_programs.lattice(lattice.ndim - 1 if is_stack else lattice.ndim),
            "filter",
            (_blocks(size), layers),
            source=lattice,
            length=lattice.shape[axis],
            inner=math.prod(shape[axis + 1 :]),
            taps=taps,
            table_width=taps.shape[1] if is_stack else 0,
            radius=len(taps) // 2,
            first=outputs.first,
            step=outputs.step,
            outputs=outputs.length,
            size=size,
            target=result,
        )
        return result

    def bounds(self, coarse: Array, terms: BoundTerms) -> Array:
        result = cupy.empty(1 + coarse.size)
        lengths = (*coarse.shape, 1, 1)
        launch(
            lattice_programs.lattice(coarse.ndim),
            "bound",
            (1 + _blocks(coarse.size),),
            coarse=coarse,
            first_length=lengths[0],
            second_length=lengths[1],
            third_length=lengths[2],
            scale=terms.scale,
            inside=terms.inside,
            outside=terms.outside,
            weight=terms.weight,
            per_weight=terms.per_weight,
            bounds=result,
        )
        return result

    def gather(self, points: Array, field: Field, reading: Reading) -> Array:
        frame = field.frame
        d = len(frame.shift)
        shape = field.values.shape[-d:]
        layers = len(field.values) if field.values.ndim > d else 1
        is_tested = reading.rtol is not None
        has_one_atol = isinstance(reading.atol, float)
        failed = cupy.empty(len(points) if is_tested else 0, np.int64)
        failures = cupy.zeros(1, np.int64) if is_tested else None
        launch(
            lattice_programs.lattice(d, frame.stencil),
            "gather",
            (_blocks(len(points) * frame.stencil), layers),
            points=points,
            count=len(points),
            row_length=points.shape[1],
            frame=_table_of(frame, shape),
            nodes=math.prod(shape),
            lattice=field.values,
            bounds=field.bounds,
            adds=reading.adds,
            rtol=reading.rtol or 0.0,
            atol=reading.atol if has_one_atol else 0.0,
            own_atols=None if has_one_atol else reading.atol,
            least=reading.least,
            values=reading.values,
            failures=failures,
            failed=failed,
        )
        return failed if failures is None else failed[: int(failures[0])]


def _blocks(threads: int) -> int:
    return math.ceil(threads / tuning.THREADS)


def _table_of(frame: Frame, shape: tuple[int, ...]) -> Array:
    return cupy.asarray(frame.table(shape)) if frame.prepared is None else frame.prepared
