"""Bins and scan lines. Times are in seconds, on two cores."""

BINS_SECONDS = 1.5e-4  # however small the job
BINNED_SAMPLE_SECONDS = 8e-10
BIN_PRODUCT_SECONDS = 3e-10  # one moment of one bin at one node

SCAN_SECONDS = 3e-4  # however small the job
SCANNED_SAMPLE_SECONDS = 1.5e-8  # to place and sort it
CHORD_SECONDS = 5e-10  # one sample in one row of nodes
SCANNED_NODE_SECONDS = 5e-9
