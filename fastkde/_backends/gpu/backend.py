"""The CuPy backend."""

from fastkde._backends.gpu.lattice_loops import GpuLatticeLoops
from fastkde._backends.gpu.pair_loops import GpuPairLoops
from fastkde._backends.gpu.tree_loops import GpuTreeLoops


class CupyBackend(GpuPairLoops, GpuLatticeLoops, GpuTreeLoops):
    """A `Backend` for one GPU."""
