"""What is summed and what is asked: kernels, bandwidths, coordinates and jobs."""
