"""The loops over many small groups on a GPU: one launch each."""

import math

import cupy
import numpy as np

from fastkde._backends.batch_loops import (
    FIRST_PRODUCTS_ROW,
    GroupKernels,
    GroupResults,
    GroupRows,
    GroupTargets,
    Sizes,
)
from fastkde._backends.gpu import batch_programs
from fastkde._backends.gpu.device import Gpu
from fastkde._backends.gpu.launcher import launch
from fastkde._backends.pair_loops import PairLoopSpec
from fastkde._tuning import batches as tuning
from fastkde._tuning.backends import THREADS
from fastkde._util.arrays import Array, to_host


class GpuBatchLoops(Gpu):
    """See `BatchLoops`."""

    sizes = Sizes(
        most_operations=tuning.GPU_MOST_OPERATIONS,
        most_moment_products=tuning.GPU_MOST_MOMENT_PRODUCTS,
        task_operations=tuning.GPU_TASK_OPERATIONS,
        folded_points=tuning.GPU_FOLDED_POINTS,
    )

    def group_moments(
        self, rows: GroupRows, origins: Array, d: int, diagonal: bool, chosen: slice
    ) -> Array:
        groups = chosen.stop - chosen.start
        records = cupy.empty((groups, FIRST_PRODUCTS_ROW + (1 if diagonal else d), d))
        indices = _uploaded(
            starts=rows.starts[chosen], stops=rows.stops[chosen], origins=origins[chosen]
        )
        launch(
            batch_programs.moments(rows.coordinates.dtype, rows.coordinates.shape[1] > d),
            "group_moments",
            (math.ceil(records.size / THREADS),),
            coordinates=rows.coordinates,
            weights=rows.weights,
            groups=groups,
            d=d,
            diagonal=diagonal,
            records=records,
            **indices,
        )
        return to_host(records)

    def sum_groups(
        self,
        loop: PairLoopSpec,
        rows: GroupRows,
        kernels: GroupKernels,
        targets: GroupTargets,
        chosen: slice,
        out: GroupResults,
    ) -> None:
        edges = targets.edges[chosen.start : chosen.stop + 1]
        results = int(edges[-1] - edges[0])
        if not results:
            return
        has_one_matrix = len(kernels.matrices) == 1
        indices = _uploaded(starts=rows.starts[chosen], stops=rows.stops[chosen], edges=edges)
        numbers = _uploaded(
            matrices=kernels.matrices if has_one_matrix else kernels.matrices[chosen],
            polynomials=kernels.polynomials,
            log_factors=kernels.log_factors[chosen],
            weights=np.array([1.0 if loop.kernel.profile.compact else 0.0]),
        )
        if rows.weights is not None:
            numbers["weights"] = rows.weights
        launch(
            batch_programs.sums(loop, targets.leave_out is not None, rows.coordinates.dtype),
            "sum_groups",
            (math.ceil(results / THREADS),),
            coordinates=rows.coordinates,
            weight_stride=0 if rows.weights is None else 1,
            matrix_stride=0 if has_one_matrix else kernels.matrices[0].size,
            points=targets.coordinates,
            groups=chosen.stop - chosen.start,
            are_shared=targets.are_shared,
            leave_out=targets.leave_out,
            scales=out.scales,
            totals=out.totals,
            **indices,
            **numbers,
        )


def _uploaded(**arrays: Array) -> dict[str, Array]:
    """Arrays of one dtype, flat, in one transfer."""
    joined = cupy.asarray(np.concatenate([array.ravel() for array in arrays.values()]))
    views = {}
    start = 0
    for name, array in arrays.items():
        views[name] = joined[start : start + array.size]
        start += array.size
    return views
