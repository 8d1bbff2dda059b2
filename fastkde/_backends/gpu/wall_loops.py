"""The loops for walls and periods on a GPU."""

import math

import cupy

from fastkde._backends import wall_loops as layout
from fastkde._backends.gpu import wall_programs
from fastkde._backends.gpu.device import Gpu
from fastkde._backends.gpu.launcher import launch
from fastkde._backends.wall_loops import FoldedLoop, FoldedTables, ProductLoop, SampleTiles
from fastkde._model.logsum import LogSum
from fastkde._tuning import walls as tuning
from fastkde._tuning.backends import THREADS
from fastkde._util.arrays import Array


class GpuWallLoops(Gpu):
    def folded_sums(
        self, loop: FoldedLoop, tables: FoldedTables, samples: Array, points: Array
    ) -> LogSum:
        d = len(tables.axes)
        n, fields = samples.shape
        m = len(points)
        values = fields - d * layout.AXIS_FIELDS - layout.FIRST_VALUE
        blocks = math.ceil(m / THREADS)
        wanted = tuning.BLOCKS_PER_MULTIPROCESSOR * self.multiprocessors / blocks
        splits = math.ceil(min(wanted, n / tuning.FEWEST_SAMPLES_PER_SPLIT))
        scales = cupy.empty((splits, 1, m))
        sums = cupy.zeros((splits, 1 + values + len(tables.slot_pairs), m))
        launch(
            wall_programs.folded_pairs(d, loop.adaptive, loop.squared, loop.derivatives),
            "folded_pairs",
            (blocks, splits),
            axes=tables.axes,
            slot_pairs=tables.slot_pairs,
            partials=len(tables.slot_pairs),
            samples=samples,
            n=n,
            values=values,
            points=points,
            m=m,
            scales=scales,
            sums=sums,
        )
        scale = scales.max(axis=0)
        totals = (sums * cupy.exp2(scales - scale)).sum(axis=0)
        return LogSum.of_rows(scale[0] * math.log(2), totals.T)

    def image_products(self, loop: ProductLoop, tiles: SampleTiles, pairs: Array) -> Array:
        sums = cupy.empty(len(pairs))
        launch(
            wall_programs.image_products(loop),
            "image_products",
            (math.ceil(len(pairs) / THREADS),),
            samples=tiles.samples,
            tile_boxes=tiles.tile_boxes,
            tiles=len(tiles.samples),
            group_boxes=tiles.group_boxes,
            whitening=tiles.whitening,
            pairs=pairs,
            count=len(pairs),
            sums=sums,
        )
        return sums
