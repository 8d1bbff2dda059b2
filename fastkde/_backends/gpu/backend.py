"""The CuPy backend."""

from fastkde._backends.gpu.lattice_loops import GpuLatticeLoops
from fastkde._backends.gpu.pair_loops import GpuPairLoops


class CupyBackend(GpuPairLoops, GpuLatticeLoops):
    """A `Backend` for one GPU."""
