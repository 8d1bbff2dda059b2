"""Which kernel allows what. A test holds this table equal to that in docs/distribution.md."""

from collections.abc import Callable
from typing import Protocol

from fastkde._model.bandwidth_matrix import BandwidthMatrix
from fastkde._model.kernel_derivatives import differentiable
from fastkde._model.kernels import FunctionKernel, Kernel, KernelSpec

MOST_HESSIAN_AXES = 64
MOST_CORRELATED_MASS_AXES = 3


class Smoothing(Protocol):
    """The parts of an estimate that decide what can be asked of it."""

    @property
    def kernel(self) -> Kernel: ...

    @property
    def spec(self) -> KernelSpec | FunctionKernel: ...

    @property
    def bandwidth(self) -> BandwidthMatrix: ...

    @property
    def is_debiased(self) -> bool: ...


# Raises a ValueError, which names the action and the way out, unless the need is met.
Need = Callable[[Smoothing, str], object]


def factorises(spec: KernelSpec | FunctionKernel, d: int) -> bool:
    """Whether the kernel is known to be a product over the whitened axes."""
    return isinstance(spec, KernelSpec) and (d == 1 or spec.is_gaussian or spec.product)


def is_separable(estimate: Smoothing) -> bool:
    """Whether each sample's kernel is a product over the data's own axes."""
    bandwidth = estimate.bandwidth
    is_aligned = bandwidth.d == 1 or bandwidth.diagonal
    return is_aligned and factorises(estimate.spec, bandwidth.d)


def has_own_marginals(estimate: Smoothing) -> bool:
    """Whether the kernel stays the same when some of its axes are integrated out."""
    spec = built_in(estimate, "marginal")
    return is_separable(estimate) or (spec.in_gaussian_family and not spec.product)


def built_in(estimate: Smoothing, action: str) -> KernelSpec:
    spec = estimate.spec
    if not isinstance(spec, KernelSpec):
        raise ValueError(
            f"kernel: {action} needs a built-in kernel, as a function gives only its values."
        )
    return spec


def non_negative(estimate: Smoothing, action: str) -> None:
    """A function passes, as only its values can tell."""
    spec = estimate.spec
    if isinstance(spec, KernelSpec) and spec.order > 1:
        raise ValueError(
            "kernel: with vanishing_moments above 1 the estimate can be negative, so "
            f"{action} is not defined. Use pdf, or vanishing_moments=1."
        )


def smooth(estimate: Smoothing, action: str, order: int = 1) -> None:
    if not differentiable(built_in(estimate, action).profile, order):
        what = "slope" if order > 1 else "value"
        raise ValueError(
            f"kernel: {action} is not defined for the {estimate.kernel.name_or_function} kernel, "
            f"whose {what} jumps. Use a smoother one, such as gaussian or biweight."
        )


def centred_on_observations(estimate: Smoothing, action: str) -> None:
    if estimate.is_debiased:
        raise ValueError(
            f"{action} needs kernels that are centred on the observations, and debiased() has "
            "moved them. Call it on the original estimate."
        )


def _twice_smooth(estimate: Smoothing, action: str) -> None:
    smooth(estimate, action, order=2)


def _few_axes(estimate: Smoothing, action: str) -> None:
    d = estimate.bandwidth.d
    if d > MOST_HESSIAN_AXES:
        raise ValueError(f"data: {action} serves at most {MOST_HESSIAN_AXES} dimensions, not {d}.")


def _one_axis(estimate: Smoothing, action: str) -> None:
    d = estimate.bandwidth.d
    if d != 1:
        raise ValueError(f"data: {action} needs one dimension, not {d}. Take a marginal first.")


def _integrable_over_boxes(estimate: Smoothing, action: str) -> None:
    spec = built_in(estimate, action)
    may_be_correlated = spec.is_gaussian and estimate.bandwidth.d <= MOST_CORRELATED_MASS_AXES
    if not (may_be_correlated or is_separable(estimate)):
        raise ValueError(
            f"kernel: {action} needs one dimension, a gaussian or product kernel with a diagonal "
            "H, or the gaussian in at most three dimensions. Pass per-axis bandwidths or "
            'form="diagonal", and Kernel(..., product=True) for any other kernel.'
        )


def _closed_under_projection(estimate: Smoothing, action: str) -> None:
    """A radial kernel in r^2 projects to another such."""
    spec = built_in(estimate, action)
    projects = spec.profile.squared and not spec.product
    if not (projects or has_own_marginals(estimate)):
        raise _not_a_kernel_sum(action)


def _closed_under_slicing(estimate: Smoothing, action: str) -> None:
    """A slice of (1 - r^2)^p is a smaller copy of it."""
    spec = built_in(estimate, action)
    profile = spec.profile
    is_plain_power = profile.compact and profile.squared and len(profile.polynomial) == 1
    shrinks = is_plain_power and not spec.product
    if not (shrinks or spec.in_gaussian_family or is_separable(estimate)):
        raise _not_a_kernel_sum(action)


def _not_a_kernel_sum(action: str) -> ValueError:
    return ValueError(
        f"kernel: the {action} of this estimate is not a sum of kernels that fastkde has. "
        'Use the gaussian kernel, or a product kernel with a diagonal H, as form="diagonal" gives.'
    )


NEEDS: dict[str, tuple[Need, ...]] = {
    "pdf": (),
    "grid": (),
    "stderr": (centred_on_observations,),
    "regress": (centred_on_observations,),
    "logpdf": (non_negative,),
    "logpdf_loo": (non_negative, centred_on_observations),
    "entropy": (non_negative, centred_on_observations),
    "gradient": (smooth,),
    "log_gradient": (non_negative, smooth),
    "modes": (non_negative, smooth),
    "hessian": (_twice_smooth, _few_axes),
    "cdf": (_integrable_over_boxes,),
    "mass": (_integrable_over_boxes,),
    "ppf": (_one_axis, non_negative, built_in),
    "interval": (_one_axis, non_negative, built_in),
    "levels": (non_negative, built_in),
    "sample": (non_negative, built_in),
    "marginal": (_closed_under_projection,),
    "conditional": (non_negative, _closed_under_slicing),
    "debiased": (non_negative, built_in, centred_on_observations),
}


def require(estimate: Smoothing, operation: str, action: str | None = None) -> None:
    """Raises unless the estimate allows one of `KDE`'s methods.

    The error speaks of `action`, if the user knows what they asked for by another name.
    """
    for need in NEEDS[operation]:
        need(estimate, action or operation)
