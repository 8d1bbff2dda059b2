"""The parts of the search for modes. Lengths are in standard deviations of the kernels at hand."""
