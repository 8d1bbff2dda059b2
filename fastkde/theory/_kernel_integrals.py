"""The integrals of a kernel that the bounds need."""

import functools
import math
from typing import NamedTuple, Protocol

import numpy as np

from fastkde._inputs.parsing import as_count
from fastkde._margins.model import MOST_VANISHING_MOMENTS
from fastkde._model.kernels import Kernel, KernelLike, KernelSpec, as_kernel
from fastkde._tuning.theory import KEPT_KERNELS
from fastkde.theory._quadrature import FunctionIntegrals, ProductIntegrals, RadialIntegrals


class KernelReport(NamedTuple):
    """What `check_kernel` finds.

    Attributes:
        mass: The integral of K, which should be 1.
        non_negative: Whether K was at least 0 at every node.
        vanishing_moments: The highest degree, at most 15, up to which every moment exists and is 0.
        kappa_squared: The integral of K^2, to which the estimate's variance is proportional.
    """

    mass: float
    non_negative: bool
    vanishing_moments: int
    kappa_squared: float


class Integrals(Protocol):
    mass: float
    non_negative: bool
    log_kappa_squared: float

    def moments_vanish(self, degree: int) -> bool:
        """Whether all moments of this degree exist and are zero, given that the lower ones are."""

    def bias_integral(self, degree: int) -> float:
        """The integral of |u| |u|_1^degree |K(u)| / degree!.

        By the multinomial theorem, it is the bias bound's sum over the multi-indices of the degree.
        """


def check_kernel(kernel: KernelLike, d: int) -> KernelReport:
    """A kernel's mass, sign, vanishing moments and squared integral, by numerical integration.

    Args:
        kernel: A name, a `Kernel`, or a function that maps a (k, d) array of u to k values.
        d: The number of dimensions.

    Returns:
        A named tuple of `mass`, the integral of K; `non_negative`; `vanishing_moments`, the highest
        degree, at most 15, up to which every moment exists and is 0; and `kappa_squared`, the
        integral of K^2.

    Raises:
        TypeError: If `d` is not an integer, or `kernel` is none of those things.
        ValueError: If the name is unknown or `d` is below 1; or, for a function that is not a
            product, if `d` is above 5.

    >>> report = check_kernel("epanechnikov", d=1)
    >>> round(report.mass, 9), report.non_negative, report.vanishing_moments
    (1.0, True, 1)
    >>> round(report.kappa_squared, 9)
    0.6
    """
    found = integrals(as_kernel(kernel), as_count(d, "d"))
    degree = 0
    while degree < MOST_VANISHING_MOMENTS and found.moments_vanish(degree + 1):
        degree += 1
    return KernelReport(
        mass=found.mass,
        non_negative=found.non_negative,
        vanishing_moments=degree,
        kappa_squared=math.exp(found.log_kappa_squared),
    )


@functools.lru_cache(maxsize=KEPT_KERNELS)
def integrals(kernel: Kernel, d: int) -> Integrals:
    spec = kernel.spec(d)
    with np.errstate(all="ignore"):
        if spec.product:
            return ProductIntegrals(FunctionIntegrals(kernel, 1), d)
        if isinstance(spec, KernelSpec):
            return RadialIntegrals(spec, d)
        return FunctionIntegrals(kernel, d)
