"""`KDE.debiased`."""

BLOCK_ROWS = 512  # neighbours that share one list of the kernels near them
KEPT_IMAGE_SETS = 4  # for kernels of different reaches; the folds take turns with them
