"""The drop-in for SciPy."""

# With fewer samples, SciPy's own integrals end before the engine has planned. A box's in three
# dimensions never does.
FEWEST_SAMPLES_FOR_A_PRODUCT = 32
FEWEST_SAMPLES_FOR_A_BOX = {1: 128, 2: 64, 3: 0}  # by dimension
