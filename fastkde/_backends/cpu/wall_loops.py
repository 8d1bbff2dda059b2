"""The loops for walls and periods on the CPU. Numba is loaded when one is first called."""

from fastkde._backends.cpu.device import Cpu
from fastkde._backends.wall_loops import FoldedLoop, FoldedTables, ProductLoop, SampleTiles
from fastkde._model.logsum import LogSum
from fastkde._util.arrays import Array


class CpuWallLoops(Cpu):
    def folded_sums(
        self, loop: FoldedLoop, tables: FoldedTables, samples: Array, points: Array
    ) -> LogSum:
        from fastkde._backends.cpu.folded_pairs import folded_sums

        return folded_sums(loop, tables, samples, points)

    def image_products(self, loop: ProductLoop, tiles: SampleTiles, pairs: Array) -> Array:
        from fastkde._backends.cpu.image_products import image_products

        return image_products(loop, tiles, pairs)
