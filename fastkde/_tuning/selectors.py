"""The sample covariance and the bandwidth selectors."""

NUMBERS_PER_FUNCTIONAL_JOB = 2**24  # points times partial derivatives
CONDENSED_FROM = 2**15  # samples in one dimension, for merging close ones to pay
SAMPLES_TO_BOUND_GAPS = 1024  # that are looked at before all are sorted
