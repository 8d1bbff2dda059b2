"""Rules of thumb, which make H a multiple of the covariance."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastkde._bandwidth.covariance import checked_covariance, pooled_covariance
from fastkde._bandwidth.forms import Form
from fastkde._bandwidth.moments import Moments
from fastkde._inputs.parsing import ParsedArray
from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.kernels import Kernel, KernelSpec


def _scott(n: Any, d: int) -> Any:
    return n ** (-1 / (d + 4))


def _silverman(n: Any, d: int) -> Any:
    return (n * (d + 2) / 4) ** (-1 / (d + 4))


# Each gives h in standard deviations, from one effective size or many, and the dimension.
RULES: dict[str, Callable[[Any, int], Any]] = {"scott": _scott, "silverman": _silverman}


def by_rule(
    moments: Moments, samples: ParsedArray, method: str, form: Form, kernel: Kernel
) -> BandwidthMatrix:
    """H from the moments alone. Of `samples`, only the type and the columns' names are read."""
    if form == "scalar":
        covariance = pooled_covariance(moments)
    else:
        covariance = checked_covariance(moments, samples, diagonal=form == "diagonal")
    h = RULES[method](moments.n_eff, covariance.d)
    return matching_variance(covariance.scaled(h), form, kernel)


def matching_variance(
    gaussian_bandwidth: BandwidthMatrix, form: Form, kernel: Kernel
) -> BandwidthMatrix:
    """The bandwidth at which a built-in kernel is as wide as the Gaussian is at this one."""
    bandwidth = gaussian_bandwidth
    spec = kernel.spec(bandwidth.d)
    assert isinstance(spec, KernelSpec)
    if form == "scalar":
        # The scales are equal already, but for rounding.
        bandwidth = BandwidthMatrix(np.full(bandwidth.d, bandwidth.scales[0]))
    if spec.variance == 1:
        return bandwidth
    return bandwidth.scaled(spec.variance**-0.5)
