"""The integration of kernels in `fastkde.theory`."""

RAYS_PER_CALL = 512  # of a kernel function
KEPT_KERNELS = 8  # whose quadrature is remembered
