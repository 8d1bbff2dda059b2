"""The CuPy backend."""

from fastkde._backends.gpu.lattice_loops import GpuLatticeLoops
from fastkde._backends.gpu.pair_loops import GpuPairLoops
from fastkde._backends.gpu.screen_loops import GpuScreenLoops
from fastkde._backends.gpu.tree_loops import GpuTreeLoops
from fastkde._backends.gpu.wall_loops import GpuWallLoops


class CupyBackend(GpuPairLoops, GpuLatticeLoops, GpuScreenLoops, GpuTreeLoops, GpuWallLoops):
    """A `Backend` for one GPU."""
